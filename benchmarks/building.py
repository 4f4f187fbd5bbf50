"""The cost of a build: beside bare FAISS, and at ten times the rows.

python -m benchmarks.building faiss VECTORS.npy KEYS INDEX_DIR
python -m benchmarks.building growth BASE.npy
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import speed, synthetic
from tonari_builder.training import train
from tonari_index import Index

SIZES = (100_000, 1_000_000)
WORKLOADS = ("plain", "near-100", "near-1000", "history")


def build(vectors: Path, keys: Path, index: Path) -> tuple[float, float]:
    """The whole command's seconds, and its peak resident megabytes, mapped files included."""
    # A child's peak starts from its parent's size, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "tonari_cli", "build", vectors, index, "--keys", keys]
    start = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-c", measure, *command])
    return time.perf_counter() - start, int(kilobytes) * 1024 / 1e6


def beside_faiss(vectors: Path, keys: Path, index: Path) -> None:
    seconds, megabytes = build(vectors, keys, index)
    unit = np.load(vectors)
    faiss.normalize_L2(unit)
    lists = train.list_count(len(unit))
    size = lists * train.TRAINING_ROWS_PER_LIST
    sample = unit[np.random.default_rng(0).permutation(len(unit))[:size]]
    # The same index, from the same size of sample, with the vectors already in memory.
    start, bare = time.perf_counter(), train.new_index(unit.shape[1], lists)
    bare.train(sample)
    bare.add(unit)
    theirs = time.perf_counter() - start
    print(
        f"tonari build: {seconds:.1f} s; bare FAISS: {theirs:.1f} s; ratio {seconds / theirs:.2f}"
    )
    print(f"peak memory: {megabytes:,.0f} MB, for {unit.nbytes / 1e6:,.0f} MB of vectors")


def growth(base: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, costs, searches = Path(scratch), [], []
        synthetic.write_npy(folder / "all.npy", np.load(base), max(SIZES))
        for size in SIZES:
            np.save(folder / "some.npy", np.load(folder / "all.npy", mmap_mode="r")[:size])
            (folder / "keys").write_text("".join(f"s{row}\n" for row in range(size)))
            seconds, megabytes = build(folder / "some.npy", folder / "keys", folder / str(size))
            costs.append({"build, s": seconds, "build, MB": megabytes})
            index = Index.open(folder / str(size))
            drawn = speed.workloads_of(index)
            searches.append((index, {it: speed.keywords(index, drawn[it]) for it in WORKLOADS}))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threadpool_limits(1)
    for name in WORKLOADS:
        rounds = [
            [speed.seconds_each(index.most_similar, queries[name]) for index, queries in searches]
            for _ in range(speed.ROUNDS)
        ]
        for cost, seconds in zip(costs, np.min(rounds, axis=0), strict=True):
            cost[f"{name}, us"] = 1e6 * seconds
    small, large = costs
    for name, before in small.items():
        print(f"| {name} | {before:,.1f} | {large[name]:,.1f} | {large[name] / before:.1f}x |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["faiss", vectors, keys, index]:
            beside_faiss(Path(vectors), Path(keys), Path(index))
        case ["growth", base]:
            growth(Path(base))
        case _:
            sys.exit(__doc__)
