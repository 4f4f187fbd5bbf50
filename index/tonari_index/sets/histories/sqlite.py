"""Recorded events and forgotten users in an SQLite file.

When SQLite moves a row, it may leave a copy in the page that the row has left, which no later
deletion reaches. So each history has a slot: a row that is added at the end of its table, keeps its
size and is never deleted. A history that outgrows its slot leaves zeros there, and takes a new one.

Each statement and each row gives up the GIL, so one statement serves many users, in one row.
"""

import json
import sqlite3
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate, chain
from typing import Any

from tonari.errors import SetStoreError
from tonari_index.sets.histories.recorded import HistoryStore, LongReadError, extended, unpadded
from tonari_index.sets.sqlite_file import WITH_HISTORIES, SqliteFile

USERS_PER_STATEMENT = 128
# Each size of slot is twice the last, and fills whole pages, or a share of one, with its header.
SLOT_BYTES = 115, 240, 495, 1_005, 2_025, *((4_092 << it) - 42 for it in range(20))

MARKS_TABLE = "CREATE TABLE IF NOT EXISTS marks (owner TEXT PRIMARY KEY, mark BLOB)"
_SCHEMA = (
    "CREATE TABLE history_slots (id INTEGER PRIMARY KEY, history BLOB NOT NULL)",
    """CREATE TABLE histories (
    owner TEXT, user TEXT, slot INTEGER NOT NULL, PRIMARY KEY (owner, user)) WITHOUT ROWID""",
    """CREATE TABLE forgotten (
    owner TEXT, user TEXT, forgets INTEGER NOT NULL, PRIMARY KEY (owner, user)) WITHOUT ROWID""",
    "CREATE TABLE forgets (owner TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID",
    MARKS_TABLE,
    f"PRAGMA user_version = {WITH_HISTORIES}",
)
_SLOTS = "FROM histories JOIN history_slots ON id = slot WHERE owner = ?1"
_USER = f"""
SELECT (SELECT history {_SLOTS} AND user = ?2),
    EXISTS (SELECT 1 FROM forgotten WHERE owner = ?1 AND user = ?2),
    ifnull((SELECT count FROM forgets WHERE owner = ?1), 0)
"""
_ID_DIGITS = 16
# Comparing the lengths also has SQLite write over the row where it lies.
_WRITE_SLOTS = """
INSERT INTO history_slots
SELECT json_extract(value, '$[0]'),
    substr(?1, json_extract(value, '$[1]'), json_extract(value, '$[2]'))
FROM json_each(?2) WHERE true
ON CONFLICT (id) DO UPDATE SET history = excluded.history
WHERE length(history) = length(excluded.history)
"""
_ERASE = """
UPDATE history_slots SET history = zeroblob(length(history))
WHERE id IN (SELECT slot FROM histories WHERE {})
"""
_NOTHING = None, False, 0


class SqliteHistories(HistoryStore):
    """The part of `SqliteStore` that keeps histories."""

    owner: str
    _file: SqliteFile
    _nonblocking_file: SqliteFile

    def marks(self, among: list[str] | None = None) -> dict[str, int]:
        return self._file.read(marks_in, self.owner, among) or {}

    def _extend(self, added: dict[str, list[bytes]]) -> None:
        with self._file.writing() as db:
            self._begin(db)
            now = time.time()
            for slots in _read_slots(db, self.owner, list(added)):
                new = {user: extended(it, added[user], now) for user, (_, it) in slots.items()}
                _write(db, self.owner, slots, new)

    def _history(self, digest: str, may_wait: bool) -> tuple[bytes | None, bool, int]:
        file = self._file if may_wait else self._nonblocking_file
        try:
            history, is_marked, forgets = file.read(_row, _USER, self.owner, digest) or _NOTHING
        except SetStoreError:
            if may_wait:
                raise
            raise LongReadError from None
        return history, bool(is_marked), forgets

    def _forget(self, digest: str) -> int:
        with self._file.writing() as db:
            self._begin(db)
            _erase(db, "owner = ? AND user = ?", self.owner, digest)
            forgets = add_marks(db, self.owner, {digest: 1})
        # The user is forgotten whether or not the log can be emptied just now.
        with suppress(SetStoreError):
            self._file.erase_log()
        return forgets

    def _begin(self, db: sqlite3.Connection) -> None:
        query = "SELECT (SELECT mark FROM marks WHERE owner = ?), (SELECT 1 FROM forgets)"
        if not (found := _row(db, query, self.owner)):
            _add_tables(db)
            found = _row(db, query, self.owner)
        # Within the transaction, so that a move misses no change.
        self.binding.refuse_mark((found[0] or b"").decode(errors="replace"))


