"""Measure what serving costs beyond searching: each transport, memory, start-up and the gauge.

    python -m benchmarks.server_cost INDEX_DIR

Needs Linux and two cores: the servers run on one, and the callers on the other. Whatever is
compared takes turns, so that a change in the machine's speed touches all alike.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.measuring import print_table
from harness import probes
from harness.call_cost import ServerLoad, gauge_cost, random_keys
from harness.programs import Server
from tonari import Client
from tonari_index import Index

TURN_SECONDS = 1.0
BARE, DEFAULT = "A bare grpcio server", "grpcio"
TRANSPORTS = {DEFAULT: "grpcio", "Native gRPC": "native", "HTTP": "http"}


@contextmanager
def bare_server(path):
    """Yield the address and the process id of benchmarks/bare_server.py."""
    command = [sys.executable, "-m", "benchmarks.bare_server", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}", process.pid
        finally:
            process.kill()


def call_cost(path, rounds):
    keys, index = random_keys(path), Index.open(path)
    with ExitStack() as stack:
        servers = {BARE: stack.enter_context(bare_server(path))}
        for name, transport in TRANSPORTS.items():
            server = stack.enter_context(Server(path, transport=transport))
            servers[name] = server.address, server.process.pid
        metered = stack.enter_context(Server(path, *probes.METRICS, transport="http"))
        loads = {name: ServerLoad(*it, keys) for name, it in servers.items()}
        loads["HTTP, in JSON"] = ServerLoad(*servers["HTTP"], keys, as_json=True)
        loads["HTTP, with `--metrics`"] = ServerLoad(metered.address, metered.process.pid, keys)
        for load in loads.values():
            stack.enter_context(load)
        turns, searches = [], []
        for _ in range(rounds):
            turns.append([load.cost(TURN_SECONDS) for load in loads.values()])
            start = time.thread_time()
            for key in keys:
                index.most_similar(key)
            searches.append(1e6 * (time.thread_time() - start) / len(keys))
    costs = dict(zip(loads, np.array(turns).swapaxes(0, 1), strict=True))

    def row(name, own):
        rate, microseconds, busy = np.median(own, axis=0)
        faster = median(own[:, 0] / costs[DEFAULT][:, 0])
        dearer = median(own[:, 1] / costs[BARE][:, 1])
        cpu = [f"{microseconds:.0f}", f"{dearer:.2f}x"]
        return [name, f"{rate:,.0f}", f"{faster:.2f}x", *cpu, f"{busy:.0%}"]

    print(f"The search alone, in a loop in process: {median(searches):.0f} us\n")
    print_table(
        ["Server", "Calls/s", f"Against {DEFAULT}", "CPU us", "Against the bare", "Generator busy"],
        (row(*it) for it in costs.items()),
    )


def start_and_memory(path):
    ready = []
    for _ in range(3):
        start = time.monotonic()
        with Server(path) as server, probes.channel(server.address) as connection:
            probes.health(connection)
            ready.append(time.monotonic() - start)
    print(f"ready in {median(ready):.2f} s (target 2)")
    with Server(path, "--workers", 2) as server, Client(server.address) as client:
        for key in random_keys(path):
            client.most_similar(key)
        private = max(probes.megabytes(pid, "RssAnon") for pid in probes.workers(server))
    print(f"a worker's private memory: {private:.0f} MB (target 60)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("index", type=Path, metavar="INDEX_DIR")
    parser.add_argument("--only", choices=["start", "calls", "gauge"])
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args()
    if given.only in (None, "start"):
        start_and_memory(given.index)
    if given.only in (None, "calls"):
        call_cost(given.index, given.rounds)
    if given.only in (None, "gauge"):
        cost = gauge_cost(given.index, given.rounds, seconds=3)
        print(f"the live recall gauge costs {cost:.1%} of throughput (target 5%)")


if __name__ == "__main__":
    main()
