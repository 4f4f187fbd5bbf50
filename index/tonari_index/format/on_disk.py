"""Arrays that stay on disk. Their rows are read when asked for, and checked block by block."""

import io
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from tonari_index.native import kernel

Sums: TypeAlias = NDArray[np.uint32]
"""The CRC-32C of each block of a file."""

BLOCK: int = kernel.native.DISK_BLOCK
# A run of this many bytes is part of a pass through the file, and is not worth caching.
PASSING = 1 << 20
# Rows of a multiple of this many bytes lie across fewer blocks if the first one begins a block.
ALIGNED_ROWS = 512


class Descriptor(int):
    """An open file, which is closed once nothing refers to it."""

    size: int

    @classmethod
    def of(cls, path: Path) -> Self:
        own = cls(os.open(path, os.O_RDONLY))
        own.size = os.fstat(own).st_size
        return own

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self)


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Its length does not depend on the number of rows, so that it can be written again."""
    header = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    if math.prod(shape[1:]) * dtype.itemsize % ALIGNED_ROWS:
        return header.getvalue()
    magic, text = header.getvalue()[:8], header.getvalue()[10:-1].ljust(BLOCK - 11) + b"\n"
    return magic + len(text).to_bytes(2, "little") + text


def read_through(file: Descriptor, with_sums: bool = True) -> tuple[str, Sums]:
    """Gives a whole file's checksum, and those of its blocks."""
    digest, sums = xxhash.xxh3_64(), np.zeros(-(-file.size // BLOCK) if with_sums else 0, np.uint32)
    for start in range(0, file.size, PASSING):
        digest.update(part := os.pread(file, min(PASSING, file.size - start), start))
        if with_sums:
            kernel.native.sum_blocks(part, sums[start // BLOCK :])
    return digest.hexdigest(), sums


def read_whole(file: Descriptor) -> memoryview:
    """Whatever a file has lost of its end is given as zeros."""
    data = np.zeros(file.size, np.uint8).data
    for start in range(0, file.size, PASSING):
        os.preadv(file, [data[start : start + PASSING]], start)
    return data.toreadonly()


class DiskArray:
    """Stands for the array in a `.npy` file, and gives copies of its rows. Threads may share it."""

    def __init__(
        self, file: Descriptor, sums: Sums | None, fail: Callable[[int], NoReturn]
    ) -> None:
        """`fail` is given the error of kernel.h's `read_rows`."""
        self._fail, self._file = fail, file
        fields = {"sums": sums, "fail": fail, "size": file.size, "descriptor": file}
        self.struct = kernel.Struct("OnDisk", **fields)
        header = io.BytesIO(self._bytes(0, min(BLOCK, file.size)).tobytes())
        np.lib.format.read_magic(header)
        self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(header)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self._start, self._width = header.tell(), math.prod(self.shape[1:]) * self.dtype.itemsize
        self.struct = kernel.Struct("OnDisk", start=self._start, row_bytes=self._width, **fields)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("An array on disk gives only the rows that are asked for.")

    def __getitem__(self, rows: slice | ArrayLike) -> NDArray[Any]:
        if not isinstance(rows, slice):
            return self.take(rows)
        first, end, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(first, end, step))
        count = max(end - first, 0)
        run = self._bytes(self._start + first * self._width, count * self._width)
        return run.view(self.dtype).reshape(count, *self.shape[1:])

    def take(self, rows: ArrayLike, axis: int = 0) -> NDArray[Any]:
        asked = np.asarray(rows)
        if axis or (asked.size and asked.dtype.kind not in "iu"):
            raise TypeError("An array on disk gives rows by their numbers.")
        if asked.size and not -len(self) <= asked.min() <= asked.max() < len(self):
            raise IndexError(f"The array has only {len(self):,} rows.")
        numbers = np.where(asked < 0, asked + np.int64(len(self)), asked).astype(np.int32).ravel()
        found = np.empty((*asked.shape, *self.shape[1:]), self.dtype)
        if error := kernel.native.read_rows(self.struct, numbers, found.reshape(-1).view("u1")):
            self._fail(error)
        return np.asarray(found) if found.ndim else found[()]

    def runs(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> list[NDArray[Any]]:
        """Gives runs of rows, which ascend and do not overlap. Close ones share a read."""
        if not len(starts):
            return []
        breaks = np.flatnonzero((starts[1:] - ends[:-1]) * self._width > BLOCK) + 1
        groups = list(zip(np.split(starts, breaks), np.split(ends, breaks), strict=True))
        for firsts, lasts in groups if hasattr(os, "posix_fadvise") else ():
            start, size = int(firsts[0]) * self._width, int(lasts[-1] - firsts[0]) * self._width
            # A size of 0 would stand for the rest of the file.
            os.posix_fadvise(self._file, self._start + start, size or 1, os.POSIX_FADV_WILLNEED)
        found: list[NDArray[Any]] = []
        for firsts, lasts in groups:
            read = self[(first := int(firsts[0])) : int(lasts[-1])]
            found += map(read.__getitem__, map(slice, firsts - first, lasts - first))
        return found

    def _bytes(self, start: int, size: int) -> NDArray[np.uint8]:
        first, end = start - start % BLOCK, start + size + -(start + size) % BLOCK
        blocks = np.empty(min(end, self._file.size) - first if size else 0, np.uint8)
        if error := kernel.native.read_blocks(self.struct, first, blocks, size >= PASSING):
            self._fail(error)
        return blocks[start - first :][:size]
