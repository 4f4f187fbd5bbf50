"""The approximate index: FAISS's inverted lists, opened for the kernel to scan where they lie."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.format.manifest import StopRule
from tonari_index.native import kernel
from tonari_index.native.kernel import Page
from tonari_index.search.vectors import Probe, Vectors

FAISS_INDEX = "index.faiss"
SPREADS = "lists.spreads.npy"
"""Three rows, with a column for each list: its spread, its gain, and its noise."""
CODE_FIT = "lists.fit.npy"
"""Two rows, with a column for each dimension: the codes' gain, and their mean squared error."""

# The kernel scores centroids this many dimensions at a time.
CENTROID_STEP = 32
BLOCK_ROWS = 32


class Lists:
    def __init__(self, files: Files, vectors: Vectors) -> None:
        # A flat index is served without FAISS, which is slow to import.
        import faiss

        self._vectors = vectors
        # The lists' memory belongs to this object.
        self._index = index = faiss.read_index(
            faiss.PyCallbackIOReader(files.mapped(FAISS_INDEX).read)
        )
        stored = faiss.downcast_InvertedLists(index.invlists)
        if (stored.n_per_block, stored.block_size) != (BLOCK_ROWS, index.M2 * BLOCK_ROWS // 2):
            raise NotImplementedError(f"FAISS {faiss.__version__} packs its codes in a new way")
        self.count: int = index.nlist
        sizes = np.array([stored.list_size(at) for at in range(self.count)], np.int32)
        spreads, list_gains, noises = files.array(SPREADS)
        gains, errors = files.array(CODE_FIT)
        codebook = faiss.vector_to_array(index.pq.centroids).reshape(index.M, 16, -1)
        self._struct = kernel.Struct(
            "Lists",
            codes=_addresses(stored.get_codes, sizes),
            ids=_addresses(stored.get_ids, sizes),
            sizes=sizes,
            spreads=spreads,
            gains=list_gains,
            noises=noises,
            codebook=np.ascontiguousarray(codebook.swapaxes(1, 2).reshape(-1, 16) * gains[:, None]),
            errors=errors,
            count=self.count,
            rows=int(sizes.sum()),
            subspaces=index.M,
            **_rounded(index.quantizer.reconstruct_n(0, self.count)),
        )

    def search(self, probe: Probe, rule: kernel.Struct, budget: int) -> Page | None:
        """`None` if more than `budget` rows would have to be scored exactly."""
        vector, eligible, topn, _, _ = probe
        return kernel.probe_lists(
            self._vectors.struct, self._struct, rule, vector, eligible, topn, budget
        )

    def trace(self, probe: Probe, rule: kernel.Struct, floor: float) -> Floats:
        vector, eligible, topn, _, _ = probe
        return kernel.trace_lists(
            self._vectors.struct, self._struct, rule, vector, eligible, topn, floor
        )


def compile_rule(rule: StopRule) -> kernel.Struct:
    return kernel.Struct("StopRule", **asdict(rule))


def _addresses(get: Any, sizes: kernel.Rows) -> Any:
    return np.array([int(get(at)) if size else 0 for at, size in enumerate(sizes)], np.uint64)


def _rounded(centroids: Floats) -> dict[str, Any]:
    """Centroids in 8 bits. Taking their mean out first keeps crowded ones apart."""
    centre = centroids.mean(axis=0)
    offsets = centroids - centre
    scales = np.maximum(np.abs(offsets).max(axis=1), np.float32(1e-12)) / 127
    rounded = np.rint(offsets / scales[:, None]).astype(np.int8)
    padded = np.pad(rounded, [(0, 0), (0, -len(centre) % CENTROID_STEP)])
    return dict(centroids=padded, centroid_scales=scales, centre=centre, stride=padded.shape[1])  # noqa: C408
