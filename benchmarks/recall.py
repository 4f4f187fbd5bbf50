"""Recall on queries that no calibration sees, judged by plain NumPy.

    python -m benchmarks.recall INDEX_DIR [--engine faiss]

The index must have the attributes `random` (from 0 to 1) and `cluster` (1,000 k-means clusters),
which `python -m benchmarks.recall --items VECTORS.npy KEYS ITEMS.parquet` writes for `--items`.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tonari_builder.sources.key_files import read_keys
from tonari_index import Index
from tonari_index.recall.workloads import QUERIES, SLACK, TIE

CLUSTERS = 1_000
SHARES = (0.5, 0.05, 0.001)
DEPTHS = (10, 300, 3_000)
INPUTS = 3


def write_items(vectors: Path, keys: Path, items: Path) -> None:
    unit = np.load(vectors)
    faiss.normalize_L2(unit)
    kmeans = faiss.Kmeans(
        unit.shape[1], CLUSTERS, niter=5, spherical=True, max_points_per_centroid=40
    )
    kmeans.train(unit)
    random = np.random.default_rng(0).random(len(unit))
    columns = {"key": read_keys(keys), "random": random, "cluster": kmeans.assign(unit)[1]}
    pq.write_table(pa.table(columns), items)


class Trial:
    def __init__(self, index: Index) -> None:
        self.index, self.rng = index, np.random.default_rng()
        self.keys = index.list_keys()
        self.row = {key: row for row, key in enumerate(self.keys)}
        self.unit = index.get_vectors(self.keys, norm=True)
        anywhere = np.ones(index.vector_size, np.float32)
        everything = index.most_similar(anywhere, topn=len(self.keys), with_attributes=True)
        table = everything.to_pandas().set_index("key").reindex(self.keys)
        self.random, self.cluster = table["random"].to_numpy(), table["cluster"].to_numpy(int)

    def round(self) -> Iterator[tuple[str, float]]:
        """One query of each kind: its name and its recall."""
        rows = self.rng.choice(len(self.keys), INPUTS, replace=False)
        popular = self.rng.integers(len(self.keys) // 100)
        raw = self.rng.standard_normal(self.unit.shape[1], np.float32)
        scores = np.stack([*self.unit[[*rows, popular]], raw / np.linalg.norm(raw)]) @ self.unit.T
        key, own = self.keys[rows[0]], scores[0].copy()
        own[rows[0]] = scores[INPUTS, popular] = -np.inf
        nearest = np.argpartition(-own, max(DEPTHS))[: max(DEPTHS)]
        nearest = nearest[np.argsort(-own[nearest])]
        for depth in DEPTHS:
            left = own.copy()
            left[nearest[:depth]] = -np.inf
            exclude = [self.keys[row] for row in nearest[:depth]]
            yield f"near-{depth}", self.recall(left, key, exclude=exclude)
        for topn in (1, 500):
            yield f"top-{topn}", self.recall(own, key, topn)
        yield "first 1% of rows", self.recall(scores[INPUTS], self.keys[popular])
        yield "random vector", self.recall(scores[-1], raw)
        for share in SHARES:
            passing = np.where(self.random < share, own, -np.inf)
            yield (
                f"where, {share:.1%} at random",
                self.recall(passing, key, where={"random": {"lt": share}}),
            )
            others = np.delete(np.arange(CLUSTERS), self.cluster[rows[0]])
            chosen = self.rng.choice(others, round(share * CLUSTERS), replace=False)
            passing = np.where(np.isin(self.cluster, chosen), own, -np.inf)
            yield (
                f"where, {share:.1%} by cluster",
                self.recall(passing, key, where={"cluster": chosen}),
            )
        best = scores[:INPUTS].max(axis=0)
        best[rows] = -np.inf
        yield 'strategy="best"', self.recall(best, [self.keys[it] for it in rows], strategy="best")

    def recall(self, scores: Any, positive: Any, topn: int = 10, **options: Any) -> float:
        """`scores` are -inf for the rows that are not eligible."""
        result = self.index.most_similar(positive, topn=topn, **options)
        if not (size := min(topn, np.isfinite(scores).sum())):
            return float(not result)
        floor = np.partition(scores, -size)[-size] - TIE
        return sum(scores[self.row[key]] >= floor for key in dict(result)) / size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", nargs="?")
    parser.add_argument("--items", nargs=3, type=Path, metavar=("VECTORS", "KEYS", "ITEMS"))
    parser.add_argument("--engine", default="kernel")
    arguments = parser.parse_args()
    if arguments.items:
        return write_items(*arguments.items)
    trial, found = Trial(Index.open(arguments.index, engine=arguments.engine)), defaultdict(list)
    for _ in range(QUERIES):
        for name, recall in trial.round():
            found[name].append(recall)
    for name, recalls in found.items():
        print(f"{name:26} {np.mean(recalls):.3f}")
    return sys.exit(
        int(min(map(np.mean, found.values())) < trial.index.info().recall_target - SLACK)
    )


if __name__ == "__main__":
    main()
