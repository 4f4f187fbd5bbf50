"""The kernel's view of some segments under one metric, and the scans that a batch shares."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tonari._core.boosts import MAX_BOOSTS, Boost
from tonari._core.callers import stop_if_gone
from tonari._core.checked_query import CheckedQuery
from tonari._core.values import Floats
from tonari_index.native import kernel
from tonari_index.native.kernel import Found, Resolved, Rows, Struct
from tonari_index.search import planner
from tonari_index.search.metrics import Metric
from tonari_index.search.segment import Segment
from tonari_index.search.terms.scorer import covering
from tonari_index.search.terms.values import Source

# A matrix product reads the vectors once for many queries, but its scores need room.
PRODUCT_BYTES, PRODUCT_BYTES_ON_DISK = 96 << 20, 8 << 20
# Below this many queries, or this share of the rows, scanning for each is faster.
MIN_IN_PRODUCT, MIN_SHARE_IN_PRODUCT = 4, 0.1
MAX_IN_PRODUCT = 256
# For so long a page, the kernel samples the whole product to see how high the page will end.
LONG_PAGE = 1_000

SCAN_NEEDED = kernel.native.DECLINED, kernel.native.GAVE_WAY
"""A search has one of these outcomes if it would have to scan more than `max_scanned` rows."""


class KernelQuery(NamedTuple):
    """A checked query, with what its names stand for."""

    checked: CheckedQuery
    resolved: Resolved


class Positions(NamedTuple):
    """The fields of kernel.h's `Snapshot` that say where a live index's files hold its vectors."""

    positions: Rows | None = None
    stored_rows: int = 0
    stored_positions: int = 0


_NO_POSITIONS = Positions()


class Searcher:
    """Any number of threads may search with one. Without keys, a query names rows by number."""

    def __init__(
        self,
        segments: Sequence[Segment],
        rows: int,
        keys: Mapping[str, Struct | None],
        metric: Metric,
        positions: Positions = _NO_POSITIONS,
        check: Callable[[Source], None] = lambda source: None,
    ) -> None:
        """`keys` are the other fields of `Searcher` in native/binding/binding.h.

        `check` refuses what a score term cannot read.
        """
        self.metric, scorers = metric, [it.scorer for it in segments]
        self._vectors, lengths = scorers[0].vectors.under(metric), [None] * len(segments)
        if metric.weighs_lengths:
            lengths = covering([it.lengths(metric) for it in scorers], scorers, metric)  # type: ignore[assignment]
        self._structs = [it.struct(metric, own) for it, own in zip(segments, lengths, strict=True)]

        def columns(source: Source) -> list[Struct]:
            check(source)
            return covering([it.column(source, metric) for it in scorers], scorers, metric)

        self._columns = functools.lru_cache(2 * MAX_BOOSTS)(columns)
        snapshot = Struct(
            "Snapshot",
            segments=np.array(self._structs, np.uint64),
            metric=kernel.native.metric_named(metric.name),
            segment_count=len(segments),
            rows=rows,
            dim=self._vectors.dimensions,
            max_masked=planner.MAX_MASKED,
            **positions._asdict(),
        )
        self.struct = Struct("Searcher", snapshot=snapshot, **keys)

    @property
    def _room(self) -> int:
        return PRODUCT_BYTES_ON_DISK if self._vectors.on_disk else PRODUCT_BYTES

    def terms(self, boosts: Sequence[Boost]) -> list[tuple[Boost | Struct, ...]]:
        return [(boost, *self._columns(boost.source)) for boost in boosts]

    def find(self, query: CheckedQuery, resolved: Resolved) -> Found:
        found: Found = kernel.native.search(self.struct, query, resolved)
        return found

    def find_all(self, queries: Sequence[KernelQuery]) -> list[Found]:
        """Gives what `find` would, but the long scans share their passes over the vectors."""
        unshared, found = int(self._vectors.count * MIN_SHARE_IN_PRODUCT), []
        for query, resolved in queries:
            stop_if_gone()
            # Keywords need the whole page without them, and a shared scan goes by parts.
            own = resolved if resolved.keywords else resolved._replace(max_scanned=unshared)
            found.append(self.find(query, own))
        left = [at for at, it in enumerate(found) if it[0] in SCAN_NEEDED]
        long = [at for at in left if queries[at].checked.depth >= LONG_PAGE]
        short = [at for at in left if queries[at].checked.depth < LONG_PAGE]
        whole = max(self._room // (4 * self._vectors.count + 1), 2 * MIN_IN_PRODUCT)
        for group in (*_groups(long, whole), *_groups(short, MAX_IN_PRODUCT)):
            scanned = self._scan_together([queries[at] for at in group], group[0] in long)
            for at, page in zip(group, scanned, strict=True):
                found[at] = page
        for at in left:
            if found[at][0] in SCAN_NEEDED:
                stop_if_gone()
                query, resolved = queries[at]
                found[at] = self.find(query._replace(exact=True), resolved)
        return found

    def _scan_together(self, queries: Sequence[KernelQuery], at_once: bool) -> list[Found]:
        """Takes a part of the rows at a time, so that there is room for many queries' products."""
        numbers: dict[bytes, int] = {}
        owners = [
            numbers.setdefault(self.direction(it).tobytes(), len(numbers)) for it, _ in queries
        ]
        vectors = np.frombuffer(b"".join(numbers), np.float32).reshape(len(numbers), -1)
        count = self._vectors.count
        size = count if at_once else min(self._room // (4 * len(vectors)) // 64 * 64, count)
        room, found = np.empty((len(vectors), size), np.float32), [(0, None, b"")] * len(queries)
        for first in range(0, count, size):
            end = min(first + size, count)
            cosines = self._vectors.cosines(vectors, first, end, room[:, : end - first])
            for at, ((query, resolved), owner) in enumerate(zip(queries, owners, strict=True)):
                stop_if_gone()
                if not found[at][0]:
                    earlier = np.frombuffer(found[at][2], np.int32)
                    rough = Struct(
                        "Rough",
                        cosines=cosines[owner],
                        earlier=earlier,
                        first=first,
                        end=end,
                        earlier_count=len(earlier),
                    )
                    found[at] = self.find(query, resolved._replace(rough=rough))
        return list(found)

    def direction(self, query: CheckedQuery) -> Floats:
        """Gives the unit vector whose cosines a `Rough` holds, or zeros if the query is refused."""
        vector = np.zeros(self._vectors.dimensions, np.float32)
        if kernel.native.query_vectors(self.struct, query, vector)[0]:
            return vector
        wide = vector.astype(np.float64)
        return np.asarray(wide / np.sqrt(wide @ wide), np.float32)


def _groups(places: list[int], size: int) -> Iterator[list[int]]:
    for start in range(0, len(places) - MIN_IN_PRODUCT + 1, size):
        yield places[start : start + size]
