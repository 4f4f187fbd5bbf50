"""Each thread's SQLite connection, none of which is open while the process forks.

A child inherits SQLite's record of the parent's locks, but not the locks. Even a new connection
there goes by that record, so another process may delete the log that it writes to. Nor may the
child close what it inherited: that can delete a log which others have written since.
"""

import os
import resource
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from tonari.errors import SetStoreError

T = TypeVar("T")

# For each file that a process may have open. A connection takes up to three, so all take 30%.
CONNECTIONS_PER_OPEN_FILE = 0.1


class Held(NamedTuple):
    """An open connection, and what it is good for."""

    db: sqlite3.Connection
    writes: bool
    is_current: Callable[[], bool]


class Slot:
    """The place for one thread's connection to one file. Whoever holds `lock` may change it."""

    def __init__(self) -> None:
        self.held: Held | None = None
        self.lock = threading.RLock()
        self.process = os.getpid()
        self.uses, self.last_used = 0, 0.0

    def empty(self) -> None:
        held, self.held = self.held, None
        if held:
            held.db.close()

    def retire(self) -> None:
        """Waits for its thread's work, and closes the connection, unless that is a parent's."""
        if self.process == os.getpid():
            with self.lock:
                self.empty()
                _used.discard(self)

    def empty_if_idle(self) -> None:
        if self.process == os.getpid() and self.lock.acquire(blocking=False):
            try:
                # The lock also admits the slot's own thread, in the middle of its work.
                if not self.uses:
                    self.empty()
            finally:
                self.lock.release()


class _Tenant:
    """Empties a slot when its thread or its store is gone."""

    def __init__(self) -> None:
        self.slot = Slot()

    def __del__(self) -> None:
        self.slot.retire()


# The slots used since the last fork. A thread enters its own only while it holds `_entry`.
_used: set[Slot] = set()
_entry = threading.RLock()
_process = os.getpid()


class Slots:
    """A slot for each thread."""

    def __init__(self) -> None:
        self._local = threading.local()

    def use(self, work: Callable[[Slot], T]) -> T:
        """A fork waits until `work` returns, and then empties the slot."""
        if _process != os.getpid():
            _adopt()
        if not (tenant := getattr(self._local, "tenant", None)):
            tenant = self._local.tenant = _Tenant()
        slot: Slot = tenant.slot
        with _entry:
            slot.process = _process
            _used.add(slot)
            slot.lock.acquire()
        slot.uses += 1
        try:
            return work(slot)
        finally:
            slot.uses, slot.last_used = slot.uses - 1, time.monotonic()
            slot.lock.release()


def make_room() -> None:
    """Closes the connections that have been idle longest, if one more would be too many.

    Each thread has its own for each index, so a server of many indexes would run out of files.
    """
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    held = [slot for slot in _used.copy() if slot.held]
    excess = len(held) + 1 - int(limit * CONNECTIONS_PER_OPEN_FILE)
    if limit != resource.RLIM_INFINITY and excess > 0:
        for slot in sorted(held, key=lambda it: (it.uses, it.last_used))[:excess]:
            slot.empty_if_idle()


def _adopt() -> None:
    """A program that forks from C, as uWSGI does, may not have run `_before_fork`."""
    global _process
    if any(slot.held and slot.process != os.getpid() for slot in _used.copy()):
        raise SetStoreError(
            "This process was forked without Python's fork hooks while key sets were open, so "
            "SQLite could lose its changes. Use the sets only after the fork (uWSGI: lazy-apps)."
        )
    _process = os.getpid()


def _before_fork() -> None:
    _entry.acquire()
    for slot in _used.copy():
        slot.retire()


os.register_at_fork(
    before=_before_fork, after_in_parent=_entry.release, after_in_child=_entry.release
)
