"""Puts the rows into FAISS's lists, and writes those with what was measured about them."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from tonari_builder.threads import batches, in_threads
from tonari_builder.training.lists.encoding import CODE_BITS, Encoded, Encoder, RowFit, write_strays
from tonari_index.format.files import Files
from tonari_index.format.manifest import FACTORS, ROTATION
from tonari_index.native.kernel import BLOCK_ROWS, Listing, Rows
from tonari_index.search.engines.faiss_lists import (
    CODE_FIT,
    FAISS_INDEX,
    SPREADS,
    FaissLists,
    UnknownLayoutError,
    second_ids_from,
)
from tonari_index.search.engines.packed_lists import pack, starts_of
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
    index, copies, fits = _empty_index(encoder), lists.shape[1], list[RowFit]()

    def encode(rows: Rows) -> Encoded:
        listed = encoder.projection.of(vectors.unit[rows]).repeat(copies, axis=0)
        return encoder.encode(listed, lists[rows].ravel())

    for done, rows in enumerate(batches(live, ROWS_PER_STEP)):
        progress("Indexing", len(live) + done * ROWS_PER_STEP, 2 * len(live))
        codes, own = zip(*in_threads(encode, batches(rows, ROWS_PER_TASK)), strict=True)
        # FAISS takes each code behind the number of its list.
        numbers = lists[rows].reshape(-1, 1).astype("<i8").view(np.uint8)
        numbered = np.hstack([numbers[:, : index.coarse_code_size()], np.concatenate(codes)])
        ids = rows[:, None] + np.arange(copies) * second_ids_from(vectors.count)
        index.add_sa_codes(numbered, ids.ravel())
        fits += own
    fit = RowFit(*map(np.concatenate, zip(*fits, strict=True)))
    _write_fit(encoder, lists[live], fit, folder)
    write_strays(folder, live[fit.are_strays[::copies]])
    with (folder / FAISS_INDEX).open("wb") as file:
        # Through Python, so that a full disk is an OSError.
        writer = faiss.PyCallbackIOWriter(file.write)
        faiss.write_index(faiss.IndexIVFPQFastScan(index, BLOCK_ROWS), writer)
    index.reset()
    # Whoever opens the index is warned of that.
    with suppress(UnknownLayoutError):
        pack(FaissLists(Files(folder)), vectors.count).write(folder)


def _empty_index(encoder: Encoder) -> Any:
    """Gives an `IndexIVFPQ`. Unlike the kind that is stored, it can be given codes."""
    count, dimensions = encoder.centroids.shape
    # It ranks its centroids by inner product, so that FAISS can search it too.
    quantizer = faiss.IndexFlatIP(dimensions)
    quantizer.add(encoder.centroids)
    shape = dimensions, count, encoder.projection.subspaces, CODE_BITS
    index = faiss.IndexIVFPQ(quantizer, *shape, faiss.METRIC_INNER_PRODUCT)
    index.pq, index.is_trained = encoder.codebook, True
    return index


def _write_fit(encoder: Encoder, lists: Rows, fit: RowFit, folder: Path) -> None:
    """The `fit` is of each entry, in the order of the rows' `lists`."""
    count, owners = len(encoder.centroids), lists.ravel()

    def mean_in_lists(owners: Rows, values: Any) -> Any:
        return np.bincount(owners, values, count) / np.bincount(owners, minlength=count).clip(1)

    squares = mean_in_lists(lists[:, 0], fit.distances[:: lists.shape[1]])
    spreads = np.maximum(np.sqrt(squares), max(MIN_SPREAD * math.sqrt(squares.mean()), 1e-6))
    gains = np.ones(count) if encoder.gains is None else encoder.gains
    in_lists = [spreads, gains, np.sqrt(mean_in_lists(owners, fit.noises))]
    np.save(folder / SPREADS, np.array(in_lists, np.float32))
    np.save(folder / CODE_FIT, encoder.fit)
    if encoder.projection.matrix is not None:
        np.save(folder / ROTATION, encoder.projection.matrix)
    if encoder.gains is not None:
        return
    starts = starts_of(sizes := np.bincount(owners, minlength=count).astype(np.int32))
    by_place = np.zeros(starts[-1], np.uint32)
    places = Listing(owners, starts[:-1].astype(np.int32), sizes).places()
    by_place[places] = fit.factors[np.argsort(owners, kind="stable")]
    np.save(folder / FACTORS, by_place)
