"""The page that a shop asks for, on the attributes that benchmarks/catalogue.py describes.

A customer has seen the items nearest to a random one, and asks with a few of them.
"""

from typing import Any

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
"""The options of `most_similar` that ask for the whole page."""
