"""Measure servers' throughput in a closed loop, and their latency at a fixed arrival rate."""

from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.peers import processes
from benchmarks.peers.sweep import Choice, reaches
from benchmarks.peers.system import System
from benchmarks.peers.timing import quiet
from benchmarks.peers.trials import Trial
from benchmarks.peers.workloads import SHOP, Workload
from harness.replay import Callers

WORKLOADS = ("plain", "near-100", "history", SHOP)
ROUNDS = 5
CALLERS = 8 * len(processes.SERVER_CORES)
BATCH, BATCH_CALLERS = 100, 2 * len(processes.SERVER_CORES)
UTILISATION = 0.5
"""The arrival rate is this share of the slowest server's throughput, so that all can keep up."""


class Load(NamedTuple):
    system: str
    workload: str
    setting: str
    recall: float
    scored: int
    per_second: float
    generator_busy: float
    batched_per_second: float | None
    arrivals_per_second: float
    arrivals: int
    median_seconds: float
    p99_seconds: float


def load_workload(workload: Workload, choices: dict[System, Choice], turn: float) -> list[Load]:
    """`turn` is the seconds that a setting is loaded for in each round."""
    queries = workload.queries
    batches = [queries[at : at + BATCH] for at in range(0, len(queries), BATCH)]
    with quiet(processes.CLIENT_CORES):
        chosen = {s: _fastest(s, choice.finalists, workload, turn) for s, choice in choices.items()}
        singly = {s: s.script(trial.setting, queries) for s, trial in chosen.items()}
        together = {s: s.batch_script(t.setting, batches) for s, t in chosen.items() if s.batches}
        singles, batched = {s: [] for s in singly}, {s: [] for s in together}
        for _ in range(ROUNDS):
            for system, script in singly.items():
                with Callers(script, CALLERS) as callers:
                    singles[system].append(callers.closed_loop(turn))
            for system, script in together.items():
                with Callers(script, BATCH_CALLERS) as callers:
                    rate = callers.closed_loop(turn).per_second
                batched[system].append(rate * len(queries) / len(batches))
        rates = {system: median(it.per_second for it in own) for system, own in singles.items()}

        rate = UTILISATION * min(rates.values())
        gaps = np.random.default_rng(0).exponential(1 / rate, len(queries))
        due = [moment for moment in np.cumsum(gaps).tolist() if moment < 8 * turn] or [0.0]
        waits = {}
        for system, script in singly.items():
            with Callers(script, CALLERS) as callers:
                waits[system] = callers.open_loop(due)
    return [
        Load(
            system.served_label,
            workload.name,
            str(trial.setting),
            trial.recall,
            trial.scored,
            rates[system],
            median(it.busy for it in singles[system]),
            median(batched[system]) if system.batches else None,
            rate,
            len(due),
            *np.percentile(waits[system], [50, 99]).tolist(),
        )
        for system, trial in chosen.items()
    ]


def _fastest(system: System, finalists: list[Trial], workload: Workload, turn: float) -> Trial:
    reached = [trial for trial in finalists if reaches(trial.recall)]
    if len(reached) < 2:
        return max(finalists, key=lambda trial: trial.recall)
    with ExitStack() as stack:
        scripts = (system.script(it.setting, workload.queries) for it in reached)
        each = [stack.enter_context(Callers(script, CALLERS)) for script in scripts]
        rates = [[it.closed_loop(turn / 2).per_second for it in each] for _ in range(3)]
    return reached[int(np.median(rates, axis=0).argmax())]
