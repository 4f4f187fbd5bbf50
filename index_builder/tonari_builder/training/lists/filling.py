"""Puts the rows into the lists, and writes those with what was measured about them.

Each entry is given its place first. So the rows are read once, in their own order, and of what
comes of them only the codes and their factors are held.
"""

import math
from pathlib import Path

import numpy as np

from tonari_builder.threads import batches, in_threads
from tonari_builder.training.lists.encoding import Encoder, RowFit, write_strays
from tonari_index.format.files import write_array
from tonari_index.format.manifest import FACTORS, ROTATION
from tonari_index.native.kernel import BLOCK_ROWS, Rows
from tonari_index.search.engines.blocks import as_blocks
from tonari_index.search.engines.packed_lists import (
    BLOCKS_PER_STEP,
    CODE_FIT,
    CODES,
    IDS,
    PACKED,
    SPREADS,
    TWINS,
    PackedLists,
    starts_of,
)
from tonari_index.search.metrics import Metric
from tonari_index.search.vectors import Vectors
from tonari_sources.progress import Progress

ROWS_PER_STEP, ROWS_PER_TASK = 16_384, 256
# A list of copies has no spread, but its centroid's score is still rounded.
MIN_SPREAD = 0.2


def write_lists(
    encoder: Encoder,
    lists: Rows,
    vectors: Vectors,
    live: Rows,
    metric: Metric,
    folder: Path,
    progress: Progress,
) -> None:
    """`lists` has each row's nearest list, and may have a column for a second."""
    if metric.weighs_lengths:
        # A search can then leave a list at the first row too short to make the page.
        live = live[np.argsort(-vectors.norms[live], kind="stable")]
    trained, sizes = encoder.quantizers, np.zeros(len(encoder.centroids), np.int32)
    for rows in batches(live, ROWS_PER_STEP):
        sizes += np.bincount(lists[rows].ravel(), minlength=len(sizes))
    places = _write_ids(lists, live, sizes, folder)
    _write_codes(encoder, lists, places, sizes, vectors, folder, progress)
    nothing = np.empty(0, np.uint8), np.empty(0, np.int32)
    packed = PackedLists.of(trained, encoder.fit, *nothing, sizes)
    for name, array in zip(PACKED, packed, strict=True):
        if name not in (CODES, IDS):
            np.save(folder / name, np.asarray(array))
    trained.write(folder)
    np.save(folder / CODE_FIT, encoder.fit)
    if encoder.projection.matrix is not None:
        np.save(folder / ROTATION, encoder.projection.matrix)


def _write_ids(lists: Rows, live: Rows, sizes: Rows, folder: Path) -> Rows:
    """Fills each list in the order of `live`. Gives each row's places, or -1 if it has none."""
    free = starts_of(sizes)
    ids, places = np.full(free[-1], -1, np.int32), np.full(lists.shape, -1, np.int32)
    for rows in batches(live, ROWS_PER_STEP):
        owners = lists[rows].ravel()
        counts, own = np.bincount(owners, minlength=len(free)), np.empty(len(owners), np.int32)
        shifts = free - (counts.cumsum() - counts)
        own[np.argsort(owners, kind="stable")] = np.arange(len(owners)) + shifts.repeat(counts)
        places[rows], ids[own] = own.reshape(len(rows), -1), rows.repeat(lists.shape[1])
        free += counts
    np.save(folder / IDS, ids)
    if lists.shape[1] > 1:
        np.save(folder / TWINS, places)
    return places


def _write_codes(
    encoder: Encoder,
    lists: Rows,
    places: Rows,
    sizes: Rows,
    vectors: Vectors,
    folder: Path,
    progress: Progress,
) -> None:
    room, (count, copies) = int(starts_of(sizes)[-1]), lists.shape
    codes = np.zeros((room, encoder.quantizers.code_size), np.uint8)
    factors, measured = np.zeros(room, np.uint32), _Measurements(sizes)

    def encode(first: int) -> tuple[Rows, RowFit]:
        some = slice(first, first + ROWS_PER_TASK)
        own = np.flatnonzero(places[some, 0] >= 0).astype(np.int32)
        listed = encoder.projection.of(vectors.unit[some])[own].repeat(copies, axis=0)
        at = places[rows := first + own].ravel()
        codes[at], fit = encoder.encode(listed, lists[rows].ravel())
        factors[at] = fit.factors
        return rows, fit

    for start in range(0, count, ROWS_PER_STEP):
        progress("Indexing", count + start, 2 * count)
        tasks = range(start, min(start + ROWS_PER_STEP, count), ROWS_PER_TASK)
        parts, fits = zip(*in_threads(encode, tasks), strict=True)
        rows = np.concatenate(parts)
        measured.add(rows, lists[rows], RowFit(*map(np.concatenate, zip(*fits, strict=True))))
    blocks = map(as_blocks, batches(codes, BLOCKS_PER_STEP * BLOCK_ROWS))
    write_array(folder / CODES, room // BLOCK_ROWS, blocks)
    if encoder.gains is None:
        np.save(folder / FACTORS, factors)
    measured.write(encoder, folder)


class _Measurements:
    """Sums up, for each list, how well its centroid and its codes stand for its rows."""

    def __init__(self, sizes: Rows) -> None:
        self._sizes, self._strays = sizes, list[Rows]()
        # A list's spread is that of the rows to which it is the nearest.
        self._nearest, self._distances, self._noises = np.zeros((3, len(sizes)))

    def add(self, rows: Rows, lists: Rows, fit: RowFit) -> None:
        """The `fit` is of each entry, in the order of the rows' `lists`."""
        count, copies = len(self._sizes), lists.shape[1]
        self._nearest += np.bincount(lists[:, 0], minlength=count)
        self._distances += np.bincount(lists[:, 0], fit.distances[::copies], count)
        self._noises += np.bincount(lists.ravel(), fit.noises, count)
        self._strays.append(rows[fit.are_strays[::copies]])

    def write(self, encoder: Encoder, folder: Path) -> None:
        squares = self._distances / self._nearest.clip(1)
        spreads = np.maximum(np.sqrt(squares), max(MIN_SPREAD * math.sqrt(squares.mean()), 1e-6))
        gains = np.ones(len(spreads)) if encoder.gains is None else encoder.gains
        noises = np.sqrt(self._noises / self._sizes.clip(1))
        np.save(folder / SPREADS, np.array([spreads, gains, noises], np.float32))
        write_strays(folder, np.concatenate(self._strays))
