"""A page past a long `exclude`, whose keys are never looked up.

A look-up waits on memory several times. Where the few best rows come cheaply, from the table or
the longest rows, testing those against the list reads each key's own object and nothing else.
"""

import weakref
from collections import deque
from contextlib import suppress

from tonari._core.checked_query import CheckedQuery
from tonari_index.format.entities import is_entity
from tonari_index.format.keys import KeyTable
from tonari_index.native import kernel
from tonari_index.native.kernel import Found, Resolved
from tonari_index.search.keyed import StoredRows, key_structs
from tonari_index.search.metrics import Metric
from tonari_index.search.planner import Planner
from tonari_index.search.searcher import Searcher
from tonari_index.search.segment import Segment

# Fewer keys cost less to look up than a search that may be in vain.
MIN_FOR_TABLE, MIN_FOR_LONGEST = 512, 2_048
MAX_TESTED, SPARE_ROWS = 64, 4
# A page whose keys are uncounted holds on to them, so only the latest few may be.
MAX_UNCOUNTED = 16
_NO_SCAN = Resolved(max_scanned=0)


class UnknownKeys:
    """Counts how many of some keys an index lacks, when it is first called."""

    def __init__(self, table: KeyTable, keys: tuple[str, ...]) -> None:
        self._count: int | tuple[KeyTable, tuple[str, ...]] = table, keys

    def __call__(self) -> int:
        if isinstance(count := self._count, tuple):
            self._count = count = count[0].find(count[1])[1]
        return count


class LongExclusions:
    """This is for an index that has no aliases and no changes, under its own metric."""

    def __init__(
        self, segment: Segment, metric: Metric, keys: KeyTable, users: StoredRows | None
    ) -> None:
        own, self._keys = segment.planners[metric], keys
        cheap = Planner(own.vectors, table=own.table, tries_longest=own.tries_longest)
        without_lists = Segment(segment.scorer, {metric: cheap})
        self._searcher = Searcher([without_lists], keys.count, key_structs(keys, users), metric)
        self._width = min(own.table.fields["width"], MAX_TESTED) if own.table else 0
        self._uncounted: deque[weakref.ref[UnknownKeys]] = deque()
        # A page must not read the files of an index that has been closed.
        weakref.finalize(self, _count_oldest, self._uncounted, 0).atexit = False

    def find(self, query: CheckedQuery) -> tuple[Found, UnknownKeys] | None:
        """Takes a query that has no other option, and gives its page if that comes cheaply."""
        (positive, negative, topn, excluded), depth = query[:4], query.depth
        if self._width and not (query.offset or negative or query.user) and len(positive) == 1:
            wanted = self._width
        elif not self._width and len(excluded) >= MIN_FOR_LONGEST:
            # These are enough to outlast a list that is unrelated to the query.
            wanted = depth + SPARE_ROWS * (1 + depth * len(excluded) // self._keys.count)
        else:
            return None
        if not 0 < depth <= wanted <= MAX_TESTED:
            return None
        few = CheckedQuery(positive, negative, wanted, user=query.user)
        found = self._searcher.find(few, _NO_SCAN)
        # An entity has a second spelling, which only a look-up would find.
        if found[0] or any(is_entity(key) for key, _ in found[1]):
            return None
        keys = tuple(excluded)
        if len(left := kernel.native.without_keys(found[1], keys, depth)) < depth:
            return None
        self._uncounted.append(weakref.ref(unknown := UnknownKeys(self._keys, keys)))
        _count_oldest(self._uncounted, MAX_UNCOUNTED)
        return (0, left[query.offset : query.offset + topn], *found[2:]), unknown


def _count_oldest(uncounted: deque[weakref.ref[UnknownKeys]], left: int) -> None:
    # Another thread may take the last one first.
    with suppress(IndexError):
        while len(uncounted) > left:
            if oldest := uncounted.popleft()():
                oldest()
