"""Fits the stop rule to one index.

Searches that never stop record a few features at each check, and the share of the true page still
missing. A Poisson regression learns the one from the other. Because it predicts each query's own
misses, one tolerance serves every workload, and the queries that lie between them.
"""

import math
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import MAX_ROWS
from tonari_builder.threads import in_threads
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.format.manifest import StopRule
from tonari_index.native.kernel import Struct, native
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
# Means of very many rows are all nearly one query, so their misses do not average out, and a sample
# says little about them. They are allowed this many powers of e fewer.
CAUTION_AT_CENTRE = 3.5


def never_stopping(target: float) -> StopRule:
    """The rule before any fit. It scans every list, so it is slow but safe."""
    margin = NormalDist().inv_cdf(1 - (1 - target) * MISSES_FROM_NOISE)
    return StopRule(weights=[0] * FEATURES, least=[0] * FEATURES, tolerance=-1, margin=margin)


def fit(trial: TrialSearch, drawn: Workloads, aim: float) -> StopRule:
    """The `trial` has the rule that never stops."""
    drawn = {name: it for name, it in drawn.items() if all(case.topn == 10 for case in it)}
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
