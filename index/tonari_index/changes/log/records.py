"""What a log holds, and what it offers. A position counts changed items, not calls."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from tonari._core.items import ItemChange
from tonari._wire.rpcs.items import Written
from tonari.errors import NewerFormatError
from tonari_index.sets.store import SetStore

FORMAT = 2
"""The format that is written. A record of format 1 lacks the types and the space."""
REMEMBERED_WRITES = 3_600
"""For so many seconds, a write that is sent again is not made again."""
MAX_HOLD = 20.0
"""For at most so many seconds, a write that others keep overtaking may make them wait."""
BYTES_PER_READ = 4 << 20
_LATER_FIELDS = "declared", "forgotten", "space"
END = 2**62
"""A position past any log's end, from which a read gives only the head."""


class Head(NamedTuple):
    """The state of a log."""

    id: str = ""
    """The log's identity, which is empty where there is no log."""
    version: str = ""
    """The build that may write to it."""
    position: int = 0
    stamp: str = ""
    """Its last record's stamp. A position alone would repeat after a backup was restored."""
    trimmed: int = 0
    """Where its first record starts."""


class Record(NamedTuple):
    """One write, with its keys as the index spells them and the version that it was made on."""

    start: int
    follows: str
    stamp: str
    change: ItemChange
    size: int = 0
    """Its bytes in the log, if it was read from there."""

    @property
    def end(self) -> int:
        return self.start + len(self.change.keys)

    def encode(self) -> bytes:
        action, keys, vectors, attributes, version, _, declared, forgotten, *_ = self.change
        fields = [FORMAT, *self[:3], action, keys, attributes, version, dict(declared), forgotten]
        fields.append(self.change.space)
        values = b"" if vectors is None else vectors.astype("<f4", copy=False).tobytes()
        return json.dumps(fields, ensure_ascii=False).encode() + b"\n" + values

    @classmethod
    def decode(cls, entry: bytes) -> Self:
        cut = entry.index(b"\n")
        format, *fields = json.loads(entry[:cut])
        if format > FORMAT:
            raise NewerFormatError("A later Tonari has changed this index's items. Upgrade Tonari.")
        start, follows, stamp, action, keys, attributes, version, *later = fields
        values = np.frombuffer(entry[cut + 1 :], "<f4")
        vectors = values.reshape(len(keys), -1) if action == "upsert" else None
        change = ItemChange(action, keys, vectors, attributes, version)
        change = change._replace(**dict(zip(_LATER_FIELDS, later, strict=False)))
        return cls(start, follows, stamp, change, len(entry))


Entries: TypeAlias = Sequence[tuple[int, bytes]]
"""Encoded records, each with its start."""
Reader: TypeAlias = Callable[[int], tuple[Head, list[bytes]]]
"""Gives the head, and the first few entries from a position on."""


class PendingWrite(NamedTuple):
    """A write that has been checked against a log as it stood."""

    before: Head
    after: Head
    entry: bytes
    """The encoded record, which is empty for a write that changes nothing."""
    start: int
    items: int


class ItemLog(Protocol):
    """Each method raises `SetStoreError` if the store cannot be used. Threads may share one."""

    store: SetStore
    place: str
    is_remote: bool
    """Whether asking it costs too much to do for each query."""

    def read(self, position: int) -> tuple[Head, list[bytes]]: ...

    def append(self, write_id: str, prepare: Callable[[Reader], PendingWrite]) -> Written:
        """Appends atomically and durably. No other write follows what `prepare` last read."""

    def hold(self, write_id: str, seconds: float) -> None:
        """Asks other writers to wait until that write is made, unless one has asked already."""

    def is_held_against(self, write_id: str) -> bool:
        """Says whether another write has asked this one to wait."""

    def rewrite(self, before: Head, after: Head, entries: Entries, restarts: bool) -> bool:
        """Appends `entries`, or `restarts` with only those. Refuses if the head is not `before`."""

    def remains(self, position: int) -> list[bytes]:
        """Gives the first few entries from a position on, even if the head is lost."""

    def declare(self, version: str, most: int | None = None) -> Head | None:
        """Lets only this build write from now on. `None` if the log has gone past `most`."""

    def first_since(self, time: float) -> int | None:
        """Finds where the first record of that time or later starts, if there is one."""

    def first_within(self, size: int) -> int:
        """Finds the earliest position from which the records take at most about `size` bytes."""

    def trim(self, position: int, lazily: bool = False) -> bool:
        """Drops the records that start before it, and says whether their bytes have left the store.

        With `lazily`, their room is left to writers that are about to fill it, which saves writing
        it twice. If the answer is no, call again later, with any position.
        """
