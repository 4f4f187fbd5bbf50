"""Measure the recall and cost of boosts from negligible to dominant, judged by plain NumPy.

    python -m benchmarks.boosts VECTORS.npy KEYS INDEX_DIR [--users USERS.npy] [--engine faiss]

Unless INDEX_DIR exists, it is built with `--metric dot` and an attribute of each shape below.
A cost is a query's mean time over that of a plain one by cosine, on one core, taking turns.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measuring import borrowed, keep_to_one_core
from tonari_builder import build
from tonari_index import Index
from tonari_index.recall.workloads import SLACK
from tonari_sources.key_files import read_keys

TOPN, TIE = 10, 1e-6
STRENGTHS = (1 / 64, 1 / 4, 1, 2, 4, 16, 1024)
"""These are multiples of the weight that replaces half of a plain page."""
LOGS = ("count", "shuffled")
GROUPS = 30


def attributes(vectors: Any) -> dict[str, Any]:
    """A model's rows come commonest first, so `count` is what Zipf's law makes of their order."""
    rng, rows = np.random.default_rng(1), len(vectors)
    counts = np.round(100 * rows / np.arange(1, rows + 1))
    centres = vectors[rng.choice(rows, 200)]
    centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-30
    return {
        "count": counts,
        "shuffled": rng.permutation(counts),
        "rating": np.round(rng.uniform(1, 5, rows), 1),
        "sales": rng.lognormal(0, 1.5, rows),
        "promoted": rng.random(rows) < 0.002,
        "new": rng.random(rows) < 0.1,
        "by_region": rng.random(200)[(vectors @ centres.T).argmax(axis=1)],
        "group": rng.integers(GROUPS, size=rows),
    }


class Trial:
    def __init__(self, index: Index, vectors: Any, metric: str, queries: int) -> None:
        self.index, self.metric, self.keys = index, metric, index.list_keys()
        self.values, self.row = attributes(vectors), {key: at for at, key in enumerate(self.keys)}
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        asked = np.random.default_rng().choice(np.flatnonzero(norms), queries, replace=False)
        rows = vectors if metric == "dot" else vectors / np.where(norms > 0, norms, 1)
        self.similarities = rows[asked] @ rows.T
        self.similarities[:, norms[:, 0] == 0] = -np.inf
        self.similarities[np.arange(queries), asked] = -np.inf
        self.asked = [self.keys[row] for row in asked]
        self.nearest = np.argpartition(-self.similarities, 100, axis=1)[:, :100]

    def bonus(self, name: str) -> Any:
        values = self.values[name].astype(np.float64)
        return np.log1p(values) if name in LOGS else values

    def halving_weight(self, name: str, sign: int) -> float:
        """Find the weight that replaces half a page, or else one past which no more changes."""
        some, bonus = self.similarities[:12], sign * self.bonus(name)
        plain = np.argpartition(-some, TOPN, axis=1)[:, :TOPN]

        def replaced(power: float) -> float:
            scores = some + 2**power * bonus
            floors = np.partition(scores, -TOPN, axis=1)[:, -TOPN, None]
            return float(np.mean(np.take_along_axis(scores, plain, 1) < floors))

        low, high = -24.0, 16.0
        wanted = min(0.5, 0.9 * replaced(high))
        for _ in range(8):
            middle = (low + high) / 2
            low, high = (middle, high) if replaced(middle) < wanted else (low, middle)
        return sign * 2**high

    def filters(self) -> Iterator[tuple[str, dict[str, Any], Any]]:
        """Yield each filter's name, its options, and the rows that it lets pass."""
        rng = np.random.default_rng(2)
        yield "near-100", {}, None
        yield "where 25%", {"where": {"rating": {"gte": 4}}}, self.values["rating"] >= 4
        far = self.values["by_region"] < 0.1
        yield "where, by region", {"where": {"by_region": {"lt": 0.1}}}, far
        gone = rng.random(len(self.keys)) < 0.3
        self.index.replace_set("gone", [self.keys[row] for row in np.flatnonzero(gone)])
        yield "a set", {"exclude_sets": "gone"}, ~gone
        yield "groups", {"group_by": "group"}, None
        yield "offset 100", {"offset": 100}, None

    def measure(
        self, name: str, weight: float, kind: str = "", options: Any = None, passing: Any = None
    ) -> tuple[float, float]:
        """Return the recall under that boost, and its cost."""
        options = {**(options or {}), "metric": self.metric}
        if weight:
            options["boost"] = {name: {"log": weight} if name in LOGS else weight}
        skipped = self.nearest[:, : 100 * (kind == "near-100")]
        queries = [
            {"positive": key, "exclude": [self.keys[row] for row in rows], **options}
            for key, rows in zip(self.asked, skipped, strict=True)
        ]
        self.index.most_similar(**queries[0])
        pages, seconds = _timed(self.index, queries)
        _, plain = _timed(self.index, [{"positive": it, "metric": "cosine"} for it in self.asked])
        bonus = weight * self.bonus(name)
        if passing is not None:
            bonus[~passing] = -np.inf
        hits = 0
        for similarities, rows, page in zip(self.similarities, skipped, pages, strict=True):
            scores = similarities + bonus
            scores[rows] = -np.inf
            floor = self._floor(scores, options)
            tie = TIE * (abs(page.similarities[-1]) if self.metric == "dot" else 1)
            hits += sum(scores[self.row[key]] >= floor - tie for key, _ in page)
        return hits / TOPN / len(pages), seconds / plain

    def _floor(self, scores: Any, options: dict[str, Any]) -> float:
        if "group_by" in options:
            scores, each = np.full(GROUPS, -np.inf), scores
            np.maximum.at(scores, self.values["group"], each)
        last = TOPN + options.get("offset", 0)
        return float(np.partition(scores, -last)[-last])


