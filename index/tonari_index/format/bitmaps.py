"""Sets of rows, a bit each. Bits past the last row are never read."""

import numpy as np
from numpy.typing import NDArray

from tonari_index.native import kernel
from tonari_index.native.kernel import Bitmap, Rows


def _words(rows: int) -> int:
    return (rows + 63) // 64


def full(count: int) -> Bitmap:
    return np.full(_words(count), np.iinfo(np.uint64).max, np.uint64)


def of_rows(rows: Rows, count: int) -> Bitmap:
    """Unknown rows (-1) are skipped."""
    bitmap = np.zeros(_words(count), np.uint64)
    kernel.native.mark_rows(bitmap, rows, True)
    return bitmap


def without(rows: Rows, count: int) -> Bitmap:
    bitmap = full(count)
    kernel.native.mark_rows(bitmap, rows, False)
    return bitmap


def of_mask(mask: NDArray[np.bool_]) -> Bitmap:
    packed = np.zeros(8 * _words(len(mask)), np.uint8)
    packed[: (len(mask) + 7) // 8] = np.packbits(mask, bitorder="little")
    return packed.view(np.uint64)


def to_mask(bitmap: Bitmap, count: int) -> NDArray[np.bool_]:
    return np.unpackbits(bitmap.view(np.uint8), count=count, bitorder="little").view(np.bool_)


def holds(bitmap: Bitmap, rows: Rows) -> NDArray[np.int64]:
    """1 for each row that is in it, and 0 for each that is not."""
    return np.asarray(bitmap.view(np.uint8)[rows >> 3] >> (rows & 7) & 1, np.int64)
