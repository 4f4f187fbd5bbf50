"""The vectors of a version: unit vectors with their lengths, or the rows as they were given."""

import functools
from abc import ABC, abstractmethod
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.format.on_disk import DiskArray
from tonari_index.format.units import NORMS, POINTS, VECTORS, directions
from tonari_index.native import kernel
from tonari_index.native.kernel import Rows
from tonari_index.native.panels import longest_rows
from tonari_index.search.metrics import Metric

BYTES = "vectors.bytes.npy"
"""If there is one, it has the rows in 8 bits, by which a scan rules most of them out."""
CENTRE, RADII = "points.centre.npy", "points.radii.npy"
"""Points may have these: where their directions start from, and how far each lies from there."""

# So many values stay in the cache between their centring and their product.
VALUES_PER_PRODUCT = 1 << 17
# So many are read from disk at a time.
VALUES_PER_READ = 1 << 20
# The products of a shorter row would vanish in float32.
SHORT = 1e-25


class VectorSource(ABC):
    """Gives rows, with their lengths in the source."""

    count: int
    dimensions: int
    as_given = False
    """Whether it stores the source's own values, and not unit vectors."""

    @abstractmethod
    def stored(self, rows: Rows) -> Floats: ...

    @abstractmethod
    def lengths(self, rows: Rows) -> NDArray[np.float64]: ...

    @abstractmethod
    def score(self, vector: Floats, rows: Rows) -> Floats:
        """Gives the rows' products with the vector, as if they were of unit length."""

    def take(self, rows: Rows) -> tuple[Floats, NDArray[np.float64]]:
        """Gives the rows as unit vectors, and their lengths."""
        stored, norms = self.stored(rows), self.lengths(rows)
        return directions(stored, None, norms) if self.as_given else stored, norms

    def values(self, rows: Rows) -> Floats:
        """Gives the rows as they were in the source."""
        stored = self.stored(rows)
        return stored if self.as_given else (stored * self.lengths(rows)[:, None]).astype("f4")


class Vectors(VectorSource):
    """Unit vectors in one matrix."""

    centre: Floats | None = None

    def __init__(
        self,
        matrix: Floats | DiskArray,
        norms: NDArray[np.float64],
        in_bytes: NDArray[np.int8] | None = None,
    ) -> None:
        self.matrix, self.norms, self.bytes = cast(Floats, matrix), norms, in_bytes
        self.on_disk = isinstance(matrix, DiskArray)
        """If so, the `matrix` and the `unit` vectors give only rows and runs of rows."""
        self.count, self.dimensions = map(int, matrix.shape)
        self.unit = self.matrix
        if self.as_given:
            self.unit = cast(Floats, Directions(self.matrix, self.centre, norms))
        self.struct = self._struct_of(matrix, norms, in_bytes)
        # This is no cached property, whose lock a fork could leave held.
        self.longest = functools.cache(functools.partial(longest_rows, self.unit, norms))

    def under(self, metric: Metric) -> "Vectors":
        """Gives the same rows as that metric searches them."""
        return self

    def stored(self, rows: Rows) -> Floats:
        return self.matrix.take(rows, axis=0)

    def lengths(self, rows: Rows) -> NDArray[np.float64]:
        return self.norms.take(rows)

    def score(self, vector: Floats, rows: Rows) -> Floats:
        cosines = np.empty(len(rows), np.float32)
        if not self.on_disk:
            kernel.native.score_rows(self.struct, vector, rows, cosines)
            return cosines
        for part in self._parts(0, len(rows)):
            read = self._struct_of(self.stored(rows[part]), self.lengths(rows[part]))
            numbers = np.arange(part.stop - part.start, dtype=np.int32)
            kernel.native.score_rows(read, vector, numbers, cosines[part])
        return cosines

    def cosines(self, queries: Floats, first: int, end: int, out: Floats) -> Floats:
        """Writes the cosines of some unit vectors with a run of rows, for kernel.h's `Rough`."""
        for part in self._parts(first, end) if self.on_disk else [slice(first, end)]:
            own = out[:, part.start - first : part.stop - first]
            self._multiply(queries, self.matrix[part], self.norms[part], own)
        return out

    def _multiply(
        self, queries: Floats, rows: Floats, norms: NDArray[np.float64], out: Floats
    ) -> None:
        np.matmul(queries, rows.T, out=out)

    def _parts(self, first: int, end: int) -> list[slice]:
        size = VALUES_PER_READ // self.dimensions + 1
        return [slice(at, min(at + size, end)) for at in range(first, end, size)]

    def _struct_of(
        self,
        matrix: Floats | DiskArray,
        norms: NDArray[np.float64],
        in_bytes: NDArray[np.int8] | None = None,
    ) -> kernel.Struct:
        return kernel.Struct(
            "Vectors",
            **({"on_disk": matrix.struct} if isinstance(matrix, DiskArray) else {"values": matrix}),
            norms=norms,
            bytes=in_bytes,
            centre=self.centre,
            rows=len(matrix),
            dim=self.dimensions,
            as_given=self.as_given,
        )


class Points(Vectors):
    """Rows as they were given. Their `unit` vectors and their `norms` are from the `centre`.

    Far from the origin all directions are alike, so a distance searches the `centred` ones.
    """

    as_given = True

    def __init__(
        self,
        matrix: Floats | DiskArray,
        norms: NDArray[np.float64],
        in_bytes: NDArray[np.int8] | None = None,
        *,
        centre: Floats | None = None,
        centred: "Points | None" = None,
    ) -> None:
        self.centre, self.centred = centre, centred
        super().__init__(matrix, norms, in_bytes)

    def under(self, metric: Metric) -> Vectors:
        return self.centred if self.centred and metric.is_distance else self

    def _multiply(
        self, queries: Floats, rows: Floats, norms: NDArray[np.float64], out: Floats
    ) -> None:
        size = max(VALUES_PER_PRODUCT // self.dimensions, 256)
        room = np.empty((size, self.dimensions), np.float32)
        scales = (1 / np.maximum(norms, SHORT)).astype(np.float32)
        for start in range(0, len(rows), size):
            some, own = rows[start : start + size], out[:, start : start + size]
            if self.centre is not None:
                some = np.subtract(some, self.centre, out=room[: len(some)])
            np.matmul(queries, some.T, out=own)
            own *= scales[start : start + size]
        out[:, norms < SHORT] = 1


class Directions:
    """Stands for the matrix of some points' unit vectors, and makes the rows that are read."""

    def __init__(self, points: Floats, centre: Floats | None, norms: NDArray[np.float64]) -> None:
        self._points, self._centre, self._norms = points, centre, norms
        self.shape, self.size = points.shape, points.size

    def __len__(self) -> int:
        return len(self._points)

    def __getitem__(self, rows: Any) -> Floats:
        return directions(self._points[rows], self._centre, self._norms[rows])

    def take(self, rows: Rows, axis: int) -> Floats:
        return self[rows]


def read_vectors(files: Files, prefix: str = "") -> Vectors:
    # On disk, a row's bytes would cost as many reads as the row that they are to spare.
    in_bytes = None if prefix + BYTES in files.on_disk else files.optional(prefix + BYTES)
    norms = files.array(prefix + NORMS)
    if not files.has(prefix + POINTS):
        return Vectors(files.rows(prefix + VECTORS), norms, in_bytes)
    points, centred = files.rows(prefix + POINTS), None
    if files.has(prefix + RADII):
        radii, centre = files.array(prefix + RADII), files.array(prefix + CENTRE)
        centred = Points(points, radii, in_bytes, centre=centre)
    return Points(points, norms, centred=centred)
