"""A snapshot's keys and vectors.

A key keeps its row, a new key has the next row after all others, and a deleted one leaves a hole.
A vector that the files lack is in the tail, which is a segment of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.changes.snapshot.entries import Entries, Growing, Marks
from tonari_index.changes.snapshot.sketches import SketchLog
from tonari_index.format import bitmaps
from tonari_index.format.keys import Keys, KeyTable
from tonari_index.format.units import normalise
from tonari_index.native.kernel import Bitmap, Rows, Struct
from tonari_index.native.panels import bytes_of
from tonari_index.search.keyed import KeyedRows
from tonari_index.search.vectors import Vectors


class TailLog:
    """Every vector that was written since the files were."""

    def __init__(self, dimensions: int) -> None:
        self.of_rows: Entries[int] = Entries()
        self.rows, self.retired, self.sketches = Marks(), Marks(), SketchLog(dimensions)
        self._unit, self._norms = Growing(np.float32, dimensions), Growing(np.float64)
        self._bytes = Growing(np.int8, bytes_of(self._unit.values).shape[1])

    def add(self, rows: Rows, vectors: Floats, position: int) -> None:
        unit, norms = normalise(vectors)
        self._unit.extend(unit)
        self._norms.extend(norms)
        self._bytes.extend(bytes_of(unit))
        self.sketches.add(unit)
        self.rows.add(rows, position)
        self.of_rows.add(rows.tolist())

    def retire(self, rows: Rows, position: int) -> None:
        places = self.of_rows.find(rows.tolist(), len(self.of_rows.names))
        self.retired.add(places[places >= 0], position)

    def first(self, count: int) -> Vectors:
        return Vectors(*(it.values[:count] for it in (self._unit, self._norms, self._bytes)))


class LiveKeys(Keys):
    """The files' keys and the first `added` of the new ones, less the deleted."""

    def __init__(self, stored: KeyTable, new: Entries[str], added: int, alive: Bitmap) -> None:
        self._stored, self._new, self._alive = stored, new, alive
        self.count, own = stored.count + added, stored.struct.fields
        self.struct = Struct(
            "KeyMap",
            table=own["table"],
            respell=own["respell"],
            alive=alive,
            added=new.first(added),
        )

    def starting(self, spellings: tuple[str, str], limit: int) -> Rows:
        stored = self._stored.starting(spellings, limit, self._alive)
        if len(stored) == limit:
            return stored
        matches = map(str.startswith, self._new.names, repeat(spellings))
        new = np.fromiter(compress(range(self._stored.count, self.count), matches), np.int32)
        return np.concatenate([stored, new[bitmaps.holds(self._alive, new) > 0]])[:limit]


class LiveVectors:
    """A `VectorSource` of the files' vectors and the tail's. It is asked only for living rows."""

    def __init__(self, stored: Vectors, log: TailLog, position: int, unchanged: Bitmap, count: int):
        self.stored, self.unchanged, self._of_rows = stored, unchanged, log.of_rows
        self.count, self.dimensions = count, stored.dimensions
        self.tail_rows = log.rows.at(position)
        self.tail = log.first(len(self.tail_rows))
        self.current = bitmaps.without(log.retired.at(position), self.tail.count)

    def are_stored(self, rows: Rows) -> NDArray[np.bool_]:
        return (rows < self.stored.count) & (bitmaps.holds(self.unchanged, rows) > 0)

    def take(self, rows: Rows) -> tuple[Floats, NDArray[np.float64]]:
        return self._gathered(rows, lambda it, own: it.unit[own]), self.lengths(rows)

    def lengths(self, rows: Rows) -> NDArray[np.float64]:
        return self._gathered(rows, Vectors.lengths)

    def score(self, vector: Floats, rows: Rows) -> Floats:
        return self._gathered(rows, lambda it, own: it.score(vector, own))

    def _gathered(self, rows: Rows, read: Callable[[Vectors, Rows], NDArray[Any]]) -> NDArray[Any]:
        old = self.are_stored(rows)
        new = read(self.tail, self._of_rows.find(rows[~old].tolist(), self.tail.count))
        values = np.empty((len(rows), *new.shape[1:]), new.dtype)
        values[old], values[~old] = read(self.stored, rows[old]), new
        return values


@dataclass
class LiveRows(KeyedRows):
    """Callers number the items without the holes, so a compaction changes nothing that they see.

    A shard cannot know the other shards' holes. It tells a router source rows that never move, in
    an order that all shards share, and is told how many of its own items to pass over.
    """

    vectors: LiveVectors
    alive: Bitmap
    holes: Rows
    """Ascending."""
    new_source_rows: NDArray[np.int64]

    @property
    def count(self) -> int:
        return self.vectors.count - len(self.holes)

    def rows_before(self, number: int) -> int:
        if number >= self.count:
            return self.vectors.count
        items_before = self.holes - np.arange(len(self.holes))
        return number + int(items_before.searchsorted(number, "right"))

    def rows_in(self, start: int, end: int) -> Rows:
        rows = np.arange(start, end, dtype=np.int32)
        return rows[bitmaps.holds(self.alive, rows) > 0]

    def numbers(self, rows: Rows) -> NDArray[np.int64]:
        if self.source_rows is None:
            return rows - self.holes.searchsorted(rows)
        numbers, is_new = np.empty(len(rows), np.int64), rows >= len(self.source_rows)
        numbers[~is_new] = self.source_rows[rows[~is_new]]
        numbers[is_new] = self.new_source_rows[rows[is_new] - len(self.source_rows)]
        return numbers

    def living(self) -> Bitmap:
        return self.alive

    def ordinals(self, rows: Rows) -> NDArray[np.int64]:
        return rows.astype(np.int64) if self.source_rows is None else self.numbers(rows)

    def first_row_from(self, ordinal: int) -> int:
        if self.source_rows is None:
            return min(ordinal, self.vectors.count)
        return sum(int(it.searchsorted(ordinal)) for it in (self.source_rows, self.new_source_rows))

    def count_before(self, source_rows: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.source_rows is None:
            return super().count_before(source_rows)
        rows = super().count_before(source_rows) + self.new_source_rows.searchsorted(source_rows)
        return rows - self.holes.searchsorted(rows)
