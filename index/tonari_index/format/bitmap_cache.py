"""A cache for bitmaps of rows, bounded by the bytes that they take."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_KEPT = 4_096

_lock = threading.Lock()


def _renew_lock() -> None:
    """The thread that held it at the fork is not there to let go."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class BitmapCache(Generic[T]):
    """Keeps the entries most lately used. Threads may share one."""

    def __init__(self, rows: int, most_bytes: int, min_kept: int = 16) -> None:
        self._min_kept = min_kept
        self._each, self._most_bytes, self._bytes = rows // 8, most_bytes, 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, name: Hashable) -> T | None:
        with _lock:
            return found[0] if (found := self._entries.get(name)) else None

    def use(self, name: Hashable, entry: T, more_bytes: int = 0) -> None:
        """`more_bytes` are what it takes besides a bitmap."""
        entries, size = self._entries, self._each + more_bytes
        with _lock:
            self._bytes += size - entries.pop(name, (None, 0))[1]
            entries[name] = entry, size
            while len(entries) > (self._min_kept if self._bytes > self._most_bytes else MAX_KEPT):
                self._bytes -= entries.popitem(last=False)[1][1]
