"""What a router adds to a query, in latency and CPU, and the recall that it delivers.

    python -m benchmarks.shards_routing PLAIN_DIR SHARDED_DIR

Both directories hold the same vectors. The ways of asking take turns, so that a change in the
machine's speed touches them all. Needs Linux.
"""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import TONARI, Server
from tonari import Client, Query
from tonari_index import Index

QUERIES_PER_TURN, QUERIES_PER_BATCH, EXCLUDED = 50, 50, 1_000


def _turn(client, groups, queries, in_batches):
    """For a query: its milliseconds, then those of CPU time in each group of servers."""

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


def cost(plain, router, shards, rounds):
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
        "| ms a query | One server | Routed | Added | Server's CPU | Router's CPU | A shard's CPU |"
    )
    print("|---|---|---|---|---|---|---|")
    with Server(plain) as server, Client(server.address) as one, Client(router.address) as routed:
        for name, (excluded, in_batches) in kinds.items():
            turns = []
            for turn in range(rounds):
                exclude = rng.choices(keys, k=excluded)
                queries = [Query(key, exclude=exclude) for key in live[turn::rounds]]
                direct, served = _turn(one, [[server]], queries, in_batches)
                total, routing, searching = _turn(routed, [[router], shards], queries, in_batches)
                each = searching / len(shards)
                turns.append((direct, total, total - direct, served, routing, each))
            cells = (f"{median(it):.2f}" for it in zip(*turns, strict=True))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        private = [probes.megabytes(it.process.pid, "RssAnon") for it in (server, router, *shards)]
    print(
        f"Private memory: one server {private[0]:.0f} MB, the router {private[1]:.0f} MB, "
        f"a shard {max(private[2:]):.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("plain", type=Path, metavar="PLAIN_DIR")
    parser.add_argument("sharded", type=Path, metavar="SHARDED_DIR")
    parser.add_argument("--only", choices=["cost", "recall"])
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args()
    count = Index.open(given.sharded).info().shards
    with shard_servers(given.sharded, range(count)) as shards, route(*shards) as router:
        if given.only != "recall":
            cost(given.plain, router, [it.server for it in shards], given.rounds)
        if given.only != "cost":
            validate = [*TONARI, "validate", router.address, "--timeout", "3600"]
            sys.exit(subprocess.run(validate).returncode)


if __name__ == "__main__":
    main()
