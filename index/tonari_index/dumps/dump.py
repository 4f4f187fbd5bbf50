"""What it means to read all that a store holds of an index, and to load that into another."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeAlias

from tonari_index.changes.log.records import Head

# Few enough that the other indexes in a store do not wait long.
KEYS_PER_WRITE = 50_000

Members: TypeAlias = list[tuple[str, float]]
"""A set's keys, oldest first, each with the time at which it expires, or 0."""


class LogEntry(NamedTuple):
    """An encoded record of the log, with where it starts and when it was written."""

    start: int
    time: float
    data: bytes


class Dump(Protocol):
    """An index's key sets and log, as of one moment, though they are being written to."""

    def freeze(self) -> Head:
        """Makes the present that moment. Only the first call may take long."""

    def sets(self) -> Iterator[tuple[str, Members]]:
        """Yields each set by name, with any keys that have expired but are still stored."""

    def entries(self, position: int) -> list[LogEntry]:
        """Gives the first few from a position on. Some may be later than the moment."""


class Dumper(Protocol):
    """Each method raises `SetStoreError` if the store cannot be used."""

    def dumping(self) -> AbstractContextManager[Dump]: ...

    def add_sets(self, sets: list[tuple[str, Members]]) -> None:
        """Stores sets that the index lacks. Nothing may use the index meanwhile."""

    def add_entries(self, entries: list[LogEntry]) -> None: ...

    def set_head(self, head: Head) -> None: ...

    def clear(self) -> None:
        """Removes the index's sets and log."""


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
