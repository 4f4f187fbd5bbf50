"""Writes the rows in 8 bits, where that makes a scan faster."""

from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tonari_builder.threads import batches, in_threads
from tonari_index.format.files import write_array
from tonari_index.native.panels import bytes_of
from tonari_index.search.vectors import BYTES, Vectors

# Shorter rows take few cache lines as they are, and fewer values stay in the cache.
MIN_DIMENSIONS, MIN_VALUES = 48, 1_000_000
VALUES_PER_STEP, STEPS_AT_ONCE = 1 << 18, 64


def write_bytes(vectors: Vectors, folder: Path) -> None:
    if vectors.dimensions < MIN_DIMENSIONS or vectors.unit.size < MIN_VALUES:
        return
    size = VALUES_PER_STEP // vectors.dimensions + 1

    def rounded(first: int) -> NDArray[np.int8]:
        return bytes_of(vectors.unit[first : first + size])

    rounds = batches(range(0, vectors.count, size), STEPS_AT_ONCE)
    parts = chain.from_iterable(in_threads(rounded, it) for it in rounds)
    write_array(folder / BYTES, vectors.count, parts)
