"""FAISS's inverted lists, and what the builder measured of them. FAISS's pointers stay in here."""

import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.format.manifest import FACTORS, ROTATION
from tonari_index.native.kernel import BLOCK_ROWS, Rows

ListNumbers: TypeAlias = NDArray[np.int64]

FAISS_INDEX = "index.faiss"
SPREADS = "lists.spreads.npy"
"""Three rows, with a column for each list: its spread, its gain, and its noise."""
CODE_FIT = "lists.fit.npy"
"""Two rows, with a column for each dimension: the codes' gain, and their mean squared error.
A further column has the mean square that the lists drop of a row, and its share of a residual's."""
STRAYS = "lists.strays.npy"
"""The rows of which the lists drop far more than usual, if there are any."""

CODE_VALUES = 16


def second_ids_from(rows: int) -> int:
    """FAISS knows a row's second entry by its number plus this, so two bitmaps join in a third."""
    return rows + -rows % 64


class UnknownLayoutError(Exception):
    """FAISS does not keep its codes as native/sources/lists/visit.c reads them."""


def _faiss() -> Any:
    # The kernel serves without FAISS, which is slow to import and takes much memory.
    import faiss

    return faiss


class Selector:
    """A FAISS `IDSelector` of the rows in a bitmap, whose bits are in FAISS's order."""

    def __init__(self, bitmap: bytes) -> None:
        self._bits = np.frombuffer(bitmap, np.uint8)
        self.whole = _faiss().IDSelectorBitmap(len(bitmap), _faiss().swig_ptr(self._bits))


class FaissLists:
    """The stored `IndexIVFPQFastScan`. Only `blocks` depends on FAISS's private layout."""

    def __init__(self, files: Files) -> None:
        faiss = _faiss()
        # The lists' memory belongs to this object.
        self._index = faiss.read_index(faiss.PyCallbackIOReader(files.mapped(FAISS_INDEX).read))
        self.count: int = self._index.nlist
        self.subspaces: int = self._index.pq.M
        # FAISS pads the subspaces to an even number.
        self.block_bytes = (self.subspaces + self.subspaces % 2) * CODE_VALUES
        self.sizes = np.array(list(map(self._index.get_list_size, range(self.count))), np.int32)
        self.code_gains = files.array(CODE_FIT)[0, : self._index.d]
        self._is_projected = files.has(ROTATION) and files.has(FACTORS)

    def centroids(self) -> Floats:
        return np.asarray(self._index.quantizer.reconstruct_n(0, self.count))

    def routed(self) -> Rows:
        """Gives the dimensions in which the centroids lie."""
        are_used = self.centroids().any(axis=0) | (not self._is_projected)
        return np.flatnonzero(are_used).astype(np.int32)

    def quantizers(self) -> tuple[Floats, Floats]:
        """Gives the centroids, and the codebook as FAISS lays it out."""
        return self.centroids(), _faiss().vector_to_array(self._index.pq.centroids)

    def codebook(self) -> Floats:
        """Gives what each code stands for, as [subspace, dimension, code]."""
        flat: Floats = _faiss().vector_to_array(self._index.pq.centroids)
        by_subspace = flat.reshape(self.subspaces, CODE_VALUES, -1)
        return by_subspace.swapaxes(1, 2)

    def listing(self) -> tuple[Rows, Rows]:
        """Gives the entries' ids in the order that the lists hold them, and each list's size."""
        read, ids = _faiss().rev_swig_ptr, self._index.invlists.get_ids
        each = [read(ids(at), size) for at, size in enumerate(self.sizes.tolist()) if size]
        return np.concatenate(each, dtype=np.int32), self.sizes

    def best_in(
        self, lists: ListNumbers, scores: Floats, query: Floats, selector: Selector, most: int
    ) -> tuple[Rows, Floats]:
        """Gives the `most` selected entries with the best sums of product and list's score."""
        faiss = _faiss()
        rows, estimates = np.empty(most, np.int64), np.empty(most, np.float32)
        # These replace the index's own settings, so nprobe is given each time.
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe, parameters.sel = len(lists), selector.whole
        arrays = map(faiss.swig_ptr, (lists, scores, estimates, rows))
        # The Python wrapper of this call refuses parameters, and so a selector.
        self._index.search_preassigned_c(1, faiss.swig_ptr(query), most, *arrays, False, parameters)
        # FAISS fills a short page with -1, which as an index would be the last row.
        found = rows >= 0
        return rows[found].astype(np.int32), estimates[found]

    def blocks(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """Gives each list that has rows, and its blocks of codes where they lie."""
        faiss = _faiss()
        try:
            stored = faiss.downcast_InvertedLists(self._index.invlists)
            is_known, read = self._is_packed_as_known(stored), stored.get_codes
        except (AttributeError, TypeError, RuntimeError):
            # None of the names used is promised to stay.
            is_known = False
        if not is_known:
            raise UnknownLayoutError(
                f"FAISS {faiss.__version__} packs its codes in a way that Tonari's kernel cannot "
                f"read."
            )
        for at in np.flatnonzero(self.sizes).tolist():
            count = -(-self.sizes.item(at) // BLOCK_ROWS)
            yield at, faiss.rev_swig_ptr(read(at), count * self.block_bytes).reshape(count, -1)

    def _is_packed_as_known(self, stored: Any) -> bool:
        """Blocks of the right size could still be in another order, so FAISS unpacks one."""
        block, expected = _sample_block(self.subspaces)
        if (stored.n_per_block, stored.block_size) != (BLOCK_ROWS, block.size):
            return False
        pointer, codes = _faiss().swig_ptr, np.zeros_like(expected)
        self._index.get_CodePacker().unpack_all(pointer(block), pointer(codes))
        return np.array_equal(codes, expected)


def as_blocks(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Packs a code for each row and subspace, as visit.c describes a block."""
    places = np.arange(BLOCK_ROWS // 2)
    rows, by_block = places // 2 + 8 * (places % 2), codes.reshape(-1, BLOCK_ROWS, codes.shape[1])
    packed = by_block[:, rows] | by_block[:, rows + BLOCK_ROWS // 2] << 4
    return np.ascontiguousarray(packed.swapaxes(1, 2)).reshape(len(packed), -1)


@functools.cache
def _sample_block(subspaces: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Gives random codes twice: as visit.c describes a block, and by row, two to a byte."""
    shape = subspaces + subspaces % 2, BLOCK_ROWS
    codes = np.random.default_rng(0).integers(CODE_VALUES, size=shape, dtype=np.uint8)
    codes[subspaces:] = 0
    return as_blocks(codes.T), np.ascontiguousarray((codes[::2] | codes[1::2] << 4).T)
