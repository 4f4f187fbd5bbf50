"""A table of distinct strings, in mapped files: keys and their aliases, or attribute values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tonari_index.format.entities import stored_spelling
from tonari_index.format.files import Files
from tonari_index.native import kernel
from tonari_index.native.kernel import KEY_END, Bitmap, Rows, Struct
from tonari_index.text.word_starts import Texts

# With at least a third of the buckets empty, a look-up seldom leaves its first cache line.
BUCKETS_PER_ENTRY = 1.5
ENTRIES_PER_WRITE = 100_000
_PARTS = "text", "starts", "slots", "aliases"


class KeyLookup(Protocol):
    """Keys to rows and back, whether in one table or in several shards'."""

    count: int

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]: ...
    def keys_of(self, rows: Rows) -> list[str]: ...


class Keys(ABC):
    """A `KeyLookup` over a `KeyMap` of native/binding/binding.h."""

    count: int
    struct: Struct

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]:
        """Gives the row of each key or alias, -1 for an unknown one; and how many were unknown."""
        rows = np.empty(len(keys), np.int32)
        listed = keys if type(keys) is list else list(keys)
        return rows, kernel.native.find_rows(self.struct, listed, rows)

    def keys_of(self, rows: Rows) -> list[str]:
        keys: list[str] = kernel.native.keys_of(self.struct, rows)
        return keys

    @abstractmethod
    def starting(self, spellings: tuple[str, str], limit: int) -> Rows:
        """`spellings` are a prefix as it was typed, and as `stored_spelling` may give it."""

    @abstractmethod
    def tables(self) -> list[Texts]:
        """Gives every row's key, in order, even if the row is deleted."""


class KeyTable(Keys):
    """The strings in a version's files. `respell` gives the stored form of one with a space."""

    def __init__(
        self, files: Files, name: str, respell: Callable[[str], str] | None = None
    ) -> None:
        text, starts, buckets, alias_rows = (files.array(f"{name}.{it}.npy") for it in _PARTS)
        self.text, self.starts, self._alias_rows = text, starts, alias_rows
        self.count, self.has_aliases = len(starts) - 1 - len(alias_rows), len(alias_rows) > 0
        self.table = _table(text, starts, buckets, alias_rows)
        self.struct = Struct("KeyMap", table=self.table, respell=respell)

    def starting(self, spellings: tuple[str, str], limit: int, among: Bitmap | None = None) -> Rows:
        """It scans, which in the kernel is quick enough, and needs no sorted copy of the keys."""
        prefix, other = (it.encode() for it in spellings)
        assert len(prefix) == len(other)
        rows = np.empty(min(limit, self.count), np.int32)
        return rows[: kernel.native.find_starting(self.table, prefix, other, among, rows)]

    def tables(self) -> list[Texts]:
        return [self]

    def aliases(self) -> dict[str, int]:
        """Gives each alias with its row."""
        entries = np.arange(self.count, len(self.starts) - 1, dtype=np.int32)
        return dict(zip(self.keys_of(entries), self._alias_rows.tolist(), strict=True))

    def text_bytes(self, rows: Rows) -> int:
        return sum((self.starts[1:].take(rows) - self.starts.take(rows)).tolist())


def write_key_table(
    folder: Path, name: str, keys: Iterable[str], aliases: dict[str, int] | None = None
) -> None:
    """`aliases` gives the row of each further string."""
    aliases = aliases or {}
    text, entries = bytearray(), chain(keys, aliases)
    while some := list(islice(entries, ENTRIES_PER_WRITE)):
        text += KEY_END.join(map(str.encode, some)) + KEY_END
    data = np.frombuffer(text, np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(data == KEY_END[0]) + 1]).astype(np.uint64)
    buckets = np.zeros(1 << int(len(starts) * BUCKETS_PER_ENTRY).bit_length(), np.uint64)
    arrays: Any = data, starts, buckets, np.fromiter(aliases.values(), np.int32, len(aliases))
    kernel.native.fill_buckets(_table(*arrays), len(starts) - 1, buckets)
    for part, array in zip(_PARTS, arrays, strict=True):
        np.save(folder / f"{name}.{part}.npy", array)


def _table(text: Any, starts: Any, buckets: Any, alias_rows: Rows) -> Struct:
    return Struct(
        "Keys",
        text=text,
        starts=starts,
        buckets=buckets,
        alias_rows=alias_rows,
        bucket_mask=len(buckets) - 1,
        rows=len(starts) - 1 - len(alias_rows),
    )


class ItemKeys(KeyTable):
    """The keys of an index, which also answer to their other spellings."""

    def __init__(self, files: Files, name: str) -> None:
        super().__init__(files, name, stored_spelling)
