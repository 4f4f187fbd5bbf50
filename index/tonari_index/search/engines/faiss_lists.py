"""The lists as a FAISS index. FAISS's pointers stay in here."""

import functools
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.format.manifest import FACTORS, ROTATION
from tonari_index.native.kernel import BLOCK_ROWS, Rows
from tonari_index.search.engines.blocks import (
    CACHE_LINE,
    CODE_BITS,
    CODE_VALUES,
    Codes,
    as_blocks,
    block_bytes,
)
from tonari_index.search.engines.packed_lists import (
    CODE_FIT,
    SIZES,
    PackedLists,
    listing_of,
    starts_of,
)
from tonari_index.search.engines.quantizers import Quantizers

ListNumbers: TypeAlias = NDArray[np.int64]

FAISS_INDEX = "index.faiss"
"""A version without the feature "packed" stores its lists in this file, and perhaps packed too."""


def second_ids_from(rows: int) -> int:
    """FAISS knows a row's second entry by its number plus this, so two bitmaps join in a third."""
    return rows + -rows % 64


class UnknownLayoutError(Exception):
    """FAISS does not keep its codes as native/sources/lists/blocks.h reads them."""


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
    """An `IndexIVFPQFastScan`. Only `_blocks` depends on FAISS's private layout."""

    def __init__(self, index: Any, files: Files) -> None:
        # The lists' memory belongs to this object.
        self._index, self._files = index, files
        self.count: int = index.nlist
        self.sizes = np.array(list(map(index.get_list_size, range(self.count))), np.int32)
        self.code_gains = files.array(CODE_FIT)[0, : index.d]

    @classmethod
    def read(cls, files: Files) -> Self:
        reader = _faiss().PyCallbackIOReader(files.mapped(FAISS_INDEX).read)
        return cls(_faiss().read_index(reader), files)

    @classmethod
    def unpack(cls, packed: PackedLists, files: Files, rows: int) -> Self:
        """Gives FAISS the codes by row, so that it may lay them out as it likes."""
        faiss, trained = _faiss(), Quantizers.read(files)
        count, dimensions = trained.centroids.shape
        quantizer = faiss.IndexFlatIP(dimensions)
        quantizer.add(trained.centroids)
        # Unlike the kind that is searched, this one can be given codes.
        shape = dimensions, count, len(trained.codebook), CODE_BITS
        plain = faiss.IndexIVFPQ(quantizer, *shape, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(trained.codebook.ravel(), plain.pq.centroids)
        plain.is_trained, one_place = True, np.empty(rows + 1, np.int32)
        one_place[packed.ids] = np.arange(len(packed.ids), dtype=np.int32)
        for places, lists, codes in packed.entries():
            own = packed.ids[places].astype(np.int64)
            ids = own + (one_place[own] != places) * second_ids_from(rows)
            # FAISS takes each code behind the number of its list.
            numbers = lists.astype("<i8")[:, None].view(np.uint8)[:, : plain.coarse_code_size()]
            plain.add_sa_codes(np.hstack([numbers, codes]), ids)
        index = faiss.IndexIVFPQFastScan(plain, BLOCK_ROWS)
        plain.reset()
        # It points into both.
        index.referenced_objects = [quantizer, plain]
        return cls(index, files)

    def quantizers(self) -> Quantizers:
        centroids = np.asarray(self._index.quantizer.reconstruct_n(0, self.count))
        values: Floats = _faiss().vector_to_array(self._index.pq.centroids)
        is_projected = self._files.has(ROTATION) and self._files.has(FACTORS)
        routed = np.flatnonzero(centroids.any(axis=0) | (not is_projected)).astype(np.int32)
        return Quantizers(centroids, values.reshape(self._index.pq.M, CODE_VALUES, -1), routed)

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

    def pack(self, rows: int, with_codes: bool = True) -> PackedLists:
        """Raises `UnknownLayoutError` if the kernel could not read the codes."""
        ids = np.full(starts_of(self.sizes)[-1], -1, np.int32)
        ids[listing_of(ids, self.sizes).places()] = self.listing()[0] % second_ids_from(rows)
        codes = self._blocks() if with_codes else _aligned(0, self._index.pq.code_size)
        return PackedLists.of(
            self.quantizers(), self._files.array(CODE_FIT), codes, ids, self.sizes
        )

    def _blocks(self) -> Codes:
        faiss, starts = _faiss(), starts_of(self.sizes) // BLOCK_ROWS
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
        blocks = _aligned(starts[-1], self._index.pq.code_size)
        for at in np.flatnonzero(self.sizes).tolist():
            own = blocks[starts[at] : starts[at + 1], : stored.block_size]
            own[:] = faiss.rev_swig_ptr(read(at), own.size).reshape(own.shape)
        return blocks

    def _is_packed_as_known(self, stored: Any) -> bool:
        """Blocks of the right size could still be in another order, so FAISS unpacks one."""
        block, expected = _sample_block(self._index.pq.M)
        if (stored.n_per_block, stored.block_size) != (BLOCK_ROWS, expected.size):
            return False
        pointer, codes = _faiss().swig_ptr, np.zeros_like(expected)
        self._index.get_CodePacker().unpack_all(pointer(block), pointer(codes))
        return np.array_equal(codes, expected)


def quantizers_in(files: Files) -> tuple[Quantizers, Rows]:
    """Also gives the lists' sizes."""
    if files.has(FAISS_INDEX):
        return (lists := FaissLists.read(files)).quantizers(), lists.sizes
    return Quantizers.read(files), files.array(SIZES)


def _aligned(count: int, code_size: int) -> Codes:
    """Gives so many blocks of zeros, each in cache lines of its own."""
    width = block_bytes(code_size)
    room = np.zeros(count * width + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][: count * width].reshape(count, width)


@functools.cache
def _sample_block(subspaces: int) -> tuple[Codes, Codes]:
    """Gives random codes twice: as blocks.h describes a block, and by row."""
    shape = BLOCK_ROWS, -(-subspaces // 2)
    codes = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    codes[:, subspaces // 2 :] %= CODE_VALUES
    return as_blocks(codes), codes
