"""Noticing that a served file is being written over, before an answer from it is sent."""

import ctypes
import os
import select
import sys
from contextlib import suppress
from pathlib import Path

_IN_MODIFY = 0x2
_libc = ctypes.CDLL(None)


class WriteAlarm:
    """A watch on folders by Linux's inotify. Asking it is one system call for all the files."""

    def __init__(self) -> None:
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        self._events: int = _libc.inotify_init1(flags) if sys.platform == "linux" else -1
        self._watches_all, self._poll = self._events >= 0, select.poll()
        if self._watches_all:
            self._poll.register(self._events, select.POLLIN)

    def watch(self, folder: Path) -> None:
        """Watches a folder until it is deleted."""
        if self._watches_all:
            added = _libc.inotify_add_watch(self._events, os.fsencode(folder), _IN_MODIFY)
            self._watches_all = added >= 0 or not folder.exists()

    def may_have_changed(self) -> bool:
        """Says whether a file may have been written since the last call. One thread may call it."""
        if not self._watches_all:
            return True
        if not self._poll.poll(0):
            return False
        with suppress(BlockingIOError):
            os.read(self._events, 1 << 16)
        return True
