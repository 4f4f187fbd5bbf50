"""Vectors with their keys: a segment's items, or its users."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonari._wire.rpcs import lookups
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys, KeyTable, SearchableKeys
from tonari_index.native.kernel import Rows
from tonari_index.search.vectors import Vectors, VectorSource, read_vectors

USERS = "users."
"""Starts the names of the users' files, which are otherwise those of the items'."""
SOURCE_ROWS = "source_rows.npy"
"""In each shard: the source row of each of its rows, ascending."""


@dataclass
class KeyedRows:
    """A shard's rows are counted as the source counts them."""

    keys: SearchableKeys
    vectors: VectorSource
    source_rows: NDArray[np.int64] | None

    @property
    def count(self) -> int:
        """Of items."""
        return self.vectors.count

    def rows_before(self, number: int) -> int:
        """Before the item that `restrict_vocab` and `list_keys` know by that number."""
        if self.source_rows is None:
            return min(number, self.vectors.count)
        return int(self.source_rows.searchsorted(number))

    def rows_in(self, start: int, end: int) -> Rows:
        """Those that hold an item."""
        return np.arange(start, end, dtype=np.int32)

    def all_rows(self) -> Rows:
        return self.rows_in(0, self.vectors.count)

    def numbers(self, rows: Rows) -> NDArray[np.int64]:
        """Their source rows."""
        return rows.astype(np.int64) if self.source_rows is None else self.source_rows[rows]

    def count_before(self, source_rows: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.source_rows is None:
            return source_rows.clip(0, self.count)
        return self.source_rows.searchsorted(source_rows)

    def look_up(self, call: lookups.LookUp, version: str) -> lookups.Found:
        rows, _ = self.keys.find(call.keys)
        known = rows[rows >= 0]
        unit, norms = self.vectors.take(known[:0] if call.keys_only else known)
        counted = rows.astype(np.int64)
        counted[rows >= 0] = self.numbers(known)
        return lookups.Found(counted, self.keys.spell(known), unit, norms, version)

    def list_keys(self, call: lookups.RowRange) -> list[str]:
        ends = map(self.rows_before, (call.start, call.start + call.limit))
        return self.keys.spell(self.rows_in(*ends))


@dataclass
class StoredRows(KeyedRows):
    """Those of a version's files."""

    keys: KeyTable
    vectors: Vectors


def read_rows(files: Files, prefix: str = "") -> StoredRows:
    keys = (KeyTable if prefix else ItemKeys)(files, f"{prefix}keys")
    in_source = prefix + SOURCE_ROWS
    source_rows = files.array(in_source) if files.has(in_source) else None
    return StoredRows(keys, read_vectors(files, prefix), source_rows)
