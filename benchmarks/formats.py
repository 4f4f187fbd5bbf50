"""Measure the memory that reading each format takes, at some rows and at ten times as many.

    python -m benchmarks.formats [--rows 100000] [--dimensions 128]

Each reading runs in a fresh process. Memory is the growth of its peak resident set (Linux).
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.reading import peak_megabytes
from harness.formats import WRITERS, sample
from tonari_sources.ingest import ingest
from tonari_sources.reader import ReadOptions


def read(path: Path, options: dict[str, Any]) -> float:
    before = peak_megabytes()
    ingest(path, ReadOptions(**options), path.parent)
    return peak_megabytes() - before


def keys_alone(rows: int) -> float:
    before = peak_megabytes()
    list(dict.fromkeys(f"k{row}" for row in range(rows)))
    return peak_megabytes() - before


def in_new_process(work: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--dimensions", type=int, default=128)
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=WRITERS)
    given = parser.parse_args()
    sizes = given.rows, 10 * given.rows
    few, many = (in_new_process(keys_alone, rows) for rows in sizes)
    print(f"| Format | {sizes[0]:,} rows | {sizes[1]:,} rows | Growth, to the keys' |")
    print(f"|---|---|---|---|\n| The keys alone | {few:.0f} MB | {many:.0f} MB | |")
    for name in given.only:
        found = []
        for rows in sizes:
            with tempfile.TemporaryDirectory() as folder:
                written = WRITERS[name](Path(folder), *sample(rows, given.dimensions))
                found.append(in_new_process(read, *written))
        small, large = found
        growth = (large - small) / (many - few)
        print(f"| {name} | {small:.0f} MB | {large:.0f} MB | {growth:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
