"""Connections to the SQLite file of key sets, which may be absent, read-only or replaced."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from tonari.errors import NewerFormatError, SetStoreError
from tonari_index.format.files import stat_of
from tonari_index.sets.connections import OpenFile, SqliteConnection, SqliteConnections, make_room

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"Tnri")
SCHEMA_VERSION = 2
"""A file of format 1 may lack every table after `log`. Its first writer adds them."""
WITH_HISTORIES = 3
"""A file takes this format with its first history or forgotten user."""
BUSY_SECONDS = 20.0
# A file that changed this lately could change again and keep its time.
SETTLED_SECONDS = 2.0
# A longer log is checkpointed, and then cut back to this. SQLite's own threshold is about the same.
MAX_LOG_BYTES = 4 << 20
# Few enough that a writer does not wait long for the lock.
PAGES_PER_VACUUM = 1_000
# A waiting writer sleeps for up to a tenth of a second, and would never find the lock free.
PAUSE_SECONDS = 0.02
TRIES_TO_EMPTY_LOG = 10
ONE_PAGE_LOG = 32 + 24 + 4_096

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sets (
    id INTEGER PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL, stamp TEXT NOT NULL,
    changes INTEGER NOT NULL, size INTEGER NOT NULL, UNIQUE (owner, name));
CREATE TABLE IF NOT EXISTS members (
    set_id INTEGER, key TEXT, PRIMARY KEY (set_id, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS log (
    set_id INTEGER, number INTEGER, follows TEXT NOT NULL, key TEXT NOT NULL,
    joined INTEGER NOT NULL, PRIMARY KEY (set_id, number)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ages (
    set_id INTEGER, key TEXT, added INTEGER NOT NULL, expires REAL,
    PRIMARY KEY (set_id, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS ages_by_expiry ON ages (set_id, expires) WHERE expires IS NOT NULL;
CREATE INDEX IF NOT EXISTS sets_by_expiry ON sets (CAST(substr(stamp, 18) AS REAL))
    WHERE length(stamp) > 16;
CREATE TABLE IF NOT EXISTS additions (count INTEGER NOT NULL);
INSERT INTO additions SELECT 0 WHERE NOT EXISTS (SELECT * FROM additions);
CREATE TABLE IF NOT EXISTS item_logs (
    owner TEXT PRIMARY KEY, id TEXT NOT NULL, version TEXT NOT NULL, position INTEGER NOT NULL,
    stamp TEXT NOT NULL, trimmed INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS item_changes (
    owner TEXT NOT NULL, start INTEGER NOT NULL, time REAL NOT NULL, entry BLOB NOT NULL,
    UNIQUE (owner, start));
CREATE TABLE IF NOT EXISTS item_writes (
    owner TEXT NOT NULL, id TEXT NOT NULL, time REAL NOT NULL, items INTEGER NOT NULL,
    position INTEGER NOT NULL, UNIQUE (owner, id));
PRAGMA application_id = {APPLICATION_ID};
"""
_FORMAT = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""
_SETTINGS = f"""
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = FAST;
PRAGMA wal_autocheckpoint = 0;
PRAGMA journal_size_limit = {MAX_LOG_BYTES};
"""


