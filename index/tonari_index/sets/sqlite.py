"""Key sets in an SQLite file, which any number of processes on one machine may share."""

import json
import math
import os
import shlex
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tonari._wire.rpcs.sets import SetChange, SetListing
from tonari.errors import SetStoreError
from tonari_index.sets.histories.sqlite import MARKS_TABLE, SqliteHistories
from tonari_index.sets.sqlite_file import SqliteFile, has_all_tables
from tonari_index.sets.store import (
    AT_ONCE,
    LOGGED_CHANGES,
    SMALL_SET,
    SWEPT_PER_CHANGE,
    Delta,
    LongReadError,
    Revision,
    may_create,
    new_stamp,
    unknown_set,
)

_SET = "SELECT id, stamp, changes, size FROM sets"
_KEYS = "SELECT json_group_array(key) FROM members WHERE set_id = "
# One statement is one snapshot, and costs a query a third of what a transaction would.
_SET_AND_FEW_KEYS = f"""
SELECT stamp, changes, size,
    CASE WHEN size <= {SMALL_SET} AND stamp != ? THEN ({_KEYS} sets.id) END
FROM sets WHERE owner = ? AND name = ?
"""
_IS_DUE = "length(stamp) > 16 AND CAST(substr(stamp, 18) AS REAL) <= :now"
# No printable character comes after this one.
_LAST = "\U0010ffff"


class _Set(NamedTuple):
    """A set's row in the table of sets."""

    id: int
    revision: Revision
    size: int


class SqliteStore(SqliteHistories):
    """A `SetStore` in one SQLite file, for the processes of one machine.

    A reader never writes, so it passes over expired keys, and the next changes clear them out.
    """

    is_remote = False

    def __init__(self, path: Path, owner: str) -> None:
        self.path, self.owner, self._file = path, owner, SqliteFile(path)
        self._nonblocking_file = SqliteFile(path, waits=False)
        self.place = str(path.resolve())
        self.argument = shlex.quote(self.place)

    def mark(self, new: str | None = None) -> str:
        if new is None:
            return self._file.read(self._mark) or ""
        with self._file.writing() as db:
            db.execute(MARKS_TABLE)
            db.execute("REPLACE INTO marks VALUES (?, ?)", (self.owner, os.fsencode(new)))
        return new

    def check_durable(self) -> None:
        """Every commit is synced, so only a file in a cache is refused."""
        self.binding.refuse_cache()

    def change(self, change: SetChange) -> int:
        self.binding.check_write()
        with self._file.writing() as db:
            # Within the transaction, so that a move misses no change.
            self.binding.refuse_mark(self._mark(db))
            query = f"{_SET} WHERE {_IS_DUE} LIMIT {SWEPT_PER_CHANGE}"
            for other in db.execute(query, {"now": time.time()}).fetchall():
                _sweep(db, _as_set(*other))
            if (found := self._find(db, change.name)) and _is_due(found.revision):
                _sweep(db, found)
                found = self._find(db, change.name)
            if not found and not may_create(change):
                raise unknown_set(change.name)
            if found and change.action == "update":
                return _update(db, found, change)
            if found:
                _drop(db, found.id)
            return 0 if change.action == "delete" else self._create(db, change)

    def sizes(self, listing: SetListing) -> dict[str, int]:
        self.binding.check_read()
        return self._file.read(self._sizes, listing) or {}

    def keys(self, name: str) -> list[str]:
        self.binding.check_read()
        if (keys := self._file.read(self._keys, name)) is None:
            raise unknown_set(name)
        return keys

    def since(self, name: str, known: Revision | None, max_keys: float = math.inf) -> Delta:
        if not self.binding.check_read(may_wait=max_keys != AT_ONCE):
            raise LongReadError
        file = self._nonblocking_file if max_keys == AT_ONCE else self._file
        try:
            delta = file.read(self._since, name, known, max_keys)
        except SetStoreError:
            if max_keys == AT_ONCE:
                raise LongReadError from None
            raise
        if delta is None:
            raise unknown_set(name)
        return delta

    def _mark(self, db: sqlite3.Connection) -> str:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'marks'").fetchall():
            return ""
        found = db.execute("SELECT mark FROM marks WHERE owner = ?", (self.owner,)).fetchall()
        return os.fsdecode(found[0][0]) if found else ""

    def _sizes(self, db: sqlite3.Connection, listing: SetListing) -> dict[str, int]:
        expired = "SELECT count(*) FROM ages WHERE set_id = sets.id AND expires <= :now"
        left = f"size - CASE WHEN {_IS_DUE} THEN ({expired}) ELSE 0 END"
        query = f"""
        SELECT json_group_object(name, held) FROM (
            SELECT name, {left if has_all_tables(db) else "size"} AS held FROM sets
            WHERE owner = :owner AND name >= :first AND name < :end AND (held > 0 OR size = 0)
            ORDER BY name LIMIT :limit)
        """
        prefix, limit = listing.prefix, -1 if listing.limit is None else listing.limit
        given = {"owner": self.owner, "first": prefix, "end": prefix + _LAST, "limit": limit}
        return dict(_as_one_value(db, query, given | {"now": time.time()}))

    def _keys(self, db: sqlite3.Connection, name: str) -> list[str] | None:
        with db:
            db.execute("BEGIN")
            if not (found := self._find(db, name)):
                return None
            if not has_all_tables(db):
                return sorted(_as_one_value(db, _KEYS + "?", [found.id]))
            query = """
            SELECT json_group_array(json_array(ifnull(added, 0), key))
            FROM members LEFT JOIN ages USING (set_id, key)
            WHERE set_id = ? AND (expires IS NULL OR expires > ?)
            """
            aged = sorted(_as_one_value(db, query, [found.id, time.time()]))
        return [key for _, key in aged] if aged or not found.size else None

    def _find(self, db: sqlite3.Connection, name: str) -> _Set | None:
        found = db.execute(f"{_SET} WHERE owner = ? AND name = ?", (self.owner, name)).fetchall()
        return _as_set(*found[0]) if found else None

    def _since(
        self, db: sqlite3.Connection, name: str, known: Revision | None, max_keys: float
    ) -> Delta | None:
        asked = known.stamp if known else "", self.owner, name
        if not (heads := db.execute(_SET_AND_FEW_KEYS, asked).fetchall()):
            return None
        [(stamp, changes, size, few)] = heads
        if not _is_due(revision := Revision(stamp, changes)):
            if revision == known:
                return Delta(revision, whole=False)
            if few:
                return Delta(revision, True, json.loads(few))
        if max_keys == AT_ONCE and size > SMALL_SET:
            raise LongReadError
        with db:
            # One snapshot, so that the keys are those of the revision.
            db.execute("BEGIN")
            if not (found := self._find(db, name)):
                return None
            if (expired := _expired(db, found)) and len(expired) == found.size:
                return None
            if known and (delta := _catch_up(db, found, known)):
                return delta._replace(expired=expired)
            if found.size > max(max_keys, SMALL_SET):
                raise LongReadError
            keys = _as_one_value(db, _KEYS + "?", [found.id])
            return Delta(found.revision, True, keys, (), expired)

    def _create(self, db: sqlite3.Connection, change: SetChange) -> int:
        set_id = _new_set(db, self.owner, change.name)
        size = _note_ages(db, set_id, change)
        db.execute("INSERT INTO members SELECT set_id, key FROM ages WHERE set_id = ?", (set_id,))
        size -= len(_trim(db, set_id, size, change.keep_last))
        _write_head(db, set_id, 0, size)
        return size


