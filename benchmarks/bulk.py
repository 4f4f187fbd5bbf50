"""Time `tonari bulk` against gensim's most_similar, and watch the job's memory.

    python -m benchmarks.bulk INDEX_DIR

Memory is read from /proc, so this needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from gensim.models import KeyedVectors
from threadpoolctl import threadpool_limits

from harness.programs import TONARI
from tonari import Query
from tonari_index import Index

GENSIM_QUERIES, RECALL_QUERIES = 150, 2_000
TOPN, TIE = 10, 1e-6

rng = np.random.default_rng()


def sample(keys: list[str], count: int) -> list[str]:
    return [keys[row] for row in rng.choice(len(keys), min(count, len(keys)), replace=False)]


def seconds(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def bulk(index_dir: str) -> None:
    index = Index.open(index_dir)
    keys = index.list_keys()
    theirs = KeyedVectors(index.vector_size)
    theirs.add_vectors(keys, index.get_vectors(keys))
    theirs.fill_norms()
    keys = [key for key, norm in zip(keys, theirs.norms, strict=True) if norm]

    def time_gensim() -> list[float]:
        """Return a key's time on the clock with every core, and its processor time with one."""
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
    """Return the command's clock and processor time, and samples of its processes' memory."""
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
    parser.add_argument("index", metavar="INDEX_DIR")
    bulk(parser.parse_args().index)
