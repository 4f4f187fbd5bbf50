"""Time the systems in process, on one core, taking turns so that noise falls on all alike."""

import gc
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peers import processes
from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.sweep import Choice, reaches
from benchmarks.peers.system import Search, System
from benchmarks.peers.trials import Trial
from benchmarks.peers.workloads import Workload

ROUNDS = 3
MIN_QUERIES = 6
"""A turn that is cut short asks a multiple of this, so that kinds of query stay in balance."""
WARM_UP = 0.2
"""This share of the queries is asked first, untimed, to refill the caches."""
RACE_SHARE = 0.25
"""A system's finalists race for this share of a turn. Only the winner goes on."""


class Point(NamedTuple):
    system: str
    workload: str
    setting: str
    finalist: bool
    """This is false for a point that is only there for a chart."""
    recall: float
    scored: int
    seconds: float
    """This is the median over the rounds of the mean time of a query."""
    rounds: list[float]
    median_seconds: float = 0
    """This and the 99th percentile are of the single queries of all rounds."""
    p99_seconds: float = 0


@contextmanager
def quiet(cores: Sequence[int]) -> Iterator[None]:
    # The workloads hold millions of references, which no system's user has for Python to collect.
    gc.collect()
    gc.freeze()
    try:
        with processes.all_pinned(cores), threadpool_limits(1):
            yield
    finally:
        gc.unfreeze()


def time_workload(workload: Workload, choices: dict[System, Choice], turn: float) -> list[Point]:
    """`turn` is the seconds that a peer's setting gets in each round."""
    with quiet(processes.CORES[-1:]):
        cells = [
            (system, trial, trial in choice.finalists)
            for system, choice in choices.items()
            for trial in [_winner(system, choice, workload, RACE_SHARE * turn), *choice.curve]
        ]
        rounds: list[list[list[float]]] = [[] for _ in cells]
        for number in range(ROUNDS):
            start = number * len(workload.queries) // ROUNDS
            queries = workload.queries[start:] + workload.queries[:start]
            for (system, trial, _), turns in zip(cells, rounds, strict=True):
                # Tonari spends longer on a few hard queries, which a small sample could miss.
                seconds = turn if system.peer else math.inf
                turns.append(times_of(system, trial, queries, seconds))
    points = []
    for (system, trial, finalist), turns in zip(cells, rounds, strict=True):
        names, means = (system.label, workload.name, str(trial.setting)), list(map(fmean, turns))
        times = median(means), means, *np.percentile(np.concatenate(turns), [50, 99]).tolist()
        points.append(Point(*names, finalist, trial.recall, trial.scored, *times))
    return points


def _winner(system: System, choice: Choice, workload: Workload, turn: float) -> Trial:
    reached = [trial for trial in choice.finalists if reaches(trial.recall)]
    if len(reached) < 2:
        return max(choice.finalists, key=lambda trial: trial.recall)
    # Twice, so that neither the first to run nor a moment's noise decides.
    races = [[fmean(times_of(system, it, workload.queries, turn)) for it in reached] for _ in "ab"]
    return min(zip(map(min, *races), reached, strict=True))[1]


def times_of(system: System, trial: Trial, queries: list[PeerQuery], turn: float) -> list[float]:
    """Time each query. None is asked twice in a turn, or its own rows would be in the cache."""
    spare = max(round(WARM_UP * len(queries)), 1)
    with system.connect(trial.setting) as search:
        _ask(search, queries[-spare:], turn / 2, 1)
        return _ask(search, queries[:-spare], turn, MIN_QUERIES)


def _ask(search: Search, queries: list[PeerQuery], seconds: float, least: int) -> list[float]:
    moments = [time.perf_counter()]
    for asked, query in enumerate(queries, 1):
        search(query)
        moments.append(now := time.perf_counter())
        if now - moments[0] > seconds and asked % least == 0:
            break
    return np.diff(moments).tolist()
