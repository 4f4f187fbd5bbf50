"""Time `count` and `facets` on a generated catalogue, with filters that are not cached.

Each figure is a median of processor time, which other work on the machine changes little.

python -m benchmarks.filters [--items 1000000] [--shards 1] [--changes 100000]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.measuring import keep_to_one_core, print_table
from tonari_builder import build
from tonari_index import Index

ROUNDS, PER_WRITE = 9, 5_000
BRANDS, TAGS, DAYS = 1_000, 200, 1_000
DATES = np.datetime_as_string(np.datetime64("2024-01-01") + np.arange(DAYS)).tolist()

Where = dict[str, Any] | None
# Each is given a number that no earlier call had, and puts it in every condition.
FILTERS: dict[str, Callable[[int], Where]] = {
    "none": lambda n: None,
    "a text": lambda n: {"brand": ["b0", f"x{n}"]},
    "one of 50 texts": lambda n: {"brand": [*(f"b{it}" for it in range(50)), f"x{n}"]},
    "a range of numbers": lambda n: {"price": {"gte": 10 + n / 1e6, "lt": 60 + n / 1e6}},
    "a date": lambda n: {"added": {"gte": f"2025-01-01T00:00:00.{n:06}"}},
    "a tag": lambda n: {"tags": ["t0", f"x{n}"]},
    "one of 20 tags": lambda n: {"tags": [*(f"t{it}" for it in range(20)), f"x{n}"]},
    "all of two tags": lambda n: {"tags": {"all": [*["t0"] * n, "t0", "t1"]}},
    "a text, a number and a tag": lambda n: {
        "brand": {"not": ["b0", f"x{n}"]},
        "price": {"lt": 50 + n / 1e6},
        "tags": ["t0", f"x{n}"],
    },
}
FACETS = "brand", "price", "new", "tags"


def catalogue(keys: list[str], rng: np.random.Generator) -> Any:
    """Brands and tags are as unevenly common as words are. An item has 0 to 5 tags."""

    def drawn(prefix: str, kinds: int, size: int) -> Any:
        shares = 1 / np.arange(1, kinds + 1)
        labels = pa.array([f"{prefix}{it}" for it in range(kinds)])
        return labels.take(rng.choice(kinds, size, p=shares / shares.sum()))

    starts = np.concatenate([[0], rng.integers(6, size=len(keys)).cumsum()]).astype(np.int32)
    columns = {
        "key": keys,
        "brand": drawn("b", BRANDS, len(keys)),
        "price": rng.integers(10_000, size=len(keys)) / 100,
        "new": rng.random(len(keys)) < 0.3,
        "added": pa.array(DATES).take(rng.integers(DAYS, size=len(keys))),
        "tags": pa.ListArray.from_arrays(starts, drawn("t", TAGS, starts[-1])),
    }
    return pa.table(columns)


def measure(label: str, index: Index) -> None:
    numbers = count()

    def milliseconds(call: Callable[..., Any], where: Callable[[int], Where], *name: str) -> float:
        given, start = where(next(numbers)), time.process_time()
        call(*name, given)
        return 1e3 * (time.process_time() - start)

    first = [milliseconds(index.facets, FILTERS["none"], name) for name in FACETS]
    calls = [(index.count,), *((index.facets, name) for name in FACETS)]
    rows = [["the first call", "", *(f"{it:.0f}" for it in first)]]
    for name, where in FILTERS.items():
        each = [[milliseconds(it, where, *rest) for it, *rest in calls] for _ in range(ROUNDS)]
        rows.append([name, *(f"{median(it):.1f}" for it in zip(*each, strict=True))])
    print_table([f"{label}, ms", "`count`", *(f"`{it}`" for it in FACETS)], rows)


def make(path: Path, items: int, shards: int, changes: int) -> None:
    rng, keys = np.random.default_rng(0), [f"k{row}" for row in range(items)]
    given = {"keys": keys, "items": catalogue(keys, rng), "recall": 1, "shards": shards}
    vectors = rng.standard_normal((items, 4), np.float32)
    build(vectors, path / "built", **given)
    build(vectors, path / "live", live=True, **given)
    with Index.open(path / "live") as index:
        for _ in range(0, changes, size := min(PER_WRITE, items // 10)):
            some = [f"k{row}" for row in rng.choice(items + items // 10, size, replace=False)]
            index.upsert(some, vectors[:size], catalogue(some, rng))
            index.delete(some[: size // 10])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--changes", type=int, default=100_000, help="upserts to the live index")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the indexes for a later run")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not ((path := given.keep or Path(folder)) / "live").exists():
            make(path, given.items, given.shards, given.changes)
        keep_to_one_core()
        measure("Built", Index.open(path / "built"))
        measure("Live", Index.open(path / "live"))


if __name__ == "__main__":
    main()
