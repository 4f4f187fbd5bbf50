"""What serving costs beyond searching: each transport, the client, memory, start-up, the gauge.

    python -m benchmarks.server_cost INDEX_DIR [--beside RELEASE_DIR]

Needs Linux and two cores: the servers run on one, and the callers on the other. Whatever is
compared takes turns, so that a change in the machine's speed touches all alike.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from harness import probes
from harness.call_cost import Loaded, apart, gauge_cost, random_keys
from harness.programs import Server
from tonari import Client
from tonari_index import Index

TURN_SECONDS, CALLS_PER_TURN = 1.0, 500
BARE, RELEASE = "A bare grpcio server", "The release, on grpcio"

# A process of its own, so that it can be a release's. It answers each line of keys with its times.
CLIENT = """
import json, sys, time
from tonari import Client

with Client(sys.argv[1]) as client:
    for keys in map(json.loads, sys.stdin):
        start = time.perf_counter(), time.process_time()
        for key in keys:
            client.most_similar(key)
        spent = time.perf_counter() - start[0], time.process_time() - start[1]
        print(json.dumps([1e6 * it / len(keys) for it in spent]), flush=True)
"""


@contextmanager
def _python(*arguments, env=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def _servers(stack, path, release):
    """Each one's address and process, by name."""
    starting = {RELEASE: {"env": release}} if release else {}
    starting |= {
        "grpcio": {},
        "Native gRPC": {"transport": "native"},
        "HTTP": {"transport": "http"},
    }
    servers = {name: stack.enter_context(Server(path, **it)) for name, it in starting.items()}
    return {name: (it.address, it.process.pid) for name, it in servers.items()}


def call_cost(path, rounds, release):
    keys, index = random_keys(path), Index.open(path)
    with ExitStack() as stack:
        bare = stack.enter_context(_python("-m", "benchmarks.bare_server", path))
        servers = {BARE: (f"127.0.0.1:{int(bare.stdout.readline())}", bare.pid)}
        servers |= _servers(stack, path, release)
        metered = stack.enter_context(Server(path, *probes.METRICS, transport="http"))
        loads = {name: Loaded(*it, keys) for name, it in servers.items()}
        loads["HTTP, in JSON"] = Loaded(*servers["HTTP"], keys, as_json=True)
        loads["HTTP, with `--metrics`"] = Loaded(metered.address, metered.process.pid, keys)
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
    first = RELEASE if release else "grpcio"
    print(f"The search alone, in a loop in process: {median(searches):.0f} us\n")
    print(f"| Server | Calls/s | Against: {first} | CPU us | Against the bare | Generator busy |")
    print("|---|---|---|---|---|---|")
    for name, own in costs.items():
        rate, micro, busy = np.median(own, axis=0)
        faster, dearer = (
            median(own[:, 0] / costs[first][:, 0]),
            median(own[:, 1] / costs[BARE][:, 1]),
        )
        print(
            f"| {name} | {rate:,.0f} | {faster:.2f}x | {micro:.0f} | {dearer:.2f}x | {busy:.0%} |"
        )


def round_trips(path, rounds, release):
    keys = random_keys(path)
    with ExitStack() as stack:
        servers = _servers(stack, path, release)
        stack.enter_context(apart(*(pid for _, pid in servers.values())))
        clients = {
            name: stack.enter_context(
                _python("-c", CLIENT, address, env=name == RELEASE and release)
            )
            for name, (address, _) in servers.items()
        }

        def turn(client, number):
            asked = np.roll(keys, number * CALLS_PER_TURN)[:CALLS_PER_TURN].tolist()
            print(json.dumps(asked), file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        turns = np.array([[turn(it, n) for it in clients.values()] for n in range(rounds + 1)])[1:]
    print(f"\n| `Client` to | Round trip, us | Against: {next(iter(clients))} | Its CPU, us |")
    print("|---|---|---|---|")
    for at, name in enumerate(clients):
        (trip, used), share = (
            np.median(turns[:, at], axis=0),
            median(turns[:, at, 0] / turns[:, 0, 0]),
        )
        print(f"| {name} | {trip:.0f} | {share:.2f}x | {used:.0f} |")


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
    parser.add_argument("--only", choices=["start", "calls", "client", "gauge"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--beside", type=Path, help="a release, as `make releases` installs it")
    given = parser.parse_args()
    if given.beside and not (given.beside / "tonari_server").is_dir():
        parser.error(f"{given.beside} holds no install of Tonari")
    release = given.beside and {"PYTHONPATH": str(given.beside.resolve())}
    if given.only in (None, "start"):
        start_and_memory(given.index)
    if given.only in (None, "calls"):
        call_cost(given.index, given.rounds, release)
    if given.only in (None, "client"):
        round_trips(given.index, given.rounds, release)
    if given.only in (None, "gauge"):
        cost = gauge_cost(given.index, given.rounds, seconds=3)
        print(f"the live recall gauge costs {cost:.1%} of throughput (target 5%)")


if __name__ == "__main__":
    main()
