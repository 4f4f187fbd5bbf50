"""What it means to read all that a store holds of an index, and to load that into another."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import NamedTuple, Protocol, TypeAlias

from tonari_index.changes.log.records import Head

# Few enough that the other indexes in a store do not wait long.
KEYS_PER_WRITE, USERS_PER_WRITE = 50_000, 500

Members: TypeAlias = list[tuple[str, float]]
"""A set's keys, oldest first, each with the time at which it expires, or 0."""


class LogEntry(NamedTuple):
    """An encoded record of the log, with where it starts and when it was written."""

    start: int
    time: float
    data: bytes


class Dump(Protocol):
    """An index's key sets, histories and log, as of one moment, though they are written to."""

    def freeze(self) -> Head:
        """Makes the present that moment. Only the first call may take long."""

    def sets(self) -> Iterator[tuple[str, Members]]:
        """Yields each set by name, with any keys that have expired but are still stored."""

    def histories(self) -> Iterator[tuple[str, bytes]]:
        """Yields each user's digest and stored history, in the order of the digests."""

    def marks(self) -> dict[str, int]:
        """Says how often each forgotten user has been forgotten, by digest."""

    def entries(self, position: int) -> list[LogEntry]:
        """Gives the first few from a position on. Some may be later than the moment."""


class Dumper(Protocol):
    """Each method raises `SetStoreError` if the store cannot be used."""

    def dumping(self) -> AbstractContextManager[Dump]: ...

    def add_sets(self, sets: list[tuple[str, Members]]) -> None:
        """Stores sets that the index lacks. Nothing may use the index meanwhile."""

    def add_histories(self, histories: dict[str, bytes]) -> None: ...

    def add_marks(self, marks: dict[str, int]) -> None: ...

    def add_entries(self, entries: list[LogEntry]) -> None: ...

    def set_head(self, head: Head) -> None: ...

    def erase_histories(self) -> None:
        """Erases the recorded events in a store that the index has left."""

    def clear(self) -> None:
        """Removes the index's sets, histories and log."""


def has_users(dump: Dump) -> bool:
    return bool(next(dump.histories(), None) or dump.marks())


def load_users(
    dumper: Dumper, histories: Iterator[tuple[str, bytes]], marks: dict[str, int]
) -> None:
    """Stores the histories and the marks of forgotten users, a few at a time."""
    left = iter(marks.items())
    while some_marks := dict(islice(left, USERS_PER_WRITE)):
        dumper.add_marks(some_marks)
    while some := dict(islice(histories, USERS_PER_WRITE)):
        dumper.add_histories(some)


def unexpired(sets: Iterable[tuple[str, Members]], now: float) -> Iterator[tuple[str, Members]]:
    """Leaves out the keys that have expired. A set ends with its last key's expiry."""
    for name, members in sets:
        left = [it for it in members if not 0 < it[1] <= now]
        if left or not members:
            yield name, left


def load_sets(dumper: Dumper, sets: Iterable[tuple[str, Members]]) -> None:
    """Stores the sets a few at a time, without the keys that have expired."""
    some: list[tuple[str, Members]] = []
    size = 0
    for name, members in unexpired(sets, time.time()):
        some.append((name, members))
        if (size := size + len(members) + 1) >= KEYS_PER_WRITE:
            dumper.add_sets(some)
            some, size = [], 0
    if some:
        dumper.add_sets(some)
