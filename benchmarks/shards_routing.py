"""Measure what a router adds to a query, in latency and CPU, and the recall that it delivers.

    python -m benchmarks.shards_routing PLAIN_DIR SHARDED_DIR

Both directories hold the same vectors. The ways of asking take turns, so that a change in the
machine's speed touches them all. Needs Linux.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from harness import probes
from harness.call_cost import CALLERS, ServerLoad, random_keys
from harness.fleet import route, shard_servers
from harness.programs import HTTP, TONARI, TRANSPORTS, Server
from tonari import Client, Query
from tonari_index import Index

QUERIES_PER_TURN, QUERIES_PER_BATCH, EXCLUDED = 200, 50, 1_000


def _turn(client, groups, queries, in_batches):
    """Return a query's milliseconds, and then its CPU time in each group of servers."""

    def clocks():
        used = (sum(probes.cpu_seconds(it.process.pid) for it in group) for group in groups)
        return time.perf_counter(), *used

    before = clocks()
    if in_batches:
        for start in range(0, len(queries), QUERIES_PER_BATCH):
            client.most_similar_batch(queries[start : start + QUERIES_PER_BATCH])
    else:
        for query in queries:
            client.most_similar(query.positive, exclude=query.exclude)
    return [1e3 * (end - start) / len(queries) for start, end in zip(before, clocks(), strict=True)]


def cost(plain, routers, shards, rounds):
    index, rng = Index.open(plain), random.Random(0)
    keys = index.list_keys()
    drawn = rng.choices(keys, k=QUERIES_PER_TURN * rounds)
    live = [key for key in drawn if index.get_vector(key).any()]
    kinds = {
        "one key": (0, False),
        f"{EXCLUDED:,} random exclusions": (EXCLUDED, False),
        f"batches of {QUERIES_PER_BATCH}": (0, True),
    }
    print(
        "| Query | Router | Routed | One server's | Router's CPU | A shard's CPU | One server's |"
    )
    print("|---|---|---|---|---|---|---|")
    with Server(plain, transport="http") as server, ExitStack() as stack:
        one = stack.enter_context(Client(server.address))
        clients = {name: stack.enter_context(Client(it.address)) for name, it in routers.items()}
        for kind, (excluded, in_batches) in kinds.items():
            turns = {name: [] for name in routers}
            for turn in range(rounds):
                exclude = rng.choices(keys, k=excluded)
                queries = [Query(key, exclude=exclude) for key in live[turn::rounds]]
                direct, served = _turn(one, [[server]], queries, in_batches)
                for name, router in routers.items():
                    groups = [[router], shards[name]]
                    total, routing, searching = _turn(clients[name], groups, queries, in_batches)
                    turns[name].append((total, direct, routing, searching / len(groups[1]), served))
            for name, own in turns.items():
                cells = (f"{median(it):.2f}" for it in zip(*own, strict=True))
                print(f"| {kind} | {name} | {' | '.join(cells)} |", flush=True)
        private = [
            probes.megabytes(it.process.pid, "RssAnon") for it in (server, router, *groups[1])
        ]
    print(
        f"Private memory: one server {private[0]:.0f} MB, the router {private[1]:.0f} MB, "
        f"a shard {max(private[2:]):.0f} MB"
    )


def under_load(plain, routers, shards, rounds):
    """A router has one core. The shards and the callers share the other."""
    keys = random_keys(plain)[:QUERIES_PER_TURN]
    with ExitStack() as stack:
        loads = [
            stack.enter_context(ServerLoad(it.address, it.process.pid, keys))
            for it in routers.values()
        ]
        for shard in {it for own in shards.values() for it in own}:
            probes.pin(shard.process.pid, min(os.sched_getaffinity(0)))
        turns = [[it.cost(1).microseconds for it in loads] for _ in range(rounds)]
    print(f"\n| Router, with {CALLERS} callers | Its CPU, ms a query |\n|---|---|")
    for name, own in zip(routers, zip(*turns, strict=True), strict=True):
        print(f"| {name} | {median(own) / 1e3:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("plain", type=Path, metavar="PLAIN_DIR")
    parser.add_argument("sharded", type=Path, metavar="SHARDED_DIR")
    parser.add_argument("--only", choices=["cost", "recall"])
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args()
    count = Index.open(given.sharded).info().shards
    with ExitStack() as stack:
        plain, offering = (
            stack.enter_context(shard_servers(given.sharded, range(count), *it))
            for it in ((), HTTP)
        )
        ways = {"grpcio, to gRPC": ("grpcio", plain)}
        ways |= {f"{transport}, to HTTP": (transport, offering) for transport in TRANSPORTS}
        routers = {
            name: stack.enter_context(route(*shards, transport=transport))
            for name, (transport, shards) in ways.items()
        }
        if given.only != "recall":
            shards = {name: [it.server for it in own] for name, (_, own) in ways.items()}
            cost(given.plain, routers, shards, given.rounds)
            under_load(given.plain, routers, shards, given.rounds)
        if given.only != "cost":
            validate = [*TONARI, "validate", routers["http, to HTTP"].address, "--timeout", "3600"]
            sys.exit(subprocess.run(validate).returncode)


if __name__ == "__main__":
    main()
