"""The unit vectors of a version."""

import functools
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.native import kernel
from tonari_index.native.kernel import Rows
from tonari_index.native.panels import longest_rows

VECTORS, NORMS = "vectors.npy", "norms.npy"
BYTES = "vectors.bytes.npy"
"""If there is one, it has the rows in 8 bits, by which a scan rules most of them out."""


class VectorSource(Protocol):
    """Gives rows as unit vectors, with their lengths in the source."""

    count: int
    dimensions: int

    def take(self, rows: Rows) -> tuple[Floats, NDArray[np.float64]]: ...

    def lengths(self, rows: Rows) -> NDArray[np.float64]: ...

    def score(self, vector: Floats, rows: Rows) -> Floats: ...


class Vectors:
    """A `VectorSource` in one matrix."""

    def __init__(
        self, unit: Floats, norms: NDArray[np.float64], in_bytes: NDArray[np.int8] | None = None
    ) -> None:
        self.unit, self.norms, self.bytes = unit, norms, in_bytes
        self.count, self.dimensions = map(int, unit.shape)
        self.struct = kernel.Struct(
            "Vectors", unit=unit, norms=norms, bytes=in_bytes, rows=self.count, dim=self.dimensions
        )
        # This is no cached property, whose lock a fork could leave held.
        self.longest = functools.cache(functools.partial(longest_rows, unit, norms))

    def take(self, rows: Rows) -> tuple[Floats, NDArray[np.float64]]:
        return self.unit.take(rows, axis=0), self.norms.take(rows)

    def lengths(self, rows: Rows) -> NDArray[np.float64]:
        return self.norms.take(rows)

    def score(self, vector: Floats, rows: Rows) -> Floats:
        cosines = np.empty(len(rows), np.float32)
        kernel.native.score_rows(self.struct, vector, rows, cosines)
        return cosines


def read_vectors(files: Files, prefix: str = "") -> Vectors:
    in_bytes = files.array(prefix + BYTES) if files.has(prefix + BYTES) else None
    return Vectors(files.array(prefix + VECTORS), files.array(prefix + NORMS), in_bytes)
