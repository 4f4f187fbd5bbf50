"""Time the systems in process, on one core, taking turns so that noise falls on all alike."""

import gc
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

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


@contextmanager
def quiet(cores: Sequence[int]) -> Iterator[None]:
    # The workloads hold millions of references, which no system's user has for Python to collect.
    gc.collect()
    gc.freeze()
    try:
        with processes.pinned(cores), threadpool_limits(1):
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
        rounds: list[list[float]] = [[] for _ in cells]
        for number in range(ROUNDS):
            start = number * len(workload.queries) // ROUNDS
            queries = workload.queries[start:] + workload.queries[:start]
            for (system, trial, _), means in zip(cells, rounds, strict=True):
                # Tonari spends longer on a few hard queries, which a small sample could miss.
                seconds = turn if system.peer else math.inf
                means.append(_mean_seconds(system, trial, queries, seconds))
    return [
        Point(s.label, workload.name, str(t.setting), finalist, t.recall, t.scored, median(m), m)
        for (s, t, finalist), m in zip(cells, rounds, strict=True)
    ]


def _winner(system: System, choice: Choice, workload: Workload, turn: float) -> Trial:
    reached = [trial for trial in choice.finalists if reaches(trial.recall)]
    if len(reached) < 2:
        return max(choice.finalists, key=lambda trial: trial.recall)
    # Twice, so that neither the first to run nor a moment's noise decides.
    races = [[_mean_seconds(system, it, workload.queries, turn) for it in reached] for _ in "ab"]
    return min(zip(map(min, *races), reached, strict=True))[1]


def _mean_seconds(system: System, trial: Trial, queries: list[PeerQuery], turn: float) -> float:
    """No query is asked twice in a turn, or its own rows would be found in the cache."""
    spare = max(round(WARM_UP * len(queries)), 1)
    with system.connect(trial.setting) as search:
        _ask(search, queries[-spare:], turn / 2, 1)
        return _ask(search, queries[:-spare], turn, MIN_QUERIES)


def _ask(search: Search, queries: list[PeerQuery], seconds: float, least: int) -> float:
    start = time.perf_counter()
    for asked, query in enumerate(queries, 1):
        search(query)
        spent = time.perf_counter() - start
        if spent > seconds and asked % least == 0:
            break
    return spent / asked
