"""Vectors with their keys: a snapshot's items, or its users."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tonari._wire.rpcs import lookups
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys, Keys, KeyTable
from tonari_index.format.layout import SOURCE_ROWS
from tonari_index.native.kernel import Bitmap, Rows, Struct
from tonari_index.search.inputs import Stored
from tonari_index.search.vectors import Vectors, VectorSource, read_vectors


@dataclass
class KeyedRows:
    """A shard's rows are counted as the source counts them."""

    keys: Keys
    vectors: VectorSource
    source_rows: NDArray[np.int64] | None

    @property
    def count(self) -> int:
        """This counts items, and so no deleted row."""
        return self.vectors.count

    def rows_before(self, number: int) -> int:
        """Counts the rows before the item that `restrict_vocab` knows by that number."""
        if self.source_rows is None:
            return min(number, self.vectors.count)
        return int(self.source_rows.searchsorted(number))

    def rows_in(self, start: int, end: int) -> Rows:
        """Gives those of the rows that hold an item."""
        return np.arange(start, end, dtype=np.int32)

    def all_rows(self) -> Rows:
        return self.rows_in(0, self.vectors.count)

    def numbers(self, rows: Rows) -> NDArray[np.int64]:
        """Gives the rows' numbers in the source."""
        return rows.astype(np.int64) if self.source_rows is None else self.source_rows[rows]

    def living(self) -> Bitmap | None:
        """Marks the rows that hold an item, unless all do."""
        return None

    def ordinals(self, rows: Rows) -> NDArray[np.int64]:
        """Gives the rows' places in an order that no write changes, and that all shards share."""
        return self.numbers(rows)

    def first_row_from(self, ordinal: int) -> int:
        """Finds the first row whose ordinal is this one or later."""
        return self.rows_before(ordinal)

    def count_before(self, source_rows: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.source_rows is None:
            return source_rows.clip(0, self.count)
        return self.source_rows.searchsorted(source_rows)

    def stored(self, keys: list[str]) -> dict[str, Stored]:
        """Gives the vector of each key that is known."""
        rows, _ = self.keys.find(keys)
        unit, norms = self.vectors.take(rows[rows >= 0])
        return dict(zip(compress(keys, rows >= 0), map(Stored, unit, norms.tolist()), strict=True))

    def look_up(self, call: lookups.LookUp, version: str) -> lookups.Found:
        rows, _ = self.keys.find(call.keys)
        known = rows[rows >= 0]
        unit, norms = self.vectors.take(wanted := known[:0] if call.keys_only else known)
        points = self.vectors.stored(wanted) if self.vectors.as_given else None
        counted = rows.astype(np.int64)
        counted[rows >= 0] = self.numbers(known)
        return lookups.Found(counted, self.keys.keys_of(known), unit, norms, version, points)

    def list_keys(self, call: lookups.RowRange) -> list[str]:
        ends = map(self.rows_before, (call.start, call.start + call.limit))
        return self.keys.keys_of(self.rows_in(*ends))


@dataclass
class StoredRows(KeyedRows):
    """The keys and vectors of a version's files."""

    keys: KeyTable
    vectors: Vectors


def key_structs(keys: Keys, users: StoredRows | None) -> dict[str, Struct]:
    """Gives a `Searcher` the way from keys to rows."""
    of_users = {"user_keys": users.keys.struct, "users": users.vectors.struct} if users else {}
    return {"keys": keys.struct, **of_users}


def read_rows(files: Files, prefix: str = "") -> StoredRows:
    keys = (KeyTable if prefix else ItemKeys)(files, f"{prefix}keys")
    in_source = prefix + SOURCE_ROWS
    source_rows = files.optional(in_source)
    return StoredRows(keys, read_vectors(files, prefix), source_rows)
