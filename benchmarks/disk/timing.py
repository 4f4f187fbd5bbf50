"""Time queries with the files evicted before each, and again with what they read still cached."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from operator import attrgetter
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.disk.page_cache import bytes_read, evicting
from benchmarks.peers import processes
from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.sweep import reaches
from benchmarks.peers.system import Search, Setting, System
from benchmarks.peers.timing import MIN_QUERIES, ROUNDS, quiet
from benchmarks.peers.trials import Trial
from benchmarks.peers.workloads import Workload


class Cost(NamedTuple):
    seconds: float
    bytes: float


class Measured(NamedTuple):
    """This is what a query costs on average, at one setting."""

    setting: str
    recall: float
    seconds: float
    """This is the median of the rounds."""
    bytes: float
    """This is the mean of all the queries that were timed."""


class Result(NamedTuple):
    """A peer may be fastest at one setting when cold, and at another when warm."""

    cold: Measured
    warm: Measured
    least_bytes: float
    """A cold query read no fewer than this at any setting that was timed."""


class Entrant(NamedTuple):
    system: System
    trial: Trial
    cores: int


Rounds = dict[Entrant, list[list[Cost]]]


def opening(system: System, setting: Setting, query: PeerQuery) -> Cost:
    """Measure a start with nothing cached, up to the first answer."""
    with evicting(system.folder) as evict:
        evict()
    before, start = bytes_read(), time.perf_counter()
    with system.opened():
        system.searcher(setting)(query)
        return Cost(time.perf_counter() - start, bytes_read() - before)


def time_workload(
    workload: Workload, finalists: Mapping[System, list[Trial]], turn: float
) -> dict[str, Result]:
    """Each round has its own part of the queries, and gives each entrant `turn` seconds of them."""
    entrants = [it for system, trials in finalists.items() for it in _entrants(system, trials)]
    cold: Rounds = {it: [] for it in entrants}
    warm: Rounds = {it: [] for it in entrants}
    size = len(workload.queries) // ROUNDS
    with quiet(processes.CORES):
        for start, entrant in product(range(0, ROUNDS * size, size), entrants):
            system, trial, cores = entrant
            search, queries = system.searcher(trial.setting), workload.queries[start:][:size]
            with processes.all_pinned(processes.CORES[-cores:]), evicting(system.folder) as evict:
                cold[entrant].append(costs := _ask(search, queries, turn, evict))
                asked = queries[: len(costs)]
                _ask(search, asked)
                warm[entrant].append(_ask(search, asked))
    return {it.label: _result(_measured(cold, it), _measured(warm, it)) for it in finalists}


def _entrants(system: System, trials: list[Trial]) -> list[Entrant]:
    """More cores may speed up a system's threads, or may only make them slower to wake."""
    best = [it for it in trials if reaches(it.recall)] or [max(trials, key=attrgetter("recall"))]
    counts = sorted({1, len(processes.CORES) if system.has_threads else 1})
    return [Entrant(system, trial, cores) for trial in best for cores in counts]


def _ask(
    search: Search,
    queries: Sequence[PeerQuery],
    turn: float = float("inf"),
    prepare: Callable[[], None] = lambda: None,
) -> list[Cost]:
    costs: list[Cost] = []
    for query in queries:
        prepare()
        before, start = bytes_read(), time.perf_counter()
        search(query)
        costs.append(Cost(time.perf_counter() - start, bytes_read() - before))
        if len(costs) % MIN_QUERIES == 0 and sum(it.seconds for it in costs) > turn:
            break
    return costs


def _measured(rounds: Rounds, system: System) -> list[Measured]:
    return [
        Measured(
            f"{it.trial.setting}, {it.cores} core{'s' * (it.cores > 1)}",
            it.trial.recall,
            median(fmean(cost.seconds for cost in turn) for turn in turns),
            fmean(cost.bytes for turn in turns for cost in turn),
        )
        for it, turns in rounds.items()
        if it.system is system
    ]


def _result(cold: list[Measured], warm: list[Measured]) -> Result:
    seconds = attrgetter("seconds")
    return Result(min(cold, key=seconds), min(warm, key=seconds), min(it.bytes for it in cold))
