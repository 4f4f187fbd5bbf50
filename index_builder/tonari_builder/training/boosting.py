"""Settles how strictly a boosted query is searched.

Nobody knows yet which attribute will be boosted, or how much. So the rule is measured under
attributes that are drawn here, of several shapes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TypeAlias

import numpy as np

from tonari._core.boosts import Boost
from tonari_builder.training import judging
from tonari_builder.training.calibrate import Calibration
from tonari_index.recall import mixed
from tonari_index.recall.drawing import Drawer
from tonari_index.recall.workloads import Case, WorkloadRecipe
from tonari_index.search.terms.scorer import MAX_LISTED
from tonari_index.search.terms.values import Numbers, Source
from tonari_index.search.vectors import Vectors

SHAPES = ("long-tailed", "even", "rare", "regional")
"""A weight below 0 turns each into one that is as easy as these, or easier."""
RARE_SHARE = 0.005
# A weight is the score that ends the page, times a power of 2 from one of these ranges.
POWERS = ((-6, -3), (-3, -1), (-1, 2))
Cell: TypeAlias = tuple[str, tuple[int, int]]
CELLS: dict[str, Cell] = {str(it): it for it in product(SHAPES, POWERS)}
NAMES = (*CELLS, *mixed.BOOSTED)
# Each is measured on this share of the usual queries.
SHARE = 0.5
# A boost usually costs most recall where the nearest rows are excluded, as for these queries.
KINDS = ("key", "popular", "user", "vector")
STRICTNESSES = (1.0, 1.15, 1.4, 1.7, 2.0, 2.8, 4.0, 8.0, 16.0)
# A real attribute can follow the rows' directions as no drawn one does, and so miss more.
SHARE_OF_MISSES = 0.75


def drawn_attribute(vectors: Vectors, source: Source) -> Numbers:
    """Gives values of about 1, for the one of `SHAPES` that the source names."""
    rng, rows, shape = np.random.default_rng(0), (vectors.count,), source[0]
    if shape == "long-tailed":
        return rng.exponential(0.25, rows)
    if shape == "even":
        return rng.uniform(-1, 1, rows)
    if shape == "rare":
        return (rng.random(rows) < RARE_SHARE).astype(np.float64)
    across = rng.standard_normal((vectors.dimensions,), np.float32)
    places = vectors.score(across, np.arange(vectors.count, dtype=np.int32))
    return np.asarray(np.sin((places - places.mean()) / (places.std() or 1)), np.float64)


def recipes(
    plain: Mapping[str, WorkloadRecipe], rng: np.random.Generator
) -> dict[str, WorkloadRecipe]:
    """Gives the boosted workloads, which are made from the `plain` ones."""

    def boosted(cells: Sequence[Cell], case: Case) -> Case:
        shape, powers = cells[int(rng.integers(len(cells)))]
        weight = min(abs(case.floor), MAX_LISTED) * 2 ** rng.uniform(*powers)
        return case._replace(boost=(Boost(shape, False, weight),))

    def any_page(sources: Sequence[str], case: Case, at: int) -> Case:
        return plain[sources[int(rng.integers(len(sources)))]].vary(case, at)

    drawn = {
        name: WorkloadRecipe(KINDS, plain["near-100"].vary, SHARE, then=partial(boosted, [cell]))
        for name, cell in CELLS.items()
    }
    for name, sources in mixed.BOOSTED.items():
        vary, then = partial(any_page, sources), partial(boosted, list(CELLS.values()))
        drawn[name] = WorkloadRecipe(plain[sources[0]].kinds, vary, SHARE, then=then)
    return drawn


def with_boosts(result: Calibration, fresh: Drawer, target: float) -> Calibration:
    """If no strictness keeps the target, it is as it was, and a boosted query is a scan."""
    trial, aim, missed = result.trial, 1 - (1 - target) * SHARE_OF_MISSES, list[str]()
    for strictness in STRICTNESSES:
        trial = trial.changed(reach=replace(trial.planner.reach, boosted=strictness))
        # Those that missed last time are the likeliest to spare the others a measurement.
        recall = judging.measure(trial, fresh, missed, aim)
        if judging.meets(recall, aim):
            recall |= judging.measure(trial, fresh, [it for it in NAMES if it not in missed], aim)
        if judging.meets(recall, aim):
            stored = {"boosted": min(recall[it] for it in CELLS)}
            stored |= {name: recall[name] for name in mixed.BOOSTED}
            return replace(result, trial=trial, recall=result.recall | stored)
        missed = judging.missed(recall, aim)
    return result