class SqliteFile:
    """An SQLite file, with a connection for each thread that uses it."""

    def __init__(self, path: Path, holds: str = "the key sets", waits: bool = True) -> None:
        self._path, self._holds, self._connections = path, holds, SqliteConnections()
        self._waits = waits

    def read(self, work: Callable[..., T], *arguments: object) -> T | None:
        """Calls `work` with this thread's connection. Gives `None` if there is nothing to read."""
        # Queries pay for this, and a call costs less than a generator's `with`.
        try:
            with self._connections.own as own:
                return work(opened.db, *arguments) if (opened := self._current(own)) else None
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection that holds the write lock, and commits unless the block fails."""
        with self.explaining(), self._connections.own as own:
            opened = self._current(own, write=True)
            assert opened
            if self._log_size() > MAX_LOG_BYTES:
                self._checkpoint(opened.db)
            with opened.db as db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def open_reader(self) -> sqlite3.Connection | None:
        """Gives a connection for a long transaction, to be closed. `None` if nothing is stored."""
        with self.explaining():
            return opened.db if (opened := self._open(write=False)) else None

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Puts SQLite's errors in Tonari's words."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from None

    def erase_free_pages(self) -> bool:
        """Shrinks the file and empties its write-ahead log, so that neither holds deleted text.

        Says whether that was done: readers or writers may keep the log in use.
        """
        with self.writing() as db:
            [(free,)] = db.execute("PRAGMA freelist_count").fetchall()
            if not db.execute("PRAGMA auto_vacuum").fetchall()[0][0]:
                # A stored file may lack the map by which pages are moved, so it is rewritten once.
                db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM;")
                free = 0
        for _ in range(0, free, PAGES_PER_VACUUM):
            with self.writing() as db:
                # Only a script is run to its end, and it commits first.
                db.executescript(f"PRAGMA incremental_vacuum({PAGES_PER_VACUUM});")
            time.sleep(PAUSE_SECONDS)
        return self.erase_log()

    def erase_log(self) -> bool:
        """Empties the write-ahead log, which has pages as they were, unless others keep it busy."""
        return any(self._empty_log() for _ in range(TRIES_TO_EMPTY_LOG))

    def _empty_log(self) -> bool:
        """After a whole checkpoint, the next change starts the log again and cuts it back."""
        if self._log_size() <= ONE_PAGE_LOG:
            return True
        with self.writing() as db:
            db.commit()
            self._checkpoint(db)
            try:
                db.execute("PRAGMA journal_size_limit = 0").fetchall()
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            finally:
                db.executescript(_SETTINGS)
        if not (is_empty := self._log_size() <= ONE_PAGE_LOG):
            time.sleep(PAUSE_SECONDS)
        return is_empty

    def _log_size(self) -> int:
        # The log lies beside the file itself, not beside a link to it.
        return log.size if (log := stat_of(f"{self._path.resolve()}-wal")) else 0

    def _current(self, own: SqliteConnection, write: bool = False) -> OpenFile | None:
        if not own.opened or (write and not own.opened.writes) or not own.opened.is_current():
            # Closed first: while it is open, SQLite would lend its read-only log to the next.
            own.close()
            own.opened = self._open(write)
        return own.opened

    def _checkpoint(self, db: sqlite3.Connection) -> None:
        """Copies the log into the file, so that the next change can start the log again.

        Before SQLite 3.51.3, a commit that does so just as a checkpoint begins corrupts the file:
        see sqlite.org/wal.html#walresetbug. So a second connection holds the write lock meanwhile.
        The checkpoints that take that lock themselves go on without it if their wait runs out.
        The one made on closing is safe, since it runs only with no other connection open.
        """
        with closing(self._connect("mode=rw").db) as guard:
            guard.execute("BEGIN IMMEDIATE")
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _open(self, write: bool) -> OpenFile | None:
        if not self._path.exists():
            if not write:
                return None
            self._path.parent.mkdir(parents=True, exist_ok=True)
        make_room()
        places = [it for it in (self._path, self._path.parent) if it.exists()]
        if all(os.access(place, os.W_OK) for place in places):
            opened = self._connect("mode=rwc")
        elif write:
            raise self._unusable("that place is read-only")
        else:
            opened = self._connect_to_read()
        with ExitStack() as unless_kept:
            unless_kept.callback(opened.db.close)
            version = self._schema_version(opened.db)
            if not version and not write:
                return None
            opened.db.executescript(_SETTINGS)
            if write and version < SCHEMA_VERSION:
                _start_logging(opened.db)
                opened.db.executescript(_SCHEMA)
                # Another writer may have gone further meanwhile.
                if self._schema_version(opened.db) < SCHEMA_VERSION:
                    opened.db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
                opened.db.commit()
            unless_kept.pop_all()
        return opened._replace(writes=write)

    def _connect(self, mode: str) -> OpenFile:
        db = sqlite3.connect(
            f"{self._path.as_uri()}?{mode}",
            BUSY_SECONDS * self._waits,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        # A connection outlives its file, as when a directory is deleted and built again.
        name, identity = str(self._path), _identity(self._path)
        return OpenFile(db, lambda: _identity(name) == identity)

    def _connect_to_read(self) -> OpenFile:
        name, log = str(self._path), f"{self._path}-wal"
        if not (state := stat_of(name)) or stat_of(log):
            return self._connect("mode=ro")
        # SQLite cannot make its log here, and has to be told that nothing writes. That holds only
        # until a writer with more rights comes.
        settled = time.time() - state.modified_ns / 1e9 > SETTLED_SECONDS
        db = self._connect("immutable=1").db
        return OpenFile(db, lambda: settled and stat_of(name) == state and not stat_of(log))

    def _schema_version(self, db: sqlite3.Connection) -> int:
        """Gives 0 for an empty file."""
        [(application, version, tables)] = db.execute(_FORMAT).fetchall()
        if tables and application != APPLICATION_ID:
            raise self._unusable("it is another program's database")
        if version > WITH_HISTORIES:
            raise NewerFormatError(f"A later Tonari wrote {self._path}. Upgrade Tonari.")
        return int(version) if tables else 0

    def _unusable(self, cause: object) -> SetStoreError:
        cause = cause.strerror if isinstance(cause, OSError) else cause
        return SetStoreError(
            f"Cannot use {self._holds} in {self._path}: {cause}. "
            f"Put that right, or keep them elsewhere with --sets."
        )


def has_all_tables(db: sqlite3.Connection) -> bool:
    """Says whether the file has ages and logs of changes, which one of format 1 may lack."""
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'item_writes'").fetchall())


def _identity(path: str | Path) -> tuple[int, int] | None:
    return state.identity if (state := stat_of(path)) else None


def _start_logging(db: sqlite3.Connection) -> None:
    """Turns on the write-ahead log, with which queries never wait for a writer's disk."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            # The first takes effect only in a file that is still empty.
            db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")
        except sqlite3.OperationalError as error:
            # The second does not wait its turn when two workers make the file at once.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