def histories_in(db: sqlite3.Connection, owner: str) -> Iterator[tuple[str, bytes]]:
    """Yields each stored history, in the order of the digests."""
    if _has_tables(db):
        for user, history in db.execute(f"SELECT user, history {_SLOTS} ORDER BY user", (owner,)):
            yield user, unpadded(history)


def marks_in(db: sqlite3.Connection, owner: str, among: list[str] | None = None) -> dict[str, int]:
    query = "SELECT json_group_object(user, forgets) FROM forgotten WHERE owner = ?"
    if among is None:
        found = _row(db, query, owner)
    else:
        some = "AND user IN (SELECT value FROM json_each(?))"
        found = _row(db, f"{query} {some}", owner, json.dumps(among))
    return dict(json.loads(found[0])) if found else {}


def add_histories(db: sqlite3.Connection, owner: str, histories: Mapping[str, bytes]) -> None:
    _add_tables(db)
    for slots in _read_slots(db, owner, list(histories)):
        _write(db, owner, slots, {user: histories[user] for user in slots})


def add_marks(db: sqlite3.Connection, owner: str, marks: Mapping[str, int]) -> int:
    """Counts further forgets of these users, and returns the count of all."""
    _add_tables(db)
    add = "ON CONFLICT (owner, user) DO UPDATE SET forgets = forgets + excluded.forgets"
    rows = ((owner, *it) for it in marks.items())
    db.executemany(f"INSERT INTO forgotten VALUES (?, ?, ?) {add}", rows)
    count = _row(db, _USER, owner, "")[2] + sum(marks.values())
    db.execute("REPLACE INTO forgets VALUES (?, ?)", (owner, count))
    return int(count)


def clear_histories(db: sqlite3.Connection, owner: str) -> None:
    if _has_tables(db):
        _erase(db, "owner = ?", owner)
        for table in ("forgotten", "forgets"):
            db.execute(f"DELETE FROM {table} WHERE owner = ?", (owner,))


def _has_tables(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'forgets'").fetchall())


def _add_tables(db: sqlite3.Connection) -> None:
    if not _has_tables(db):
        for statement in _SCHEMA:
            db.execute(statement)


def _row(db: sqlite3.Connection, query: str, *parameters: object) -> Any:
    """Gives a query's only row, or `None` if the file has no tables for histories yet."""
    try:
        return db.execute(query, parameters).fetchall()[0]
    except sqlite3.OperationalError as error:
        if not str(error).startswith("no such table"):
            raise
        return None


def _erase(db: sqlite3.Connection, condition: str, *parameters: str) -> None:
    db.execute(_ERASE.format(condition), parameters)
    db.execute(f"DELETE FROM histories WHERE {condition}", parameters)


@cache
def _slots_query(users: int) -> str:
    slot = f"CAST(printf('%{_ID_DIGITS}d', slot) || history AS BLOB)"
    each = (f"(SELECT {slot} {_SLOTS} AND user = ?{at + 2})" for at in range(users))
    return f"SELECT {', '.join(each)}"


def _read_slots(
    db: sqlite3.Connection, owner: str, users: list[str]
) -> Iterator[dict[str, tuple[int, bytes]]]:
    """Yields some users' slots at a time, with their ids. A user who has none gets id 0."""
    for at in range(0, len(users), USERS_PER_STATEMENT):
        some = users[at : at + USERS_PER_STATEMENT]
        # Few sizes of statement, so that each is compiled once.
        size = 1 << (len(some) - 1).bit_length()
        found = _row(db, _slots_query(size), owner, *some, *[None] * (size - len(some)))
        slots = ((int(it[:_ID_DIGITS]), it[_ID_DIGITS:]) if it else (0, b"") for it in found)
        yield dict(zip(some, slots, strict=False))


def _write(
    db: sqlite3.Connection,
    owner: str,
    slots: dict[str, tuple[int, bytes]],
    histories: dict[str, bytes],
) -> None:
    written: dict[int, bytes] = {}
    moved: dict[str, bytes] = {}
    for user, (slot, old) in slots.items():
        if len(history := histories[user]) > len(old):
            size = SLOT_BYTES[bisect_left(SLOT_BYTES, len(history))]
            moved[user], history = history.ljust(size, b"\0"), b""
        if slot:
            written[slot] = history.ljust(len(old), b"\0")
    if moved:
        first = _row(db, "SELECT ifnull(max(id), 0) + 1 FROM history_slots")[0]
        written.update(enumerate(moved.values(), first))
        ids = json.dumps({user: slot for slot, user in enumerate(moved, first)})
        db.execute("REPLACE INTO histories SELECT ?, key, value FROM json_each(?)", (owner, ids))
    sizes = [*map(len, written.values())]
    places = [*zip(written, accumulate(chain([1], sizes)), sizes, strict=False)]
    db.execute(_WRITE_SLOTS, (b"".join(written.values()), json.dumps(places)))
