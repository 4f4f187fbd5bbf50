"""The log in the key sets' SQLite file."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import accumulate, takewhile

from tonari._wire.rpcs.items import Written
from tonari_index.changes.log.records import (
    BYTES_PER_READ,
    MAX_HOLD,
    REMEMBERED_WRITES,
    Entries,
    Head,
    PendingWrite,
    Reader,
)
from tonari_index.sets.sqlite import SqliteStore
from tonari_index.sets.sqlite_file import SqliteFile, has_all_tables
from tonari_index.sets.store import SetStore

# Few enough that a writer does not wait long for the lock.
RECORDS_PER_TRIM, BYTES_PER_TRIM = 1_000, 16 << 20
RECORDS_MEASURED = 10_000
REFILLING_SECONDS, QUIET_SECONDS = 30.0, 3.0
# Writers take the pages that were freed last, so others could keep their text for ever.
ERASED_EVERY = 600
# More than one, so that forgetting keeps up with writing.
WRITES_FORGOTTEN = 4


class SqliteLog:
    """An `ItemLog` for the processes of one machine."""

    is_remote = False

    def __init__(self, store: SqliteStore) -> None:
        self.store: SetStore = store
        self.place, self._owner = str(store.path), store.owner
        # A write that holds the log has a row under this owner, with the time at which that ends.
        self._holder = f"{store.owner}/hold"
        self._file = SqliteFile(store.path, "the log of changes")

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
                self.write_head(db, new.after)
            if write_id:
                row = self._owner, write_id, now, written.items, written.position
                db.execute("INSERT INTO item_writes VALUES (?, ?, ?, ?, ?)", row)
                query = "DELETE FROM item_writes WHERE owner = ? AND id = ?"
                db.execute(query, (self._holder, write_id))
            oldest = f"SELECT rowid FROM item_writes ORDER BY rowid LIMIT {WRITES_FORGOTTEN}"
            query = f"DELETE FROM item_writes WHERE rowid IN ({oldest}) AND time < ?"
            db.execute(query, (now - REMEMBERED_WRITES,))
            return written

    def hold(self, write_id: str, seconds: float) -> None:
        with self._file.writing() as db:
            if not self._is_held(db, write_id):
                db.execute("DELETE FROM item_writes WHERE owner = ?", (self._holder,))
                row = self._holder, write_id, time.time() + seconds
                db.execute("INSERT INTO item_writes VALUES (?, ?, ?, 0, 0)", row)

    def is_held_against(self, write_id: str) -> bool:
        return bool(self._file.read(lambda db: has_all_tables(db) and self._is_held(db, write_id)))

    def _is_held(self, db: sqlite3.Connection, write_id: str) -> bool:
        # The upper bound is for a clock that was set back.
        query = "SELECT 1 FROM item_writes WHERE owner = ? AND id != ? AND time BETWEEN ? AND ?"
        now = time.time()
        return bool(db.execute(query, (self._holder, write_id, now, now + MAX_HOLD)).fetchall())

    def rewrite(self, before: Head, after: Head, entries: Entries, restarts: bool) -> bool:
        with self._file.writing() as db:
            if (head := self.head_in(db)).stamp != before.stamp or head.id != before.id:
                return False
            if restarts:
                db.execute("DELETE FROM item_changes WHERE owner = ?", (self._owner,))
            records = ((self._owner, start, time.time(), entry) for start, entry in entries)
            db.executemany("INSERT INTO item_changes VALUES (?, ?, ?, ?)", records)
            self.write_head(db, after if restarts else after._replace(trimmed=head.trimmed))
            return True

    def remains(self, position: int) -> list[bytes]:
        return self._file.read(lambda db: has_all_tables(db) and self._entries(db, position)) or []

    def declare(self, version: str, most: int | None = None) -> Head | None:
        with self._file.writing() as db:
            head = self.head_in(db)._replace(version=version)
            if most is not None and head.position > most:
                return None
            self.write_head(db, head)
            return head

    def first_since(self, time: float) -> int | None:
        query = "SELECT min(start) FROM item_changes WHERE owner = ? AND time >= ?"
        own = self._owner, time
        found = self._file.read(lambda db: has_all_tables(db) and db.execute(query, own).fetchall())
        return found[0][0] if found else None

    def first_within(self, size: int) -> int:
        return self._file.read(self._first_within, size) or 0

    def trim(self, position: int, lazily: bool = False) -> bool:
        periods: set[float] = set()
        while times := self._drop_some(position):
            periods.update(it // ERASED_EVERY for it in times)
        if lazily and len(periods) < 2 and self._file.read(self._will_be_refilled):
            return False
        return self._file.erase_free_pages()

    def _drop_some(self, position: int) -> list[float]:
        """Gives the times of the records that it dropped, and of the one after them."""
        query = "SELECT start, time, length(entry) FROM item_changes WHERE owner = ? ORDER BY start"
        with self._file.writing() as db:
            if (head := self.head_in(db)).trimmed < position:
                self.write_head(db, head._replace(trimmed=position))
            first = db.execute(f"{query} LIMIT {RECORDS_PER_TRIM}", (self._owner,)).fetchall()
            sizes = accumulate(size for start, _, size in first if start < position)
            if not (count := len([it for it in (0, *sizes)[:-1] if it < BYTES_PER_TRIM])):
                return []
            query = "DELETE FROM item_changes WHERE owner = ? AND start <= ?"
            db.execute(query, (self._owner, first[count - 1][0]))
            return [when for _, when, _ in first[: count + 1]]

    def _will_be_refilled(self, db: sqlite3.Connection) -> bool:
        """Says whether writers are logging so fast that they will soon have used the free pages."""
        query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        [(free,)], now = db.execute(query).fetchall(), time.time()
        query = "SELECT time, length(entry) FROM item_changes ORDER BY rowid DESC"
        with closing(db.execute(query)) as latest:
            recent = list(takewhile(lambda it: it[0] > now - REFILLING_SECONDS, latest))
        is_busy = bool(recent) and recent[0][0] > now - QUIET_SECONDS
        # A log that is kept short holds little of what was lately written.
        return is_busy and free <= 2 * sum(size for _, size in recent)

    def _first_within(self, db: sqlite3.Connection, size: int) -> int:
        """Adds up the records' sizes from the end. Of very many, it looks at a sample."""
        with db:
            db.execute("BEGIN")
            if not (start := self.head_in(db).position):
                return 0
            end = "SELECT rowid FROM item_changes WHERE owner = ?1 ORDER BY start {} LIMIT 1"
            query = f"SELECT ({end.format('ASC')}), ({end.format('DESC')})"
            [(first, last)] = db.execute(query, (self._owner,)).fetchall()
            step = ((last or 0) - (first or 0)) // RECORDS_MEASURED + 1
            # Uneven steps, since indexes that share the file may write by turns.
            query = """
            WITH RECURSIVE sample(id) AS (
                SELECT :last UNION ALL
                SELECT max(id - 1 - abs(random() % (2 * :step - 1)), :first) FROM sample
                WHERE id > :first)
            SELECT start, length(entry) FROM sample CROSS JOIN item_changes
            ON item_changes.rowid = id WHERE owner = :owner
            """
            given = {"first": first, "last": last, "step": step, "owner": self._owner}
            for earlier, length in db.execute(query, given).fetchall():
                if (size := size - length * step) < 0:
                    break
                start = earlier
            return start

    def head_in(self, db: sqlite3.Connection) -> Head:
        query = "SELECT id, version, position, stamp, trimmed FROM item_logs WHERE owner = ?"
        try:
            found = db.execute(query, (self._owner,)).fetchall()
        except sqlite3.OperationalError as error:
            # A file of format 1 may lack it, and asking beforehand would slow each query.
            if "no such table" not in str(error):
                raise
            return Head()
        return Head(*found[0]) if found else Head()

    def write_head(self, db: sqlite3.Connection, head: Head) -> None:
        db.execute("REPLACE INTO item_logs VALUES (?, ?, ?, ?, ?, ?)", (self._owner, *head))

    def _read(self, db: sqlite3.Connection, position: int) -> tuple[Head, list[bytes]]:
        head = self.head_in(db)
        return head, self._entries(db, position) if head.position > position else []

    def _entries(self, db: sqlite3.Connection, position: int) -> list[bytes]:
        query = "SELECT entry FROM item_changes WHERE owner = ? AND start >= ? ORDER BY start"
        entries, size = [], 0
        with closing(db.execute(query, (self._owner, position))) as found:
            for (entry,) in found:
                entries.append(entry)
                if (size := size + len(entry)) > BYTES_PER_READ:
                    break
        return entries
