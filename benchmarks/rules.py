"""Measure the recall and cost of recency, favoured values and pins, judged by plain NumPy.

    python -m benchmarks.rules VECTORS.npy KEYS INDEX_DIR [--engine faiss] [--memory 100MB]

Unless INDEX_DIR exists, it is built with the attributes below. Every query has another `now`, or
favours other values. A cost is the queries' CPU time over that of the same keys with no rule,
taking turns. Those search the lists, as a boosted query must, and do not read the table.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measuring import borrowed, in_turns, keep_to_one_core, print_table
from tonari_builder import build
from tonari_index import Index
from tonari_index.recall.workloads import SLACK
from tonari_sources.key_files import read_keys

Rule = tuple[dict[str, Any], Callable[[], Any]]
"""These are a query's options, and what works out each row's bonus under them."""

TOPN, TIE, ROUNDS = 10, 1e-6, 3
NOW, DAY = 1_800_000_000, 86_400
HALF_LIVES = {"1h": DAY / 24, "7d": 7 * DAY, "90d": 90 * DAY}
VALUES = {"category": 20, "aisle": 200, "region": 200, "brand": 10_000, "tags": 1_000}
DATES = ("added", "launched")


def attributes(vectors: Any) -> dict[str, Any]:
    """Dates are in seconds, and values are numbers. `region` follows the vectors."""
    rng, rows = np.random.default_rng(1), len(vectors)
    centres = vectors[rng.choice(rows, VALUES["region"])]
    centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-30
    launched = NOW - rng.integers(300 * DAY, 1_000 * DAY, rows)
    launched[rng.choice(rows, 50)] = NOW - rng.integers(DAY, size=50)
    shares = 1 / np.arange(1, VALUES["tags"] + 1)
    return {
        "added": NOW - rng.integers(1_000 * DAY, size=rows),
        "launched": launched,
        "region": (vectors @ centres.T).argmax(axis=1),
        "tags": rng.choice(len(shares), (rows, 3), p=shares / shares.sum()),
    } | {name: rng.integers(VALUES[name], size=rows) for name in ("category", "aisle", "brand")}


def build_with(columns: dict[str, Any], vectors: Any, keys: list[str], index: Path) -> None:
    table = {name: np.char.add("v", columns[name].astype(str)).tolist() for name in VALUES}
    table |= {name: columns[name].astype("M8[s]").astype(str) for name in DATES}
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table({"key": keys, **table}), items := Path(folder, "items.parquet"))
        build(vectors, index, keys=keys, items=items)


class Trial:
    """Some keys, and their true similarities to every row."""

    def __init__(self, index: Index, vectors: Any, queries: int, excluded: int) -> None:
        self.index, self.keys, self.columns = index, index.list_keys(), attributes(vectors)
        self.row, self.rng = {key: at for at, key in enumerate(self.keys)}, np.random.default_rng(3)
        norms = np.linalg.norm(vectors, axis=1)
        self.asked = self.rng.choice(np.flatnonzero(norms), queries, replace=False)
        unit = vectors / np.where(norms > 0, norms, 1)[:, None]
        self.similarities = unit[self.asked] @ unit.T
        self.similarities[:, norms == 0] = -np.inf
        self.similarities[np.arange(queries), self.asked] = -np.inf
        self.excluded = [
            np.argpartition(-it, excluded)[:excluded].copy() for it in self.similarities
        ]
        for similarities, rows in zip(self.similarities, self.excluded, strict=True):
            similarities[rows] = -np.inf

    def recency(self, name: str, half_life: str, weight: float, row: int) -> Rule:
        now = NOW + self.rng.uniform(0, 600)
        boost = {name: {"recent": weight, "half_life": half_life}}
        dates, seconds = self.columns[name], HALF_LIVES[half_life]
        return {"boost": boost, "now": now}, lambda: weight * np.exp2((dates - now) / seconds)

    def favouring(self, name: str, count: int, weight: float, row: int) -> Rule:
        """Favours the values of some random rows or, with a count of 0, the query's own."""
        column = self.columns[name].reshape(len(self.keys), -1)
        values = {*column[self.rng.choice(len(column), count) if count else [row], 0].tolist()}
        boost = {name: {"values": {f"v{it}": weight for it in values}}}
        return {"boost": boost}, lambda: weight * sum((column == it).any(axis=1) for it in values)

    def pinning(self, row: int) -> Rule:
        rows = self.rng.choice(len(self.keys), 2, replace=False)
        pin = {self.keys[rows[0]]: 1, self.keys[rows[1]]: 5}
        return {"pin": pin}, lambda: 10.0 * np.isin(np.arange(len(self.keys)), rows)

    def cases(self) -> Iterator[tuple[str, Callable[[float, int], Rule]]]:
        for half_life in HALF_LIVES:
            yield f"Dates over 1,000 days, {half_life}", partial(self.recency, "added", half_life)
        yield "50 new items, 7d", partial(self.recency, "launched", "7d")
        for name in ("category", "aisle", "brand"):
            yield f"One value of {VALUES[name]:,}", partial(self.favouring, name, 1)
        yield "Five values of 200", partial(self.favouring, "aisle", 5)
        yield "One tag, by Zipf's law", partial(self.favouring, "tags", 1)
        yield "Three tags", partial(self.favouring, "tags", 3)
        yield "Any region of 200", partial(self.favouring, "region", 1)
        yield "The query's own region", partial(self.favouring, "region", 0)

    def measure(self, rule_for: Callable[[int], Rule]) -> tuple[float, float, float]:
        """Returns the recall under the rule, its time, and that of a bare search."""
        rules = [rule_for(row) for row in self.asked]
        # With its key twice, a bare query is a search, and no look-up in the table.
        bare = [
            {"positive": [self.keys[row]] * 2}
            | ({"exclude": [self.keys[it] for it in rows]} if len(rows) else {})
            for row, rows in zip(self.asked, self.excluded, strict=True)
        ]
        ruled = [it | options for it, (options, _) in zip(bare, rules, strict=True)]
        hits = 0
        for similarities, query, (_, bonus) in zip(self.similarities, ruled, rules, strict=True):
            scores = similarities + bonus()
            floor = np.partition(scores, -TOPN)[-TOPN] - TIE
            hits += sum(scores[self.row[it]] >= floor for it, _ in self.index.most_similar(**query))
        timers = {at: partial(self._seconds, it) for at, it in enumerate((ruled, bare))}
        return hits / TOPN / len(rules), *in_turns(timers, ROUNDS).values()

    def _seconds(self, queries: list[dict[str, Any]]) -> float:
        start = time.thread_time()
        for query in queries:
            self.index.most_similar(**query)
        return (time.thread_time() - start) / len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("vectors", "keys", "index"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--engine", default="kernel")
    parser.add_argument("--memory")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--excluded", type=int, default=0, help="How many of the nearest rows.")
    parser.add_argument("--weights", type=float, nargs="+", default=[0.05, 0.1, 0.2, 1, -0.2])
    parser.add_argument("--only", default="", help="Only the rules whose names match this pattern.")
    given = parser.parse_args()
    vectors, recalls = np.load(given.vectors), []
    if not given.index.exists():
        build_with(attributes(vectors), vectors, read_keys(given.keys), given.index)

    def cell(rule_for: Callable[[int], Rule]) -> str:
        recall, seconds, bare = trial.measure(rule_for)
        recalls.append(recall)
        return f"{recall:.3f} ({seconds / bare:.2f}x)"

    with tempfile.TemporaryDirectory() as folder:
        path = borrowed(given.index, folder)
        index = Index.open(path, engine=given.engine, memory=given.memory)
        trial = Trial(index, vectors, given.queries, given.excluded)
        keep_to_one_core()
        recall, _, bare = trial.measure(lambda row: ({}, lambda: 0))
        print(f"Bare: {recall:.3f} in {bare * 1e6:.0f} us. Two pins: {cell(trial.pinning)}.\n")
        rows = (
            [name, *(cell(partial(rule_for, it)) for it in given.weights)]
            for name, rule_for in trial.cases()
            if re.search(given.only, name)
        )
        print_table(["Rule", *(f"Weight {it:g}" for it in given.weights)], rows)
        sys.exit(int(min(recalls) < index.info().recall_target - SLACK))


if __name__ == "__main__":
    main()
