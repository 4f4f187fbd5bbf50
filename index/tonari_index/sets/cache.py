"""Key sets as bitmaps of one version's rows, kept up to date key by key."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from tonari_index.format import bitmaps
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.keys import KeyTable
from tonari_index.native import kernel
from tonari_index.native.kernel import Bitmap, Rows
from tonari_index.sets.store import Delta, Revision, SetStore

CACHED_BYTES = 64 << 20
# Finding keys holds the GIL, for a few milliseconds with this many.
KEYS_PER_FIND = 50_000

_keys_left = ContextVar("keys_left", default=math.inf)


@contextmanager
def reading_at_most(keys: int) -> Iterator[None]:
    """Within it, a query raises `LongReadError` if loading a set would take it past `keys`."""
    token = _keys_left.set(keys)
    try:
        yield
    finally:
        _keys_left.reset(token)


class _Cached(NamedTuple):
    """A set's rows, as of one revision."""

    revision: Revision
    bitmap: Bitmap
    extra: dict[int, int]
    """For a row that the set names more than once, by its aliases: how many more times."""


class SetBitmaps:
    """The sets that queries have lately named, as bitmaps of one segment's rows."""

    def __init__(self, store: SetStore, keys: KeyTable) -> None:
        self._store, self._keys = store, keys
        self._cached: BitmapCache[_Cached] = BitmapCache(keys.count, CACHED_BYTES)

    def members(self, name: str) -> Bitmap:
        """As of the last acknowledged change. Shared with other queries: never write to it."""
        cached = self._cached.get(name)
        delta = self._store.since(name, cached.revision if cached else None, _keys_left.get())
        if cached is None or delta.whole:
            _keys_left.set(_keys_left.get() - len(delta.added))
            cached = self._load(delta)
        elif delta.revision != cached.revision:
            cached = self._update(cached, delta)
        self._cached.use(name, cached)
        return cached.bitmap

    def _load(self, delta: Delta) -> _Cached:
        rows, times = np.unique(self._rows(delta.added), return_counts=True)
        extra = dict(zip(rows[times > 1].tolist(), (times[times > 1] - 1).tolist(), strict=True))
        return _Cached(delta.revision, bitmaps.of_rows(rows, self._keys.count), extra)

    def _update(self, cached: _Cached, delta: Delta) -> _Cached:
        bitmap, extra = cached.bitmap.copy(), dict(cached.extra)
        added, removed = self._rows(delta.added), self._rows(delta.removed)
        rows, places = np.unique(np.concatenate([added, removed]), return_inverse=True)
        times = bitmaps.holds(bitmap, rows) + [extra.pop(row, 0) for row in rows.tolist()]
        np.add.at(times, places[: len(added)], 1)
        np.add.at(times, places[len(added) :], -1)
        kernel.mark_rows(bitmap, rows[times > 0], True)
        kernel.mark_rows(bitmap, rows[times <= 0], False)
        extra.update(zip(rows[times > 1].tolist(), (times[times > 1] - 1).tolist(), strict=True))
        return _Cached(delta.revision, bitmap, extra)

    def _rows(self, keys: Sequence[str]) -> Rows:
        starts = range(0, len(keys) or 1, KEYS_PER_FIND)
        rows = np.concatenate([self._keys.find(keys[at : at + KEYS_PER_FIND])[0] for at in starts])
        return rows[rows >= 0]
