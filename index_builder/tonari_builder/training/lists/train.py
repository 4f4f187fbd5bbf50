"""Trains the lists: their dimensions, their centroids and their codebook."""

import math

import faiss
import numpy as np

from tonari._core.values import Floats
from tonari_builder.threads import batches, in_threads, thread_count
from tonari_builder.training.lists import centroids, projection, spilling
from tonari_builder.training.lists.encoding import SHORTEST, Encoder
from tonari_builder.training.lists.projection import Projection
from tonari_index.native.kernel import Rows
from tonari_index.search.engines.blocks import CODE_BITS, CODE_VALUES
from tonari_index.search.vectors import Vectors
from tonari_sources.progress import Progress

# More lists mean fewer rows to scan, but more centroids to score, and a slower build.
LISTS_PER_ROOT = 5
MIN_ROWS_PER_LIST = 40
TRAINING_ROWS_PER_LIST = 64
CODEBOOK_ROWS, CODEBOOK_ROUNDS = 4_096, 12
MAX_GAIN = 2
ROWS_PER_STEP, ROWS_PER_TASK = 16_384, 1_024

# The kernel reads the codes of four subspaces at a time.
MIN_DIMENSIONS = 4


def training_rows(vectors: Vectors, live: Rows, rng: np.random.Generator) -> Rows:
    """Draws distinct rows: copies of one vector would draw many centroids to one place."""
    across = np.asarray(rng.standard_normal(vectors.dimensions), np.float32)
    distinct = live[np.unique(vectors.score(across, live), return_index=True)[1]]
    size = min(len(distinct), list_count(len(distinct)) * TRAINING_ROWS_PER_LIST)
    return rng.choice(distinct, size, replace=False)


def list_count(rows: int) -> int:
    return min(int(LISTS_PER_ROOT * math.sqrt(rows)), rows // MIN_ROWS_PER_LIST)


def bytes_per_sampled(width: int) -> int:
    """A sampled row has its values, its place in a few orders, and each thread's scores."""
    return 4 * width + 32 + thread_count() * (4 * spilling.QUERIES_PER_TASK + 8)


def train(
    unit: Floats,
    live: Rows,
    sampled: Rows,
    may_spill: bool,
    rng: np.random.Generator,
    progress: Progress,
    room: float = math.inf,
) -> tuple[Encoder, Rows]:
    """Trains on those `sampled` rows that fit in `room` bytes. Gives each `live` row its lists."""
    along = projection.choose(unit, sampled, rng)
    per_row = bytes_per_sampled(len(along.routed))
    sampled = sampled[: int(min(len(sampled), room / per_row))]
    sample = _for_routing(along, unit, sampled)
    means = centroids.train(sample, min(list_count(len(live)), len(sample) // MIN_ROWS_PER_LIST))
    chooser = centroids.Chooser(means, may_spill, room - len(sampled) * per_row)
    own = chooser.lists_of(sample)
    # The sample settles this, so that no other row is given a second list in vain.
    if may_spill and not spilling.pays(sample, own, means):
        chooser, own = centroids.Chooser(means, False), own[:, :1]
    del sample
    lists = np.full((len(unit), own.shape[1]), -1, np.int32)
    lists[sampled] = own
    for done, rows in enumerate(batches(live, ROWS_PER_STEP)):
        progress("Indexing", done * ROWS_PER_STEP, 2 * len(live))
        if len(rows := rows[lists[rows, 0] < 0]):
            lists[rows] = chooser.lists_of(_for_routing(along, unit, rows))
    del chooser
    whole = np.zeros((len(means), len(along.of(unit[:1])[0])), np.float32)
    whole[:, along.routed] = means
    rows = sampled[: 2 * CODEBOOK_ROWS // lists.shape[1]]
    entries = unit[rows.repeat(lists.shape[1])], lists[rows].ravel()
    return _with_codebook(along, whole, *entries), lists


def _for_routing(along: Projection, unit: Floats, rows: Rows) -> Floats:
    routed = np.empty((len(rows), len(along.routed)), np.float32)

    def project(first: int) -> None:
        some = slice(first, first + ROWS_PER_TASK)
        routed[some] = along.for_routing(unit[rows[some]])

    in_threads(project, range(0, len(rows), ROWS_PER_TASK))
    return routed


def _with_codebook(along: Projection, means: Floats, unit: Floats, owners: Rows) -> Encoder:
    """Trains it on half of the rows, and measures how it errs on the others."""
    residuals = (listed := along.of(unit)) - means[owners]
    squares, dimensions = np.vecdot(residuals, residuals), means.shape[1]
    residuals /= np.maximum(np.sqrt(squares), SHORTEST)[:, None]
    fitted, others = np.array_split(residuals, 2)
    codebook = faiss.ProductQuantizer(dimensions, along.subspaces, CODE_BITS)
    codebook.cp.min_points_per_centroid, codebook.cp.niter = 1, CODEBOOK_ROUNDS
    codebook.train(fitted)
    decoded = codebook.decode(codebook.compute_codes(others))
    # Codes shrink what they stand for. A gain for each dimension undoes that.
    energy, kept = (np.einsum("ij,ij->j", others, it) for it in (others, decoded))
    gains = np.clip(energy / np.maximum(kept, 1e-30), 1, MAX_GAIN)
    errors = np.square(decoded * gains - others).mean(axis=0)
    dropped = max(1 - np.vecdot(listed, listed).mean(), 0) if dimensions < unit.shape[1] else 0
    fit = [[*gains, dropped], [*errors, dropped / max(squares.mean(), SHORTEST)]]
    values = faiss.vector_to_array(codebook.centroids).reshape(along.subspaces, CODE_VALUES, -1)
    return Encoder(along, means, values, np.array(fit, np.float32), None)
