"""Each workload beside gensim's most_similar and beside exact=True, in process, on one core.

python -m benchmarks.speed INDEX_DIR
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from gensim.models import KeyedVectors
from threadpoolctl import threadpool_limits

from tonari_builder.training import calibrate
from tonari_index import Index
from tonari_index.recall.workloads import Case

ROUNDS = 5
SCANS_PER_ROUND = 8


def seconds_each(call: Callable[..., Any], queries: Sequence[dict[str, Any]]) -> float:
    start = time.perf_counter()
    for query in queries:
        call(**query)
    return (time.perf_counter() - start) / len(queries)


def workloads_of(index: Index) -> dict[str, list[Case]]:
    vectors = index._backend.segment.vectors
    live = np.flatnonzero(vectors.norms).astype(np.int32)
    return calibrate.draw(vectors, live, np.random.default_rng())


def keywords(index: Index, cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Each case as a user would ask it: string keys, and only the options that it needs."""
    queries = (vars(case.query(index._backend.segment.keys.spell)) for case in cases)
    fields = ("positive", "negative", "topn", "exclude", "allow")
    return [{name: query[name] for name in fields if query[name]} for query in queries]


def main(path: str) -> None:
    index = Index.open(path)
    workloads = workloads_of(index)
    gensim = KeyedVectors(index.vector_size)
    gensim.add_vectors(index.index_to_key, index[index.index_to_key])
    gensim.fill_norms()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threadpool_limits(1)
    print("| Workload | Recall | Tonari | gensim | Times as fast | Share of `exact=True` |")
    print("|---|---|---|---|---|---|")
    for name, cases in workloads.items():
        queries = keywords(index, cases)
        pages = [dict(index.most_similar(**query)).values() for query in queries]
        recall = fmean(case.recall(page) for case, page in zip(cases, pages, strict=True))
        scans = [query | {"exact": True} for query in queries]
        # gensim is not charged for excluding anything: it only finds a plain page.
        plain = [{it: query.get(it) for it in ("positive", "negative")} for query in queries]
        # Taking turns, and each one's best round, keeps a noisy neighbour out of the ratios.
        rounds = [
            (
                seconds_each(index.most_similar, queries),
                # A scan of a few allowed rows is quick, so it is timed on as many as the others.
                seconds_each(
                    index.most_similar, scans if "allow" in scans[0] else scans[:SCANS_PER_ROUND]
                ),
                seconds_each(gensim.most_similar, plain[:SCANS_PER_ROUND]),
            )
            for _ in range(ROUNDS)
        ]
        ours, exact, theirs = np.min(rounds, axis=0)
        times = f"{1e3 * ours:.3f} ms | {1e3 * theirs:.1f} ms"
        print(f"| {name} | {recall:.3f} | {times} | {theirs / ours:.1f} | {ours / exact:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
