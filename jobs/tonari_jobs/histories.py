"""Users' histories, from a table with a row for each event or a list for each user."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from tonari.errors import quote
from tonari_sources.errors import SourceError
from tonari_sources.events.reading import read_events
from tonari_sources.events.table import EventTable
from tonari_sources.float_keys import Known, misspelt

Skip: TypeAlias = Callable[[str], None]
"""A function that is told of a row that has no user or no key, and so is nobody's event."""

# Where a user has had a key more than once, the highest weight counts.
_DISTINCT = "SELECT user, key, max(weight) FROM events {} GROUP BY user, key ORDER BY user, "
_BY_TIME = "max(time), max(rowid)"


class History(NamedTuple):
    """The distinct keys that one user has had."""

    user: str
    keys: Sequence[str] = ()
    weights: Sequence[float] = ()
    """There is a weight for each key, or there are none, and then all are 1."""

    def inputs(self, as_user: bool) -> tuple[list[tuple[str, float]], Sequence[str]]:
        """The positives of this user's query, and the keys that it only excludes."""
        if as_user:
            return [], self.keys
        if not self.weights:
            return [(key, 1.0) for key in self.keys], ()
        weighed = list(zip(self.keys, self.weights, strict=True))
        return [it for it in weighed if it[1]], [key for key, weight in weighed if not weight]


class Histories:
    """A table's histories, in the order of the users' names.

    If the table is `timed`, each one's keys come oldest first.
    """

    def __init__(self, db: sqlite3.Connection, is_timed: bool) -> None:
        self._db, self._distinct = db, _DISTINCT + (_BY_TIME if is_timed else "key")

    @property
    def users(self) -> int:
        [(users,)] = self._db.execute("SELECT count(DISTINCT user) FROM events")
        return int(users)

    def __iter__(self) -> Iterator[History]:
        return _grouped(self._db.execute(self._distinct.format("")))

    def keys(self) -> Iterator[str]:
        """Yields the key of every event, so a key may come several times."""
        return (key for (key,) in self._db.execute("SELECT key FROM events"))

    def respell(self, column: Literal["user", "key"], known: Known) -> None:
        """Reads `2.0` as `2`, where only that is `known`."""
        some = f"SELECT DISTINCT {column} FROM events WHERE {column} GLOB '*[.+]*'"
        if wholes := dict(misspelt((name for (name,) in self._db.execute(some)), known)):
            self._db.create_function("whole", 1, wholes.get)
            self._db.execute(
                f"UPDATE events SET {column} = whole({column}) WHERE whole({column}) IS NOT NULL"
            )

    def remove(self, users: list[str]) -> None:
        self._db.executemany("DELETE FROM events WHERE user = ?", zip(users))

    def of(self, user: str) -> History:
        """Returns the user's history, which is empty if the table lacks that user."""
        events = self._db.execute(self._distinct.format("WHERE user = ?"), [user])
        return next(_grouped(events), History(user))

    def claim(self, user: str) -> History:
        """Returns the user's history, and leaves that user out of `unclaimed`."""
        self._db.execute("INSERT INTO claimed VALUES (?)", [user])
        return self.of(user)

    def unclaimed(self) -> Iterator[str]:
        others = "SELECT DISTINCT user FROM events WHERE user NOT IN claimed ORDER BY user"
        return (user for (user,) in self._db.execute(others))


@contextmanager
def read_histories(
    table: EventTable | None, skip: Skip, counted_only: bool = False
) -> Iterator[Histories]:
    """A row that does not count, such as a return, gets the weight 0, unless `counted_only`."""
    # A user's events may lie anywhere in a table larger than memory. A nameless database is a
    # temporary file, which SQLite sorts on disk.
    try:
        with closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE events (user TEXT, key TEXT, weight REAL, time REAL)")
            db.execute("CREATE TABLE claimed (user TEXT)")
            events = _rows(table, skip, counted_only) if table else ()
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", events)
            db.execute("CREATE INDEX by_user ON events (user, key, weight)")
            yield Histories(db, bool(table and table.timed))
    except sqlite3.OperationalError as error:
        raise SourceError(
            f"Cannot sort the histories in a temporary file: {error}. "
            f"Set TMPDIR to a folder with room for them."
        ) from None


def _rows(table: EventTable, skip: Skip, counted_only: bool) -> Iterator[tuple[Any, ...]]:
    for events in read_events(table):
        users, keys = events.users.to_pylist(), events.keys.to_pylist()
        numbers = (
            repeat(None) if it is None else it.tolist() for it in (events.weights, events.times)
        )
        for at, row in enumerate(zip(users, keys, *numbers, strict=False)):
            if row[0] is None or row[1] is None:
                empty = table.columns.user if row[0] is None else table.columns.key
                skip(f"{table.place(events.rows[at])}: {quote(empty)} is empty.")
            elif not (counted_only and row[2] == 0):
                yield row


def _grouped(events: Iterator[Any]) -> Iterator[History]:
    for user, some in groupby(events, itemgetter(0)):
        _, keys, weights = zip(*some, strict=True)
        yield History(user, keys, () if weights[0] is None else weights)
