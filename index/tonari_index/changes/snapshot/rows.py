"""A live snapshot's keys and vectors: those of its stack, and then those of the tail."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_index.changes.snapshot.entries import Entries, Growing, Marks, Strings
from tonari_index.changes.snapshot.sealed import Ordinals
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.format import bitmaps
from tonari_index.format.keys import Keys
from tonari_index.format.units import centre_of, directions, radii_of
from tonari_index.native.kernel import PANEL_ROWS, Bitmap, Rows, Struct
from tonari_index.native.panels import panels_of
from tonari_index.search.keyed import KeyedRows
from tonari_index.search.vectors import Points, Vectors, VectorSource
from tonari_index.text.word_starts import Texts


class TailLog:
    """Every vector that was written since the files were."""

    def __init__(self, dimensions: int, as_given: bool) -> None:
        self.as_given = as_given
        self.of_rows: Entries[int] = Entries()
        self.rows, self.retired = Marks(), Marks()
        self._matrix, self._norms = Growing(np.float32, dimensions), Growing(np.float64)
        self._radii = Growing(np.float64)
        self._centre: Floats | None = None
        """Points get one when they fill their first panel."""
        self._panels = Growing(np.int8, -(-dimensions // 2), PANEL_ROWS, 2)
        self._scales = Growing(np.float32)

    def add(self, rows: Rows, stored: Floats, norms: NDArray[np.float64], position: int) -> None:
        self._matrix.extend(stored)
        self._norms.extend(norms)
        matrix = self._matrix.values
        if self.as_given and len(matrix) >= PANEL_ROWS:
            self._centre = centre_of(matrix) if self._centre is None else self._centre
            self._radii.extend(radii_of(matrix[len(self._radii.values) :], self._centre))
        waiting = slice(len(self._scales.values), len(matrix) // PANEL_ROWS * PANEL_ROWS)
        if len(whole := matrix[waiting]):
            if self.as_given:
                whole = directions(whole, self._centre, self._radii.values[waiting])
            values, scales = panels_of(whole)
            self._panels.extend(values)
            self._scales.extend(scales)
        self.rows.add(rows, position)
        self.of_rows.add(rows.tolist())

    def retire(self, rows: Rows, position: int) -> None:
        places = self.of_rows.find(rows.tolist(), len(self.of_rows.names))
        self.retired.add(places[places >= 0], position)

    def first(self, count: int) -> Vectors:
        matrix, norms = self._matrix.values[:count], self._norms.values[:count]
        if not self.as_given:
            return Vectors(matrix, norms)
        if count < PANEL_ROWS:
            return Points(matrix, norms)
        centred = Points(matrix, self._radii.values[:count], centre=self._centre)
        return Points(matrix, norms, centred=centred)

    def panels(self) -> Struct:
        """Gives the vectors in 8 bits, by which a scan rules most of them out."""
        values, scales, dim = self._panels.values, self._scales.values, self._matrix.values.shape[1]
        return Struct("Panels", values=values, scales=scales, dim=dim)


class LiveKeys(Keys):
    """The files' keys and the first `added` of the new ones, less the deleted."""

    def __init__(self, stack: Stack, new: Entries[str], added: int, alive: Bitmap) -> None:
        self._stack, self._new, self.alive = stack, new, alive
        self.count, own = stack.count + added, stack.key_tables[0][1].struct.fields
        self.struct = Struct(
            "KeyMap",
            table=own["table"],
            respell=own["respell"],
            alive=alive,
            later=stack.later_tables,
            added=new.first(added),
            first_added=stack.count,
        )

    def starting(self, spellings: tuple[str, str], limit: int) -> Rows:
        found = np.empty(0, np.int32)
        for first, table in self._stack.key_tables:
            if len(found) < limit:
                among = self.alive
                if first:
                    among = bitmaps.of_mask(bitmaps.to_mask(among, first + table.count)[first:])
                found = np.append(found, first + table.starting(spellings, limit, among))
        matches = map(str.startswith, self._new.names, repeat(spellings))
        new = np.fromiter(compress(range(self._stack.count, self.count), matches), np.int32)
        return np.concatenate([found, new[bitmaps.holds(self.alive, new) > 0]])[:limit]

    def tables(self) -> list[Texts]:
        added = Strings(self._new, self.count - self._stack.count)
        return [*(table for _, table in self._stack.key_tables), added]


