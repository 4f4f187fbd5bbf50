"""Time the systems in process, on one core, taking turns so that noise falls on all alike."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks.peers import processes
from benchmarks.peers.corpus import Question
from benchmarks.peers.questions import Workload
from benchmarks.peers.sweep import Choice
from benchmarks.peers.system import Search, System

ROUNDS = 3
LEAST_QUERIES = 3
WARM_UP = 0.2
"""The share of a turn spent first, untimed and on other queries, to refill the caches."""


class Point(NamedTuple):
    system: str
    workload: str
    setting: str
    finalist: bool
    """False for a point that is only there for a chart."""
    recall: float
    scored: int
    seconds: float
    """The median over the rounds of the mean time of a query."""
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
    cells = [
        (system, trial, trial in choice.finalists)
        for system, choice in choices.items()
        for trial in choice.finalists + choice.curve
    ]
    rounds: list[list[float]] = [[] for _ in cells]
    with quiet(processes.CORES[-1:]):
        for number in range(ROUNDS):
            start = number * len(workload.questions) // ROUNDS
            questions = workload.questions[start:] + workload.questions[:start]
            for (system, trial, finalist), means in zip(cells, rounds, strict=True):
                # Tonari spends longer on a few hard queries, which a small sample could miss.
                least = LEAST_QUERIES if system.peer else len(questions)
                with system.connect(trial.setting) as search:
                    seconds = turn if finalist else turn / 2
                    means.append(_mean_seconds(search, questions, seconds, least))
    return [
        Point(s.label, workload.name, str(t.setting), finalist, t.recall, t.scored, median(m), m)
        for (s, t, finalist), m in zip(cells, rounds, strict=True)
    ]


def _mean_seconds(search: Search, questions: list[Question], turn: float, least: int) -> float:
    """No query is asked twice in a turn, or its own rows would be found in the cache."""
    spare = max(len(questions) // 10, 1)
    _ask(search, questions[-spare:], WARM_UP * turn, 1)
    return _ask(search, questions[:-spare], turn, least)


def _ask(search: Search, questions: list[Question], seconds: float, least: int) -> float:
    start = time.perf_counter()
    for asked, question in enumerate(questions, 1):
        search(question)
        spent = time.perf_counter() - start
        if spent > seconds and asked >= least:
            break
    return spent / asked
