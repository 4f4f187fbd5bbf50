"""Records how searches that never stop would have done, had they stopped at each check."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import MAX_ROWS
from tonari_builder.threads import in_threads
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.native.kernel import Struct, native
from tonari_index.recall.workloads import Case

Array = NDArray[np.float64]
Checks = NDArray[np.float32]

# A check of a trace holds the stop rule's features, and then the hits.
TRACE_HITS = int(native.FEATURES)
STRICTNESS = TRACE_HITS
"""In `Traces`, the log of the query's strictness follows the kernel's features."""
# Once its page is whole, a trace goes on until it has read about three times as much.
MORE_CHECKS = 8
# A few searches would go on to the last list. After the first ones of a workload, they are cut
# short at a multiple of what most needed.
UNCUT, USUAL, CUT_AT = 24, 0.75, 12
# A workload's traces end once they have read the lists this many times over, or so many rows.
MAX_READINGS, MIN_READ, MIN_TRACES = 40, 4_000_000, 60
# A mean can hide a kind of query that others ask with more often. So these ranges of a workload's
# pages, from the lowest, are workloads too. Low pages stand for vectors from elsewhere, and the
# highest for tight clumps. Those are too few to judge closely, so their misses count several times.
STRATA = {
    "outside": ("plain", 0, 1 / 3, 1),
    "low": ("plain", 0, 1 / 3, 0.7),
    "high": ("plain", 0.94, 1, 3),
    "high-near-100": ("near-100", 0.94, 1, 3),
}
MEANS = "means-10", "means-3"
# No query of keys is like these. It lies among the rows, and never returns its own inputs.
ONLY_VECTORS = *MEANS, "outside"


class Traces(NamedTuple):
    """Each array has a row for every check. A trace's checks lie together, in order."""

    features: NDArray[np.float32]
    recall: Array
    rows: Array
    """How many the search had read."""
    trace: NDArray[np.int64]
    workload: NDArray[np.int64]
    is_like_keys: NDArray[np.bool_]

    def only(self, checks: NDArray[np.bool_]) -> "Traces":
        some = Traces._make(it[checks] for it in self)
        return some._replace(workload=np.unique(some.workload, return_inverse=True)[1])


def trace_all(trial: TrialSearch, drawn: Workloads) -> Traces | None:
    """Gives `None` if no search reached a check at which it could stop."""
    entries = trial.engine.lists.entries
    each = in_threads(partial(_trace, trial, entries), drawn.values())
    named = dict(zip(drawn, each, strict=True))
    named |= {name: _stratum(named.get(of, []), *it) for name, (of, *it) in STRATA.items()}
    if not (each := [*filter(None, named.values())]):
        return None
    traces = [trace for workload in each for trace in workload]
    checks, numbers = np.concatenate(traces), np.arange(len(traces)).repeat([*map(len, traces)])
    rows = np.exp(checks[:, native.FEATURE_SCANNED], dtype=np.float64) * entries
    workloads = np.arange(len(each)).repeat([*map(len, each)])[numbers]
    recall = checks[:, -1].astype(np.float64)
    is_like_keys = np.array([name not in ONLY_VECTORS for name in named if named[name]])[workloads]
    features = np.ascontiguousarray(checks[:, :-1])
    return Traces(features, recall, rows, numbers, workloads, is_like_keys)


def _stratum(traces: list[Checks], start: float, end: float, caution: float) -> list[Checks]:
    ranked = sorted(traces, key=lambda it: it[-1, native.FEATURE_LOWEST_SCORE])
    some = ranked[int(start * len(ranked)) : int(end * len(ranked))]
    return [np.hstack([it[:, :-1], it[:, -1:] ** caution]) for it in some]


def _trace(trial: TrialSearch, entries: int, cases: list[Case]) -> list[Checks]:
    """Gives each search's checks: the features, and then the recall so far."""
    room = np.empty((native.MAX_CHECKS, TRACE_HITS + 1), np.float32)
    traces, read, cut = [], [], MAX_ROWS
    for case in (it for it in cases if it.size):
        query, resolved = trial.query(case)
        own = {"floor": case.floor, "wanted": case.offset + case.size, "max_scanned": cut}
        asked = Struct("Trace", checks=room, more_checks=MORE_CHECKS, **own)
        found = trial.find(query, resolved._replace(trace=asked))
        if found[0] or not found[4]:
            continue
        trace = np.empty((found[4], TRACE_HITS + 2), np.float32)
        trace[:, :-1] = room[: found[4]]
        trace[:, -1] = (trace[:, TRACE_HITS] - case.offset).clip(0) / case.size
        trace[:, STRICTNESS] = math.log(case.strictness)
        traces.append(trace)
        read.append(math.exp(trace[-1, native.FEATURE_SCANNED]) * entries)
        if len(read) == UNCUT:
            cut = int(min(CUT_AT * np.quantile(read, USUAL), MAX_ROWS))
        if len(read) >= MIN_TRACES and sum(read) > max(MAX_READINGS * entries, MIN_READ):
            break
    return traces