class LiveVectors(VectorSource):
    """Gives each row's latest vector."""

    def __init__(self, stack: Stack, log: TailLog, position: int, count: int) -> None:
        self._stack, self._of_rows, self.as_given = stack, log.of_rows, log.as_given
        self.tail_rows = log.rows.at(position)
        self.tail = log.first(len(self.tail_rows))
        self.count, self.dimensions = count, self.tail.dimensions

    @functools.cached_property
    def _in_tail(self) -> Bitmap:
        return bitmaps.of_rows(self.tail_rows, self.count)

    def positions(self, rows: Rows) -> Rows:
        positions, are_new = np.empty_like(rows), bitmaps.holds(self._in_tail, rows) > 0
        positions[~are_new] = self._stack.positions_of(rows[~are_new])
        entries = self._of_rows.find(rows[are_new].tolist(), self.tail.count)
        positions[are_new] = self._stack.end + entries
        return positions

    def stored(self, rows: Rows) -> Floats:
        return self._gathered(rows, Vectors.stored)

    def lengths(self, rows: Rows) -> NDArray[np.float64]:
        return self._gathered(rows, Vectors.lengths)

    def score(self, vector: Floats, rows: Rows) -> Floats:
        return self._gathered(rows, lambda it, own: it.score(vector, own))

    def _gathered(self, rows: Rows, read: Callable[[Vectors, Rows], NDArray[Any]]) -> NDArray[Any]:
        segments = [(it.first, it.scorer.vectors) for it in self._stack.segments]
        segments.append((self._stack.end, self.tail))
        positions, none = self.positions(rows), read(self.tail, rows[:0])
        numbers = np.searchsorted([first for first, _ in segments], positions, "right") - 1
        values = np.empty((len(rows), *none.shape[1:]), none.dtype)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            (first, vectors), own = segments[number], numbers == number
            values[own] = read(vectors, positions[own] - first)
        return values


@dataclass
class LiveRows(KeyedRows):
    """Callers number the items without the holes, so a compaction changes nothing that they see.

    A shard cannot know the other shards' holes. It tells a router its ordinals, which never move
    and are in an order that all shards share, and is told how many of its own items to pass over.
    """

    vectors: LiveVectors
    alive: Bitmap
    stack: Stack
    deleted: Rows
    """The rows that the tail deleted."""
    tail_ordinals: Ordinals

    @functools.cached_property
    def holes(self) -> Rows:
        stored, deleted = self.stack.holes, np.sort(self.deleted)
        return np.insert(stored, stored.searchsorted(deleted), deleted)

    @property
    def count(self) -> int:
        return self.vectors.count - len(self.stack.holes) - len(self.deleted)

    def rows_before(self, number: int) -> int:
        if number >= self.count:
            return self.vectors.count
        items_before = self.holes - np.arange(len(self.holes))
        return number + int(items_before.searchsorted(number, "right"))

    def rows_in(self, start: int, end: int) -> Rows:
        rows = np.arange(start, end, dtype=np.int32)
        return rows[bitmaps.holds(self.alive, rows) > 0]

    def ordinals(self, rows: Rows) -> Ordinals:
        ordinals, stack = rows.astype(np.int64), self.stack
        for first, stored in (
            (0, stack.first_ordinals),
            (stack.first_count, stack.new_ordinals),
            (stack.count, self.tail_ordinals),
        ):
            if stored is not None and len(stored):
                own = (rows >= first) & (rows < first + len(stored))
                ordinals[own] = stored[rows[own] - first]
        return ordinals

    def first_row_from(self, ordinal: int) -> int:
        return int(self._rows_from(np.array([ordinal]))[0])

    def numbers(self, rows: Rows) -> NDArray[np.int64]:
        is_shard = self.source_rows is not None
        return self.ordinals(rows) if is_shard else rows - self.holes.searchsorted(rows)

    def living(self) -> Bitmap:
        return self.alive

    def count_before(self, source_rows: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.source_rows is None:
            return super().count_before(source_rows)
        rows = self._rows_from(source_rows)
        return rows - self.holes.searchsorted(rows)

    def _rows_from(self, ordinals: Ordinals) -> NDArray[np.int64]:
        return self.stack.rows_of(ordinals) + self.tail_ordinals.searchsorted(ordinals)
