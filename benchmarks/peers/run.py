"""Build and sweep every system, then time them side by side."""

import os
import platform
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.peers import load, processes, shop_page, sweep, systems, timing
from benchmarks.peers.corpus import Corpus
from benchmarks.peers.results import Results
from benchmarks.peers.system import Given, System
from benchmarks.peers.workloads import SHOP, Workload, draw_workloads

# A turn of load must outlast a few dozen slow queries, and a few batches.
LOAD_TURN = 2.5


@dataclass(frozen=True, kw_only=True)
class Plan:
    cache: Path
    only: Sequence[str]
    workloads: Sequence[str]
    queries: int
    turn: float
    threads: int
    keep_tonari: bool
    prepare: bool
    chart: bool
    given: Given


def run(corpus: Corpus, plan: Plan) -> Results:
    (plan.cache / corpus.digest).mkdir(parents=True, exist_ok=True)
    competitors = [systems.named(name)(corpus, plan.cache, plan.given) for name in plan.only]
    results = Results(corpus.name, corpus.count, corpus.dimensions, plan.queries, machine())
    for system in competitors:
        say(f"{system.label}: index")
        with threadpool_limits(plan.threads):
            results.builds[system.label] = system.built(plan.threads, plan.keep_tonari)
        results.versions |= system.versions()
    workloads = draw_workloads(corpus, plan.workloads, plan.queries, plan.cache / corpus.digest)
    if corpus.shop and SHOP in plan.workloads:
        workloads.append(shop_page.draw(corpus, plan.queries))

    libraries = [system for system in competitors if not system.served]
    with ExitStack() as stack:
        for workload, choices in _swept(stack, libraries, workloads, plan.chart):
            if not plan.prepare:
                say(f"Timing {workload.name} in process")
                results.points += timing.time_workload(workload, choices, plan.turn)

    servers = [system for system in competitors if system.served]
    loaded = [workload for workload in workloads if workload.name in load.WORKLOADS]
    with ExitStack() as stack:
        for workload, choices in _swept(stack, servers, loaded, False):
            if not plan.prepare:
                say(f"Timing {workload.name} over loopback")
                results.loads += load.load_workload(workload, choices, LOAD_TURN * plan.turn)
    return results


def _swept(
    stack: ExitStack, competitors: list[System], workloads: list[Workload], chart: bool
) -> list[tuple[Workload, dict[System, sweep.Choice]]]:
    """Open the systems until `stack` closes, and choose their settings."""
    if not competitors or not workloads:
        return []
    swept: list[tuple[Workload, dict[System, sweep.Choice]]] = []
    for system in competitors:
        stack.enter_context(system.opened())
    with threadpool_limits(1):
        for workload in workloads:
            swept.append((workload, choices := {}))
            for system in (it for it in competitors if it.answers(workload)):
                choices[system] = sweep.choose(system, workload, chart)
                best = choices[system].finalists[0]
                say(f"{system.label}, {workload.name}: recall {best.recall:.3f} ({best.setting})")
    return swept


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{names[0] if names else platform.machine()}, {len(processes.CORES)} cores "
        f"({len(processes.SERVER_CORES)} for a server), {memory:.0f} GiB, "
        f"Python {platform.python_version()}"
    )


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
