"""A table of distinct strings, in mapped files: keys and their aliases, or attribute values."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tonari_index.format.entities import may_hold_entity, stored_spelling
from tonari_index.format.files import Files
from tonari_index.native import kernel
from tonari_index.native.kernel import KEY_END, Bitmap, Rows

# With at least a third of the slots empty, a look-up seldom leaves its first cache line.
SLOTS_PER_ENTRY = 1.5
ENTRIES_PER_WRITE = 100_000


class KeyLookup(Protocol):
    """Keys to rows and back, whether in one table or in several shards'."""

    count: int

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]: ...
    def spell(self, rows: Rows) -> list[str]: ...


class SearchableKeys(KeyLookup, Protocol):
    """Keys that can also be found by how they start."""

    def starting(self, spellings: tuple[str, str], limit: int) -> Rows:
        """`spellings` are a prefix as it was typed, and as `stored_spelling` may give it."""
        ...


class KeyTable:
    """Finds a string's row, and a row's string."""

    def __init__(self, files: Files, name: str) -> None:
        starts, slots = files.array(f"{name}.starts.npy"), files.array(f"{name}.slots.npy")
        alias_rows = files.array(f"{name}.aliases.npy")
        self.count = len(starts) - 1 - len(alias_rows)
        self.has_aliases, self._starts, self._alias_rows = len(alias_rows) > 0, starts, alias_rows
        self.struct = kernel.Struct(
            "Keys",
            text=files.array(f"{name}.text.npy"),
            starts=starts,
            slots=slots,
            alias_rows=alias_rows,
            slot_mask=len(slots) - 1,
            rows=self.count,
        )

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]:
        """The row of each key or alias, -1 for an unknown one; and how many were unknown."""
        return kernel.find_rows(self.struct, keys)

    def spell(self, rows: Rows) -> list[str]:
        return kernel.spell_rows(self.struct, rows)

    def starting(self, spellings: tuple[str, str], limit: int, among: Bitmap | None = None) -> Rows:
        """A scan: in the kernel it is quick enough, and needs no sorted copy of the keys."""
        return kernel.find_starting(self.struct, spellings, among, min(limit, self.count))

    def aliases(self) -> dict[str, int]:
        """Each with its row."""
        entries = np.arange(self.count, len(self._starts) - 1, dtype=np.int32)
        return dict(zip(self.spell(entries), self._alias_rows.tolist(), strict=True))

    def text_bytes(self, rows: Rows) -> int:
        return int((self._starts[rows + 1] - self._starts[rows]).sum())


def write_key_table(
    folder: Path, name: str, keys: Sequence[str], aliases: dict[str, int] | None = None
) -> None:
    """`aliases` gives the row of each further string."""
    aliases = aliases or {}
    text, entries = bytearray(), chain(keys, aliases)
    while some := list(islice(entries, ENTRIES_PER_WRITE)):
        text += KEY_END.join(map(str.encode, some)) + KEY_END
    data = np.frombuffer(text, np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(data == KEY_END[0]) + 1]).astype(np.uint64)
    slots = np.zeros(1 << int(len(starts) * SLOTS_PER_ENTRY).bit_length(), np.uint64)
    alias_rows = np.fromiter(aliases.values(), np.int32, len(aliases))
    arrays: dict[str, Any] = {
        "text": data,
        "starts": starts,
        "slots": slots,
        "alias_rows": alias_rows,
    }
    struct = kernel.Struct("Keys", **arrays, slot_mask=len(slots) - 1, rows=len(keys))
    kernel.fill_slots(struct, len(starts) - 1, slots)
    for part, array in zip(("text", "starts", "slots", "aliases"), arrays.values(), strict=True):
        np.save(folder / f"{name}.{part}.npy", array)


class ItemKeys(KeyTable):
    """The keys of an index, which also answer to an entity's spelling with spaces."""

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]:
        rows, unknown = kernel.find_rows(self.struct, keys)
        if unknown and may_hold_entity(keys):
            places = np.flatnonzero(rows < 0)
            respelt = [stored_spelling(keys[at]) for at in places.tolist()]
            rows[places], unknown = kernel.find_rows(self.struct, respelt)
        return rows, unknown
