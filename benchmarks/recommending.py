"""Time key sets and repeated filters against plain queries, and `tonari bulk` against gensim.

    python benchmarks/recommending.py filters INDEX_DIR --where JSON [--sets LOCATION]
    python benchmarks/recommending.py bulk INDEX_DIR

Each figure is a ratio from one run. Memory is read from /proc, so that part needs Linux.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from tonari import Client, Query
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_index import Index

TONARI = [sys.executable, "-m", "tonari_cli"]
SET_NAME, SET_SIZE = "benchmark", 100_000
ROUNDS, QUERIES_PER_ROUND, CHANGES = 10, 200, 50
GENSIM_QUERIES, RECALL_QUERIES = 150, 2_000
TOPN, TIE = 10, 1e-6

rng = np.random.default_rng()


def sample(keys: list[str], count: int) -> list[str]:
    return [keys[row] for row in rng.choice(len(keys), min(count, len(keys)), replace=False)]


def seconds(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def filters(index_dir: str, where: dict[str, Any], sets: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print("In process")
        time_filters(Index.open(index_dir, sets=sets or folder), where)
        with serving(index_dir, sets or folder) as address, Client(address) as client:
            print("Through a server")
            time_filters(client, where)


def time_filters(index: BlockingKeyedVectors, where: dict[str, Any]) -> None:
    keys = index.list_keys()
    index.replace_set(SET_NAME, sample(keys, SET_SIZE))
    cases: dict[str, dict[str, Any]] = {
        "plain": {},
        "exclude_sets": {"exclude_sets": SET_NAME},
        "allow_sets": {"allow_sets": SET_NAME},
        "where": {"where": where},
    }
    index.most_similar(keys[0], where=where)
    first = seconds(index.most_similar, keys[0], exclude_sets=SET_NAME)
    times: dict[str, list[float]] = defaultdict(list)
    # In turns, so that a change in the machine's speed falls on all alike.
    for _ in range(ROUNDS):
        for name, options in cases.items():
            asked = sample(keys, QUERIES_PER_ROUND)
            times[name] += [seconds(index.most_similar, key, **options) for key in asked]
    for new, key in zip(sample(keys, CHANGES), sample(keys, CHANGES), strict=True):
        index.update_set(SET_NAME, add=new)
        times["after adding a key"].append(seconds(index.most_similar, key, exclude_sets=SET_NAME))
    index.delete_set(SET_NAME)
    for name, some in (times | {"first use of the set": [first]}).items():
        print(f"  {name:22}{np.mean(some) * 1e6:9,.0f} us", end="")
        print(f"{np.mean(some) / np.mean(times['plain']):8.2f}x")


@contextmanager
def serving(index_dir: str, sets: str) -> Iterator[str]:
    command = [*TONARI, "serve", index_dir, "--listen", "127.0.0.1:0", "--sets", sets]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stderr or () if "Serving" in line).split()[-1]
        finally:
            server.terminate()


def bulk(index_dir: str) -> None:
    from gensim.models import KeyedVectors

    index = Index.open(index_dir)
    keys = index.list_keys()
    theirs = KeyedVectors(index.vector_size)
    theirs.add_vectors(keys, index.get_vectors(keys))
    theirs.fill_norms()
    keys = [key for key, norm in zip(keys, theirs.norms, strict=True) if norm]

    def time_gensim() -> list[float]:
        """A key's time on the clock with every core, and its processor time with one."""
        asked = sample(keys, GENSIM_QUERIES)
        clock = sum(seconds(theirs.most_similar, key, topn=TOPN) for key in asked)
        with threadpool_limits(1):
            start = time.thread_time()
            for key in asked:
                theirs.most_similar(key, topn=TOPN)
            return [clock / len(asked), (time.thread_time() - start) / len(asked)]

    with tempfile.TemporaryDirectory() as folder:
        output, before = Path(folder, "out.parquet"), time_gensim()
        ours, held = run_bulk(index_dir, output)
        gensim = np.mean([before, time_gensim()], axis=0)
        asked = sample(keys, RECALL_QUERIES)
        rows = pq.read_table(output, filters=pc.field("query").isin(asked)).to_pylist()
    truths = index.most_similar_batch(Query(key, topn=TOPN, exact=True) for key in asked)
    floors = {key: truth[-1][1] - TIE for key, truth in zip(asked, truths, strict=True)}
    recall = sum(row["score"] >= floors[row["query"]] for row in rows) / sum(map(len, truths))
    for name, slow, whole in zip(("Clock", "Processor"), gensim, ours, strict=True):
        fast = whole / len(keys)
        print(f"{name} time a key: gensim {slow * 1e6:,.0f} us, ", end="")
        print(f"tonari bulk {fast * 1e6:,.0f} us ({whole:.1f} s in all): {slow / fast:.0f}x")
    print(f"Recall: {recall:.3f}")
    peaks = (f"{max(part, default=0):.0f}" for part in np.array_split(held, 5))
    print("Most MB held in each fifth of the job, without mapped files:", *peaks)


def run_bulk(index_dir: str, output: Path) -> tuple[list[float], list[float]]:
    """The whole command's clock and processor time, and samples of its processes' memory."""
    start, held = os.times(), []
    with subprocess.Popen([*TONARI, "bulk", index_dir, output]) as job:
        while job.poll() is None:
            held.append(private_megabytes(job.pid))
            time.sleep(0.1)
    if job.returncode:
        sys.exit(job.returncode)
    _, _, user, system, clock = np.subtract(os.times(), start)
    return [clock, user + system], held


def private_megabytes(pid: int) -> float:
    total = 0.0
    with suppress(OSError):
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            total += int(found[1]) / 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(private_megabytes(int(it)) for it in children.read_text().split())
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    for function in (filters, bulk):
        options = commands.add_parser(function.__name__)
        options.set_defaults(run=function)
        options.add_argument("index_dir")
        if function is filters:
            options.add_argument("--where", type=json.loads, required=True, help="passes half")
            options.add_argument("--sets", help="a store to use in place of a temporary file")
    given = vars(parser.parse_args())
    given.pop("run")(**given)
