"""Rows in 8 bits, as scoring/panels.c reads them."""

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.native import kernel
from tonari_index.native.kernel import PANEL_ROWS

# Each process keeps its own copy of the longest rows, with a byte for each of these values.
MAX_VALUES = 8 << 20
VALUES_PER_STEP = 1 << 18
# Unless the lengths fall at least this far, few pages get beyond the other rows' reach.
MIN_FALL = 2
# Beside the greatest, shorter rows count as this long, so that no bound vanishes in float32.
SHORTEST = 1e-6


def _rounded(rows: Floats) -> tuple[NDArray[np.int8], Floats]:
    scales = np.maximum(np.abs(rows).max(axis=1), np.float32(1e-12)) / 127
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


def bytes_of(rows: Floats) -> NDArray[np.int8]:
    """Gives the `bytes` of kernel.h's `Vectors`."""
    rounded, scales = _rounded(rows)
    padded = np.pad(
        rounded, [(0, 0), (0, -(rows.shape[1] + scales.itemsize) % kernel.native.BYTE_STEP)]
    )
    return np.hstack([padded, scales[:, None].view(np.int8)])


def scales_of(in_bytes: NDArray[np.int8]) -> Floats:
    """Gives the scale that ends each row of what `bytes_of` made."""
    return np.ascontiguousarray(in_bytes.view(np.float32)[:, -1])


def words_of(queries: Floats) -> tuple[NDArray[np.int16], Floats, Floats]:
    """Gives unit vectors in 16 bits for `multiply_bytes`, with their steps and `Rough`'s errors."""
    count, dimensions = queries.shape
    # A value must fit 16 bits, and a sum of products 32.
    steps = np.maximum(np.abs(queries).max(axis=1) / 32_767, dimensions**0.5 * 127 / 2**30)
    words = np.pad(np.rint(queries / steps[:, None]), [(0, 0), (0, -dimensions % 4)])
    errors = steps * (np.abs(words).sum(axis=1) + 128 * dimensions) / 2
    swapped = words.reshape(count, -1, 2, 2).swapaxes(2, 3).reshape(count, -1)
    return swapped.astype(np.int16, order="C"), steps, errors


def panels_of(rows: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Gives the `values` and the `scales` of kernel.h's `Panels`."""
    (count, dimensions), (rounded, scales) = rows.shape, _rounded(rows)
    padded = np.pad(rounded, [(0, -count % PANEL_ROWS), (0, dimensions % 2)])
    panels = padded.reshape(-1, PANEL_ROWS, padded.shape[1] // 2, 2).swapaxes(1, 2)
    return np.ascontiguousarray(panels), np.pad(scales, (0, -count % PANEL_ROWS))


def longest_rows(unit: Floats, norms: NDArray[np.float64]) -> kernel.Struct | None:
    """Gives kernel.h's `Longest`, unless the rows' lengths are too alike."""
    dimensions = unit.shape[1]
    count = min(MAX_VALUES // dimensions, np.count_nonzero(norms) // 2) // PANEL_ROWS * PANEL_ROWS
    if count <= PANEL_ROWS:
        return None
    # With one more, which bounds all the rest.
    rows = np.argpartition(-norms, count)[: count + 1]
    rows = rows[np.argsort(-norms[rows], kind="stable")].astype(np.int32)
    if norms[rows[PANEL_ROWS]] < MIN_FALL * norms[rows[-1]]:
        return None
    size = (VALUES_PER_STEP // (dimensions * PANEL_ROWS) + 1) * PANEL_ROWS
    parts = (panels_of(unit[it]) for it in np.split(rows[:-1], range(size, count, size)))
    values, scales = map(np.concatenate, zip(*parts, strict=True))
    panels = kernel.Struct("Panels", values=values, scales=scales, count=count, dim=dimensions)
    greatest = norms[rows[0]]
    lengths = np.maximum(norms[rows] / greatest, SHORTEST).astype(np.float32)
    return kernel.Struct("Longest", panels=panels, rows=rows, lengths=lengths, greatest=greatest)
