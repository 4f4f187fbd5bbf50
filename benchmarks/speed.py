"""Each workload beside gensim's most_similar and beside exact=True, in process, on one core.

    python -m benchmarks.speed INDEX_DIR [--engine faiss]
    python -m benchmarks.speed INDEX_DIR --beside OTHER_VENV/bin/python
    python -m benchmarks.speed INDEX_DIR --threads

The second compares this install of Tonari with another, such as the last release. The third
compares two threads with one.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from statistics import fmean
from typing import Any

import numpy as np
from gensim.models import KeyedVectors
from threadpoolctl import threadpool_limits

from tonari_builder.training import drawing
from tonari_index import Index
from tonari_index.recall.workloads import Case

ROUNDS = 5
SCANS_PER_ROUND = 9
ROUNDS_BESIDE = 15
TURN_SECONDS = 0.5
THREADED = ("plain", "random-10k", "analogy", "history", "near-100", "near-1000", "region")

# Times each list of queries that it is sent. It uses only released names, so any install runs it.
TIMER = """
import pickle, sys, time
from tonari_index import Index

index = Index.open(sys.argv[1])
while sys.stdin.buffer.peek():
    queries = pickle.load(sys.stdin.buffer) or queries
    start = time.perf_counter()
    for query in queries:
        index.most_similar(**query)
    print((time.perf_counter() - start) / len(queries), flush=True)
"""


def seconds_each(call: Callable[..., Any], queries: Sequence[dict[str, Any]]) -> float:
    start = time.perf_counter()
    for query in queries:
        call(**query)
    return (time.perf_counter() - start) / len(queries)


def workloads_of(index: Index) -> dict[str, list[Case]]:
    scorer = index._backend.segment.searcher.scorer
    live = np.flatnonzero(scorer.vectors.norms).astype(np.int32)
    return drawing.draw(scorer, live, np.random.default_rng(), index.info().metric)


def keywords(index: Index, cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Each case as a user would ask it: string keys, and only the options that it needs."""
    queries = (vars(case.query(index._backend.segment.items.keys.spell)) for case in cases)
    fields = ("positive", "negative", "topn", "exclude", "allow", "offset")
    return [{name: query[name] for name in fields if query[name]} for query in queries]


def keep_to_one_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threadpool_limits(1)


def beside_install(path: str, python: str) -> None:
    index = Index.open(path)
    workloads = workloads_of(index)
    keep_to_one_core()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # The other install runs twice: how far it differs from itself is the noise.
    timers = [
        subprocess.Popen([it, "-I", "-c", TIMER, path], **pipes)
        for it in (sys.executable, python, python)
    ]

    def take_turns(queries: Sequence[dict[str, Any]]) -> list[float]:
        seconds = []
        for timer in timers:
            pickle.dump(queries, timer.stdin)
            timer.stdin.flush()
            seconds.append(float(timer.stdout.readline()))
        return seconds

    print("| Workload | This install | The other | Ratio | The other to itself |")
    print("|---|---|---|---|---|")
    for name, cases in workloads.items():
        take_turns(keywords(index, cases))
        ours, theirs, again = np.min([take_turns([]) for _ in range(ROUNDS_BESIDE)], axis=0)
        times = f"{1e3 * ours:.3f} ms | {1e3 * theirs:.3f} ms"
        print(f"| {name} | {times} | {ours / theirs:.2f} | {again / theirs:.2f} |")
    for timer in timers:
        timer.communicate()


def beside_gensim(path: str, engine: str) -> None:
    index = Index.open(path, engine=engine)
    workloads = workloads_of(index)
    gensim = KeyedVectors(index.vector_size)
    gensim.add_vectors(index.index_to_key, index[index.index_to_key])
    gensim.fill_norms()
    keep_to_one_core()
    print("| Workload | Recall | Tonari | gensim | Times as fast | Share of `exact=True` |")
    print("|---|---|---|---|---|---|")
    for name, cases in workloads.items():
        queries = keywords(index, cases)
        pages = [dict(index.most_similar(**query)).values() for query in queries]
        recall = fmean(case.recall(page) for case, page in zip(cases, pages, strict=True))
        scans = [query | {"exact": True} for query in queries]
        # A workload may hold several kinds of query, one after another. A scan of a few allowed
        # rows is quick, so it is timed on as many as the others.
        if not all("allow" in it for it in scans):
            scans = scans[:: len(scans) // SCANS_PER_ROUND]
        # gensim is not charged for excluding anything: it only finds a plain page.
        plain = [{it: query.get(it) for it in ("positive", "negative")} for query in queries]
        # Taking turns, and each one's best round, keeps a noisy neighbour out of the ratios.
        rounds = [
            (
                seconds_each(index.most_similar, queries),
                seconds_each(index.most_similar, scans),
                seconds_each(gensim.most_similar, plain[:SCANS_PER_ROUND]),
            )
            for _ in range(ROUNDS)
        ]
        ours, exact, theirs = np.min(rounds, axis=0)
        times = f"{1e3 * ours:.3f} ms | {1e3 * theirs:.1f} ms"
        print(f"| {name} | {recall:.3f} | {times} | {theirs / ours:.1f} | {ours / exact:.2f} |")


def in_threads(path: str) -> None:
    index = Index.open(path)

    def rate(end: float, queries: Sequence[dict[str, Any]]) -> float:
        start = time.perf_counter()
        for asked, query in enumerate(cycle(queries), 1):
            index.most_similar(**query)
            if (now := time.perf_counter()) > end:
                return asked / (now - start)
        return 0

    def turn(parts: list[Sequence[dict[str, Any]]]) -> float:
        with ThreadPoolExecutor(len(parts)) as pool:
            return sum(pool.map(partial(rate, time.perf_counter() + TURN_SECONDS), parts))

    print("| Workload | Queries/s in one thread | Times that, in two |")
    print("|---|---|---|")
    workloads = workloads_of(index)
    for name in THREADED:
        queries = keywords(index, workloads[name])
        halves = [queries[::2], queries[1::2]]
        rounds = [(turn([queries]), turn(halves)) for _ in range(ROUNDS)]
        one, two = np.median(rounds, axis=0)
        print(f"| {name} | {one:,.0f} | {two / one:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--engine", default="kernel")
    either.add_argument("--beside", metavar="PYTHON")
    either.add_argument("--threads", action="store_true")
    arguments = parser.parse_args()
    if arguments.threads:
        in_threads(arguments.index)
    elif arguments.beside:
        beside_install(arguments.index, arguments.beside)
    else:
        beside_gensim(arguments.index, arguments.engine)


if __name__ == "__main__":
    main()
