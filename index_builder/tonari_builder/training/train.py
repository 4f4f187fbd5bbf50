"""Trains and fills the FAISS index, and measures how its codes err."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from tonari._core.values import Floats
from tonari_index.format.manifest import ROTATION
from tonari_index.native.kernel import Rows
from tonari_index.search.engines.faiss_lists import CODE_FIT, FAISS_INDEX, SPREADS
from tonari_index.search.vectors import Vectors

# More lists mean fewer rows to scan, but more centroids to score, and a slower build.
LISTS_PER_ROOT = 5
FEWEST_ROWS_PER_LIST = 40
TRAINING_ROWS_PER_LIST = 64
CODEBOOK_ROWS = 16_384
ROWS_PER_ADD = 16_384
ROWS_PER_LIST_FIT = 64
MOST_LIST_GAIN = 50

# The kernel reads the codes of four subspaces at a time.
FEWEST_DIMENSIONS = 4
# From here up, two dimensions share a code: half the bytes to scan outweighs the rescoring.
FEWEST_DIMENSIONS_TO_PAIR = 32
# A list of copies has no spread, but its centroid's score is still rounded.
LEAST_SPREAD = 0.2
# A rotation costs each query a product, and older readers the index, so it must save this much.
LEAST_GAIN_BY_ROTATION = 1.5


@dataclass(frozen=True)
class ListedRows:
    """The rows as the lists hold them."""

    vectors: Vectors
    rotation: Floats | None

    def turned(self, unit: Floats) -> Floats:
        return unit if self.rotation is None else unit @ self.rotation.T

    def take(self, rows: Rows) -> Floats:
        return self.turned(self.vectors.unit[rows])


def rotation_for(sample: Floats, rng: np.random.Generator) -> Floats | None:
    """A random one, if a few dimensions carry most of a score.

    Every dimension gets the same few bits, so those few would also carry most of the error.
    """
    weights, errors = np.einsum("ij,ij->j", sample, sample), sample.var(axis=0)
    if np.mean(weights * errors) <= LEAST_GAIN_BY_ROTATION * weights.mean() * errors.mean():
        return None
    return np.ascontiguousarray(np.linalg.qr(rng.standard_normal((len(errors),) * 2)).Q, np.float32)


def training_rows(vectors: Vectors, live: Rows, rng: np.random.Generator) -> Floats:
    """A sample of distinct rows: copies of one vector would draw many centroids to one place."""
    projection = np.asarray(rng.standard_normal(vectors.dimensions), np.float32)
    distinct = live[np.unique(vectors.score(projection, live), return_index=True)[1]]
    size = min(len(distinct), list_count(len(distinct)) * TRAINING_ROWS_PER_LIST)
    return vectors.unit.take(rng.choice(distinct, size, replace=False), axis=0)


def list_count(rows: int) -> int:
    return min(int(LISTS_PER_ROOT * math.sqrt(rows)), rows // FEWEST_ROWS_PER_LIST)


def new_index(dimensions: int, lists: int) -> Any:
    paired = dimensions >= FEWEST_DIMENSIONS_TO_PAIR and dimensions % 2 == 0
    subspaces = dimensions // 2 if paired else dimensions
    # Rows go to the nearest centroid by distance, which makes each centroid its list's mean.
    index = faiss.IndexIVFPQFastScan(
        faiss.IndexFlatL2(dimensions), dimensions, lists, subspaces, 4, faiss.METRIC_INNER_PRODUCT
    )
    index.by_residual = True
    index.cp.spherical = False
    index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
    return index


def train(sample: Floats, rows: int) -> Any:
    index = new_index(sample.shape[1], min(list_count(rows), len(sample) // FEWEST_ROWS_PER_LIST))
    index.train(sample)
    return index


def fill(index: Any, listed: ListedRows, live: Rows, advance: Callable[[int], None]) -> None:
    """Each list holds its rows in the order of `live`."""
    for start in range(0, len(live), ROWS_PER_ADD):
        rows = live[start : start + ROWS_PER_ADD]
        index.add_with_ids(listed.take(rows), rows.astype(np.int64))
        advance(start + len(rows))


def write(index: Any, listed: ListedRows, sample: Floats, folder: Path) -> None:
    if listed.rotation is not None:
        np.save(folder / ROTATION, listed.rotation)
    centroids = index.quantizer.reconstruct_n(0, index.nlist)
    fit = _code_fit(index, sample[:CODEBOOK_ROWS], centroids)
    np.save(folder / CODE_FIT, fit)
    np.save(folder / SPREADS, _list_fit(index, listed, centroids, *fit))
    # The stored index ranks its centroids by inner product, so that FAISS can search it too.
    by_product = faiss.IndexFlatIP(index.d)
    by_product.add(centroids)
    by_distance, index.quantizer = index.quantizer, by_product
    try:
        with (folder / FAISS_INDEX).open("wb") as file:
            # Through Python, so that a full disk is an OSError.
            file.write(faiss.serialize_index(index))
    finally:
        index.quantizer = by_distance


def _list_fit(
    index: Any, listed: ListedRows, centroids: Floats, gains: Floats, errors: Floats
) -> Floats:
    """All lists share a codebook, which is too fine for a wide list and too coarse for a tight."""
    squares, own_gains, noises = np.zeros(index.nlist), np.ones(index.nlist), np.ones(index.nlist)
    sizes = np.array([index.invlists.list_size(at) for at in range(index.nlist)])
    for at in np.flatnonzero(sizes).tolist():
        rows = faiss.rev_swig_ptr(index.invlists.get_ids(at), int(sizes[at]))
        residuals = listed.take(rows[:: -(-len(rows) // ROWS_PER_LIST_FIT)]) - centroids[at]
        decoded = index.pq.decode(index.pq.compute_codes(residuals)) * gains
        squares[at] = np.square(residuals).sum() / len(residuals)
        kept = max((residuals * decoded).sum() / len(residuals), 1e-30)
        own_gains[at] = np.clip(squares[at] / kept, 1 / MOST_LIST_GAIN, MOST_LIST_GAIN)
        error = np.square(own_gains[at] * decoded - residuals).sum() / len(residuals)
        noises[at] = math.sqrt(error / max(errors.sum(), 1e-30))
    spreads = np.maximum(np.sqrt(squares), max(LEAST_SPREAD * math.sqrt(squares.mean()), 1e-6))
    return np.stack([spreads, own_gains, noises]).astype(np.float32)


def _code_fit(index: Any, sample: Floats, centroids: Floats) -> Floats:
    """Codes shrink what they stand for. The gain undoes that, so that estimates are unbiased."""
    residuals = sample - centroids[index.quantizer.assign(sample, 1)[:, 0]]
    decoded = index.pq.decode(index.pq.compute_codes(residuals))
    # One gain for a subspace, as its dimensions share a code.
    energy = np.square(residuals).sum(axis=0).reshape(index.M, -1).sum(axis=1)
    kept = (residuals * decoded).sum(axis=0).reshape(index.M, -1).sum(axis=1)
    gains = np.clip(energy / np.maximum(kept, 1e-30), 1, 2).repeat(index.d // index.M)
    errors = np.square(decoded * gains - residuals).mean(axis=0)
    return np.stack([gains, errors]).astype(np.float32)
