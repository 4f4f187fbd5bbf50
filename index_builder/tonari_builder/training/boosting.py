"""Settles how strictly a boosted query is searched.

Nobody knows yet which attribute will be boosted, or how much. So the rule is measured under
attributes that are drawn here, of several shapes.
"""

from dataclasses import replace
from itertools import product, repeat
from typing import Any

import numpy as np

from tonari._core.boosts import Boost
from tonari_builder.training import calibrate
from tonari_builder.training.calibrate import Calibration
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.recall import mixed, workloads
from tonari_index.recall.workloads import Case
from tonari_index.search.terms import MAX_LISTED, Numbers
from tonari_index.search.vectors import Vectors

SHAPES = ("long-tailed", "even", "rare", "regional")
"""A weight below 0 turns each into one that is as easy as these, or easier."""
RARE_SHARE = 0.005
# A weight is the score that ends the page, times a power of 2 from one of these ranges.
POWERS = ((-6, -3), (-3, -1), (-1, 2))
QUERIES = 250
# A boost costs most recall where the nearest rows are excluded.
BASES = ("near-100", "popular-near-100", "user-near-100", "vector-near-100")
STRICTNESSES = (1.0, 1.15, 1.4, 2.0, 4.0)
# A real attribute can follow the rows' directions as no drawn one does, and so miss more.
SHARE_OF_MISSES = 0.75


def drawn_attribute(vectors: Vectors, shape: str) -> Numbers:
    """One of `SHAPES`, with values of about 1."""
    rng, rows = np.random.default_rng(0), (vectors.count,)
    if shape == "long-tailed":
        return rng.exponential(0.25, rows)
    if shape == "even":
        return rng.uniform(-1, 1, rows)
    if shape == "rare":
        return (rng.random(rows) < RARE_SHARE).astype(np.float64)
    across = rng.standard_normal((vectors.dimensions,), np.float32)
    places = vectors.score(across, np.arange(vectors.count, dtype=np.int32))
    return np.asarray(np.sin((places - places.mean()) / (places.std() or 1)), np.float64)


def with_boosts(
    result: Calibration, fresh: Workloads, target: float, rng: np.random.Generator
) -> Calibration:
    """If no strictness keeps the target, it is as it was, and a boosted query is a scan."""
    trial = result.trial
    bases = [case for name in BASES for case in fresh.get(name, ())]
    cells = list(product(SHAPES, POWERS))
    # Each query serves half of the cells. Its cases lie together, and so share one product.
    asked = [bases[at] for at in rng.integers(len(bases), size=2 * QUERIES).repeat(len(cells) // 2)]
    cases = _boosted(trial, asked, cells * QUERIES, rng)
    drawn = {str(cell): cases[at :: len(cells)] for at, cell in enumerate(cells)}
    for name, sources in mixed.BOOSTED.items():
        asked = mixed.in_turn([fresh[it] for it in sources], QUERIES)
        chosen = [cells[at] for at in rng.integers(len(cells), size=QUERIES)]
        drawn[name] = _boosted(trial, asked, chosen, rng)
    for strictness in STRICTNESSES:
        trial = trial.changed(reach=replace(trial.planner.reach, boosted=strictness))
        if calibrate.meets(recall := trial.measure(drawn), 1 - (1 - target) * SHARE_OF_MISSES):
            stored = {"boosted": min(recall[str(it)] for it in cells)}
            stored |= {name: recall[name] for name in mixed.BOOSTED}
            return replace(result, trial=trial, recall=result.recall | stored)
    return result


def _boosted(
    trial: TrialSearch, asked: list[Case], cells: list[tuple[str, Any]], rng: np.random.Generator
) -> list[Case]:
    """Each case, with a boost of its cell's shape and range of powers."""
    shapes, powers = zip(*cells, strict=True)
    floors = np.minimum([abs(it.floor) for it in asked], MAX_LISTED)
    weights = floors * 2 ** rng.uniform(*np.transpose(powers))
    boosts = map(Boost, shapes, repeat(False), weights.tolist())
    return workloads.boosted(trial.true_pages, asked, boosts)
