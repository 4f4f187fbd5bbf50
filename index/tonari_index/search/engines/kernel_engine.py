"""The default engine: the C kernel scans the packed lists, and stops by a rule."""

import functools

import numpy as np

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.format.manifest import ROTATION, StopRule
from tonari_index.native import kernel
from tonari_index.native.kernel import BLOCK_ROWS, Listing, Page, Probe, Rows
from tonari_index.search.engines.faiss_lists import CODE_FIT, SPREADS, subspaces_of
from tonari_index.search.engines.packed_lists import PackedLists, starts_of
from tonari_index.search.vectors import Vectors

KEPT_RULES = 64


class KernelLists:
    """The packed lists and their vectors, as the kernel's structs."""

    def __init__(self, packed: PackedLists, files: Files, vectors: Vectors) -> None:
        self.vectors, self.count, self._ids = vectors.struct, len(packed.sizes), packed.ids
        spare, dimensions = len(packed.scales) - self.count, vectors.dimensions
        centroids = kernel.Struct(
            "Panels",
            values=packed.centroids,
            scales=packed.scales,
            centre=packed.centre,
            count=self.count,
            dim=dimensions,
        )
        self._shared = {
            "codes": packed.codes,
            "ids": packed.ids,
            "centroids": centroids,
            "rotation": files.array(ROTATION) if files.has(ROTATION) else None,
            "codebook": packed.codebook,
            "errors": files.array(CODE_FIT)[1],
            "rows": int(packed.sizes.sum()),
            "subspaces": subspaces_of(dimensions),
            "block_bytes": packed.codes.shape[1],
        }
        fit = np.pad(files.array(SPREADS), [(0, 0), (0, spare)], constant_values=1)
        self._of_each = dict(zip(("spreads", "gains", "noises"), fit, strict=True))
        self._of_each["roundings"] = packed.scales
        sizes = np.pad(packed.sizes, (0, spare))
        starts = starts_of(sizes)[:-1].astype(np.int32)
        # Under "dot" most results lie among a list's longest rows, which fill its first block.
        # As a list of its own, that block is scanned for many queries that never reach the rest.
        fronts = np.minimum(sizes, BLOCK_ROWS)
        cut = np.concatenate([starts, starts + fronts]), np.concatenate([fronts, sizes - fronts])
        self._layouts = (starts, sizes), cut
        self._structs = [self._struct(*it) for it in self._layouts]

    def struct(self, dot: bool) -> kernel.Struct:
        return self._structs[dot]

    def listing(self, dot: bool) -> Listing:
        return Listing(self._ids, *self._layouts[dot])

    def _struct(self, starts: Rows, sizes: Rows) -> kernel.Struct:
        parts = len(sizes) // len(self._of_each["spreads"])
        each = {name: np.tile(it, parts) for name, it in self._of_each.items()}
        return kernel.Struct(
            "Lists",
            sizes=sizes,
            starts=starts,
            count=len(sizes),
            parts=parts,
            **self._shared | each,
        )


class KernelEngine:
    """An `Engine`: those lists, searched under one stop rule, for a recall `target`."""

    name = "kernel"

    def __init__(self, lists: KernelLists, target: float, rule: StopRule) -> None:
        self.lists, self.target, self.rule, self.list_count = lists, target, rule, lists.count
        structs = functools.partial(_structs, lists, target, rule)
        self.structs = functools.lru_cache(KEPT_RULES)(structs)
        """Gives the vectors, the lists and the rule, for a strictness and whether it is by dot."""

    def listing(self, dot: bool) -> Listing:
        return self.lists.listing(dot)

    def under(self, rule: StopRule) -> "KernelEngine":
        return KernelEngine(self.lists, self.target, rule)

    def search(self, probe: Probe, most_rescored: int, deepest: int) -> Page | None:
        structs = self.structs(probe.strictness, bool(probe.scoring and probe.scoring.lengths))
        return kernel.probe_lists(*structs, probe, most_rescored, deepest)

    def trace(self, probe: Probe, floor: float, enough: int) -> Floats:
        structs = self.structs(1.0, bool(probe.scoring and probe.scoring.lengths))
        return kernel.trace_lists(*structs, probe, floor, enough)


def _structs(
    lists: KernelLists, target: float, rule: StopRule, strictness: float, dot: bool
) -> tuple[kernel.Struct, kernel.Struct, kernel.Struct]:
    rule = rule if strictness == 1 else rule.stricter(strictness)
    struct = kernel.Struct("StopRule", max_late=rule.late_per_miss * (1 - target), **vars(rule))
    return lists.vectors, lists.struct(dot), struct
