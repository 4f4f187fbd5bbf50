"""Fits the stop rule to one index, then measures it on queries that the fit never saw.

Searches that never stop record a few features at each check, and the share of the true page still
missing. A Poisson regression learns the one from the other. Because it predicts each query's own
misses, one tolerance serves every workload, and the queries that lie between them. Longer pages,
offsets and deeper exclusions lie beyond them, and are searched as strictly as is seen to hold.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from statistics import NormalDist, geometric_mean
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import MAX_ROWS
from tonari_builder.threads import in_threads
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.format.manifest import StopRule
from tonari_index.format.reach import Reach
from tonari_index.native.kernel import Struct, native
from tonari_index.recall import mixed, workloads
from tonari_index.recall.workloads import Case

Array: TypeAlias = NDArray[np.floating]

# A check of a trace holds the stop rule's features, and then the hits.
FEATURES = TRACE_HITS = int(native.FEATURES)
# The share of the allowed misses that may come from rows whose estimate was too low to rescore.
MISSES_FROM_NOISE = 1 / 5
# The fit aims this many standard errors above the target, so that fresh queries meet it too.
STANDARD_ERRORS = 1.5
# The first checks of a search miss most of the page, and say nothing about where to stop.
MAX_MISSED_IN_FIT = 0.6
# Most of a trace comes after its page is found. One in this many goes on, and stands for the rest.
WHOLE_TRACE_EVERY = 5
# After a miss, the next attempt rescores this many s.d. deeper, and tolerates this many fewer.
ATTEMPTS, WIDER_MARGIN, FEWER_MISSES = 4, 1.0, 0.8
# Means of very many rows are all nearly one query, so their misses do not average out, and a sample
# says little about them. They are allowed this many powers of e fewer.
CAUTION_AT_CENTRE = 3.5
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


def never_stopping(target: float) -> StopRule:
    """The rule before any fit. It scans every list, so it is slow but safe."""
    margin = NormalDist().inv_cdf(1 - (1 - target) * MISSES_FROM_NOISE)
    return StopRule(weights=[0] * FEATURES, least=[0] * FEATURES, tolerance=-1, margin=margin)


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
            rule = _fit(untuned.under(rule), fitting, aim)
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


def _fit(trial: TrialSearch, drawn: Workloads, aim: float) -> StopRule:
    """The `trial` has the rule that never stops."""
    never, traces = trial.engine.rule, in_threads(partial(_trace, trial), drawn.values())
    checks = np.concatenate([trace.reshape(-1, FEATURES + 1) for trace in traces])
    counts = np.concatenate([_standing_for(trace[..., TRACE_HITS]).ravel() for trace in traces])
    kept = checks[:, TRACE_HITS] >= 1 - MAX_MISSED_IN_FIT
    if not kept.any():
        return never
    checks = checks[kept].astype(np.float64)
    weights = _regress(checks[:, :FEATURES], 1 - checks[:, TRACE_HITS], counts[kept])
    centrality = native.FEATURE_CENTRALITY
    weights[centrality] = max(weights[centrality], 0) + CAUTION_AT_CENTRE
    least = (checks[:, :FEATURES] * weights).min(axis=0)
    expected = [np.maximum(trace[..., :FEATURES] * weights, least).sum(axis=2) for trace in traces]
    tolerance = min(
        _loosest(misses, trace[..., TRACE_HITS], aim)
        for misses, trace in zip(expected, traces, strict=True)
        if len(trace)
    )
    return replace(never, weights=weights.tolist(), least=least.tolist(), tolerance=tolerance)


def _trace(trial: TrialSearch, cases: list[Case]) -> Array:
    """[case, check]: the features, then the recall so far. NaN after a search's last check."""
    cases = [case for case in cases if case.size]
    room, traces = np.empty((native.MAX_CHECKS, FEATURES + 1), np.float32), []
    for at, case in enumerate(cases):
        query, resolved = trial.query(case)
        enough = case.size if at % WHOLE_TRACE_EVERY else MAX_ROWS
        asked = Struct("Trace", checks=room, floor=case.floor, enough=enough)
        traces.append(room[: trial.find(query, resolved._replace(trace=asked))[4]].copy())
    longest = max(map(len, traces), default=0)
    table = np.full((len(cases), longest + 1, FEATURES + 1), np.nan, np.float32)
    for at, (case, trace) in enumerate(zip(cases, traces, strict=True)):
        table[at, : len(trace)] = trace
        table[at, :, TRACE_HITS] /= case.size
    return table


def _standing_for(recall: Array) -> Array:
    """How many checks each one counts as."""
    return np.where(np.cumsum(recall >= 1, axis=1) > 1, WHOLE_TRACE_EVERY, 1.0)


def _regress(features: Array, missed: Array, counts: Array) -> Array:
    """Fits exp(features @ weights) to the share missed, by Newton's method."""
    ridge = 1e-3 * np.eye(FEATURES)

    def loss(weights: Array) -> float:
        logs = np.minimum(features @ weights, 50)
        return float(counts @ (np.exp(logs) - missed * logs) + weights @ ridge @ weights / 2)

    weights = np.zeros(FEATURES)
    weights[native.FEATURE_CONSTANT] = math.log(np.average(missed, weights=counts) + 1e-6)
    for _ in range(25):
        expected = counts * np.exp(features @ weights)
        slope = features.T @ (counts * missed - expected) - ridge @ weights
        step = np.linalg.solve((features.T * expected) @ features + ridge, slope)
        before = loss(weights)
        # A full step can overshoot when the features nearly separate hits from misses.
        while loss(weights + step) > before and np.abs(step).max() > 1e-6:
            step /= 2
        weights += step
        if np.abs(step).max() < 1e-4:
            break
    return weights


def _loosest(expected: Array, recall: Array, aim: float) -> float:
    """The highest tolerance at which one workload's traces reach the aim."""
    # A search that never stops scans every list; only `measure` sees what it still misses.
    recall = np.nan_to_num(recall, nan=1)
    expected = np.nan_to_num(expected, nan=-np.inf)
    low, high = -30.0, math.log(2 * (1 - aim))
    for _ in range(20):
        middle = (low + high) / 2
        reached = recall[np.arange(len(recall)), (expected <= middle).argmax(axis=1)]
        error = reached.std() / math.sqrt(len(reached))
        is_met = reached.mean() - STANDARD_ERRORS * error >= aim
        low, high = (middle, high) if is_met else (low, middle)
    return low


def _speed_up(trial: TrialSearch, drawn: Workloads) -> float:
    def seconds(cases: list[Case], exact: bool) -> float:
        queries = [trial.query(case, exact) for case in cases[:TIMED_QUERIES]]
        # This is the thread's own time, so that a busy machine does not decide.
        start = time.thread_time()
        for query in queries:
            trial.find(*query)
        return max(time.thread_time() - start, 1e-9)

    return geometric_mean(seconds(cases, True) / seconds(cases, False) for cases in drawn.values())
