"""A bit for each dimension of each vector of the tail, as native/sources/sketches.c reads them."""

import functools

import numpy as np

from tonari._core.values import Floats
from tonari_index.changes.snapshot.entries import Growing
from tonari_index.native import kernel
from tonari_index.native.kernel import BLOCK_ROWS

MAX_SIGNS: int = kernel.native.MAX_SIGNS
# With fewer, the signs say too little, and the rows' bytes are soon read.
MIN_SIGNS = 48
SIGNS_PER_CODE, HALF = 4, BLOCK_ROWS // 2


@functools.cache
def _projection(dimensions: int) -> Floats:
    """Orthonormal rows, as many as fill whole cache lines of a block."""
    drawn = np.random.default_rng(0).standard_normal((dimensions, min(dimensions, MAX_SIGNS)))
    return np.ascontiguousarray(np.linalg.qr(drawn).Q.T[: drawn.shape[1] // 16 * 16], np.float32)


class SketchLog:
    """A new vector sets only bits of its own, which no earlier snapshot reads."""

    def __init__(self, dimensions: int) -> None:
        self._dimensions, self._count = dimensions, 0
        self._signs = min(dimensions, MAX_SIGNS) // 16 * 16
        self._blocks = Growing(np.uint8, self._signs // SIGNS_PER_CODE, HALF)

    def add(self, unit: Floats) -> None:
        if self._signs < MIN_SIGNS:
            return
        signs = (unit @ _projection(self._dimensions).T > 0).view(np.uint8)
        codes = sum(signs[:, bit::SIGNS_PER_CODE] << bit for bit in range(SIGNS_PER_CODE))
        new, self._count = self._count + np.arange(len(unit)), self._count + len(unit)
        more = -(-self._count // BLOCK_ROWS) - len(self._blocks.values)
        self._blocks.extend(np.zeros((more, *self._blocks.values.shape[1:])))
        blocks, (halves, rows) = new // BLOCK_ROWS, np.divmod(new % BLOCK_ROWS, HALF)
        for half in (0, 1):
            own = halves == half
            places = blocks[own], slice(None), rows[own] % 8 * 2 + rows[own] // 8
            self._blocks.values[places] |= np.asarray(codes)[own] << 4 * half

    def struct(self) -> kernel.Struct | None:
        if not self._count:
            return None
        projection, blocks = _projection(self._dimensions), self._blocks.values
        return kernel.Struct("Sketches", projection=projection, blocks=blocks, signs=self._signs)
