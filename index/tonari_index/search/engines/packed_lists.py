"""FAISS's lists as the kernel reads them: plain arrays, which workers map and share.

A version that lacks these files is packed from `index.faiss`, in memory, each time it is opened.
"""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.native.kernel import BLOCK_ROWS, Listing, Rows
from tonari_index.native.panels import panels_of
from tonari_index.search.engines.faiss_lists import CODE_VALUES, FaissLists, second_ids_from

CACHE_LINE, PAIRED_FROM = 64, 32


class PackedLists(NamedTuple):
    """native/kernel.h describes the layout."""

    codes: NDArray[np.uint8]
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
        if not files.has(PACKED[0]):
            return None
        if files.has(PACKED[-1]):
            return cls(*map(files.array, PACKED))
        # Without that file the centroids have every dimension, and the subspaces are implied.
        codes, ids, sizes, codebook, *centroids = map(files.array, PACKED[:-1])
        width = 2 if len(codebook) >= PAIRED_FROM and len(codebook) % 2 == 0 else 1
        by_subspace, routed = codebook.reshape(-1, width, CODE_VALUES), np.arange(len(codebook))
        return cls._make([codes, ids, sizes, by_subspace, *centroids, routed.astype(np.int32)])

    @property
    def listing(self) -> Listing:
        """It has a list, perhaps empty, for each row of the centroids' panels."""
        sizes = np.pad(self.sizes, (0, len(self.scales) - len(self.sizes)))
        return Listing(self.ids, starts_of(sizes)[:-1].astype(np.int32), sizes)

    def write(self, folder: Path) -> None:
        for name, array in zip(PACKED, self, strict=True):
            np.save(folder / name, np.asarray(array))


PACKED = tuple(f"lists.packed.{it}.npy" for it in PackedLists._fields)


def pack(lists: FaissLists, rows: int, with_codes: bool = True) -> PackedLists:
    """Raises `UnknownLayoutError` if the kernel could not read their codes."""
    entries, sizes = lists.listing()
    starts = starts_of(sizes)
    ids = np.full(starts[-1], -1, np.int32)
    ids[Listing(ids, starts[:-1].astype(np.int32), sizes).places()] = entries % second_ids_from(
        rows
    )
    block_count = len(ids) // BLOCK_ROWS if with_codes else 0
    codes = _aligned(block_count, lists.block_bytes + -lists.block_bytes % CACHE_LINE)
    for at, blocks in lists.blocks() if with_codes else ():
        codes[starts[at] // BLOCK_ROWS :][: len(blocks), : lists.block_bytes] = blocks
    gains = lists.code_gains.reshape(lists.subspaces, -1, 1)
    codebook = np.ascontiguousarray(lists.codebook() * gains)
    # Taking their mean out first keeps crowded centroids apart.
    centre, routed = (centroids := lists.centroids()).mean(axis=0), lists.routed()
    panels = panels_of((centroids - centre)[:, routed])
    return PackedLists(codes, ids, sizes, codebook, *panels, centre, routed)


def starts_of(sizes: Rows) -> NDArray[np.int64]:
    """Gives each list's first place, and then where the last one's blocks end."""
    return np.concatenate([[0], np.cumsum(sizes + -sizes % BLOCK_ROWS, dtype=np.int64)])


def _aligned(count: int, width: int) -> NDArray[np.uint8]:
    room = np.zeros(count * width + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][: count * width].reshape(count, width)
