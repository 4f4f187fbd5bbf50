"""Fits the stop rule to one index.

A Poisson regression first learns, from the features at each check, the share of the true page that
is still missing. To stop when that is low would serve the hardest workload, and overspend on the
rest. So the weights are then moved a little, to where the workloads cost least and each still meets
the target.
"""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from tonari_builder.training.lists.tracing import STRICTNESS, Array, Traces, trace_all
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.format.manifest import StopRule
from tonari_index.native.kernel import native

LONGEST_PAGE = 1_000
# The share of the allowed misses that may come from rows whose estimate was too low to rescore.
MISSES_FROM_NOISE = 1 / 5
# However many are lost so, this share is left for the lists that are not read.
MIN_FOR_LISTS = 0.5
# So that fresh queries meet the target too, the fit aims this many standard errors above it, and
# at no more than this share of the misses that it allows.
STANDARD_ERRORS, SHARE_OF_MISSES = 1.25, 0.85
# The first checks of a search miss most of the page, and say nothing about where to stop.
MAX_MISSED_IN_FIT, MAX_REGRESSED = 0.6, 40_000
# A mean can hide a few queries that miss much. So whatever it saves, no search stops while the
# regression expects it to miss this many times what the target allows.
MAX_OWN_MISSES = 2.5
# Means of very many rows are all nearly one query, so their misses do not average out, and a sample
# says little about them. They are allowed this many powers of e fewer.
CAUTION_AT_CENTRE = 3.5
# A search that outlasts its trace is taken to read this many times as much.
BEYOND_TRACE = 3.0
# Apart from reading rows, a search costs about as much as this many for each list.
ROWS_PER_LIST = 2.0
# A workload's cost is the mean of this power of its searches' costs, so that slow ones count more.
COST_POWER = 4
# To give the costs a slope, a search is taken to stop anywhere within about this of the tolerance.
SOFTNESS = 0.12
# A workload's cost counts 1. Beside that: missing the target, and straying from the regression.
PENALTY, PENALTY_SOFTNESS, RIDGE = 20.0, 0.04, 0.3
# The kernel passes over checks, and would overshoot a score that fell faster than this.
MAX_FALL = 3.0
FIRST_STEP, MOMENTUM = 0.1, 0.9
# A larger index has more to gain from a longer descent, and a longer build to hide it in.
LISTS_PER_STEP, MIN_STEPS, MAX_STEPS = 16, 80, 400


def never_stopping(target: float) -> StopRule:
    """Gives the rule before any fit. It scans every list, so it is slow but safe."""
    margin = NormalDist().inv_cdf(1 - (1 - target) * MISSES_FROM_NOISE)
    return StopRule(weights=[], least=[], tolerance=-1, margin=margin, longest_page=LONGEST_PAGE)


def fit(trial: TrialSearch, drawn: Workloads, target: float, takes_keys: bool) -> StopRule:
    """The `trial` has the rule that never stops. A shard is only ever asked with vectors."""
    if not (traces := trace_all(trial, drawn)):
        return trial.engine.rule
    rule = rule_for(traces, trial, target)
    own = rule_for(traces.only(traces.is_like_keys), trial, target) if takes_keys else None
    if not own or not own.weights:
        return rule
    # The two share a tolerance, so that one change makes both stricter.
    for values in (own.weights, own.least):
        values[native.FEATURE_CONSTANT] += rule.tolerance - own.tolerance
    per_strictness = max(rule.per_strictness, own.per_strictness)
    for_keys = [own.weights, own.least, own.ceiling]
    return replace(rule, for_keys=for_keys, per_strictness=per_strictness)