def _timed(index: Index, queries: list[dict[str, Any]]) -> tuple[list[Any], float]:
    start = time.perf_counter()
    return [index.most_similar(**it) for it in queries], time.perf_counter() - start


def report(trial: Trial, names: list[str]) -> float:
    """Prints recall (and cost) in each cell. Returns the lowest recall."""
    lowest = 1.0

    def cell(*arguments: Any) -> str:
        nonlocal lowest
        recall, cost = trial.measure(*arguments)
        lowest = min(lowest, recall)
        return f"{recall:.3f} ({cost:.1f}x)"

    filters = list(trial.filters())
    print(f"\nBy {trial.metric}, with no boost: {cell('count', 0)}\n")
    header = ["Boost", *(f"x{it:.3g}" for it in STRENGTHS), *(kind for kind, *_ in filters)]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name, sign in product(names, (1, -1)):
        weight = trial.halving_weight(name, sign)
        cells = [cell(name, weight * it) for it in STRENGTHS]
        cells += [cell(name, weight, *it) for it in filters]
        print(f"| {name} {weight:+.2g} | {' | '.join(cells)} |", flush=True)
    return lowest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("vectors", "keys", "index"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--users", type=Path)
    parser.add_argument("--engine", default="kernel")
    parser.add_argument("--metrics", nargs="+", default=["cosine", "dot"])
    parser.add_argument("--attributes", nargs="+")
    parser.add_argument("--queries", type=int, default=300)
    given = parser.parse_args()
    vectors, keys = np.load(given.vectors), read_keys(given.keys)
    with tempfile.TemporaryDirectory() as folder:
        columns = attributes(vectors)
        if not given.index.exists():
            pq.write_table(pa.table({"key": keys, **columns}), items := Path(folder, "i.parquet"))
            users = given.users and np.load(given.users)
            named = {} if users is None else {"users": users, "user_keys": range(len(users))}
            build(vectors, given.index, keys=keys, items=items, metric="dot", **named)
        index, lowest = Index.open(borrowed(given.index, folder), engine=given.engine), 1.0
        keep_to_one_core()
        for metric in given.metrics:
            trial = Trial(index, vectors, metric, given.queries)
            lowest = min(lowest, report(trial, given.attributes or list(columns)[:-1]))
    sys.exit(int(lowest < index.info().recall_target - SLACK))


if __name__ == "__main__":
    main()
