"""Reading a snapshot's rows back, to write them into a new segment."""

from itertools import chain
from pathlib import Path

import numpy as np

from tonari_builder.threads import batches
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.changes.snapshot.tail_attributes import GrowingColumn
from tonari_index.format.attributes.columns import Column
from tonari_index.format.attributes.table import Attributes
from tonari_index.format.files import write_array
from tonari_index.format.keys import Keys, write_key_table
from tonari_index.format.units import NORMS, matrix_file
from tonari_index.native.kernel import Rows
from tonari_index.search.metrics import COSINE
from tonari_index.search.vectors import VectorSource

VALUES_PER_STEP = 1 << 20
ROWS_PER_STEP = 1 << 16


def write_vectors(folder: Path, vectors: VectorSource, rows: Rows) -> None:
    size = VALUES_PER_STEP // vectors.dimensions + 1
    parts = map(vectors.stored, batches(rows, size))
    write_array(folder / matrix_file(vectors.as_given), len(rows), parts)
    lengths = map(vectors.lengths, batches(rows, ROWS_PER_STEP))
    np.save(folder / NORMS, np.concatenate(list(lengths)))


def write_keys(folder: Path, keys: Keys, rows: Rows, aliases: dict[str, int] | None = None) -> None:
    """As Python strings, all the keys would take several times the memory of their table."""
    parts = map(keys.keys_of, batches(rows, ROWS_PER_STEP))
    write_key_table(folder, "keys", chain.from_iterable(parts), aliases)


def column_of(attributes: Attributes, name: str, rows: Rows) -> Column:
    column = GrowingColumn(attributes.types[name])
    for some in batches(rows, ROWS_PER_STEP):
        column.extend(attributes.values_of(name, some))
    return column.whole()


def lists_of(stack: Stack, positions: Rows) -> Rows:
    """Gives the list that holds each position, or -1, so that no row's is worked out twice."""
    owners = np.full(stack.end + 1, -1, np.int32)
    for segment in stack.segments:
        is_wanted = positions.min(initial=stack.end) < segment.first + segment.scorer.vectors.count
        if is_wanted and segment.scorer.listing:
            listing = segment.scorer.listing(COSINE)
            numbers = np.repeat(np.arange(len(listing.sizes), dtype=np.int32), listing.sizes)
            owners[segment.first + listing.ids[listing.places()]] = numbers
    return owners.take(positions, mode="clip")
