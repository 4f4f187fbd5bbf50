"""Dumps of an SQLite file, in which one transaction is one moment."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from tonari.errors import SetStoreError
from tonari_index.changes.log.records import BYTES_PER_READ, Head
from tonari_index.changes.log.sqlite import SqliteLog
from tonari_index.dumps.dump import LogEntry, Members
from tonari_index.format.files import FileState, stat_of
from tonari_index.sets.histories.sqlite import (
    add_histories,
    add_marks,
    clear_histories,
    histories_in,
    marks_in,
)
from tonari_index.sets.sqlite import SqliteStore, add_set
from tonari_index.sets.sqlite_file import SqliteFile

_HOLDS = "the key sets and changes"


class SqliteDump:
    """A `Dump` by a connection of its own. A file that does not exist yet holds nothing."""

    def __init__(self, store: SqliteStore) -> None:
        self._file, self._owner = SqliteFile(store.path, _HOLDS), store.owner
        self._log = SqliteLog(store)
        self._db: sqlite3.Connection | None = None
        self._path = store.path.resolve()
        self._unguarded: FileState | None = None

    def freeze(self) -> Head:
        self.close()
        before, self._db = stat_of(self._path), self._file.open_reader()
        # Where SQLite may not make its log, it cannot keep a writer with more rights away.
        self._unguarded = None if stat_of(f"{self._path}-wal") else before
        if not self._db:
            return Head()
        with self._file.explaining():
            self._db.execute("BEGIN")
            # The moment is that of the transaction's first read.
            return self._log.head_in(self._db)

    def sets(self) -> Iterator[tuple[str, Members]]:
        # A file of format 1 may have no ages.
        is_aged = self._rows("SELECT 1 FROM sqlite_master WHERE name = 'ages'")
        aged = "ifnull(added, 0), key, ifnull(expires, 0) FROM members LEFT JOIN ages"
        columns = f"{aged} USING (set_id, key)" if is_aged else "0, key, 0 FROM members"
        query = "SELECT id, name FROM sets WHERE owner = ? ORDER BY name"
        for set_id, name in self._rows(query, self._owner):
            found = sorted(self._rows(f"SELECT {columns} WHERE set_id = ?", set_id))
            yield name, [(key, expires) for _, key, expires in found]
        self._check_unchanged()

    def histories(self) -> Iterator[tuple[str, bytes]]:
        with self._file.explaining():
            yield from histories_in(self._db, self._owner) if self._db else ()
        self._check_unchanged()

    def marks(self) -> dict[str, int]:
        with self._file.explaining():
            marks = marks_in(self._db, self._owner) if self._db else {}
        self._check_unchanged()
        return marks

    def entries(self, position: int) -> list[LogEntry]:
        assert self._db
        query = "SELECT start, time, entry FROM item_changes WHERE owner = ? AND start >= ?"
        found, size = [], 0
        with self._file.explaining():
            rows = self._db.execute(f"{query} ORDER BY start", (self._owner, position))
            with closing(rows):
                for row in rows:
                    found.append(LogEntry(*row))
                    if (size := size + len(found[-1].data)) > BYTES_PER_READ:
                        break
        return found

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _check_unchanged(self) -> None:
        if self._unguarded not in (None, stat_of(self._path)):
            raise SetStoreError(
                f"{self._path} was changed while it was being read. Back up again, as a user who "
                f"may write there."
            )

    def _rows(self, query: str, *parameters: object) -> list[Any]:
        with self._file.explaining():
            return self._db.execute(query, parameters).fetchall() if self._db else []


class SqliteDumper:
    """A `Dumper` for an SQLite file, which other indexes may be using."""

    def __init__(self, store: SqliteStore) -> None:
        self._store, self._owner, self._file = store, store.owner, SqliteFile(store.path, _HOLDS)

    @contextmanager
    def dumping(self) -> Iterator[SqliteDump]:
        with closing(SqliteDump(self._store)) as dump:
            yield dump

    def add_sets(self, sets: list[tuple[str, Members]]) -> None:
        with self._file.writing() as db:
            for name, members in sets:
                add_set(db, self._owner, name, members)

    def add_histories(self, histories: dict[str, bytes]) -> None:
        with self._file.writing() as db:
            add_histories(db, self._owner, histories)

    def add_marks(self, marks: dict[str, int]) -> None:
        with self._file.writing() as db:
            add_marks(db, self._owner, marks)

    def add_entries(self, entries: list[LogEntry]) -> None:
        with self._file.writing() as db:
            rows = ((self._owner, *it) for it in entries)
            db.executemany("INSERT INTO item_changes VALUES (?, ?, ?, ?)", rows)

    def set_head(self, head: Head) -> None:
        with self._file.writing() as db:
            SqliteLog(self._store).write_head(db, head)

    def erase_histories(self) -> None:
        with self._file.writing() as db:
            clear_histories(db, self._owner)
        self._file.erase_log()

    def clear(self) -> None:
        if not self._store.path.exists():
            return
        with self._file.writing() as db:
            clear_histories(db, self._owner)
            own = "SELECT id FROM sets WHERE owner = ?"
            for table in ("members", "ages", "log"):
                db.execute(f"DELETE FROM {table} WHERE set_id IN ({own})", (self._owner,))
            marks = db.execute("SELECT name FROM sqlite_master WHERE name = 'marks'").fetchone()
            for table in ("sets", "item_logs", "item_changes", "item_writes", *(marks or ())):
                db.execute(f"DELETE FROM {table} WHERE owner = ?", (self._owner,))
