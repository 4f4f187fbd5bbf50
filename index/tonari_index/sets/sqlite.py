"""Key sets in an SQLite file, which any number of processes on one machine may share."""

import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from tonari.calls import SetChange
from tonari.errors import NewerFormatError, SetStoreError
from tonari_index.sets.store import LOGGED_CHANGES, Delta, Revision, can_catch_up, unknown_set

T = TypeVar("T")

SCHEMA_VERSION = 1
BUSY_SECONDS = 20.0

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sets (
    id INTEGER PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL, epoch TEXT NOT NULL,
    changes INTEGER NOT NULL, size INTEGER NOT NULL, UNIQUE (owner, name));
CREATE TABLE IF NOT EXISTS members (
    set_id INTEGER, key TEXT, PRIMARY KEY (set_id, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS log (
    set_id INTEGER, number INTEGER, key TEXT NOT NULL, joined INTEGER NOT NULL,
    PRIMARY KEY (set_id, number)) WITHOUT ROWID;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_FIND = "SELECT id, epoch, changes, size FROM sets WHERE owner = ? AND name = ?"


class _Held:
    """Closes a thread's connection when the thread, or the store, is gone."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def __del__(self) -> None:
        self.db.close()


class SqliteStore:
    def __init__(self, path: Path, owner: str) -> None:
        self._path, self._owner = path, owner
        self._local = threading.local()

    def change(self, change: SetChange) -> int:
        return self._use(lambda db: self._change(db, change), create=True) or 0

    def sizes(self) -> dict[str, int]:
        query = "SELECT name, size FROM sets WHERE owner = ?"
        return self._use(lambda db: dict(db.execute(query, (self._owner,)))) or {}

    def since(self, name: str, known: Revision | None) -> Delta:
        delta = self._use(lambda db: self._since(db, name, known))
        if delta is None:
            raise unknown_set(name, list(self.sizes()))
        return delta

    def _since(self, db: sqlite3.Connection, name: str, known: Revision | None) -> Delta | None:
        found = db.execute(_FIND, (self._owner, name)).fetchall()
        if known and found and found[0][1:3] == known:
            return Delta(known, whole=False)
        with db:
            # One snapshot, so that the keys are those of the revision.
            db.execute("BEGIN")
            if not (found := db.execute(_FIND, (self._owner, name)).fetchall()):
                return None
            set_id, latest = found[0][0], Revision(*found[0][1:3])
            if not known or not can_catch_up(known, latest):
                members = db.execute("SELECT key FROM members WHERE set_id = ?", (set_id,))
                return Delta(latest, True, [key for (key,) in members])
            query = "SELECT key, joined FROM log WHERE set_id = ? AND number > ?"
            log = db.execute(query, (set_id, known.changes)).fetchall()
        added = [key for key, joined in log if joined]
        return Delta(latest, False, added, [key for key, joined in log if not joined])

    def _change(self, db: sqlite3.Connection, change: SetChange) -> int:
        with db:
            db.execute("BEGIN IMMEDIATE")
            found = db.execute(_FIND, (self._owner, change.name)).fetchall()
            if change.action == "delete" and not found:
                raise unknown_set(change.name, list(self.sizes()))
            if found and change.action != "update":
                for table, column in (("members", "set_id"), ("log", "set_id"), ("sets", "id")):
                    db.execute(f"DELETE FROM {table} WHERE {column} = ?", found[0][:1])
            if change.action == "delete":
                return 0
            row = (self._owner, change.name, uuid.uuid4().hex)
            db.execute("INSERT OR IGNORE INTO sets VALUES (NULL, ?, ?, ?, 0, 0)", row)
            set_id, _, changes, size = db.execute(_FIND, row[:2]).fetchall()[0]
            return _apply(db, set_id, changes, size, change)

    def _use(self, work: Callable[[sqlite3.Connection], T], create: bool = False) -> T | None:
        """`None` if there is no file yet, and so no set."""
        try:
            if held := getattr(self._local, "held", None):
                return work(held.db)
            if not create and not self._path.exists():
                return None
            if create or os.access(self._path.parent, os.W_OK):
                self._local.held = _Held(self._connect())
                return work(self._local.held.db)
            # On a read-only disk SQLite cannot make its log, and has to be told that there is none.
            # That holds only until a writer comes, so this connection is not kept.
            logged = self._path.with_name(self._path.name + "-wal").exists()
            uri = f"{self._path.as_uri()}?{'mode=ro' if logged else 'immutable=1'}"
            with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
                return work(db) if self._has_schema(db) else None
        except (sqlite3.Error, OSError) as error:
            raise SetStoreError(
                f"Cannot use the key sets in {self._path}: {error}. "
                f"If that place is read-only, keep them elsewhere with --sets."
            ) from None

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(
            self._path, BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            db.execute("PRAGMA synchronous = FULL")
            if not self._has_schema(db):
                _start_logging(db)
                db.executescript(_SCHEMA)
        except BaseException:
            db.close()
            raise
        return db

    def _has_schema(self, db: sqlite3.Connection) -> bool:
        version: int = db.execute("PRAGMA user_version").fetchall()[0][0]
        if version > SCHEMA_VERSION:
            raise NewerFormatError(f"A later Tonari wrote {self._path}. Upgrade Tonari.")
        return version > 0


def _start_logging(db: sqlite3.Connection) -> None:
    """With a write-ahead log, queries never wait for a writer's disk."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            # This one statement does not wait its turn when two workers make the file at once.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _apply(db: sqlite3.Connection, set_id: int, changes: int, size: int, change: SetChange) -> int:
    def effective(statement: str, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if db.execute(statement, (set_id, key)).rowcount]

    added = effective("INSERT OR IGNORE INTO members VALUES (?, ?)", change.add)
    removed = effective("DELETE FROM members WHERE set_id = ? AND key = ?", change.remove)
    events = [(key, 1) for key in added] + [(key, 0) for key in removed]
    log = [(set_id, number, *event) for number, event in enumerate(events, changes + 1)]
    changes, size = changes + len(events), size + len(added) - len(removed)
    db.executemany("INSERT INTO log VALUES (?, ?, ?, ?)", log[-LOGGED_CHANGES:])
    db.execute(
        "DELETE FROM log WHERE set_id = ? AND number <= ?", (set_id, changes - LOGGED_CHANGES)
    )
    db.execute("UPDATE sets SET changes = ?, size = ? WHERE id = ?", (changes, size, set_id))
    return size
