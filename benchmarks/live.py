"""Measure what live changes cost, and whether recall holds through them.

    python -m benchmarks.live VECTORS.npy {recall,grow,speed,sets}...

recall: new items, deletions by region, and rounds of churn, judged by plain NumPy.
grow:   an index grown from empty, beside one built at once.
speed:  writes beside Qdrant's engine, and queries after and during them.
sets:   a million sets of 50 keys.
"""

import argparse
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.measuring import seconds_each
from harness.programs import HTTP, Server
from tonari import Client
from tonari_builder import build, compact, create
from tonari_index import Index

QUERIES, ROUNDS, ITEMS_PER_CALL = 300, 7, 100
REGIONS, CHURN_ROUNDS, CHURN = 10, 20, 0.02
SETS, SET_SIZE = 1_000_000, 50

WRITER = """
import sys, time, numpy as np
from tonari_index import Index

index, vectors, start = Index.open(sys.argv[1]), np.load(sys.argv[2], "r"), time.monotonic()
for row in range(len(vectors)):
    index.upsert(f"arriving {row}", vectors[row])
    row or print(flush=True)
    time.sleep(max(start + row / 100 - time.monotonic(), 0))
"""


class Shop:
    """This keeps a live index of some of the vectors, and knows which it should hold."""

    def __init__(self, vectors: np.ndarray, path: Path, held: np.ndarray) -> None:
        self.vectors, self.path, self.rng = vectors, path, np.random.default_rng(1)
        self.unit = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
        self.alive = np.zeros(len(vectors), np.bool_)
        self.alive[held] = True
        build(vectors[held], path, keys=held, live=True)
        self.index = Index.open(path)

    def upsert(self, rows: np.ndarray, size: int = 5_000) -> None:
        for start in range(0, len(rows), size):
            self.index.upsert(some := rows[start : start + size], self.vectors[some])
        self.alive[rows] = True

    def settle(self) -> None:
        """Wait for the compaction that the writes began."""
        self.index.close()
        self.index = Index.open(self.path)

    def delete(self, rows: np.ndarray) -> None:
        for start in range(0, len(rows), 50_000):
            self.index.delete(rows[start : start + 50_000])
        self.alive[rows] = False

    def nearest(self, row: int, count: int) -> np.ndarray:
        scores = np.where(self.alive, self.unit @ self.unit[row], -np.inf)
        return np.argpartition(-scores, count)[:count]

    def report(self, label: str, around: np.ndarray) -> None:
        """Print the recall of queries for living keys, and for the rows `around` the change."""
        living = np.flatnonzero(self.alive & self.unit.any(axis=1))
        cells = []
        for rows in (living, around[self.unit[around].any(axis=1)]):
            asked = self.rng.choice(rows, QUERIES)
            scores = self.unit[asked] @ self.unit.T
            scores[:, ~self.alive] = -np.inf
            scores[np.arange(QUERIES), asked] = -np.inf
            for skip in (0, 100, 1_000):
                cells.append(fmean(map(partial(self._recall, skip), asked, scores)))
        print(f"| {label} | {' | '.join(f'{it:.3f}' for it in cells)} |", flush=True)

    def _recall(self, skip: int, row: int, scores: np.ndarray) -> float:
        best = np.argpartition(-scores, skip + 10)[: skip + 10]
        best = best[np.argsort(-scores[best])]
        given = str(row) if self.alive[row] else self.unit[row]
        page = self.index.most_similar(given, exclude=list(map(str, best[:skip])))
        assert len(page) == 10
        return fmean(scores[int(key)] >= scores[best[-1]] - 1e-6 for key, _ in page)


def median_microseconds(cases: Sequence[tuple[Any, Sequence[dict[str, Any]]]]) -> np.ndarray:
    """Time each index on its queries, in turns, and return the medians for a query."""
    rounds = [[seconds_each(it.most_similar, asked) for it, asked in cases] for _ in range(ROUNDS)]
    return 1e6 * np.median(rounds, axis=0)


