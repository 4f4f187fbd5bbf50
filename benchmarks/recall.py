"""Measure recall on queries whose options are all drawn together, judged by plain NumPy.

    python -m benchmarks.recall VECTORS.npy INDEX_DIR [--users USERS.npy] [--engine faiss]

It builds the index unless that exists. In place of a file, a name from harness/shapes.py draws
40,000 x 96 rows of that shape. With users, the index is by dot, and is asked by both metrics.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from harness.combinations import Combinations, slices
from harness.shapes import SHAPES, shaped
from tonari_builder import build
from tonari_index import Index
from tonari_index.recall.workloads import SLACK

MIN_IN_SLICE = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("index", type=Path)
    parser.add_argument("--users")
    parser.add_argument("--queries", type=int, default=6_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", default="kernel")
    arguments = parser.parse_args()
    name, seed = arguments.source, arguments.seed
    vectors = shaped(name, 40_000, 96, seed) if name in SHAPES else np.load(name)
    drawn = Combinations(vectors, np.load(arguments.users) if arguments.users else None, seed)
    if not arguments.index.exists():
        build(vectors, arguments.index, **drawn.build_options())
    index = Index.open(arguments.index, engine=arguments.engine)
    measured = drawn.measure(index, arguments.queries)
    by_page = measured[~measured.scanned].groupby("page").recall.mean()
    lowest = slices(measured, fewest=MIN_IN_SLICE).head(3)
    print(f"{measured.scanned.mean():.0%} were scans. Of the others:")
    print(by_page.round(3).to_string(), lowest.round(3).to_string(), sep="\n")
    sys.exit(int(lowest.recall.min() < index.info().recall_target - SLACK))


if __name__ == "__main__":
    main()
