"""The log in the key sets' SQLite file."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from tonari._wire.rpcs.items import Written
from tonari_index.changes.log.records import (
    BYTES_PER_READ,
    REMEMBERED_WRITES,
    Head,
    PendingWrite,
    Reader,
)
from tonari_index.sets.sqlite_file import SqliteFile, has_all_tables

# Few enough that a writer does not wait long for the lock.
RECORDS_PER_TRIM = 200
# More than one, so that forgetting keeps up with writing.
WRITES_FORGOTTEN = 4


class SqliteLog:
    """An `ItemLog` for the processes of one machine."""

    is_remote = False

    def __init__(self, path: Path, owner: str) -> None:
        self.place, self._owner = str(path), owner
        self._file = SqliteFile(path, "the log of changes")

    def read(self, position: int) -> tuple[Head, list[bytes]]:
        return self._file.read(self._read, position) or (Head(), [])

    def append(self, write_id: str, prepare: Callable[[Reader], PendingWrite]) -> Written:
        with self._file.writing() as db:
            query = "SELECT items, position FROM item_writes WHERE owner = ? AND id = ?"
            if earlier := db.execute(query, (self._owner, write_id)).fetchall():
                return Written(*earlier[0])
            new, now = prepare(partial(self._read, db)), time.time()
            written = Written(new.items, new.after.position)
            if new.entry:
                record = self._owner, new.start, now, new.entry
                db.execute("INSERT INTO item_changes VALUES (?, ?, ?, ?)", record)
                self._write_head(db, new.after)
            if write_id:
                row = self._owner, write_id, now, *written
                db.execute("INSERT INTO item_writes VALUES (?, ?, ?, ?, ?)", row)
            oldest = f"SELECT rowid FROM item_writes ORDER BY rowid LIMIT {WRITES_FORGOTTEN}"
            query = f"DELETE FROM item_writes WHERE rowid IN ({oldest}) AND time < ?"
            db.execute(query, (now - REMEMBERED_WRITES,))
            return written

    def declare(self, version: str, most: int | None = None) -> Head | None:
        with self._file.writing() as db:
            head = self._head(db)._replace(version=version)
            if most is not None and head.position > most:
                return None
            self._write_head(db, head)
            return head

    def first_since(self, time: float) -> int | None:
        query = "SELECT min(start) FROM item_changes WHERE owner = ? AND time >= ?"
        own = self._owner, time
        found = self._file.read(lambda db: has_all_tables(db) and db.execute(query, own).fetchall())
        return found[0][0] if found else None

    def trim(self, position: int) -> None:
        some = "SELECT rowid FROM item_changes WHERE owner = ? AND start < ? ORDER BY start"
        query = f"DELETE FROM item_changes WHERE rowid IN ({some} LIMIT {RECORDS_PER_TRIM})"
        while True:
            with self._file.writing() as db:
                head = self._head(db)
                self._write_head(db, head._replace(trimmed=max(head.trimmed, position)))
                if not db.execute(query, (self._owner, position)).rowcount:
                    return

    def _head(self, db: sqlite3.Connection) -> Head:
        query = "SELECT id, version, position, stamp, trimmed FROM item_logs WHERE owner = ?"
        try:
            found = db.execute(query, (self._owner,)).fetchall()
        except sqlite3.OperationalError as error:
            # A file of format 1 may lack it, and asking beforehand would slow each query.
            if "no such table" not in str(error):
                raise
            return Head()
        return Head(*found[0]) if found else Head()

    def _write_head(self, db: sqlite3.Connection, head: Head) -> None:
        db.execute("REPLACE INTO item_logs VALUES (?, ?, ?, ?, ?, ?)", (self._owner, *head))

    def _read(self, db: sqlite3.Connection, position: int) -> tuple[Head, list[bytes]]:
        head, size = self._head(db), 0
        entries: list[bytes] = []
        if head.position > position:
            query = "SELECT entry FROM item_changes WHERE owner = ? AND start >= ? ORDER BY start"
            with closing(db.execute(query, (self._owner, position))) as found:
                for (entry,) in found:
                    entries.append(entry)
                    if (size := size + len(entry)) > BYTES_PER_READ:
                        break
        return head, entries
