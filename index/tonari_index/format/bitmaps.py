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


def count(bitmap: Bitmap, rows: int) -> int:
    """Counts those of the first `rows` rows that are in it."""
    last = int(bitmap[rows // 64]) % (1 << rows % 64) if rows % 64 else 0
    return int(np.bitwise_count(bitmap[: rows // 64]).sum()) + last.bit_count()


def changed(bitmap: Bitmap, count: int, longer: int, taken_out: Rows) -> Bitmap:
    """Copies a bitmap of `count` rows, with all further rows up to `longer`, and without some."""
    copy = full(longer)
    copy[: _words(count)] = bitmap[: _words(count)]
    if count % 64:
        copy[count // 64] |= np.uint64(2**64 - (1 << count % 64))
    kernel.native.mark_rows(copy, taken_out, False)
    return copy


def holds(bitmap: Bitmap, rows: Rows) -> NDArray[np.int64]:
    """1 for each row that is in it, and 0 for each that is not."""
    return np.asarray(bitmap.view(np.uint8)[rows >> 3] >> (rows & 7) & 1, np.int64)
