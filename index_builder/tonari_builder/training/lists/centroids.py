"""The lists' centroids, and which is nearest to each row."""

import math

import faiss
import numpy as np

from tonari._core.values import Floats
from tonari_builder.threads import batches, in_threads
from tonari_index.native.kernel import Rows

ROUGH_ROUNDS, POLISHING_ROUNDS = 8, 5
# In one of the latter, a row may move to any of this many centroids around its own.
NEIGHBOURS = 256
# So that a block of products is still in the cache when it is read.
PRODUCTS_PER_BLOCK, MIN_ROWS_PER_BLOCK = 1 << 19, 256
# A row's second list is for the queries that its first centroid is far from. So it is the nearest
# to a point that lies beyond the row, this many times as far as the row is from that centroid.
BEYOND = 2.0
MAX_KEPT_PRODUCTS = 1 << 25


def train(sample: Floats, count: int) -> Floats:
    """About `count`, by k-means in two levels, which costs a twentieth of one flat k-means.

    A few more rounds then mend the borders between the groups.
    """
    owners, taken = np.empty(len(sample), np.int32), 0
    for rows in _members(nearest(sample, _means(sample, math.isqrt(count)))):
        means = _means(part := sample[rows], count * len(rows) / len(sample))
        owners[rows] = taken + nearest(part, means)
        taken += len(means)
    for _ in range(POLISHING_ROUNDS):
        owners = _moved(sample, _members(owners))
    return _centres(sample, _members(owners))


def nearest(rows: Floats, centroids: Floats) -> Rows:
    return Chooser(centroids, False).lists_of(rows)[:, 0]


class Chooser:
    """Finds the nearest centroids by distance, which makes each one its list's mean.

    This is NumPy's work: the BLAS in FAISS's wheel takes many new processors for very old ones.
    """

    def __init__(self, centroids: Floats, with_second: bool, room: float = math.inf) -> None:
        """It keeps the centroids' products with each other if those fit in `room` bytes."""
        # Far from the origin, float32 could not tell crowded centroids apart.
        self._centre, self._with_second = centroids.mean(axis=0), with_second
        self._offsets = offsets = centroids - self._centre
        halves = np.vecdot(offsets, offsets) / -2
        self._weights = np.ascontiguousarray(np.vstack([offsets.T, halves]))
        fits = with_second and len(centroids) ** 2 <= min(MAX_KEPT_PRODUCTS, room / 4)
        self._pulls = self._pulls_of(slice(None)) if fits else None

    def lists_of(self, rows: Floats) -> Rows:
        """Gives each row's nearest list, and its second if those were asked for."""
        size = max(PRODUCTS_PER_BLOCK // len(self._offsets), MIN_ROWS_PER_BLOCK)
        return np.concatenate(in_threads(self._of_block, batches(rows, size)), dtype=np.int32)

    def _of_block(self, block: Floats) -> Rows:
        widened = np.ones((len(block), len(self._weights)), np.float32)
        np.subtract(block, self._centre, out=widened[:, :-1])
        first = (nearness := widened @ self._weights).argmax(axis=1)
        if not self._with_second:
            return np.asarray(first[:, None])
        nearness -= self._pulls_of(first) if self._pulls is None else self._pulls[first]
        nearness[np.arange(len(block)), first] = -np.inf
        return np.stack([first, nearness.argmax(axis=1)], axis=1)

    def _pulls_of(self, lists: Rows | slice) -> Floats:
        """Gives what to take from a row's nearness, to have that of the point beyond it."""
        pulls = self._offsets[lists] @ self._weights[:-1]
        pulls += self._weights[-1]
        pulls *= BEYOND / (1 + BEYOND)
        return np.asarray(pulls)


def _moved(sample: Floats, members: list[Rows]) -> Rows:
    """Each row's nearest, among the centroids around its own."""
    centroids, owners = _centres(sample, members), np.empty(len(sample), np.int32)
    offsets = centroids - (centre := centroids.mean(axis=0))
    halves, kept = np.einsum("ij,ij->i", offsets, offsets) / 2, min(NEIGHBOURS, len(members))

    def move(first: int) -> None:
        block = slice(first, first + MIN_ROWS_PER_BLOCK)
        around = np.argpartition(halves - offsets[block] @ offsets.T, kept - 1)[:, :kept]
        for rows, near in zip(members[block], around, strict=True):
            nearness = (sample[rows] - centre) @ offsets[near].T - halves[near]
            owners[rows] = near[nearness.argmax(1)]

    in_threads(move, range(0, len(members), MIN_ROWS_PER_BLOCK))
    return owners


def _centres(sample: Floats, members: list[Rows]) -> Floats:
    return np.stack([sample[rows].mean(axis=0) for rows in members])


def _means(rows: Floats, count: float) -> Floats:
    means = faiss.Kmeans(
        rows.shape[1],
        max(round(count), 1),
        niter=ROUGH_ROUNDS,
        min_points_per_centroid=1,
        max_points_per_centroid=128,
    )
    means.train(rows)
    return np.asarray(means.centroids)


def _members(owners: Rows) -> list[Rows]:
    """The rows of each owner that has any."""
    order = np.argsort(owners, kind="stable").astype(np.int32)
    return np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
