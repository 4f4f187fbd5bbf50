"""Codes by row, two to a byte, and the blocks that native/sources/lists/blocks.h describes."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari_index.native.kernel import BLOCK_ROWS

Codes: TypeAlias = NDArray[np.uint8]

CODE_BITS, CODE_VALUES, CACHE_LINE = 4, 16, 64
_LOW, _HIGH, _HALF = 0x0F, 0xF0, BLOCK_ROWS // 2


def block_bytes(code_size: int) -> int:
    """Gives the size of a block whose rows have codes of so many bytes."""
    return (size := code_size * BLOCK_ROWS) + -size % CACHE_LINE


def as_blocks(codes: Codes) -> Codes:
    """Fills the last block up with zeros."""
    size = block_bytes(codes.shape[1]) // BLOCK_ROWS
    padded = np.pad(codes, [(0, -len(codes) % BLOCK_ROWS), (0, size - codes.shape[1])])
    crossed = _crossed(padded.reshape(-1, 2, _HALF * size)).reshape(-1, 2, 2, _HALF // 2, size)
    return crossed.transpose(0, 4, 1, 3, 2).reshape(len(crossed), size * BLOCK_ROWS)


def as_rows(blocks: Codes, code_size: int) -> Codes:
    """Undoes `as_blocks`, and gives a row for each place."""
    size = blocks.shape[1] // BLOCK_ROWS
    crossed = blocks.reshape(-1, size, 2, _HALF // 2, 2).transpose(0, 2, 4, 3, 1)
    return _crossed(crossed.reshape(-1, 2, _HALF * size)).reshape(-1, size)[:, :code_size]


def _crossed(pairs: Codes) -> Codes:
    """Two rows' bytes of two subspaces become two subspaces' bytes of two rows, and the reverse."""
    first, second = pairs[:, 0], pairs[:, 1]
    return np.stack([first & _LOW | second << 4, first >> 4 | second & _HIGH], axis=1)