def rule_for(traces: Traces, trial: TrialSearch, target: float) -> StopRule:
    never, features = trial.engine.rule, traces.features
    kept = np.flatnonzero((traces.recall >= 1 - MAX_MISSED_IN_FIT) & (features[:, STRICTNESS] == 0))
    if not len(kept):
        return never
    kept = kept[:: len(kept) // MAX_REGRESSED + 1]
    weights = _regress(features[kept].astype(np.float64), 1 - traces.recall[kept])
    ceiling = weights[:STRICTNESS].copy()
    ceiling[native.FEATURE_CONSTANT] -= math.log(MAX_OWN_MISSES * (1 - target))
    may_stop = (features[:, :STRICTNESS] @ ceiling <= 0) | (np.diff(traces.trace, append=-1) != 0)
    features = (traces := traces.only(may_stop)).features
    weights[STRICTNESS], centrality = never.per_strictness, native.FEATURE_CENTRALITY
    outcomes = Outcomes(traces, ROWS_PER_LIST * trial.engine.lists.count, target)
    weights[native.FEATURE_CONSTANT] -= outcomes.loosest(features @ weights)
    steps = min(max(trial.engine.lists.count // LISTS_PER_STEP, MIN_STEPS), MAX_STEPS)
    weights = _economise(outcomes, weights, steps)
    weights[centrality] = max(weights[centrality], 0) + CAUTION_AT_CENTRE
    weights[STRICTNESS] = max(weights[STRICTNESS], never.per_strictness)
    return replace(
        never,
        weights=weights[:STRICTNESS].tolist(),
        least=(features * weights).min(axis=0)[:STRICTNESS].tolist(),
        tolerance=outcomes.loosest(features @ weights),
        ceiling=ceiling.tolist(),
        per_strictness=float(weights[STRICTNESS]),
    )


def _regress(features: Array, missed: Array) -> Array:
    """Fits exp(features @ weights) to the share missed, by Newton's method."""
    ridge = 1e-3 * np.eye(features.shape[1])

    def loss(weights: Array) -> float:
        logs = np.minimum(features @ weights, 50)
        return float((np.exp(logs) - missed * logs).sum() + weights @ ridge @ weights / 2)

    weights = np.zeros(features.shape[1])
    weights[native.FEATURE_CONSTANT] = math.log(missed.mean() + 1e-6)
    for _ in range(25):
        expected = np.exp(features @ weights)
        slope = features.T @ (missed - expected) - ridge @ weights
        step = np.linalg.solve((features.T * expected) @ features + ridge, slope)
        before = loss(weights)
        # A full step can overshoot when the features nearly separate hits from misses.
        while loss(weights + step) > before and np.abs(step).max() > 1e-6:
            step /= 2
        weights += step
        if np.abs(step).max() < 1e-3:
            break
    return weights


class Outcomes:
    """What each workload would cost and miss, if searches stopped at the first score below 0."""

    def __init__(self, traces: Traces, fixed_cost: float, target: float) -> None:
        self.traces, self._allowed = traces, 1 - target
        self._firsts = firsts = np.flatnonzero(np.diff(traces.trace, prepend=-1))
        self._lasts = lasts = np.append(firsts[1:], len(traces.trace)) - 1
        self._counts = np.bincount(traces.workload[firsts])
        costs, ends = (
            (fixed_cost + it) ** COST_POWER
            for it in (traces.rows, traces.rows[lasts] * BEYOND_TRACE)
        )
        self._dearer, self._gained = np.diff(costs, append=0), np.diff(traces.recall, append=0)
        self._dearer[lasts], self._gained[lasts] = ends - costs[lasts], 0
        self._first_costs = self._means(costs[firsts], firsts)
        self._first_misses = self._means(1 - traces.recall[firsts], firsts)

    def _means(self, values: Array, checks: NDArray[np.int64] | slice = slice(None)) -> Array:
        return np.asarray(np.bincount(self.traces.workload[checks], values) / self._counts)

    def _lowest_so_far(self, scores: Array) -> tuple[Array, NDArray[np.int64]]:
        """Gives each check's trace's lowest score until then, and the check that had it."""
        shifted = scores.clip(-50, 50) - 100 * self.traces.trace
        is_lowest = shifted == np.minimum.accumulate(shifted)
        checks = np.maximum.accumulate(np.arange(len(scores)) * is_lowest)
        return scores[checks], checks

    def _misses(self, goes_on: NDArray[np.bool_]) -> tuple[Array, Array]:
        """Gives each workload's mean, and what it may be."""
        stops = np.minimum(self._firsts + np.add.reduceat(goes_on, self._firsts), self._lasts)
        means = self._means(missed := 1 - self.traces.recall[stops], stops)
        errors = np.sqrt((self._means(missed**2, stops) - means**2).clip(0) / self._counts)
        allowed = np.minimum(
            self._allowed - STANDARD_ERRORS * errors, self._allowed * SHARE_OF_MISSES
        )
        # What even a whole trace misses is no reason to read every list.
        left = self._means(1 - self.traces.recall[self._lasts], self._lasts)
        return means, np.maximum(allowed, left + self._allowed * MIN_FOR_LISTS)

    def loosest(self, scores: Array) -> float:
        """Gives the highest tolerance at which every workload meets the target."""
        lowest, (low, high) = self._lowest_so_far(scores)[0], (-30.0, 2.0)
        for _ in range(14):
            means, allowed = self._misses(lowest > (middle := (low + high) / 2))
            low, high = (middle, high) if (means <= allowed).all() else (low, middle)
        return low

    def slope(self, scores: Array) -> Array:
        """Gives the derivative, by each weight, of the log costs and the penalties for misses."""
        lowest, checks = self._lowest_so_far(scores)
        goes_on = (1 + np.tanh(lowest / (2 * SOFTNESS))) / 2
        costs = self._first_costs + self._means(goes_on * self._dearer)
        misses = (self._first_misses - self._means(goes_on * self._gained)).clip(1e-9)
        excess = np.log(misses / self._misses(lowest > 0)[1])
        pressure = PENALTY * (1 + np.tanh(excess / (2 * PENALTY_SOFTNESS))) / 2
        per_cost, per_hit = (
            it[self.traces.workload]
            for it in np.divide([1 / (COST_POWER * costs), pressure / misses], self._counts)
        )
        by_check = (per_cost * self._dearer - per_hit * self._gained) * goes_on * (1 - goes_on)
        by_score = np.bincount(checks, by_check / SOFTNESS, len(scores)).astype(np.float32)
        return np.asarray(by_score @ self.traces.features, np.float64)


def _economise(outcomes: Outcomes, start: Array, steps: int) -> Array:
    """Descends from weights that stop at 0, by steps that change the scores there about equally."""
    features = outcomes.traces.features
    near = features[np.argsort(np.abs(features @ start))[: len(features) // 4 + 1]].astype(
        np.float64
    )
    moments = near.T @ near / len(near) + 1e-6 * np.eye(len(start))
    spread = moments - np.outer(near.mean(axis=0), near.mean(axis=0))
    weights, velocity = start.copy(), np.zeros(len(start))
    for step in range(steps):
        slope = outcomes.slope((features @ weights.astype(np.float32)).astype(np.float64))
        slope += 2 * RIDGE * spread @ (weights - start)
        direction = np.linalg.solve(moments, slope)
        direction /= math.sqrt(max(float(direction @ slope), 1e-12))
        velocity = MOMENTUM * velocity + direction
        weights -= FIRST_STEP * (1 - step / steps) ** 2 * velocity
    return weights * min(MAX_FALL / _fall(outcomes.traces, features @ weights), 1)


def _fall(traces: Traces, scores: Array) -> float:
    """Gives how fast the scores fall past 0, as a power of the rows that are read."""
    crosses = np.flatnonzero((scores[:-1] > 0) & (scores[1:] <= 0) & (np.diff(traces.trace) == 0))
    falls = -np.diff(scores)[crosses] / np.diff(np.log(traces.rows))[crosses]
    return float(np.median(falls)) if len(falls) else MAX_FALL
