"""The default engine: the C kernel scans FAISS's lists where they lie, and stops by a rule."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.format.manifest import StopRule
from tonari_index.native import kernel
from tonari_index.native.kernel import Page, Probe, Rows
from tonari_index.search.engines.faiss_lists import BLOCK_ROWS, FaissLists
from tonari_index.search.vectors import Vectors

# The kernel scores centroids this many dimensions at a time.
CENTROID_STEP = 32
KEPT_RULES = 64
ID_BYTES = 8


class KernelLists:
    """FAISS's lists and their vectors, as the kernel's structs."""

    def __init__(self, lists: FaissLists, vectors: Vectors) -> None:
        codes, ids = lists.addresses()
        # The addresses are good for as long as this is kept.
        self.stored = lists
        self.vectors = vectors.struct
        self._shared = _rounded(lists.centroids()) | {
            "codebook": np.ascontiguousarray(lists.codebook() * lists.code_gains[:, None]),
            "errors": lists.code_errors,
            "rows": int(lists.sizes.sum()),
            "subspaces": lists.subspaces,
        }
        self._whole = self._struct(codes, ids, lists.sizes)
        # Under "dot" most results lie among a list's longest rows, which fill its first block.
        # As a list of its own, that block is scanned for many queries that never reach the rest.
        fronts = np.minimum(lists.sizes, BLOCK_ROWS)
        self._cut_sizes = _in_turn(fronts, lists.sizes - fronts)
        self._cut = self._struct(
            _in_turn(codes, codes + lists.block_bytes),
            _in_turn(ids, ids + BLOCK_ROWS * ID_BYTES),
            self._cut_sizes,
        )

    def struct(self, dot: bool) -> kernel.Struct:
        return self._cut if dot else self._whole

    def listing(self, dot: bool) -> tuple[Rows, Rows]:
        rows, sizes = self.stored.listing()
        return rows, self._cut_sizes if dot else sizes

    def _struct(self, codes: NDArray[Any], ids: NDArray[Any], sizes: Rows) -> kernel.Struct:
        stored, parts = self.stored, len(sizes) // self.stored.count
        each = {"spreads": stored.spreads, "gains": stored.list_gains, "noises": stored.noises}
        each["centroid_scales"] = self._shared["centroid_scales"]
        return kernel.Struct(
            "Lists",
            codes=codes,
            ids=ids,
            sizes=sizes,
            starts=(sizes.cumsum() - sizes).astype(np.int32),
            count=len(sizes),
            parts=parts,
            **self._shared | {name: it.repeat(parts) for name, it in each.items()},
        )


class KernelEngine:
    """An `Engine`: those lists, searched under one stop rule."""

    name = "kernel"

    def __init__(self, lists: KernelLists, rule: StopRule) -> None:
        self.lists, self.rule, self.list_count = lists, rule, lists.stored.count
        self._structs = functools.lru_cache(KEPT_RULES)(functools.partial(_structs, lists, rule))
        self._usual = self._structs(1.0, False)
        self._turned, self.listing = lists.stored.turned, lists.listing

    def under(self, rule: StopRule) -> "KernelEngine":
        return KernelEngine(self.lists, rule)

    def search(self, probe: Probe, most_rescored: int, deepest: int) -> Page | None:
        vector, _, _, _, _, strictness, scoring = probe
        structs = self._usual
        if scoring or strictness != 1:
            structs = self._structs(strictness, bool(scoring and scoring.lengths))
        return kernel.probe_lists(*structs, probe, self._turned(vector), most_rescored, deepest)

    def trace(self, probe: Probe, floor: float) -> Floats:
        structs = self._structs(1.0, bool(probe.scoring and probe.scoring.lengths))
        return kernel.trace_lists(*structs, probe, self._turned(probe.vector), floor)


def _structs(
    lists: KernelLists, rule: StopRule, strictness: float, dot: bool
) -> tuple[kernel.Struct, kernel.Struct, kernel.Struct]:
    rule = rule if strictness == 1 else rule.stricter(strictness)
    return lists.vectors, lists.struct(dot), kernel.Struct("StopRule", **vars(rule))


def _in_turn(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return np.column_stack([first, second]).ravel()


def _rounded(centroids: Floats) -> dict[str, Any]:
    """Centroids in 8 bits. Taking their mean out first keeps crowded ones apart."""
    centre = centroids.mean(axis=0)
    offsets = centroids - centre
    scales = np.maximum(np.abs(offsets).max(axis=1), np.float32(1e-12)) / 127
    rounded = np.rint(offsets / scales[:, None]).astype(np.int8)
    padded = np.pad(rounded, [(0, 0), (0, -len(centre) % CENTROID_STEP)])
    return dict(centroids=padded, centroid_scales=scales, centre=centre, stride=padded.shape[1])  # noqa: C408
