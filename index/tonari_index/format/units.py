"""Vectors as an index stores them, whether they come from a source or a write."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats

VECTORS, POINTS, NORMS = "vectors.npy", "points.npy", "norms.npy"
"""A folder has unit vectors, or else points, which are the rows as given; and their lengths."""
MAX_LENGTH = 1e18
"""Where lengths count, one longer vector could put every query's scores past float32's range."""

# A centre is the mean of about this many rows, less those that are this many times as far out as
# the median one.
CENTRE_ROWS, OUTLYING = 2_048, 3
# A length of 0 marks a row that has no place in the lists, and a row at the centre has one.
MIN_RADIUS = 1e-100


def matrix_file(as_given: bool) -> str:
    return POINTS if as_given else VECTORS


def stored_form(matrix: NDArray[Any], as_given: bool) -> tuple[Floats, NDArray[np.float64]]:
    """Gives rows and their norms. A row with NaN or infinity has no finite norm."""
    if not as_given:
        return normalise(matrix)
    with np.errstate(all="ignore"):
        rows = np.ascontiguousarray(matrix, np.float32)
    norms = _lengths(rows)
    if len(overflowed := np.flatnonzero(np.isinf(norms))):
        norms[overflowed] = normalise(matrix[overflowed])[1]
    return rows, norms


def normalise(matrix: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Gives unit rows and their norms. A row with NaN or infinity has no finite norm."""
    with np.errstate(all="ignore"):
        # The square of any float32 fits a float64.
        rows = matrix.astype(np.float64, order="C")
        exponents = np.zeros(len(rows), np.int32)
        if not np.can_cast(matrix.dtype, np.float32):
            # Scaling by a power of two is exact, and brings any row into float32's range.
            # Rounding it then gives text and float64 the very index that float32 would.
            exponents = np.frexp(np.abs(rows).max(axis=1))[1]
            rows[:] = np.ldexp(rows, -exponents[:, None]).astype(np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows /= np.where(norms == 0, 1, norms)[:, None]
        return rows.astype(np.float32), np.ldexp(norms, exponents)


def centre_of(points: Floats) -> Floats:
    """Gives a point amid the rows. A few stray ones, such as zeros, do not draw it away."""
    some = points[np.arange(0, len(points), len(points) // CENTRE_ROWS + 1)]
    radii = radii_of(some, np.median(some, axis=0))
    usual = some[radii <= OUTLYING * np.median(radii)]
    return np.asarray(usual.mean(axis=0, dtype=np.float64), np.float32)


def radii_of(points: Floats, centre: Floats) -> NDArray[np.float64]:
    return np.maximum(_lengths(points - centre), MIN_RADIUS)


def directions(points: Floats, centre: Floats | None, norms: NDArray[np.float64]) -> Floats:
    """Gives the unit vectors of points that lie `norms` from the centre, or from the origin."""
    offsets = points.copy() if centre is None else points - centre
    scales = 1 / np.maximum(norms, MIN_RADIUS)[..., None]
    return np.multiply(offsets, scales, out=offsets, casting="same_kind")


def _lengths(rows: Floats) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)))
