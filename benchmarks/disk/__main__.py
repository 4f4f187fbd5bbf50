"""Measure recall, bytes read, time and memory with an index's rows on disk, beside LanceDB."""

import argparse
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.disk import page_cache, tables, timing, worker
from benchmarks.peers import processes, sweep, systems
from benchmarks.peers.__main__ import INSTALL
from benchmarks.peers.corpus import Corpus, Extras, PeerQuery
from benchmarks.peers.run import machine, say
from benchmarks.peers.system import Given, System
from benchmarks.peers.systems.tonari_rows import OnDisk
from benchmarks.peers.trials import Trial
from benchmarks.peers.workloads import WORKLOADS, Workload, draw_others, draw_workloads
from tonari import TonariError
from tonari_index.format.residency import format_size, parse_size

COMPARED = ("vector", "vector-near-100", "near-100", "history", "page-100", "allow-1%")
Finalists = dict[System, list[Trial]]


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.disk", description=__doc__)
    add = parser.add_argument
    add("vectors", type=Path, help="a .npy matrix")
    add("keys", type=Path, help="a .json list of keys, or a file with one key a line")
    add("--memory", required=True, metavar="SIZE", help="for each system's index, such as 400MB")
    add("--vector-queries", type=Path, metavar="FILE.npy", help="vectors to ask with")
    add("--cache", type=Path, default=Path(".peers_cache"), help="for indexes and recalls")
    add("--index", type=Path, metavar="INDEX_DIR", help="Tonari's index, in place of a new build")
    add("--keep-tonari", action="store_true", help="keep Tonari's index though its code changed")
    add("--workloads", nargs="+", metavar="NAME", help="the workloads to run (default: all)")
    add(
        "--compare",
        nargs="*",
        choices=WORKLOADS,
        default=COMPARED,
        metavar="NAME",
        help="those of them that LanceDB is asked too; with none, it is left out",
    )
    add("--queries", type=int, default=300, help="queries a workload")
    add("--turn", type=float, default=0.2, help="the seconds a setting is timed for in a round")
    add("--prepare", action="store_true", help="build and sweep only: needs no quiet machine")
    return parser


def drawn(corpus: Corpus, given: argparse.Namespace) -> list[Workload]:
    names, cache = given.workloads, given.cache / corpus.digest
    cache.mkdir(exist_ok=True)
    usual = [it for it in WORKLOADS if not names or it in names]
    workloads = draw_workloads(corpus, usual, given.queries, cache)
    if not names or set(names) - set(usual):
        others = draw_others(corpus, given.queries, cache)
        workloads += [it for it in others if not names or it.name in names]
    if lacking := set(names or ()) - {it.name for it in workloads}:
        sys.exit(f"This data has no workload called {', '.join(sorted(lacking))}.")
    return workloads


def swept(competitors: list[System], workload: Workload) -> Finalists:
    say(f"Sweeping {workload.name}")
    with threadpool_limits(1):
        return {it: sweep.choose(it, workload).finalists for it in competitors}


def opened_cold(finalists: list[Finalists], query: PeerQuery) -> dict[str, timing.Cost]:
    """Each system has the first setting that was found for it."""
    firsts = {system: it[0].setting for own in reversed(finalists) for system, it in own.items()}
    costs = {}
    for system, setting in firsts.items():
        costs[system.label] = timing.opening(system, setting, query)
        if system.peer:
            lazy = type(system)(system.corpus, system.cache, system.given._replace(lazy=True))
            costs[f"{system.label}, loading on demand"] = timing.opening(lazy, setting, query)
    return costs


def run(given: argparse.Namespace) -> None:
    settled = Given(given.index, memory=parse_size(given.memory, "--memory"))
    extras = Extras(query_vectors=np.load(given.vector_queries) if given.vector_queries else None)
    corpus = Corpus.load(given.vectors, given.keys, lambda _: extras, given.cache)
    ours = OnDisk(corpus, given.cache, settled)
    workloads = [it for it in drawn(corpus, given) if ours.answers(it)]
    if not workloads:
        sys.exit("An index given by --index has no counts to boost by. Name another workload.")
    compares = any(it.name in given.compare for it in workloads)
    peers = [systems.named("lancedb")(corpus, given.cache, settled)] if compares else []
    competitors = [ours, *peers]
    builds = {it.label: it.built(len(processes.CORES), given.keep_tonari) for it in competitors}

    with ExitStack() as stack:
        for system in competitors:
            stack.enter_context(system.opened())
        finalists = [
            swept(competitors if it.name in given.compare else [ours], it) for it in workloads
        ]
        if given.prepare:
            return
        results = {}
        for workload, own in zip(workloads, finalists, strict=True):
            say(f"Timing {workload.name}")
            results[workload.name] = timing.time_workload(workload, own, given.turn)
    openings = opened_cold(finalists, workloads[0].queries[0])
    say("Loading a worker")
    peaks = worker.peaks(ours, workloads, timing.ROUNDS * given.turn)

    versions = "".join(f", {a} {b}" for it in peers for a, b in it.versions().items())
    parts = [
        f"# {corpus.name}: {corpus.count:,} x {corpus.dimensions} in {format_size(settled.memory)}",
        f"{given.queries} queries a workload. {machine()}{versions}",
        " ".join(f"{name}'s index: {it.recipe}." for name, it in builds.items()),
        *("## Opening", tables.openings(openings)),
        *("## Tonari", tables.queries(results, peaks)),
        *(("## LanceDB", tables.beside_peer(results)) if peers else ()),
    ]
    print("\n\n".join(parts))


def main() -> None:
    given = parser().parse_args()
    given.cache = given.cache.resolve()
    if given.queries < 20 or given.turn <= 0:
        sys.exit("--queries must be at least 20, and --turn above zero.")
    if given.compare and not find_spec("lance"):
        sys.exit(f"pylance is not installed. {INSTALL}")
    if given.index and not (given.index / "CURRENT").is_file():
        sys.exit(f"{given.index} holds no index. Name one that tonari build made.")
    try:
        if not page_cache.can_evict(given.cache):
            sys.exit(f"Reads of {given.cache} are not counted. Put --cache on a local disk.")
        run(given)
    except (OSError, ValueError, TonariError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