def add_set(
    db: sqlite3.Connection, owner: str, name: str, members: Sequence[tuple[str, float]]
) -> None:
    """Stores a new set, from its keys in order, each with the time at which it expires or 0."""
    set_id = _new_set(db, owner, name)
    [(before,)] = db.execute("SELECT count FROM additions").fetchall()
    ages = ((set_id, key, age, due or None) for age, (key, due) in enumerate(members, before + 1))
    db.executemany("INSERT INTO ages VALUES (?, ?, ?, ?)", sorted(ages))
    db.execute("UPDATE additions SET count = count + ?", (len(members),))
    db.execute("INSERT INTO members SELECT set_id, key FROM ages WHERE set_id = ?", (set_id,))
    _write_head(db, set_id, 0, len(members))


def _new_set(db: sqlite3.Connection, owner: str, name: str) -> int:
    set_id = db.execute("INSERT INTO sets VALUES (NULL, ?, ?, '', 0, 0)", (owner, name)).lastrowid
    # A stored file may hold the ages of a deleted set, whose id can come round again.
    db.execute("DELETE FROM ages WHERE set_id = ?", (set_id,))
    return set_id or 0


def _as_set(set_id: int, stamp: str, changes: int, size: int) -> _Set:
    return _Set(set_id, Revision(stamp, changes), size)


def _is_due(revision: Revision) -> bool:
    """Says whether a key has expired. A stamp ends with the time of the next expiry, if any."""
    due = revision.stamp.partition("@")[2]
    return bool(due) and float(due) <= time.time()


def _expired(db: sqlite3.Connection, found: _Set) -> list[str]:
    if not _is_due(found.revision):
        return []
    query = "SELECT json_group_array(key) FROM ages WHERE set_id = ? AND expires <= ?"
    return list(_as_one_value(db, query, [found.id, time.time()]))


