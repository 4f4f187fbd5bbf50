"""Key sets as bitmaps of one version's rows, kept up to date key by key."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tonari_index.format import bitmaps
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.entities import stored_spellings
from tonari_index.format.keys import KeyLookup
from tonari_index.native import kernel
from tonari_index.native.kernel import Bitmap, Rows
from tonari_index.sets.store import AT_ONCE, SMALL_SET, Delta, Revision, SetStore

P = ParamSpec("P")
T = TypeVar("T")

CACHED_BYTES = 64 << 20
# Finding keys holds the GIL, for a few milliseconds with this many.
KEYS_PER_FIND = 50_000

_keys_left = ContextVar("keys_left", default=math.inf)


def reading_at_most(keys: float, work: Callable[P, T], *given: P.args, **named: P.kwargs) -> T:
    """Runs `work`, which raises `LongReadError` rather than load sets past `keys` or `AT_ONCE`."""
    token = _keys_left.set(keys)
    try:
        return work(*given, **named)
    finally:
        _keys_left.reset(token)


def may_wait() -> bool:
    """Says whether the work in hand may wait for the store."""
    return _keys_left.get() != AT_ONCE


class KeySets(Protocol):
    """The sets, as one snapshot sees them."""

    def members(self, name: str) -> Bitmap | list[str]:
        """Gives a set's rows or, if it is small, its keys, as of the last acknowledged change.

        Shared with other queries: never write to it.
        """


class SmallSet(NamedTuple):
    """A set that is held as its keys, which cost less to look up than its bitmap would to keep."""

    revision: Revision
    keys: list[str]


class LargeSet(NamedTuple):
    """A set's rows, as of one revision."""

    revision: Revision
    bitmap: Bitmap
    extra: dict[int, int]
    """How many more times the set names a row, where it does so by several aliases."""
    hashes: NDArray[np.int64] | None
    """The sorted hashes of its keys, by which a live index tells a member that is added later."""


def hashes_of(keys: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, stored_spellings(keys)), np.int64, len(keys))


class SetBitmaps:
    """The `KeySets` of one segment: a cache of those that queries have lately named."""

    def __init__(self, store: SetStore, keys: KeyLookup, is_live: bool = False) -> None:
        self._store, self._keys, self._is_live = store, keys, is_live
        # Apart, or a set for each user would keep pushing out the large ones that all share.
        self._large: BitmapCache[LargeSet | None] = BitmapCache(keys.count, CACHED_BYTES)
        self._small: BitmapCache[SmallSet] = BitmapCache(0, CACHED_BYTES)

    def members(self, name: str) -> Bitmap | list[str]:
        return found.bitmap if isinstance(found := self.read(name), LargeSet) else found.keys

    def read(self, name: str) -> SmallSet | LargeSet:
        large = self._large.get(name)
        found = large or self._small.get(name)
        delta = self._store.since(name, found.revision if found else None, _keys_left.get())
        if found is None or delta.whole:
            _keys_left.set(_keys_left.get() - len(delta.added))
            found = self._load(delta.revision, list(delta.added))
        elif delta.revision != found.revision:
            found = self._update(found, delta)
        if isinstance(found, LargeSet):
            self._large.use(name, found, 0 if found.hashes is None else found.hashes.nbytes)
        else:
            self._small.use(name, found)
            if large:
                self._large.use(name, None)
        if delta.expired:
            # No two lists of expired keys are as long, so this names what is left.
            revision = Revision(found.revision.stamp, -len(delta.expired))
            return self._update(found, Delta(revision, False, (), delta.expired))
        return found

    def _load(self, revision: Revision, keys: list[str]) -> SmallSet | LargeSet:
        if len(keys) <= SMALL_SET:
            return SmallSet(revision, keys)
        rows, times = np.unique(self._rows(keys), return_counts=True)
        extra = dict(zip(rows[times > 1].tolist(), (times[times > 1] - 1).tolist(), strict=True))
        hashes = np.sort(hashes_of(keys)) if self._is_live else None
        return LargeSet(revision, bitmaps.of_rows(rows, self._keys.count), extra, hashes)

    def _update(self, cached: SmallSet | LargeSet, delta: Delta) -> SmallSet | LargeSet:
        if isinstance(cached, SmallSet):
            left = Counter([*cached.keys, *delta.added]) - Counter(delta.removed)
            return self._load(delta.revision, list(left))
        bitmap, extra = cached.bitmap.copy(), dict(cached.extra)
        added, removed = self._rows(delta.added), self._rows(delta.removed)
        rows, places = np.unique(np.concatenate([added, removed]), return_inverse=True)
        times = bitmaps.holds(bitmap, rows) + [extra.pop(row, 0) for row in rows.tolist()]
        np.add.at(times, places[: len(added)], 1)
        np.add.at(times, places[len(added) :], -1)
        kernel.native.mark_rows(bitmap, rows[times > 0], True)
        kernel.native.mark_rows(bitmap, rows[times <= 0], False)
        extra.update(zip(rows[times > 1].tolist(), (times[times > 1] - 1).tolist(), strict=True))
        hashes = None if cached.hashes is None else _changed(cached.hashes, delta)
        return LargeSet(delta.revision, bitmap, extra, hashes)

    def _rows(self, keys: Sequence[str]) -> Rows:
        starts = range(0, len(keys) or 1, KEYS_PER_FIND)
        rows = np.concatenate([self._keys.find(keys[at : at + KEYS_PER_FIND])[0] for at in starts])
        return rows[rows >= 0]


def _changed(hashes: NDArray[np.int64], delta: Delta) -> NDArray[np.int64]:
    added, removed = np.sort(hashes_of(delta.added)), np.sort(hashes_of(delta.removed))
    hashes = np.insert(hashes, hashes.searchsorted(added), added)
    # A key that left twice has two entries to take out.
    repeats = np.arange(len(removed)) - removed.searchsorted(removed)
    return np.delete(hashes, hashes.searchsorted(removed) + repeats)
