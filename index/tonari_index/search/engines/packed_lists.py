"""The lists as they are stored, and as the kernel reads them: plain arrays that workers share."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.native.kernel import BLOCK_ROWS, Listing, Rows
from tonari_index.native.panels import panels_of
from tonari_index.search.engines.blocks import CODE_VALUES, Codes, as_rows
from tonari_index.search.engines.quantizers import Quantizers

SPREADS = "lists.spreads.npy"
"""Three rows, with a column for each list: its spread, its gain, and its noise."""
CODE_FIT = "lists.fit.npy"
"""Two rows, with a column for each dimension: the codes' gain, and their mean squared error.
A further column has the mean square that the lists drop of a row, and its share of a residual's."""
STRAYS = "lists.strays.npy"
"""The rows of which the lists drop far more than usual, if there are any."""
TWINS = "lists.twins.npy"
"""If rows lie in two lists: each row's two places."""

PAIRED_FROM = 32
BLOCKS_PER_STEP = 256


class PackedLists(NamedTuple):
    """native/kernel.h describes the layout."""

    codes: Codes
    ids: Rows
    """This is -1 where a list does not fill its last block."""
    sizes: Rows
    codebook: Floats
    centroids: NDArray[np.int8]
    scales: Floats
    centre: Floats
    routed: Rows

    @classmethod
    def read(cls, files: Files) -> Self | None:
        """Gives `None` for a version that has only FAISS's own file."""
        if not files.has(PACKED[0]):
            return None
        if files.has(PACKED[-1]):
            return cls(*map(files.array, PACKED))
        # Without that file the centroids have every dimension, and the subspaces are implied.
        codes, ids, sizes, codebook, *centroids = map(files.array, PACKED[:-1])
        width = 2 if len(codebook) >= PAIRED_FROM and len(codebook) % 2 == 0 else 1
        by_subspace, routed = codebook.reshape(-1, width, CODE_VALUES), np.arange(len(codebook))
        return cls._make([codes, ids, sizes, by_subspace, *centroids, routed.astype(np.int32)])

    @classmethod
    def of(cls, trained: Quantizers, fit: Floats, codes: Codes, ids: Rows, sizes: Rows) -> Self:
        """`fit` is the content of `CODE_FIT`."""
        gains = fit[0, : trained.centroids.shape[1]].reshape(len(trained.codebook), -1, 1)
        codebook = np.ascontiguousarray(trained.codebook.swapaxes(1, 2) * gains)
        # Taking their mean out first keeps crowded centroids apart.
        centre = trained.centroids.mean(axis=0)
        panels = panels_of((trained.centroids - centre)[:, trained.routed])
        return cls(codes, ids, sizes, codebook, *panels, centre, trained.routed)

    @property
    def listing(self) -> Listing:
        """It has a list, perhaps empty, for each row of the centroids' panels."""
        return listing_of(self.ids, np.pad(self.sizes, (0, len(self.scales) - len(self.sizes))))

    def entries(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp], Codes]]:
        """Gives the entries' places, their lists and their codes by row, a few at a time."""
        starts, code_size = starts_of(self.sizes), -(-len(self.codebook) // 2)
        for block in range(0, len(self.codes), BLOCKS_PER_STEP):
            codes = as_rows(self.codes[block : block + BLOCKS_PER_STEP], code_size)
            first = block * BLOCK_ROWS
            own = np.flatnonzero(self.ids[first : first + len(codes)] >= 0)
            yield first + own, starts.searchsorted(first + own, "right") - 1, codes[own]


PACKED = tuple(f"lists.packed.{it}.npy" for it in PackedLists._fields)
CODES, IDS, SIZES = PACKED[:3]


def starts_of(sizes: Rows) -> NDArray[np.int64]:
    """Gives each list's first place, and then where the last one's blocks end."""
    return np.concatenate([[0], np.cumsum(sizes + -sizes % BLOCK_ROWS, dtype=np.int64)])


def listing_of(ids: Rows, sizes: Rows) -> Listing:
    return Listing(ids, starts_of(sizes)[:-1].astype(np.int32), sizes)
