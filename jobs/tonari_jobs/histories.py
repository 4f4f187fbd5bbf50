"""Users' histories, from a table with a row for each event or a list for each user."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from tonari_jobs.events import HistoryTable, Skip, read_events
from tonari_sources.errors import SourceError
from tonari_sources.float_keys import Known, refuse_floats

# Where a user has had a key more than once, the highest weight counts.
_DISTINCT = "SELECT user, key, max(weight) FROM events {} GROUP BY user, key ORDER BY user, key"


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
    """A table's histories, in the order of the users' names."""

    def __init__(self, db: sqlite3.Connection, place: Callable[[int], str]) -> None:
        self._db, self._place = db, place
        [(users,)] = db.execute("SELECT count(DISTINCT user) FROM events")
        self.users: int = users

    def __iter__(self) -> Iterator[History]:
        return _grouped(self._db.execute(_DISTINCT.format("")))

    def keys(self) -> Iterator[str]:
        """Yields the key of every event, so a key may come several times."""
        return (key for (key,) in self._db.execute("SELECT key FROM events"))

    def has(self, users: list[str]) -> list[bool]:
        one = "SELECT 1 FROM events WHERE user = ? LIMIT 1"
        return [self._db.execute(one, [user]).fetchone() is not None for user in users]

    def check_spelling(self, column: Literal["user", "key"], known: Known, owner: str) -> None:
        """Refuses `2.0` where `owner` has only `2`."""

        def place(name: str) -> str:
            [(row,)] = self._db.execute(f"SELECT min(row) FROM events WHERE {column} = ?", [name])
            return self._place(row)

        some = f"SELECT DISTINCT {column} FROM events WHERE {column} GLOB '*[.+]*'"
        refuse_floats((name for (name,) in self._db.execute(some)), known, owner, place)

    def of(self, user: str) -> History:
        """Returns the user's history, which is empty if the table lacks that user."""
        events = self._db.execute(_DISTINCT.format("WHERE user = ?"), [user])
        return next(_grouped(events), History(user))

    def claim(self, user: str) -> History:
        """Returns the user's history, and leaves that user out of `unclaimed`."""
        self._db.execute("INSERT INTO claimed VALUES (?)", [user])
        return self.of(user)

    def unclaimed(self) -> Iterator[str]:
        others = "SELECT DISTINCT user FROM events WHERE user NOT IN claimed ORDER BY user"
        return (user for (user,) in self._db.execute(others))


@contextmanager
def read_histories(table: HistoryTable | None, skip: Skip) -> Iterator[Histories]:
    # A user's events may lie anywhere in a table larger than memory. A nameless database is a
    # temporary file, which SQLite sorts on disk.
    try:
        with closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE events (row INTEGER, user TEXT, key TEXT, weight REAL)")
            db.execute("CREATE TABLE claimed (user TEXT)")
            events = read_events(table, skip) if table else ()
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", events)
            db.execute("CREATE INDEX by_user ON events (user, key, weight)")
            yield Histories(db, table.place if table else str)
    except sqlite3.OperationalError as error:
        raise SourceError(
            f"Cannot sort the histories in a temporary file: {error}. "
            f"Set TMPDIR to a folder with room for them."
        ) from None


def _grouped(events: Iterator[Any]) -> Iterator[History]:
    for user, some in groupby(events, itemgetter(0)):
        _, keys, weights = zip(*some, strict=True)
        yield History(user, keys, () if weights[0] is None else weights)
