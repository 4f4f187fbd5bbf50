"""Trains and fills the FAISS index, and measures how its codes err."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from tonari._core.values import Floats
from tonari_builder.training.lists import centroids
from tonari_index.format.files import Files
from tonari_index.format.manifest import ROTATION
from tonari_index.native.kernel import BLOCK_ROWS, Rows
from tonari_index.search.engines.faiss_lists import (
    CODE_FIT,
    FAISS_INDEX,
    SPREADS,
    FaissLists,
    UnknownLayoutError,
    subspaces_of,
)
from tonari_index.search.engines.packed_lists import pack
from tonari_index.search.metrics import METRICS
from tonari_index.search.vectors import Vectors
from tonari_sources.progress import Progress

# More lists mean fewer rows to scan, but more centroids to score, and a slower build.
LISTS_PER_ROOT = 5
MIN_ROWS_PER_LIST = 40
TRAINING_ROWS_PER_LIST = 64
CODE_BITS = 4
CODEBOOK_ROWS = 16_384
ROWS_PER_ADD = 16_384
ROWS_PER_LIST_FIT = 64
MAX_LIST_GAIN = 50

# The kernel reads the codes of four subspaces at a time.
MIN_DIMENSIONS = 4
# A list of copies has no spread, but its centroid's score is still rounded.
MIN_SPREAD = 0.2
# A rotation costs each query a product, so it must save this much.
MIN_GAIN_BY_ROTATION = 1.5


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
    if np.mean(weights * errors) <= MIN_GAIN_BY_ROTATION * weights.mean() * errors.mean():
        return None
    return np.ascontiguousarray(np.linalg.qr(rng.standard_normal((len(errors),) * 2)).Q, np.float32)


def training_rows(vectors: Vectors, live: Rows, rng: np.random.Generator) -> Floats:
    """A sample of distinct rows: copies of one vector would draw many centroids to one place."""
    projection = np.asarray(rng.standard_normal(vectors.dimensions), np.float32)
    distinct = live[np.unique(vectors.score(projection, live), return_index=True)[1]]
    size = min(len(distinct), list_count(len(distinct)) * TRAINING_ROWS_PER_LIST)
    return vectors.unit.take(rng.choice(distinct, size, replace=False), axis=0)


def list_count(rows: int) -> int:
    return min(int(LISTS_PER_ROOT * math.sqrt(rows)), rows // MIN_ROWS_PER_LIST)


def train(sample: Floats, rows: int) -> Any:
    """An empty `IndexIVFPQ`. Unlike the kind that is stored, it can be told each row's list."""
    means = centroids.train(sample, min(list_count(rows), len(sample) // MIN_ROWS_PER_LIST))
    index = _untrained(means)
    index.pq.cp.min_points_per_centroid = 1
    index.pq.train(_residuals(sample[-CODEBOOK_ROWS:], means))
    return index


def emptied(lists: FaissLists) -> Any:
    """The same, with the centroids and the codebook of these lists."""
    means, codebook = lists.quantizers()
    index = _untrained(means)
    faiss.copy_array_to_vector(codebook, index.pq.centroids)
    return index


def _untrained(means: Floats) -> Any:
    count, dimensions = means.shape
    # It ranks its centroids by inner product, so that FAISS can search it too.
    quantizer = faiss.IndexFlatIP(dimensions)
    quantizer.add(means)
    shape = dimensions, count, subspaces_of(dimensions), CODE_BITS
    index = faiss.IndexIVFPQ(quantizer, *shape, faiss.METRIC_INNER_PRODUCT)
    index.is_trained = True
    return index


def fill(
    index: Any, listed: ListedRows, live: Rows, metric: str, progress: Progress, known: Rows
) -> None:
    """Puts the `live` rows into their lists. `known` has a row's list, or -1."""
    if METRICS[metric].weighs_lengths:
        # A search can then leave a list at the first row too short to make the page.
        live = live[np.argsort(-listed.vectors.norms[live], kind="stable")]
    means = _means(index)
    for start in range(0, len(live), ROWS_PER_ADD):
        taken = listed.take(rows := live[start : start + ROWS_PER_ADD])
        # FAISS lets go of its arguments before it has read them, so each needs a name here.
        owners = known[rows].astype(np.int64)
        ids, left = rows.astype(np.int64), owners < 0
        if left.any():
            owners[left] = centroids.nearest(taken if left.all() else taken[left], means)
        add_preassigned(index, taken, owners, ids)
        progress("Indexing", start + len(rows), len(live))


def write(index: Any, listed: ListedRows, sample: Floats, folder: Path) -> None:
    if listed.rotation is not None:
        np.save(folder / ROTATION, listed.rotation)
    means = _means(index)
    fit = _code_fit(index, _residuals(sample[:CODEBOOK_ROWS], means))
    np.save(folder / CODE_FIT, fit)
    np.save(folder / SPREADS, _list_fit(index, listed, means, *fit))
    with (folder / FAISS_INDEX).open("wb") as file:
        # Through Python, so that a full disk is an OSError.
        file.write(faiss.serialize_index(faiss.IndexIVFPQFastScan(index, BLOCK_ROWS)))
    # Whoever opens the index is warned of that.
    with suppress(UnknownLayoutError):
        pack(FaissLists(Files(folder))).write(folder)


def _means(index: Any) -> Floats:
    return np.asarray(index.quantizer.reconstruct_n(0, index.nlist))


def _residuals(rows: Floats, means: Floats) -> Floats:
    return np.asarray(rows - means[centroids.nearest(rows, means)])


def _list_fit(
    index: Any, listed: ListedRows, means: Floats, gains: Floats, errors: Floats
) -> Floats:
    """All lists share a codebook, which is too fine for a wide list and too coarse for a tight."""
    squares, own_gains, noises = np.zeros(index.nlist), np.ones(index.nlist), np.ones(index.nlist)
    sizes = np.array([index.invlists.list_size(at) for at in range(index.nlist)])
    for at in np.flatnonzero(sizes).tolist():
        rows = faiss.rev_swig_ptr(index.invlists.get_ids(at), int(sizes[at]))
        residuals = listed.take(rows[:: -(-len(rows) // ROWS_PER_LIST_FIT)]) - means[at]
        decoded = index.pq.decode(index.pq.compute_codes(residuals)) * gains
        squares[at] = np.square(residuals).sum() / len(residuals)
        kept = max((residuals * decoded).sum() / len(residuals), 1e-30)
        own_gains[at] = np.clip(squares[at] / kept, 1 / MAX_LIST_GAIN, MAX_LIST_GAIN)
        error = np.square(own_gains[at] * decoded - residuals).sum() / len(residuals)
        noises[at] = math.sqrt(error / max(errors.sum(), 1e-30))
    spreads = np.maximum(np.sqrt(squares), max(MIN_SPREAD * math.sqrt(squares.mean()), 1e-6))
    return np.stack([spreads, own_gains, noises]).astype(np.float32)


def _code_fit(index: Any, residuals: Floats) -> Floats:
    """Codes shrink what they stand for. The gain undoes that, so that estimates are unbiased."""
    decoded = index.pq.decode(index.pq.compute_codes(residuals))
    # One gain for a subspace, as its dimensions share a code.
    energy = np.square(residuals).sum(axis=0).reshape(index.pq.M, -1).sum(axis=1)
    kept = (residuals * decoded).sum(axis=0).reshape(index.pq.M, -1).sum(axis=1)
    gains = np.clip(energy / np.maximum(kept, 1e-30), 1, 2).repeat(index.d // index.pq.M)
    errors = np.square(decoded * gains - residuals).mean(axis=0)
    return np.stack([gains, errors]).astype(np.float32)
