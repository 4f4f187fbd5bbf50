"""Key sets in an SQLite file, which any number of processes on one machine may share."""

import json
import math
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tonari._wire.rpcs.sets import SetChange
from tonari_index.sets.sqlite_file import SqliteFile
from tonari_index.sets.store import (
    LOGGED_CHANGES,
    Delta,
    LongReadError,
    Revision,
    may_create,
    new_stamp,
    unknown_set,
)


class _Set(NamedTuple):
    """A set's row in the table of sets."""

    id: int
    revision: Revision
    size: int


class SqliteStore:
    """A `SetStore` in one SQLite file, for the processes of one machine."""

    def __init__(self, path: Path, owner: str) -> None:
        self._file, self._owner = SqliteFile(path), owner

    def change(self, change: SetChange) -> int:
        return self._file.use(lambda db: self._change(db, change), write=True) or 0

    def sizes(self) -> dict[str, int]:
        return self._file.use(self._sizes) or {}

    def since(self, name: str, known: Revision | None, most: float = math.inf) -> Delta:
        delta = self._file.use(lambda db: self._since(db, name, known, most))
        if delta is None:
            raise unknown_set(name)
        return delta

    def _sizes(self, db: sqlite3.Connection) -> dict[str, int]:
        query = "SELECT json_group_object(name, size) FROM sets WHERE owner = ?"
        return dict(_as_one_value(db, query, self._owner))

    def _find(self, db: sqlite3.Connection, name: str) -> _Set | None:
        query = "SELECT id, stamp, changes, size FROM sets WHERE owner = ? AND name = ?"
        for set_id, stamp, changes, size in db.execute(query, (self._owner, name)).fetchall():
            return _Set(set_id, Revision(stamp, changes), size)
        return None

    def _since(
        self, db: sqlite3.Connection, name: str, known: Revision | None, most: float
    ) -> Delta | None:
        if known and (found := self._find(db, name)) and found.revision == known:
            return Delta(known, whole=False)
        with db:
            # One snapshot, so that the keys are those of the revision.
            db.execute("BEGIN")
            if not (found := self._find(db, name)):
                return None
            if known and (delta := _catch_up(db, found, known)):
                return delta
            if found.size > most:
                raise LongReadError
            query = "SELECT json_group_array(key) FROM members WHERE set_id = ?"
            return Delta(found.revision, True, _as_one_value(db, query, found.id))

    def _change(self, db: sqlite3.Connection, change: SetChange) -> int:
        with db:
            db.execute("BEGIN IMMEDIATE")
            found = self._find(db, change.name)
            if not found and not may_create(change):
                raise unknown_set(change.name)
            if found and change.action == "update":
                return _update(db, found, change)
            if found:
                for table, column in (("members", "set_id"), ("log", "set_id"), ("sets", "id")):
                    db.execute(f"DELETE FROM {table} WHERE {column} = ?", (found.id,))
            if change.action == "delete":
                return 0
            # In order, so that each page of the table is written once.
            keys = sorted(set(change.add))
            row = (self._owner, change.name, new_stamp(), len(keys))
            set_id = db.execute("INSERT INTO sets VALUES (NULL, ?, ?, ?, 0, ?)", row).lastrowid
            db.executemany("INSERT INTO members VALUES (?, ?)", ((set_id, key) for key in keys))
            return len(keys)


def _as_one_value(db: sqlite3.Connection, query: str, parameter: str | int) -> Any:
    """Fetching rows gives up the GIL for each, and in a busy process waits to get it back."""
    [(text,)] = db.execute(query, (parameter,)).fetchall()
    return json.loads(text)


def _catch_up(db: sqlite3.Connection, found: _Set, known: Revision) -> Delta | None:
    """`None` unless the log goes on from exactly where the reader stands."""
    query = "SELECT number, follows, key, joined FROM log WHERE set_id = ? AND number > ?"
    log = db.execute(f"{query} ORDER BY number", (found.id, known.changes)).fetchall()
    if not log or log[0][:2] != (known.changes + 1, known.stamp):
        return None
    added = [key for _, _, key, joined in log if joined]
    return Delta(found.revision, False, added, [key for _, _, key, joined in log if not joined])


def _update(db: sqlite3.Connection, found: _Set, change: SetChange) -> int:
    def effective(statement: str, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if db.execute(statement, (found.id, key)).rowcount]

    added = effective("INSERT OR IGNORE INTO members VALUES (?, ?)", change.add)
    removed = effective("DELETE FROM members WHERE set_id = ? AND key = ?", change.remove)
    if not added and not removed:
        return found.size
    stamp, changes = found.revision
    events = [(key, 1) for key in added] + [(key, 0) for key in removed]
    if len(events) <= LOGGED_CHANGES:
        log = [(found.id, number, stamp, *it) for number, it in enumerate(events, changes + 1)]
        db.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?)", log)
    changes, size = changes + len(events), found.size + len(added) - len(removed)
    db.execute(
        "DELETE FROM log WHERE set_id = ? AND number <= ?", (found.id, changes - LOGGED_CHANGES)
    )
    db.execute(
        "UPDATE sets SET stamp = ?, changes = ?, size = ? WHERE id = ?",
        (new_stamp(), changes, size, found.id),
    )
    return size
