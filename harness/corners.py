"""Draw queries in the corners of the recall promise, and find their true pages by plain NumPy."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TOPN, TIE, GROUPS = 10, 1e-6, 40

CORNERS = {
    "plain": {},
    "random vector": {"raw": True},
    **{f"offset {it:,}": {"offset": it} for it in (10, 50, 100, 500, 1_000)},
    **{f"nearest {it:.0%}": {"share": it} for it in (0.05, 0.1, 0.2, 0.3, 0.7)},
    "group_by": {"grouped": True},
    "group_by, offset 10": {"grouped": True, "offset": 10},
}


class CornerQuery(NamedTuple):
    """This holds the arguments for `most_similar`, and the scores of the true page."""

    options: dict
    truth: np.ndarray

    def recall(self, page, scores):
        assert len(dict(page)) == len(self.truth), "the page is not full"
        found = scores[[int(key) for key, _ in page]]
        assert np.isfinite(found).all(), "an excluded key came back"
        return np.mean(found >= self.truth[-1] - TIE)


class Corners:
    """Keys are row numbers. A row's group is a region, so its nearest are mostly in its own."""

    def __init__(self, vectors, seed=0):
        self.rng, norms = np.random.default_rng(seed), np.linalg.norm(vectors, axis=1)
        self.live, self.unit = norms > 0, vectors / np.where(norms, norms, 1)[:, None]
        self.keys = np.arange(len(vectors)).astype(str).astype(object)
        self.groups = np.argmax(self.unit @ self.rng.choice(self.unit, GROUPS).T, axis=1)

    def build_options(self, folder):
        keys = self.keys.tolist()
        pq.write_table(pa.table({"key": keys, "group": self.groups}), folder / "items.parquet")
        return {"keys": keys, "items": folder / "items.parquet"}

    def question(self, raw=False, offset=0, share=0, grouped=False):
        """Return a query and every row's score, with -inf for those that may not come back."""
        row = self.rng.choice(np.flatnonzero(self.live))
        vector = self.rng.standard_normal(self.unit.shape[1], np.float32) if raw else self.unit[row]
        scores = np.where(self.live, self.unit @ (vector / np.linalg.norm(vector)), -np.inf)
        options = {"positive": vector if raw else self.keys[row], "offset": offset}
        if not raw:
            scores[row] = -np.inf
        if depth := int(share * len(scores)):
            nearest = np.argpartition(-scores, depth)[:depth]
            options["exclude"], scores[nearest] = self.keys[nearest].tolist(), -np.inf
        rivals = scores
        if grouped:
            options["group_by"], rivals = "group", np.full(GROUPS, -np.inf)
            np.maximum.at(rivals, self.groups, scores)
        return CornerQuery(options, -np.sort(-rivals)[offset : offset + TOPN]), scores

    def recall(self, index, corner, queries):
        asked = (self.question(**CORNERS[corner]) for _ in range(queries))
        return np.mean([it.recall(index.most_similar(**it.options), all_) for it, all_ in asked])
