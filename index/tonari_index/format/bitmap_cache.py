"""A cache for bitmaps of rows, bounded by the bytes that they take."""

import os
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

FEWEST_KEPT, MOST_KEPT = 16, 4_096

_lock = threading.Lock()


def _renew_lock() -> None:
    """The thread that held it at the fork is not there to let go."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class BitmapCache(Generic[T]):
    """Keeps the entries most lately used. Threads may share one."""

    def __init__(self, rows: int, most_bytes: int) -> None:
        self._room = min(max(8 * most_bytes // rows, FEWEST_KEPT), MOST_KEPT)
        self._entries: dict[Hashable, T] = {}

    def get(self, name: Hashable) -> T | None:
        with _lock:
            return self._entries.get(name)

    def use(self, name: Hashable, entry: T) -> None:
        with _lock:
            # A dict keeps its order, so the first entry is the one least lately used.
            self._entries.pop(name, None)
            self._entries[name] = entry
            if len(self._entries) > self._room:
                del self._entries[next(iter(self._entries))]