def _as_one_value(db: sqlite3.Connection, query: str, parameters: Any) -> Any:
    """Fetches one JSON value, since fetching rows would give up the GIL for each of them."""
    [(text,)] = db.execute(query, parameters).fetchall()
    return json.loads(text)


def _catch_up(db: sqlite3.Connection, found: _Set, known: Revision) -> Delta | None:
    """Reads the log from where the reader stands, or gives `None` if it does not reach there."""
    if found.revision == known:
        return Delta(known, whole=False)
    query = "SELECT number, follows, key, joined FROM log WHERE set_id = ? AND number > ?"
    log = db.execute(f"{query} ORDER BY number", (found.id, known.changes)).fetchall()
    if not log or log[0][:2] != (known.changes + 1, known.stamp):
        return None
    added = [key for _, _, key, joined in log if joined]
    return Delta(found.revision, False, added, [key for _, _, key, joined in log if not joined])


def _update(db: sqlite3.Connection, found: _Set, change: SetChange) -> int:
    insert = "INSERT OR IGNORE INTO members VALUES (?, ?)"
    added = [key for key in change.add if db.execute(insert, (found.id, key)).rowcount]
    _note_ages(db, found.id, change)
    removed = _remove(db, found.id, change.remove)
    removed += _trim(db, found.id, found.size + len(added) - len(removed), change.keep_last)
    events = [(key, 1) for key in added] + [(key, 0) for key in removed]
    if not events and change.add and (change.ttl or "@" in found.revision.stamp):
        # A renewal needs a new stamp, and readers can follow that only through the log.
        events = [(change.add[0], 0), (change.add[0], 1)]
    if not events:
        return found.size
    (stamp, changes), size = found.revision, found.size + len(added) - len(removed)
    logged = LOGGED_CHANGES if size > SMALL_SET else 0
    if len(events) <= logged:
        log = [(found.id, number, stamp, *it) for number, it in enumerate(events, changes + 1)]
        db.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?)", log)
    changes += len(events)
    db.execute("DELETE FROM log WHERE set_id = ? AND number <= ?", (found.id, changes - logged))
    _write_head(db, found.id, changes, size)
    return size


def _note_ages(db: sqlite3.Connection, set_id: int, change: SetChange) -> int:
    """Returns how many distinct keys the change adds."""
    [(before,)] = db.execute("SELECT count FROM additions").fetchall()
    numbers = {key: number for number, key in enumerate(change.add, before + 1)}
    expires = change.ttl and time.time() + change.ttl
    # In order, so that each page of the table is written once.
    ages = ((set_id, key, numbers[key], expires) for key in sorted(numbers))
    db.executemany("INSERT OR REPLACE INTO ages VALUES (?, ?, ?, ?)", ages)
    if numbers:
        db.execute("UPDATE additions SET count = count + ?", (len(change.add),))
    return len(numbers)


def _remove(db: sqlite3.Connection, set_id: int, keys: Sequence[str]) -> list[str]:
    """Returns those that the set held."""
    delete = "DELETE FROM members WHERE set_id = ? AND key = ?"
    held = [key for key in keys if db.execute(delete, (set_id, key)).rowcount]
    db.executemany("DELETE FROM ages WHERE set_id = ? AND key = ?", ((set_id, it) for it in held))
    return held


def _trim(db: sqlite3.Connection, set_id: int, size: int, keep_last: int | None) -> list[str]:
    if keep_last is None or size <= keep_last:
        return []
    query = """
    SELECT json_group_array(key) FROM (
        SELECT key FROM members LEFT JOIN ages USING (set_id, key) WHERE set_id = ?
        ORDER BY added, key LIMIT ?)
    """
    return _remove(db, set_id, _as_one_value(db, query, [set_id, size - keep_last]))


def _write_head(db: sqlite3.Connection, set_id: int, changes: int, size: int) -> None:
    query = "SELECT min(expires) FROM ages WHERE set_id = ? AND expires IS NOT NULL"
    [(due,)] = db.execute(query, (set_id,)).fetchall()
    head = new_stamp() + (f"@{due!r}" if due else ""), changes, size, set_id
    db.execute("UPDATE sets SET stamp = ?, changes = ?, size = ? WHERE id = ?", head)


def _sweep(db: sqlite3.Connection, found: _Set) -> None:
    expired = _expired(db, found)
    if expired and not _update(db, found, SetChange("", "update", (), expired)):
        _drop(db, found.id)


def _drop(db: sqlite3.Connection, set_id: int) -> None:
    for table in ("members", "ages", "log"):
        db.execute(f"DELETE FROM {table} WHERE set_id = ?", (set_id,))
    db.execute("DELETE FROM sets WHERE id = ?", (set_id,))
