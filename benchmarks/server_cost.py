"""What serving costs beyond searching: CPU a call, memory, start-up, and the live recall gauge.

    python -m benchmarks.server_cost INDEX_DIR

Needs Linux and two cores: the servers run on one, and the client on the other. Servers that are
compared take turns, so that a change in the machine's speed touches both.
"""

import argparse
import random
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import uvloop

from harness import probes
from harness.call_cost import gauge_cost, keep_busy, microseconds, random_keys, serving
from harness.programs import Server
from tonari._core.request import Request
from tonari._core.steps import run
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari_index import Index
from tonari_index.search.engines.faiss_lists import FAISS_INDEX

# Given an index, it makes one search in each call, and still reads and writes nothing.
BARE_SERVER = """
import itertools, sys, grpc, uvloop
from benchmarks.server_cost import _searcher, _searches

searcher = _searcher(sys.argv[1]) if sys.argv[1:] else None
requests = searcher and itertools.cycle(_searches(sys.argv[1]))

async def empty(data, context):
    if searcher:
        searcher(next(requests))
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
    backend = Index.open(path)._backend
    return lambda request: run(backend.answer(MOST_SIMILAR, request))


def _searches(path):
    return [Request([(key, 1.0)], [], 10) for key in random_keys(path)]


@contextmanager
def _bare_server(*path):
    command = [sys.executable, "-c", BARE_SERVER, *path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}", process.pid
        finally:
            process.kill()


def _search_microseconds(searcher, requests):
    start = time.thread_time()
    for request in requests:
        searcher(request)
    return 1e6 * (time.thread_time() - start) / len(requests)


def call_cost(path, rounds):
    searcher = _searcher(path)
    searches = _searches(path)
    requests, times = [probes.one_query(key) for key in random_keys(path)], []
    with ExitStack() as stack:
        metered = serving(path, *probes.METRICS, "--recall-cpu", 0)
        starting = _bare_server(), _bare_server(path), serving(path), metered
        servers = list(map(stack.enter_context, starting))
        for _ in range(rounds):
            served = [microseconds(server, requests, 0.5) for server in servers]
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


def start_and_memory(path):
    ready = []
    for _ in range(3):
        start = time.monotonic()
        with Server(path) as server, probes.channel(server.address) as connection:
            probes.health(connection)
            ready.append(time.monotonic() - start)
    print(f"ready in {median(ready):.2f} s (target 2)")
    requests = [probes.one_query(key) for key in random_keys(path)]
    with Server(path, "--workers", 2) as server:
        for _ in range(6):
            uvloop.run(keep_busy(server.address, requests, 0.5))
        private = max(probes.megabytes(pid, "RssAnon") for pid in probes.workers(server))
    codes = Index.open(path)._backend.manifest.files.get(FAISS_INDEX, {"size": 0})["size"] / 1e6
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
