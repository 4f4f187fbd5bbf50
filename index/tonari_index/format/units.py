"""Vectors as an index stores them, whether they come from a source or a write."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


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
