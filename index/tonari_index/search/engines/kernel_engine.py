"""The default engine: the C kernel scans FAISS's lists where they lie, and stops by a rule."""

from typing import Any

import numpy as np

from tonari._core.values import Floats
from tonari_index.format.manifest import StopRule
from tonari_index.native import kernel
from tonari_index.native.kernel import Page
from tonari_index.search.engines.faiss_lists import FaissLists
from tonari_index.search.vectors import Probe, Vectors

# The kernel scores centroids this many dimensions at a time.
CENTROID_STEP = 32


class KernelLists:
    """FAISS's lists and their vectors, as the kernel's structs."""

    def __init__(self, lists: FaissLists, vectors: Vectors) -> None:
        codes, ids = lists.addresses()
        # The addresses are good for as long as this is kept.
        self.stored = lists
        self.vectors = vectors.struct
        self.struct = kernel.Struct(
            "Lists",
            codes=codes,
            ids=ids,
            sizes=lists.sizes,
            spreads=lists.spreads,
            gains=lists.list_gains,
            noises=lists.noises,
            codebook=np.ascontiguousarray(lists.codebook() * lists.code_gains[:, None]),
            errors=lists.code_errors,
            count=lists.count,
            rows=int(lists.sizes.sum()),
            subspaces=lists.subspaces,
            **_rounded(lists.centroids()),
        )


class KernelEngine:
    """An `Engine`: those lists, searched under one stop rule."""

    name = "kernel"

    def __init__(self, lists: KernelLists, rule: StopRule) -> None:
        self.lists, self.rule, self.list_count = lists, rule, lists.stored.count
        self._usual, self._turned = self._under(rule), lists.stored.turned

    def search(self, probe: Probe, most_rescored: int, deepest: int) -> Page | None:
        vector, eligible, topn, _, _, strictness = probe
        structs = self._usual if strictness == 1 else self._under(self.rule.stricter(strictness))
        turned = self._turned(vector)
        return kernel.probe_lists(*structs, vector, turned, eligible, topn, most_rescored, deepest)

    def trace(self, probe: Probe, floor: float) -> Floats:
        vector, eligible, topn, *_ = probe
        return kernel.trace_lists(*self._usual, vector, self._turned(vector), eligible, topn, floor)

    def _under(self, rule: StopRule) -> tuple[kernel.Struct, kernel.Struct, kernel.Struct]:
        return self.lists.vectors, self.lists.struct, kernel.Struct("StopRule", **vars(rule))


def _rounded(centroids: Floats) -> dict[str, Any]:
    """Centroids in 8 bits. Taking their mean out first keeps crowded ones apart."""
    centre = centroids.mean(axis=0)
    offsets = centroids - centre
    scales = np.maximum(np.abs(offsets).max(axis=1), np.float32(1e-12)) / 127
    rounded = np.rint(offsets / scales[:, None]).astype(np.int8)
    padded = np.pad(rounded, [(0, 0), (0, -len(centre) % CENTROID_STEP)])
    return dict(centroids=padded, centroid_scales=scales, centre=centre, stride=padded.shape[1])  # noqa: C408
