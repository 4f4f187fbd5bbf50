"""A cache for bitmaps of rows, bounded by the bytes that they take."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

FEWEST_KEPT, MOST_KEPT = 16, 4_096


class BitmapCache(Generic[T]):
    """Keeps the entries most lately used. Threads may share one."""

    def __init__(self, rows: int, most_bytes: int) -> None:
        self._room = min(max(8 * most_bytes // rows, FEWEST_KEPT), MOST_KEPT)
        self._entries: dict[Hashable, T] = {}
        self._lock = threading.Lock()

    def get(self, name: Hashable) -> T | None:
        with self._lock:
            return self._entries.get(name)

    def use(self, name: Hashable, entry: T) -> None:
        with self._lock:
            # A dict keeps its order, so the first entry is the one least lately used.
            self._entries.pop(name, None)
            self._entries[name] = entry
            if len(self._entries) > self._room:
                del self._entries[next(iter(self._entries))]
