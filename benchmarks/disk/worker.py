"""Find the peak of a real worker's resident memory, mapped files included, under each load."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.load import CALLERS
from benchmarks.peers.system import Search
from benchmarks.peers.systems.tonari_rows import OnDisk, ask
from benchmarks.peers.workloads import Workload
from harness import probes
from harness.programs import Server
from tonari import Client
from tonari.errors import OverloadedError

OPENING, EXACT = "opening", "exact=True"
TIMEOUT = 600


def peaks(system: OnDisk, workloads: Iterable[Workload], seconds: float) -> dict[str, float]:
    """Give megabytes. One worker takes every load in turn, so what it fails to free adds up."""
    arguments = system.folder / "index", "--memory", system.given.memory, "--workers", 1
    with Server(*arguments) as server, Client(server.address, timeout=TIMEOUT) as client:
        client.info()
        [pid] = probes.workers(server) or [server.process.pid]
        found = {OPENING: probes.megabytes(pid, "VmHWM")}
        search = partial(ask, client, system.boosted_by)
        loads = {it.name: partial(_load, search, it.queries, seconds) for it in workloads}
        loads[EXACT] = partial(client.most_similar, system.corpus.keys[0], exact=True)
        return found | {name: _peak(pid, load) for name, load in loads.items()}


def _peak(pid: int, load: Callable[[], object]) -> float:
    # This sets the kernel's record of the peak back to the present level.
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    load()
    return probes.megabytes(pid, "VmHWM")


def _load(search: Search, queries: Sequence[PeerQuery], seconds: float) -> None:
    end = time.monotonic() + seconds

    def call(first: int) -> None:
        for query in cycle(queries[first::CALLERS]):
            # Shedding calls is one of the ways in which a worker bounds its memory.
            with suppress(OverloadedError):
                search(query)
            if time.monotonic() > end:
                return

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(call, range(CALLERS)))
