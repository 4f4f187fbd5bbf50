"""A snapshot's key sets. A set may have named a key long before the index had it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tonari_index.changes.snapshot.stack import Stack
from tonari_index.format import bitmaps
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.native.kernel import Bitmap
from tonari_index.sets.cache import SmallSet


class LiveSets:
    """`KeySets`: the first segment's bitmaps, and then a bit for each key that came later."""

    def __init__(self, stack: Stack, tail_hashes: NDArray[np.int64]) -> None:
        self._stack, self._hashes = stack, tail_hashes

    def members(self, name: str) -> Bitmap | list[str]:
        stack, cached = self._stack, self._stack.cached_sets
        if isinstance(found := stack.first.sets.read(name), SmallSet):
            return found.keys
        bitmap, held, state = found.bitmap, found.hashes, (name, found.revision)
        assert held is not None

        def extended(count: int, hashes: list[NDArray[np.int64]]) -> Bitmap:
            new = (held.take(held.searchsorted(it), mode="clip") == it for it in hashes)
            more = new if len(held) else (np.zeros(len(it), np.bool_) for it in hashes)
            return bitmaps.of_mask(np.concatenate([bitmaps.to_mask(bitmap, count), *more]))

        if stack.count > stack.first_count:
            sealed = [it.hashes() for it in stack.sealed]
            bitmap = _cached(cached, state, lambda: extended(stack.first_count, sealed))
        if added := len(self._hashes):
            bitmap = _cached(cached, (*state, added), lambda: extended(stack.count, [self._hashes]))
        return bitmap


def _cached(
    cache: BitmapCache[Bitmap], state: tuple[object, ...], make: Callable[[], Bitmap]
) -> Bitmap:
    if (bitmap := cache.get(state)) is None:
        bitmap = make()
    cache.use(state, bitmap)
    return bitmap