def plain_queries(rows: np.ndarray, vectors: np.ndarray) -> list[dict[str, Any]]:
    rows = rows[vectors[rows].any(axis=1)]
    return [{"positive": str(it)} for it in np.random.default_rng(2).choice(rows, 1_000)]


def recall(vectors: np.ndarray, folder: Path) -> None:
    order = np.random.default_rng(0).permutation(len(vectors))
    new, held = np.split(order, [len(order) // 10])
    shop = Shop(vectors, folder / "shop", np.sort(held))
    print("| State | Plain | Near-100 | Near-1000 | The same, at the changed rows | | |")
    print("|---" * 7 + "|")
    shop.upsert(new)
    shop.settle()
    shop.report("10% new", new)
    compact(shop.path)
    shop.report("Compacted", new)
    for row in shop.rng.choice(order, REGIONS):
        shop.delete(shop.nearest(row, int(0.3 * len(order) / REGIONS)))
    shop.settle()
    shop.report("30% deleted by region", gone := np.flatnonzero(~shop.alive))
    compact(shop.path)
    shop.report("Compacted", gone)
    for _ in range(CHURN_ROUNDS):
        size, absent = int(CHURN * len(order)), np.flatnonzero(~shop.alive)
        shop.delete(shop.rng.choice(np.flatnonzero(shop.alive), size, replace=False))
        shop.upsert(shop.rng.choice(absent, size, replace=False))
        shop.settle()
    shop.report(f"After {CHURN_ROUNDS} rounds of churn", gone)


def grow(vectors: np.ndarray, folder: Path) -> None:
    rows = np.arange(len(vectors))
    shop = Shop(vectors, folder / "at-once", rows)
    build(vectors, folder / "not-live", keys=rows)
    create(folder / "grown", vectors.shape[1])
    at_once, shop.index, shop.path = shop.index, Index.open(folder / "grown"), folder / "grown"
    for some in np.array_split(rows, 20):
        shop.upsert(some)
        shop.settle()
    shop.report("Grown from empty", rows)
    indexes = shop.index, at_once, Index.open(folder / "not-live")
    by_key = plain_queries(rows, vectors)
    by_vector = [{"positive": vectors[int(it["positive"])]} for it in by_key]
    for name, asked in (("key", by_key), ("vector", by_vector)):
        grown, built, fixed = median_microseconds([(it, asked) for it in indexes])
        print(
            f"By {name}: grown {grown:.0f} us, built {built:.0f} us ({grown / built:.2f}x);", end=""
        )
        print(f" not live {fixed:.0f} us ({grown / fixed:.2f}x)")


def qdrant_writer(folder: Path, dimensions: int) -> Callable[[np.ndarray, np.ndarray], None]:
    """Qdrant's log is synced only by `flush`, so that makes a call as durable as Tonari's."""
    import qdrant_edge as qdrant

    folder.mkdir()
    config = qdrant.EdgeConfig(vectors=qdrant.EdgeVectorParams(dimensions, qdrant.Distance.Cosine))
    shard = qdrant.EdgeShard.create(str(folder), config)

    def write(rows: np.ndarray, vectors: np.ndarray, flush: bool = True) -> None:
        points = list(map(qdrant.Point, rows.tolist(), vectors.tolist()))
        shard.update(qdrant.UpdateOperation.upsert_points(points))
        if flush:
            shard.flush()

    return write


def speed(vectors: np.ndarray, folder: Path) -> None:
    order = np.random.default_rng(0).permutation(len(vectors))
    new, held = np.split(order, [10_000])
    shop = Shop(vectors, folder / "shop", np.sort(held))
    still, arriving = (shutil.copytree(shop.path, folder / it / "shop") for it in "ab")
    writers = {
        "Tonari": shop.index.upsert,
        "Qdrant": qdrant_writer(folder / "flushed", vectors.shape[1]),
        "Qdrant, not synced": partial(
            qdrant_writer(folder / "loose", vectors.shape[1]), flush=False
        ),
    }
    seconds = dict.fromkeys(writers, 0.0)
    for rows in np.split(new, len(new) // ITEMS_PER_CALL):
        for name, write in writers.items():
            start = time.perf_counter()
            write(rows, vectors[rows])
            seconds[name] += time.perf_counter() - start
    print("Upserts a second:", {name: round(len(new) / it) for name, it in seconds.items()})

    shop.settle()
    asked, quiet = plain_queries(held, vectors), Index.open(still)
    none, pending = median_microseconds([(quiet, asked), (shop.index, asked)])
    print(f"No change: {none:.0f} us. 10,000 new: {pending:.0f} us ({pending / none:.2f}x)")
    np.save(folder / "new.npy", vectors[new])
    command = [sys.executable, "-c", WRITER, arriving, folder / "new.npy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        none, busy = median_microseconds([(quiet, asked), (Index.open(arriving), asked)])
        writer.kill()
    print(f"No change: {none:.0f} us. 100 writes a second: {busy:.0f} us ({busy / none:.2f}x)")


def fill_sets(path: Path, rows: int) -> None:
    """Write the sets in one transaction. That takes minutes; a call for each takes an hour."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"""
        PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; DELETE FROM sets;
        {numbers.format(SETS)} INSERT INTO sets
            SELECT i, '', 'seen:' || i, hex(randomblob(8)), 0, {SET_SIZE} FROM n;
        CREATE TEMP TABLE places AS {numbers.format(SET_SIZE)} SELECT i FROM n;
        INSERT INTO ages SELECT id, (id * 7919 + i * {rows // SET_SIZE}) % {rows}, i, NULL
            FROM sets NOT INDEXED CROSS JOIN places;
        INSERT INTO members SELECT set_id, key FROM ages;
        PRAGMA journal_mode = WAL;
        """)


def sets(vectors: np.ndarray, folder: Path) -> None:
    rows, rng = np.arange(len(vectors)), np.random.default_rng(3)
    build(vectors, path := folder / "shop", keys=rows, live=True)
    fill_sets(store := path / "sets.sqlite", len(rows))
    index, asked = Index.open(path), plain_queries(rows, vectors)
    assert len(index.get_set(f"seen:{SETS}")) == SET_SIZE
    print(f"The store: {store.stat().st_size / 1e9:.1f} GB")

    def with_sets() -> list[dict[str, Any]]:
        return [it | {"optional_exclude_sets": f"seen:{rng.integers(SETS) + 1}"} for it in asked]

    def compare(label: str, target: Any) -> None:
        # Each round names other sets, so that no cache holds them.
        each = (asked, None)
        rounds = [
            [seconds_each(target.most_similar, it or with_sets()) for it in each]
            for _ in range(ROUNDS)
        ]
        plain, named = 1e6 * np.median(rounds, axis=0)
        print(f"{label}: plain {plain:.0f} us, with a set {named:.0f} us ({named / plain:.2f}x)")

    with Server(path, *HTTP) as server, Client(server.url) as client:
        for label, target in (("In process", index), ("Over HTTP", client)):
            # By other processes, since closing the file here would drop SQLite's locks.
            subprocess.run(["sync", store], check=True)
            subprocess.run(
                ["dd", f"if={store}", "iflag=nocache", "count=0", "status=none"], check=True
            )
            compare(f"{label}, from disk", target)
            # One pass may leave only part of it in the cache.
            subprocess.run(["cat", store, store], stdout=subprocess.DEVNULL, check=True)
            compare(f"{label}, from the page cache", target)
        for _ in range(3):
            for _ in range(10):
                seconds_each(client.most_similar, with_sets())
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            print(
                "The worker, 10,000 sets later:", status.split("RssAnon:")[1].split("\n")[0].strip()
            )
    start = time.perf_counter()
    for user in rng.integers(SETS, size=1_000):
        index.update_set(f"seen:{user + 1}", "1", ttl=30 * 86_400, keep_last=SET_SIZE)
    print(f"Changes a second: {1_000 / (time.perf_counter() - start):,.0f}")


PARTS = {it.__name__: it for it in (recall, grow, speed, sets)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](np.load(given.vectors), Path(folder))


if __name__ == "__main__":
    main()
