"""The commonest queries, from keys to page in one call of the kernel.

It gives the page that `Segment` would, or else nothing: every unusual query, and every error, is
left to the steps in Python.
"""

import functools
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari._core.values import MAX_ROWS
from tonari.result import Result
from tonari_index.format.keys import KeyTable
from tonari_index.native import kernel
from tonari_index.search.keyed import StoredRows

# Looking up more excluded keys than this takes far longer than reading a page from the table.
MAX_COUNTED = 512
# A page whose keys are uncounted holds on to them, so only the latest few may be.
MAX_UNCOUNTED = 16
KEPT_OFFSETS = 64

PlansAt: TypeAlias = Callable[[float], kernel.Struct | None]
"""Gives the plans for a strictness. Where it does so for one, it does for all."""


def is_direct(request: CheckedQuery) -> bool:
    """Whether it has no option that bears on the search but its filters and its offset."""
    return (
        request.strategy == "mean"
        and request.strictness == 1
        and request.min_score is None
        and not (request.exact or request.boost or request.restrict_vocab)
    )


class UnknownKeys:
    """Counts how many of some keys an index lacks, when it is first called."""

    def __init__(self, table: KeyTable, keys: tuple[str, ...]) -> None:
        self._count: int | tuple[KeyTable, tuple[str, ...]] = table, keys

    def __call__(self) -> int:
        if isinstance(count := self._count, tuple):
            self._count = count = count[0].find(count[1])[1]
        return count


class Direct:
    """A segment's plans under one metric, with its keys."""

    def __init__(
        self,
        plans: PlansAt,
        items: StoredRows,
        users: StoredRows | None,
        changes: kernel.Struct | None = None,
    ) -> None:
        self._keys, self._parts = items.keys, (plans, items, users)
        self.most_counted = MAX_ROWS if items.keys.has_aliases or changes else MAX_COUNTED
        self.ask_past = functools.lru_cache(KEPT_OFFSETS)(
            functools.partial(_ask_past, plans, items, users, changes)
        )
        """Gives the call for an offset and a `topn`. Each is at most `MAX_ROWS`."""
        self.ask = self.ask_past(0, 1)
        self._uncounted: deque[weakref.ref[UnknownKeys]] = deque()
        # A page must not read the files of an index that has been closed.
        weakref.finalize(self, _count_oldest, self._uncounted, 0).atexit = False

    def under(self, changes: kernel.Struct) -> "Direct":
        return Direct(*self._parts, changes)

    def ask_past_any(self, offset: int, topn: object) -> kernel.Ask | None:
        """Like `ask_past`, for values that nothing has checked."""
        fits = type(topn) is int and 0 < topn <= MAX_ROWS and 0 < offset <= MAX_ROWS
        return self.ask_past(offset, topn) if fits else None

    def count_later(self, result: Result, keys: tuple[str, ...]) -> None:
        """Leaves `unknown_filtered` until it is read."""
        del result.unknown_filtered
        result._count_unknown = count = UnknownKeys(self._keys, keys)
        self._uncounted.append(weakref.ref(count))
        _count_oldest(self._uncounted, MAX_UNCOUNTED)


def _ask_past(
    plans: PlansAt,
    items: StoredRows,
    users: StoredRows | None,
    changes: kernel.Struct | None,
    offset: int,
    topn: int,
) -> kernel.Ask:
    struct = kernel.Struct(
        "KeyedPlans",
        plans=plans(CheckedQuery([], [], topn, offset=offset).overall_strictness),
        keys=items.keys.struct,
        user_keys=users and users.keys.struct,
        users=users and users.vectors.struct,
        array_type=np.ndarray,
        offset=offset,
        changes=changes,
    )
    ask = functools.partial(kernel.ask(), struct.address)
    # The address alone would not keep it alive.
    vars(ask)["struct"] = struct
    return ask


def _count_oldest(uncounted: deque[weakref.ref[UnknownKeys]], left: int) -> None:
    # Another thread may take the last one first.
    with suppress(IndexError):
        while len(uncounted) > left:
            if oldest := uncounted.popleft()():
                oldest()
