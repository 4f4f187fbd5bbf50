"""Measures recall on as few fresh queries as settle whether it meets an aim.

A workload is measured on twice as many at each look. It leaves off once its mean is clearly high
enough, or clearly too low. Only one that lies close to the aim needs all the looks.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.recall import workloads
from tonari_index.recall.drawing import Drawer

# The looks take from and up to these multiples of a workload's usual queries.
FIRST_LOOK, LAST_LOOK = 0.25, 2
# Long pages vary little, and take at most this share of `QUERIES` as their usual number.
LONG_SHARE = 0.25
# A mean is clear of a line if it lies this many standard errors from it.
STANDARD_ERRORS = 2.5
# A few queries may miss whole pages. The first look is long enough for the aim to allow this many.
MIN_MISSED_PAGES = 3.5


def meets(recall: Mapping[str, float], aim: float) -> bool:
    # Tighter than `validate`, so that an index which passes here passes there.
    return all(it >= aim - _slack(aim) / 5 for it in recall.values())


def missed(recall: Mapping[str, float], aim: float) -> list[str]:
    return [name for name, it in recall.items() if not meets({name: it}, aim)]


def first_look(fresh: Drawer, names: Iterable[str]) -> Workloads:
    return _look(fresh, dict.fromkeys(names, FIRST_LOOK))


def measure(
    trial: TrialSearch,
    fresh: Drawer,
    names: Iterable[str],
    aim: float,
    each: bool = False,
    last: float = LAST_LOOK,
) -> dict[str, float]:
    """Gives the workloads' mean recall. One miss ends it, unless `each` is to be settled."""
    first = FIRST_LOOK
    while first < 1 and first * workloads.QUERIES * (1 - aim) < MIN_MISSED_PAGES:
        first *= 2
    looks, means = dict.fromkeys(names, first), dict[str, float]()
    recalls: dict[str, list[float]] = {name: [] for name in looks}
    while looks:
        # Those that seem to miss go first, since the others do not matter if one does.
        due = missed({it: means[it] for it in looks if it in means}, aim) or list(looks)
        for name, cases in _look(fresh, {it: looks[it] for it in due}).items():
            own = recalls[name] = recalls[name] + trial.all_recalls(cases[len(recalls[name]) :])
            mean = means[name] = round(float(np.mean(own)), 4)
            doubt = STANDARD_ERRORS * float(np.std(own)) / math.sqrt(len(own))
            is_met = meets({name: mean}, aim)
            is_clear = mean - doubt >= aim - _slack(aim) if is_met else mean + doubt < aim
            looks[name] *= 2
            if is_clear or looks[name] > last:
                del looks[name]
        if not each and any(it not in looks for it in missed(means, aim)):
            break
    return means


def _slack(aim: float) -> float:
    return min(workloads.SLACK, (1 - aim) / 2)


def _look(fresh: Drawer, looks: Mapping[str, float]) -> Workloads:
    counts = {}
    for name, look in looks.items():
        recipe = fresh.recipes[name]
        share = min(recipe.share, LONG_SHARE) if recipe.is_long else recipe.share
        counts[name] = math.ceil(workloads.QUERIES * look * share)
    return fresh.draw(counts)
