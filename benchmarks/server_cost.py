"""What serving costs beyond searching: CPU a call, memory, start-up, and the live recall gauge.

    python -m benchmarks.server_cost INDEX_DIR

Needs Linux and two cores: the servers run on one, and the client on the other. Servers that are
compared take turns, so that a change in the machine's speed touches both.
"""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import uvloop

from harness import probes
from harness.programs import Server
from tonari._core.request import Request
from tonari_index.format.directory import Directory
from tonari_index.index import open_version
from tonari_index.search.engines.kernel_engine import FAISS_INDEX
from tonari_index.sets import open_store

CONCURRENT_CALLS = 32
DISTINCT_QUERIES = 20_000

# Given an index, it makes one search in each call, and still reads and writes nothing.
BARE_SERVER = """
import itertools, sys, grpc, uvloop
from benchmarks.server_cost import _requests, _searcher

searcher = _searcher(sys.argv[1]) if sys.argv[1:] else None
requests = searcher and itertools.cycle(_requests(searcher))

async def empty(data, context):
    if searcher:
        searcher.search(next(requests))
    return b""

async def main():
    server = grpc.aio.server()
    service = "tonari.v1.SearchService"
    methods = {"MostSimilar": grpc.unary_unary_rpc_method_handler(empty)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    server.add_registered_method_handlers(service, methods)
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)
    await server.start()
    await server.wait_for_termination()

uvloop.run(main())
"""


def _searcher(path):
    directory = Directory(path)
    return open_version(directory, directory.history()[0], open_store(directory, None))


def _keys(searcher):
    rows = searcher.vectors.norms.nonzero()[0].astype("int32")
    return random.Random(0).choices(searcher.keys.spell(rows), k=DISTINCT_QUERIES)


def _requests(searcher):
    return [Request([(key, 1.0)], [], 10) for key in _keys(searcher)]


@contextmanager
def _bare_server(*path):
    command = [sys.executable, "-c", BARE_SERVER, *path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}", process.pid
        finally:
            process.kill()


@contextmanager
def _server(path, *options):
    with Server(path, *options) as server:
        yield server.address, server.process.pid


async def _keep_busy(address, requests, seconds):
    async def caller(call):
        count = 0
        while time.monotonic() < end:
            await call(random.choice(requests), timeout=30)
            count += 1
        return count

    async with probes.channel(address, grpc.aio) as connection:
        call, end = probes.method(connection, "MostSimilar"), time.monotonic() + seconds
        return sum(await asyncio.gather(*(caller(call) for _ in range(CONCURRENT_CALLS))))


def _microseconds(server, requests, seconds):
    """The server's CPU time for a call."""
    (address, pid), cores = server, sorted(os.sched_getaffinity(0))
    probes.pin(pid, cores[-1])
    probes.pin(os.getpid(), cores[0])
    try:
        before = probes.cpu_seconds(pid)
        calls = uvloop.run(_keep_busy(address, requests, seconds))
        return 1e6 * (probes.cpu_seconds(pid) - before) / calls
    finally:
        os.sched_setaffinity(0, cores)


def _search_microseconds(searcher, requests):
    start = time.thread_time()
    for request in requests:
        searcher.search(request)
    return 1e6 * (time.thread_time() - start) / len(requests)


def call_cost(path, rounds):
    searcher = _searcher(path)
    searches = _requests(searcher)
    requests, times = [probes.one_query(key) for key in _keys(searcher)], []
    with ExitStack() as stack:
        metered = _server(path, *probes.METRICS, "--recall-cpu", 0)
        starting = _bare_server(), _bare_server(path), _server(path), metered
        servers = list(map(stack.enter_context, starting))
        for _ in range(rounds):
            served = [_microseconds(server, requests, 0.5) for server in servers]
            times.append((_search_microseconds(searcher, random.sample(searches, 1_000)), *served))
    search, empty, bare, plain, with_metrics = np.array(times).T
    lines = {
        "the search, in a loop": search,
        "an empty RPC": empty,
        "an empty RPC that makes the search": bare,
        "a plain RPC": plain,
        "  beyond the first two (target 150)": plain - empty - search,
        "  beyond the third": plain - bare,
        "--metrics adds": with_metrics - plain,
    }
    for name, values in lines.items():
        print(f"{name}: {median(values):.0f} us ({min(values):.0f} to {max(values):.0f})")


def gauge_cost(path, rounds, seconds):
    """The share of throughput lost, which on a busy core is the share of CPU time added.

    `seconds` must be longer than the gauge's rest between samples, or it samples too often.
    """
    requests = [probes.one_query(key) for key in _keys(_searcher(path))]
    without = _server(path, *probes.METRICS, "--recall-cpu", 0)
    with without as off, _server(path, *probes.METRICS) as on:
        shares = []
        for turn in range(rounds):
            order = (off, on) if turn % 2 else (on, off)
            times = {server: _microseconds(server, requests, seconds) for server in order}
            shares.append(1 - times[off] / times[on])
    return median(shares)


def start_and_memory(path):
    searcher, ready = _searcher(path), []
    for _ in range(3):
        start = time.monotonic()
        with Server(path) as server, probes.channel(server.address) as connection:
            probes.health(connection)
            ready.append(time.monotonic() - start)
    print(f"ready in {median(ready):.2f} s (target 2)")
    requests = [probes.one_query(key) for key in _keys(searcher)]
    with Server(path, "--workers", 2) as server:
        for _ in range(6):
            uvloop.run(_keep_busy(server.address, requests, 0.5))
        private = max(probes.megabytes(pid, "RssAnon") for pid in probes.workers(server))
    codes = searcher.manifest.files.get(FAISS_INDEX, {"size": 0})["size"] / 1e6
    print(f"a worker's private memory: {private:.0f} MB (target: {codes:.0f} of codes + 120)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("index", type=Path, metavar="INDEX_DIR")
    parser.add_argument("--only", choices=["start", "calls", "gauge"])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if arguments.only in (None, "start"):
        start_and_memory(arguments.index)
    if arguments.only in (None, "calls"):
        call_cost(arguments.index, arguments.rounds)
    if arguments.only in (None, "gauge"):
        cost = gauge_cost(arguments.index, arguments.rounds, seconds=3)
        print(f"the live recall gauge costs {cost:.1%} of throughput (target 5%)")


if __name__ == "__main__":
    main()
