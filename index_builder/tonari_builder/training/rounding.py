"""Writes the rows in 8 bits, where that makes a scan faster."""

from pathlib import Path

from tonari_builder.threads import batches
from tonari_index.format.files import write_array
from tonari_index.native.panels import bytes_of
from tonari_index.search.vectors import BYTES, Vectors

# Shorter rows take few cache lines as they are, and fewer values stay in the cache.
MIN_DIMENSIONS, MIN_VALUES = 48, 1_000_000
VALUES_PER_STEP = 1 << 18


def write_bytes(vectors: Vectors, folder: Path) -> None:
    if vectors.dimensions < MIN_DIMENSIONS or vectors.unit.size < MIN_VALUES:
        return
    parts = map(bytes_of, batches(vectors.unit, VALUES_PER_STEP // vectors.dimensions + 1))
    write_array(folder / BYTES, vectors.count, parts)
