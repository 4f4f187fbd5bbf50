"""Measure recall and cost under offsets, deep exclusions and groups, judged by plain NumPy.

    python -m benchmarks.corners VECTORS.npy ... [--seed N] [--engine faiss]

In place of a file, a name from harness/shapes.py draws 40,000 x 96 rows of that shape. Each cell
is the recall, then the highest cost of any query timed, as a multiple of its own with exact=True.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from harness.corners import CORNERS, Corners
from harness.shapes import SHAPES, shaped
from tonari_builder import build
from tonari_index import Index
from tonari_index.recall.workloads import SLACK

QUERIES, DEEP_QUERIES, TIMED, ROUNDS = 500, 100, 20, 5
MAX_COST = 1.5


def highest_cost(index: Index, queries: list[dict]) -> float:
    """Exclusions go in key sets, since looking a long list up would hide the search's cost."""
    for number, options in enumerate(queries):
        if "exclude" in options:
            index.replace_set(f"nearest-{number}", options.pop("exclude"))
            options["exclude_sets"] = f"nearest-{number}"

    def seconds(options: dict, exact: bool) -> float:
        start = time.thread_time()
        index.most_similar(**options, exact=exact)
        return time.thread_time() - start

    def ratio(options: dict) -> float:
        """Caches warm over several runs, so after the first two the order is mirrored."""
        taken = [seconds(options, it) for it in (False, True, False, True, True, False)]
        return (taken[2] + taken[5]) / (taken[3] + taken[4])

    # A query's rounds lie apart, so that one slow spell of the machine cannot spoil them all.
    return max(np.median([[ratio(it) for it in queries] for _ in range(ROUNDS)], axis=0))


def measure(vectors: np.ndarray, seed: int, engine: str) -> dict[str, tuple[float, float]]:
    corners, measured = Corners(vectors, seed), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(vectors, folder / "index", **corners.build_options(folder))
        with Index.open(folder / "index", engine=engine) as index, threadpool_limits(1):
            for corner, kind in CORNERS.items():
                queries = DEEP_QUERIES if kind.get("share", 0) >= 0.1 else QUERIES
                timed = [corners.question(**kind)[0].options for _ in range(TIMED)]
                cost = highest_cost(index, timed)
                measured[corner] = corners.recall(index, corner, queries), cost
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", default="kernel")
    arguments = parser.parse_args()
    print("| Vectors |", " | ".join(CORNERS), "|\n" + "|---" * (len(CORNERS) + 1) + "|")
    missed = False
    for name in arguments.sources:
        vectors = shaped(name, 40_000, 96, arguments.seed) if name in SHAPES else np.load(name)
        cells = measure(vectors, arguments.seed, arguments.engine).values()
        missed |= any(recall < 0.95 - SLACK or most > MAX_COST for recall, most in cells)
        texts = (f"{recall:.3f}, {most:.2f}x" for recall, most in cells)
        print(f"| {Path(name).stem} |", " | ".join(texts), "|", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
