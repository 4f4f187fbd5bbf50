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
from typing import NamedTuple, Self

from tonari.errors import SetStoreError

# For each file that a process may have open. A connection takes up to three, so all take 30%.
CONNECTIONS_PER_OPEN_FILE = 0.1


class OpenFile(NamedTuple):
    """An open database, whether it is still the file at its path, and whether it may write."""

    db: sqlite3.Connection
    is_current: Callable[[], bool]
    writes: bool = False


class SqliteConnection:
    """One thread's connection to one file, which may be closed.

    A fork waits until the `with` block that uses it has ended, and then closes it.
    """

    def __init__(self) -> None:
        self.opened: OpenFile | None = None
        self.lock = threading.RLock()
        self.process = os.getpid()
        self.uses, self.last_used = 0, 0.0

    def __enter__(self) -> Self:
        if _process != os.getpid():
            _check_fork_was_safe()
        with _fork_lock:
            self.process = _process
            _used.add(self)
            self.lock.acquire()
        self.uses += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.uses, self.last_used = self.uses - 1, time.monotonic()
        self.lock.release()

    def close(self) -> None:
        opened, self.opened = self.opened, None
        if opened:
            opened.db.close()

    def retire(self) -> None:
        """Waits for its thread's work, and closes the connection, unless that is a parent's."""
        if self.process == os.getpid():
            with self.lock:
                self.close()
                _used.discard(self)

    def close_if_idle(self) -> None:
        if self.process == os.getpid() and self.lock.acquire(blocking=False):
            try:
                # The lock also admits the connection's own thread, in the middle of its work.
                if not self.uses:
                    self.close()
            finally:
                self.lock.release()


class _Finalizer:
    """Closes a connection when its thread or its store is gone."""

    def __init__(self) -> None:
        self.connection = SqliteConnection()

    def __del__(self) -> None:
        self.connection.retire()


# Those used since the last fork. A thread enters its own only while it holds `_fork_lock`.
_used: set[SqliteConnection] = set()
_fork_lock = threading.RLock()
_process = os.getpid()


class SqliteConnections(threading.local):
    """One file's connections, of which each thread sees only its own."""

    def __init__(self) -> None:
        self._finalizer = _Finalizer()
        self.own = self._finalizer.connection


def make_room() -> None:
    """Closes the connections that have been idle longest, if one more would be too many.

    Each thread has its own for each index, so a server of many indexes would run out of files.
    """
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    opened = [connection for connection in _used.copy() if connection.opened]
    excess = len(opened) + 1 - int(limit * CONNECTIONS_PER_OPEN_FILE)
    if limit != resource.RLIM_INFINITY and excess > 0:
        for connection in sorted(opened, key=lambda it: (it.uses, it.last_used))[:excess]:
            connection.close_if_idle()


def _check_fork_was_safe() -> None:
    """Refuses a connection inherited by a fork from C, such as uWSGI's, which runs no hooks."""
    global _process
    if any(connection.opened and connection.process != os.getpid() for connection in _used.copy()):
        raise SetStoreError(
            "This process was forked without Python's fork hooks while key sets were open, so "
            "SQLite could lose its changes. Use the sets only after the fork (uWSGI: lazy-apps)."
        )
    _process = os.getpid()


def _before_fork() -> None:
    _fork_lock.acquire()
    for connection in _used.copy():
        connection.retire()


os.register_at_fork(
    before=_before_fork, after_in_parent=_fork_lock.release, after_in_child=_fork_lock.release
)
