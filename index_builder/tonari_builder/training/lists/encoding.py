"""Encodes later rows for lists that are already trained."""

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.training.lists import centroids, train
from tonari_index.format.files import Files
from tonari_index.format.manifest import ROTATION
from tonari_index.native.kernel import BLOCK_ROWS, Rows
from tonari_index.search.engines.faiss_lists import FaissLists, as_blocks
from tonari_index.search.engines.packed_lists import CACHE_LINE
from tonari_index.search.vectors import CENTRE


class Encoder:
    """The centroids and the codebook in a first segment's files."""

    def __init__(self, files: Files) -> None:
        lists = FaissLists(files)
        self._index, self.centroids, self.sizes = (
            train.emptied(lists),
            lists.centroids(),
            lists.sizes,
        )
        self._rotation = files.array(ROTATION) if files.has(ROTATION) else None
        self.centre = files.array(CENTRE) if files.has(CENTRE) else None
        """The lists of points hold their directions from here."""

    def assign(self, unit: Floats, known: Rows) -> Rows:
        """Gives each row a list, unless it is `known`. No search visits one that is empty."""
        owners, filled = known.copy(), np.flatnonzero(self.sizes).astype(np.int32)
        if (left := (known < 0) | (self.sizes[known] == 0)).any():
            owners[left] = filled[
                centroids.nearest(self._turned(unit[left]), self.centroids[filled])
            ]
        return owners

    def blocks(self, unit: Floats, owners: Rows) -> NDArray[np.uint8]:
        """Gives the rows' codes in the kernel's blocks, the last of which is filled up."""
        pairs = self._index.pq.compute_codes(self._residuals(unit, owners))
        codes = np.stack([pairs & 15, pairs >> 4], axis=2).reshape(len(pairs), -1)
        spare = -codes.shape[1] % (2 * CACHE_LINE // BLOCK_ROWS)
        return as_blocks(np.pad(codes, [(0, -len(codes) % BLOCK_ROWS), (0, spare)]))

    def error(self, unit: Floats, owners: Rows) -> float:
        """Gives the rows' mean squared distance from their centroids."""
        return float(np.square(self._residuals(unit, owners)).sum() / max(len(unit), 1))

    def _residuals(self, unit: Floats, owners: Rows) -> Floats:
        return np.asarray(self._turned(unit) - self.centroids[owners])

    def _turned(self, unit: Floats) -> Floats:
        return unit if self._rotation is None else unit @ self._rotation.T
