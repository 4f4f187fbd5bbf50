"""Time each workload beside gensim's most_similar and beside exact=True, in process, on one core.

    python -m benchmarks.speed INDEX_DIR [--engine faiss] [--only WORKLOAD...]
    python -m benchmarks.speed INDEX_DIR --threads

The second command compares two threads with one.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from statistics import fmean

import numpy as np
from gensim.models import KeyedVectors

from benchmarks.measuring import Arguments, in_turns, keep_to_one_core, print_table, seconds_each
from benchmarks.oracle import true_pages
from tonari_index import Index
from tonari_index.recall import workloads
from tonari_index.recall.drawing import Drawer
from tonari_index.recall.workloads import Case

ROUNDS = 5
SCANS_PER_ROUND = 9
TURN_SECONDS = 0.5
THREADED = ("plain", "random-10k", "analogy", "history", "near-100", "near-1000", "region")


class Workloads:
    """This draws the workloads that a build is calibrated on, afresh, from an index's vectors."""

    def __init__(self, index: Index, queries: int) -> None:
        keys, metric = np.array(index.list_keys(), object), index.info().metric
        vectors = index.get_vectors(keys.tolist(), norm=metric == "cosine")
        kept = vectors.any(axis=1)
        self._keys, vectors = keys[kept], vectors[kept]
        rng, oracle = np.random.default_rng(), partial(true_pages, vectors)
        pool = rng.integers(len(vectors), size=workloads.DRAWN_FROM, dtype=np.int32)
        self.cases = Drawer(oracle, pool, vectors.shape, rng, metric).usual(queries)

    def queries(self, name: str) -> list[Arguments]:
        """Write each case as a user would: with string keys, and only the options that it needs."""
        queries = (
            vars(it.query(lambda rows: self._keys[rows].tolist())) for it in self.cases[name]
        )
        fields = ("positive", "negative", "topn", "exclude", "allow", "offset")
        return [{field: query[field] for field in fields if query[field]} for query in queries]


def against_scans(
    index: Index, gensim: KeyedVectors, cases: Sequence[Case], queries: list[Arguments]
) -> list[str]:
    pages = [dict(index.most_similar(**query)).values() for query in queries]
    recall = fmean(case.recall(page) for case, page in zip(cases, pages, strict=True))
    scans = [query | {"exact": True} for query in queries]
    # A workload may hold several kinds of query, one after another. A scan of a few allowed
    # rows is quick, so it is timed on as many as the others.
    if not all("allow" in it for it in scans):
        scans = scans[:: max(len(scans) // SCANS_PER_ROUND, 1)]
    # gensim is not charged for excluding anything: it only finds a plain page.
    plain = [{it: query.get(it) for it in ("positive", "negative")} for query in queries]
    timers = {
        "ours": partial(seconds_each, index.most_similar, queries),
        "exact": partial(seconds_each, index.most_similar, scans),
        "theirs": partial(seconds_each, gensim.most_similar, plain[:SCANS_PER_ROUND]),
    }
    ours, exact, theirs = in_turns(timers, ROUNDS).values()
    times = [f"{1e3 * ours:.3f} ms", f"{1e3 * theirs:.1f} ms"]
    return [f"{recall:.3f}", *times, f"{theirs / ours:.1f}", f"{ours / exact:.2f}"]


def beside_gensim(index: Index, drawn: Workloads, names: Sequence[str]) -> None:
    gensim = KeyedVectors(index.vector_size)
    gensim.add_vectors(index.index_to_key, index[index.index_to_key])
    gensim.fill_norms()
    keep_to_one_core()
    print_table(
        ["Workload", "Recall", "Tonari", "gensim", "Times as fast", "Share of `exact=True`"],
        ([it, *against_scans(index, gensim, drawn.cases[it], drawn.queries(it))] for it in names),
    )


def in_threads(index: Index, drawn: Workloads, names: Sequence[str]) -> None:
    def rate(end: float, queries: Sequence[Arguments]) -> float:
        start = time.perf_counter()
        for asked, query in enumerate(cycle(queries), 1):
            index.most_similar(**query)
            if (now := time.perf_counter()) > end:
                return asked / (now - start)
        return 0

    def turn(parts: list[Sequence[Arguments]]) -> float:
        with ThreadPoolExecutor(len(parts)) as pool:
            return sum(pool.map(partial(rate, time.perf_counter() + TURN_SECONDS), parts))

    def rows() -> Iterator[list[str]]:
        for name in names:
            queries = drawn.queries(name)
            halves = [queries[::2], queries[1::2]]
            one, two = np.median([(turn([queries]), turn(halves)) for _ in range(ROUNDS)], axis=0)
            yield [name, f"{one:,.0f}", f"{two / one:.2f}"]

    print_table(["Workload", "Queries/s in one thread", "Times that, in two"], rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("index", metavar="INDEX_DIR")
    add("--engine", choices=["kernel", "faiss"], default="kernel")
    add("--threads", action="store_true", help="compare two threads with one")
    add("--only", nargs="+", metavar="WORKLOAD", help="the workloads to time")
    add("--queries", type=int, default=workloads.QUERIES, help="queries a workload")
    given = parser.parse_args()
    index = Index.open(given.index, engine=given.engine)
    drawn = Workloads(index, given.queries)
    names = given.only or (THREADED if given.threads else list(drawn.cases))
    if not set(names) <= drawn.cases.keys():
        parser.error(f"The workloads are {', '.join(drawn.cases)}.")
    (in_threads if given.threads else beside_gensim)(index, drawn, names)


if __name__ == "__main__":
    main()
