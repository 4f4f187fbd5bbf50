"""Measure the cost of a build and of a query, at ten times the rows.

python -m benchmarks.building BASE.npy
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import speed, synthetic
from tonari_index import Index

SIZES = (100_000, 1_000_000)
WORKLOADS = ("plain", "near-100", "near-1000", "history", "analogy", "scattered")


def build(vectors: Path, keys: Path, index: Path) -> tuple[float, float]:
    """Return the command's seconds, and its peak resident megabytes, mapped files included."""
    # A child's peak starts from its parent's size, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "tonari_cli", "build", vectors, index, "--keys", keys]
    start = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-c", measure, *command])
    return time.perf_counter() - start, int(kilobytes) * 1024 / 1e6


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
        case [base]:
            growth(Path(base))
        case _:
            sys.exit(__doc__)
