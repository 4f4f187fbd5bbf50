"""This defines the page that a shop asks for, on the attributes of benchmarks/catalogue.py.

A customer has seen the items nearest to a random one, and asks with a few of them.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

SEEN, INPUTS = 250, 8
SET_NAME, SET_SIZE = "out_of_stock", 3_000
FILTERED_BY, LIMIT = "kilobytes", 2_000
BOOSTED_BY, WEIGHT = "dependents", 0.02
GROUPED_BY, GROUP_SIZE = "section", 3
SHOWN = [GROUPED_BY, FILTERED_BY]
ATTRIBUTES = (FILTERED_BY, BOOSTED_BY, GROUPED_BY)

PARTS: dict[str, dict[str, Any]] = {
    "where": {"where": {FILTERED_BY: {"lt": LIMIT}}},
    "exclude_sets": {"exclude_sets": [SET_NAME]},
    "with_attributes": {"with_attributes": SHOWN},
    "boost": {"boost": {BOOSTED_BY: {"log": WEIGHT}}},
    "group_by": {"group_by": GROUPED_BY, "group_size": GROUP_SIZE},
}
PAGE = {name: value for part in PARTS.values() for name, value in part.items()}
"""These options of `most_similar` ask for the whole page."""


def set_rows(count: int) -> np.ndarray:
    """Draw the rows of the excluded set, for an index of `count` rows."""
    return np.random.default_rng(0).permutation(count)[: min(SET_SIZE, count // 10)]


def recall(scores: Iterable[float], true_scores: Iterable[float], tie: float = 1e-6) -> float:
    """Match a page's distinct results with the true ones by score, so that a tie is a hit.

    A floor on the score would not do: groups and diversity pass over items that score well.
    """
    unmatched, scores = list(true_scores), list(scores)
    wanted = len(unmatched)
    for score in scores:
        if ties := [it for it in unmatched if abs(it - score) <= tie * max(abs(it), 1)]:
            unmatched.remove(ties[0])
    return 1 - len(unmatched) / wanted if wanted else float(not scores)
