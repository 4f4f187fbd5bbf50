"""A snapshot's key sets. A set may have named a key long before the index had it."""

import numpy as np
from numpy.typing import NDArray

from tonari_index.changes.snapshot.rows import LiveKeys
from tonari_index.format import bitmaps
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.native.kernel import Bitmap
from tonari_index.sets.cache import SetBitmaps, SmallSet


class LiveSets:
    """`KeySets`: the files' bitmaps, and then a bit for each new key."""

    def __init__(
        self,
        stored: SetBitmaps,
        keys: LiveKeys,
        new_hashes: NDArray[np.int64],
        cached: BitmapCache[Bitmap],
    ) -> None:
        self._stored, self._keys, self._hashes, self._cached = stored, keys, new_hashes, cached

    def members(self, name: str) -> Bitmap | list[str]:
        if isinstance(found := self._stored.read(name), SmallSet):
            return found.keys
        if not len(self._hashes):
            return found.bitmap
        state = name, found.revision, len(self._hashes)
        if (bitmap := self._cached.get(state)) is None:
            held = found.hashes
            assert held is not None
            new = held.searchsorted(self._hashes, "right") > held.searchsorted(self._hashes)
            old = bitmaps.to_mask(found.bitmap, self._keys.count - len(new))
            bitmap = bitmaps.of_mask(np.concatenate([old, new]))
        self._cached.use(state, bitmap)
        return bitmap
