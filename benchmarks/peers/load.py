"""Load over loopback: throughput in a closed loop, and latency at a fixed arrival rate."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import processes
from benchmarks.peers.questions import Workload
from benchmarks.peers.sweep import Choice, reaches
from benchmarks.peers.system import System
from benchmarks.peers.timing import quiet
from benchmarks.peers.trials import Trial

WORKLOADS = ("plain", "near-100", "history")
ROUNDS = 3
CALLERS = 8 * len(processes.SERVER_CORES)
BATCH, BATCH_CALLERS = 100, 2 * len(processes.SERVER_CORES)
UTILISATION = 0.5
"""The arrival rate is this share of the slowest server's throughput, so that all can keep up."""

Connect = Callable[[], AbstractContextManager[Callable[[Any], object]]]


class Load(NamedTuple):
    system: str
    workload: str
    setting: str
    recall: float
    scored: int
    per_second: float
    batched_per_second: float | None
    arrivals_per_second: float
    arrivals: int
    median_seconds: float
    p99_seconds: float


def load_workload(workload: Workload, choices: dict[System, Choice], turn: float) -> list[Load]:
    """`turn` is the seconds that a setting is loaded for in each round."""
    questions = workload.questions
    batches = [questions[at : at + BATCH] for at in range(0, len(questions), BATCH)]
    with quiet(processes.CLIENT_CORES):
        chosen = {
            system: _fastest(system, choice.finalists, workload, turn)
            for system, choice in choices.items()
        }
        singles = {s: partial(s.connect, trial.setting) for s, trial in chosen.items()}
        rates: dict[System, list[float]] = {system: [] for system in chosen}
        batched: dict[System, list[float]] = {system: [] for system in chosen if system.batches}
        for _ in range(ROUNDS):
            for system, trial in chosen.items():
                rates[system].append(closed_loop(singles[system], questions, CALLERS, turn))
                if system.batches:
                    connect = partial(system.connect_batches, trial.setting)
                    rate = closed_loop(connect, batches, BATCH_CALLERS, turn)
                    batched[system].append(rate * len(questions) / len(batches))

        rate = UTILISATION * min(map(median, rates.values()))
        gaps = np.random.default_rng(0).exponential(1 / rate, len(questions))
        due = [moment for moment in np.cumsum(gaps).tolist() if moment < 8 * turn] or [0.0]
        waits = {system: open_loop(singles[system], questions, due) for system in chosen}
    return [
        Load(
            system.label,
            workload.name,
            str(trial.setting),
            trial.recall,
            trial.scored,
            median(rates[system]),
            median(batched[system]) if system.batches else None,
            rate,
            len(due),
            *np.percentile(waits[system], [50, 99]).tolist(),
        )
        for system, trial in chosen.items()
    ]


def _fastest(system: System, finalists: list[Trial], workload: Workload, turn: float) -> Trial:
    def rate(trial: Trial) -> float:
        connect = partial(system.connect, trial.setting)
        return closed_loop(connect, workload.questions, CALLERS, turn)

    reached = [trial for trial in finalists if reaches(trial.recall)]
    if len(reached) > 1:
        return max(reached, key=rate)
    return max(finalists, key=lambda trial: trial.recall)


def closed_loop(connect: Connect, requests: Sequence[Any], callers: int, seconds: float) -> float:
    """Requests a second, from callers that each send the next as soon as one is answered."""
    numbers = itertools.count()

    def call(send: Callable[[Any], object], start: float) -> None:
        while time.perf_counter() < start + seconds:
            send(requests[next(numbers) % len(requests)])

    spent = _together(connect, requests[-1], callers, call)
    return next(numbers) / spent


def open_loop(connect: Connect, requests: Sequence[Any], due: Sequence[float]) -> list[float]:
    """Seconds from when each request was due, sent or not, so that a stall hides no waiting."""
    numbers, waits = itertools.count(), []

    def call(send: Callable[[Any], object], start: float) -> None:
        while (at := next(numbers)) < len(due):
            time.sleep(max(start + due[at] - time.perf_counter(), 0))
            send(requests[at])
            waits.append(time.perf_counter() - start - due[at])

    _together(connect, requests[-1], CALLERS, call)
    return waits


def _together(connect: Connect, first: Any, callers: int, call: Callable[..., None]) -> float:
    """Run `call` on a thread for each connection, once all are warm. Gives the seconds taken."""
    with ExitStack() as stack:
        senders = [stack.enter_context(connect()) for _ in range(callers)]
        pool = stack.enter_context(ThreadPoolExecutor(callers))
        list(pool.map(lambda send: send(first), senders))
        start = time.perf_counter()
        list(pool.map(lambda send: call(send, start), senders))
        return time.perf_counter() - start
