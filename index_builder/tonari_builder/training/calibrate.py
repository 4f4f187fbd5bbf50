"""Measures a stop rule on queries that its fit never saw, and tightens it if it misses.

Offsets and deeper exclusions than it was fitted on are searched as strictly as is seen to hold.
"""

import time
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import geometric_mean

from tonari_builder.training.lists.fitting import fit
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.format.reach import Reach
from tonari_index.native.kernel import native
from tonari_index.recall import mixed, workloads
from tonari_index.recall.workloads import Case

# After a miss, the next attempt rescores this many s.d. deeper, and tolerates this many fewer.
ATTEMPTS, WIDER_MARGIN, FEWER_MISSES = 4, 1.0, 0.8
# Where lengths differ, a few far queries miss whole pages, so a sample that barely passes is luck.
FAR_MISSES_BY_DOT = 0.6
# Where the mixed workloads miss, the share of a page that may be late is halved, up to this often.
HALVINGS = 2
TRIED_QUERIES, TIMED_QUERIES = 64, 8
MAX_GIVING_WAY = 0.25


@dataclass(frozen=True)
class Calibration:
    """A search with its stop rule and its reach, and how it did."""

    trial: TrialSearch
    recall: dict[str, float]
    met: bool
    speed_up: float
    """Over an exact scan, as the geometric mean of the workloads'."""


def calibrate(
    untuned: TrialSearch, target: float, fitting: Workloads, fresh: Workloads
) -> Calibration:
    """Only the kernel has a rule to fit. Where it cannot run, only the margin is settled."""
    never, fitted = untuned.engine.rule, Reach.fitted(untuned.scorer.vectors.count)
    far, varied = ({name: fresh[name] for name in it} for it in (workloads.FAR, mixed.NAMES))
    near = {name: cases for name, cases in fresh.items() if name not in far | varied}
    for attempt in range(ATTEMPTS):
        rule = replace(never, margin=never.margin + attempt * WIDER_MARGIN)
        if untuned.engine.name == "kernel":
            aim = 1 - (1 - target) * FEWER_MISSES**attempt
            rule = fit(untuned.under(rule), fitting, aim)
        trial = untuned.under(rule).changed(reach=fitted)
        recall = trial.measure(near)
        if not meets(recall, target) and attempt + 1 < ATTEMPTS:
            continue
        reach, beyond = _reach(trial, far, target)
        for _ in range(HALVINGS + 1):
            trial = untuned.under(rule).changed(reach=reach)
            if meets(found := trial.measure(varied), target):
                break
            rule = replace(rule, late_per_miss=rule.late_per_miss / 2)
        recall |= beyond | found
        if meets(found, target):
            break
    return Calibration(trial, recall, meets(recall, target), _speed_up(trial, near))


def _reach(trial: TrialSearch, far: Workloads, target: float) -> tuple[Reach, dict[str, float]]:
    """As far as the lists serve the `far` workloads; and their recall, once the rest are scans."""
    strictness = {name: far[name][0].strictness for name in workloads.OFFSETS}
    depth, deeper = trial.planner.reach.depth, len(far[workloads.NEXT_DEPTH][0].exclude)
    trial = trial.changed(reach=(reach := Reach(max(depth, deeper), max(strictness.values()))))
    missed = {name for name in (*strictness, workloads.NEXT_DEPTH) if _gives_way(trial, far[name])}
    recall = trial.measure({name: far[name] for name in far if name not in missed})
    aim = 1 - (1 - target) * (FAR_MISSES_BY_DOT if trial.metric.weighs_lengths else 1)
    missed |= {name for name in recall if not meets({name: recall[name]}, aim)}
    if missed - strictness.keys():
        reach = replace(reach, depth=depth)
    if missed & strictness.keys():
        held = takewhile(lambda name: name not in missed, strictness)
        reach = replace(reach, strictness=max(map(strictness.__getitem__, held), default=1))
    return reach, trial.changed(reach=reach).measure(far) if missed else recall


def _gives_way(trial: TrialSearch, cases: list[Case]) -> bool:
    """Whether so many searches end in a scan that it is cheaper to start with one."""
    outcomes = [trial.without_scanning(case)[0] for case in cases[:TRIED_QUERIES]]
    begun = len(outcomes) - outcomes.count(native.DECLINED)
    return outcomes.count(native.GAVE_WAY) > MAX_GIVING_WAY * begun


def meets(recall: dict[str, float], target: float) -> bool:
    # Tighter than `validate`, so that an index which passes here passes there.
    return min(recall.values()) >= target - min(workloads.SLACK / 5, (1 - target) / 10)


def _speed_up(trial: TrialSearch, drawn: Workloads) -> float:
    def seconds(cases: list[Case], exact: bool) -> float:
        queries = [trial.query(case, exact) for case in cases[:TIMED_QUERIES]]
        # This is the thread's own time, so that a busy machine does not decide.
        start = time.thread_time()
        for query in queries:
            trial.find(*query)
        return max(time.thread_time() - start, 1e-9)

    return geometric_mean(seconds(cases, True) / seconds(cases, False) for cases in drawn.values())
