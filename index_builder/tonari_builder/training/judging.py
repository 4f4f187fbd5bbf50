"""Measures recall on as few fresh queries as settle whether it meets an aim.

A workload is measured on twice as many at each look. It leaves off once its mean is clearly high
enough, or clearly too low. Only one that lies close to the aim needs all the looks.
"""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from tonari_builder.threads import batches, in_threads
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.recall import workloads
from tonari_index.recall.drawing import Drawer

# The looks take these multiples of a workload's usual queries.
LOOKS = (0.25, 0.5, 1, 2)
# The first look at long pages takes this multiple of `QUERIES`, and each later one twice as many.
FIRST_LONG = 0.06
# A mean is clear of a line if it lies this many standard errors from it.
STANDARD_ERRORS = 2.5
# A few queries may miss whole pages. At any aim, a look must be long enough to expect this many.
MIN_MISSED_PAGES = 6
CASES_PER_TASK = 32


def meets(recall: Mapping[str, float], aim: float) -> bool:
    # Tighter than `validate`, so that an index which passes here passes there.
    return all(it >= aim - _slack(aim) / 5 for it in recall.values())


def first_look(fresh: Drawer, names: Iterable[str]) -> Workloads:
    return _look(fresh, names, LOOKS[0])


def measure(
    trial: TrialSearch, fresh: Drawer, names: Collection[str], aim: float, each: bool = False
) -> dict[str, float]:
    """Gives the workloads' mean recall. One clear miss ends it, unless `each` is to be settled."""
    recalls: dict[str, list[float]] = {name: [] for name in names}
    means, doubtful = {}, list(names)
    least = min(MIN_MISSED_PAGES / (1 - aim) / workloads.QUERIES, 1) if aim < 1 else 1
    for look in (it for it in LOOKS if 2 * it > least):
        tasks = [
            (name, some)
            for name, cases in _look(fresh, doubtful, look).items()
            for some in batches(cases[len(recalls[name]) :], CASES_PER_TASK)
        ]
        found = in_threads(trial.recalls, [cases for _, cases in tasks if cases])
        for name, some in zip((name for name, cases in tasks if cases), found, strict=True):
            recalls[name] += some
        for name in list(doubtful):
            mean = means[name] = round(float(np.mean(recalls[name])), 4)
            doubt = STANDARD_ERRORS * float(np.std(recalls[name])) / math.sqrt(len(recalls[name]))
            is_met = meets({name: mean}, aim)
            if mean - doubt >= aim - _slack(aim) if is_met else mean + doubt < aim:
                doubtful.remove(name)
        is_missed = not meets({it: means[it] for it in names if it not in doubtful}, aim)
        if not doubtful or (is_missed and not each):
            break
    return means


def _slack(aim: float) -> float:
    return min(workloads.SLACK, (1 - aim) / 2)


def _look(fresh: Drawer, names: Iterable[str], look: float) -> Workloads:
    recipes = {name: fresh.recipes[name] for name in names}
    shares = {
        name: min(it.share, FIRST_LONG / LOOKS[0]) if it.is_long else it.share
        for name, it in recipes.items()
    }
    return fresh.draw(
        {name: math.ceil(workloads.QUERIES * look * it) for name, it in shares.items()}
    )
