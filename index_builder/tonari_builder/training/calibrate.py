"""Measures a stop rule on queries that its fit never saw, and tightens it if it misses.

Offsets and deeper exclusions than it was fitted on are searched as strictly as is seen to hold.
"""

import math
import time
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import geometric_mean

from tonari_builder.training import judging
from tonari_builder.training.lists.fitting import fit
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.format.manifest import StopRule
from tonari_index.format.reach import Reach
from tonari_index.native.kernel import native
from tonari_index.recall import mixed, workloads
from tonari_index.recall.drawing import Drawer
from tonari_index.recall.workloads import Case

ATTEMPTS = 4
# After a miss, a rule is tightened until it has this share of the misses that are allowed.
SHARE_OF_MISSES = 0.9
# The first step cuts them by about this factor, and each later one by a power of the last.
FIRST_STEP, STEP_GROWTH, MAX_STEPS = 1.15, 1.6, 6
# Where lengths differ, a few far queries miss whole pages, so a sample that barely passes is luck.
FAR_MISSES_BY_DOT = 0.6
HARDER = 2.0
TRIED_QUERIES = 32
# A scan takes about as long whatever is asked, so fewer of those are timed.
TIMED_QUERIES, TIMED_SCANS = 8, 1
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
    untuned: TrialSearch, target: float, fitting: Workloads, fresh: Drawer, takes_keys: bool
) -> Calibration:
    """Only the kernel has a rule to fit. Where it cannot run, only the margin is settled."""
    rule, fitted = untuned.engine.rule, Reach.fitted(untuned.scorer.vectors.count)
    near = [it for it in fresh.measured if it not in (*workloads.FAR, *mixed.NAMES)]
    if untuned.engine.name == "kernel":
        rule = fit(untuned, fitting, target, takes_keys)
    for attempt in range(ATTEMPTS):
        trial, is_last = untuned.under(rule).changed(reach=fitted), attempt + 1 == ATTEMPTS
        recall = judging.measure(trial, fresh, near, target)
        if is_last or judging.meets(recall, target):
            trial, beyond = _with_reach(trial, fresh, target)
            recall |= beyond | judging.measure(trial, fresh, mixed.NAMES, target)
        if is_last or not (missed := judging.missed(recall, target)):
            break
        # Queries that a rule was tightened on are no longer fresh.
        rule = _tightened(trial, list(map(fresh.take, missed)), target)
    timed = {it: fresh.cases[it] for it in near}
    # A scan of rows that did not fit in memory is no rival, and would take long to time.
    speed_up = math.inf if trial.scorer.vectors.on_disk else _speed_up(trial, timed)
    return Calibration(trial, recall, judging.meets(recall, target), speed_up)


def _tightened(trial: TrialSearch, missed: list[list[Case]], target: float) -> StopRule:
    """Reads more lists or scores more candidates, by steps, until those workloads would pass.

    Each step is the one that finds more. Only the cases that missed something are asked again.
    """
    recalls = map(trial.all_recalls, missed)
    weak = [
        [case for case, recall in zip(cases, own, strict=True) if recall < 1]
        for cases, own in zip(missed, recalls, strict=True)
    ]

    def misses(rule: StopRule) -> float:
        found = map(trial.under(rule).all_recalls, weak)
        return max(
            (len(it) - sum(it)) / len(cases) for it, cases in zip(found, missed, strict=True)
        )

    rule, steps = trial.engine.rule, dict.fromkeys((_reading_more, _scoring_more), FIRST_STEP)
    for _ in range(MAX_STEPS):
        left = {change: misses(change(rule, times)) for change, times in steps.items()}
        for change in (it for it in left if left[it] == min(left.values())):
            rule, steps[change] = change(rule, steps[change]), steps[change] ** STEP_GROWTH
        if min(left.values()) <= (1 - target) * SHARE_OF_MISSES:
            break
    return rule


def _reading_more(rule: StopRule, times: float) -> StopRule:
    tolerance = rule.tolerance - math.log(times)
    return replace(rule, tolerance=tolerance, late_per_miss=rule.late_per_miss / times)


def _scoring_more(rule: StopRule, times: float) -> StopRule:
    return replace(rule, margin=rule.margin + math.log(times))


def _with_reach(
    trial: TrialSearch, fresh: Drawer, target: float
) -> tuple[TrialSearch, dict[str, float]]:
    """Before it leaves every offset to a scan, it tries a rule that takes strictness harder."""
    rule = trial.engine.rule
    for each in (trial, trial.under(replace(rule, per_strictness=rule.per_strictness * HARDER))):
        reach, recall = _reach(each, fresh, target)
        if reach.strictness > 1:
            break
    return each.changed(reach=reach), recall


def _reach(trial: TrialSearch, fresh: Drawer, target: float) -> tuple[Reach, dict[str, float]]:
    """As far as the lists serve the far workloads; and their recall, once the rest are scans."""
    far = judging.first_look(fresh, workloads.FAR)
    strictness = {name: far[name][0].strictness for name in workloads.OFFSETS}
    depth, deeper = trial.planner.reach.depth, far[workloads.NEXT_DEPTH][0].depth
    trial = trial.changed(reach=(reach := Reach(max(depth, deeper), max(strictness.values()))))
    missed = {name for name in (*strictness, workloads.NEXT_DEPTH) if _gives_way(trial, far[name])}
    aim = 1 - (1 - target) * (FAR_MISSES_BY_DOT if trial.metric.weighs_lengths else 1)
    # These are the dearest queries, and a wrong miss costs only some reach, so they take fewer.
    tried = [it for it in far if it not in missed]
    recall = judging.measure(trial, fresh, tried, aim, each=True, last=1)
    missed.update(judging.missed(recall, aim))
    if missed - strictness.keys():
        reach = replace(reach, depth=depth)
    if missed & strictness.keys():
        held = takewhile(lambda name: name not in missed, strictness)
        reach = replace(reach, strictness=max(map(strictness.__getitem__, held), default=1))
    if missed:
        recall = judging.measure(trial.changed(reach=reach), fresh, workloads.FAR, target)
    return reach, recall


def _gives_way(trial: TrialSearch, cases: list[Case]) -> bool:
    """Whether so many searches end in a scan that it is cheaper to start with one."""
    outcomes = [trial.without_scanning(case)[0] for case in cases[:TRIED_QUERIES]]
    begun = len(outcomes) - outcomes.count(native.DECLINED)
    return outcomes.count(native.GAVE_WAY) > MAX_GIVING_WAY * begun


def _speed_up(trial: TrialSearch, drawn: Workloads) -> float:
    def seconds(cases: list[Case], exact: bool) -> float:
        queries = [
            trial.query(case, exact) for case in cases[: TIMED_SCANS if exact else TIMED_QUERIES]
        ]
        # This is the thread's own time, so that a busy machine does not decide.
        start = time.thread_time()
        for query in queries:
            trial.find(*query)
        return max(time.thread_time() - start, 1e-9) / len(queries)

    return geometric_mean(seconds(cases, True) / seconds(cases, False) for cases in drawn.values())
