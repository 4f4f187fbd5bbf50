"""A snapshot's attributes: those of the files, overlaid with the values written since."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tonari._core.where import Condition
from tonari_index.changes.snapshot.entries import Entries, Growing, Marks, Strings
from tonari_index.format import bitmaps
from tonari_index.format.attributes import (
    Attribute,
    Attributes,
    Column,
    check_boost,
    is_labelled,
)
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.conditions import Instants, digest_of, operands_of
from tonari_index.native.kernel import Bitmap, Factor, Rows
from tonari_index.search.scoring import Numbers, Scorer


class GrowingColumn:
    """Values of one type, laid out as a `Column` is."""

    def __init__(self, kind: str) -> None:
        self.kind, self._labels, self._instants = kind, Entries[str](), Instants()
        self._values = Growing(np.int32 if is_labelled(kind) else np.float64)
        self._starts = Growing(np.int64)
        self._starts.extend([0])

    def extend(self, values: Sequence[Any]) -> None:
        if self.kind == "tags":
            ends = np.cumsum([len(it or ()) for it in values], dtype=np.int64)
            self._starts.extend(ends + len(self._values.values))
            values = [tag for tags in values for tag in tags or ()]
        if is_labelled(self.kind):
            known = self._labels.latest
            new = [it for it in dict.fromkeys(values) if it is not None and it not in known]
            self._labels.add(new, 0)
            self._values.extend([known.get(it, -1) for it in values])
        else:
            # NumPy reads None as NaN.
            self._values.extend(values)

    def first(self, count: int) -> Attribute:
        starts = self._starts.values[: count + 1] if self.kind == "tags" else None
        labels = Strings(self._labels, len(self._labels.names)) if is_labelled(self.kind) else None
        values = self._values.values[: count if starts is None else starts[-1]]
        return Attribute(self.kind, values, labels, starts, self._instants)

    def whole(self) -> Column:
        starts = self._starts.values if self.kind == "tags" else None
        return Column(self.kind, self._values.values, self._labels.names, starts)


class AttributeLog:
    """Every value of one attribute that was written since the files were."""

    def __init__(self, kind: str, since: int) -> None:
        self.since, self.column = since, GrowingColumn(kind)
        self.rows, self.of_rows = Marks(), Entries[int]()
        self.terms: dict[tuple[bool, bool], tuple[int, Factor]] = {}
        """The latest of each that a boost has weighed, and how many of the values it holds."""

    def add(self, rows: list[int], values: Sequence[Any], position: int) -> None:
        self.column.extend(values)
        self.rows.add(rows, position)
        self.of_rows.add(rows, position)


class LiveAttributes(Attributes):
    """Only the values written since the files are tested anew for each snapshot."""

    def __init__(
        self,
        stored: Attributes,
        logs: Mapping[str, AttributeLog],
        position: int,
        counts: tuple[int, int],
        cached: BitmapCache[Bitmap],
    ) -> None:
        """`counts` are those of the files' rows, and of all."""
        self._stored, self._logs, self._position = stored, logs, position
        (self._stored_count, self._count), self.cached = counts, cached
        self.types = {name: it.column.kind for name, it in logs.items() if it.since <= position}

    def values_of(self, name: str, rows: Rows) -> list[Any]:
        written, column = self._written(name)
        entries = self._logs[name].of_rows.find(rows.tolist(), len(written))
        is_stored = (entries < 0) & self._are_stored(name, rows)
        stored = iter(self._stored.values_of(name, rows[is_stored]) if is_stored.any() else ())
        own = iter(column.of_rows(entries[entries >= 0]))
        return [
            next(own) if entry >= 0 else next(stored) if old else _missing(column)
            for entry, old in zip(entries.tolist(), is_stored.tolist(), strict=True)
        ]

    def passing_one(self, condition: Condition) -> Bitmap:
        name, test, operands = *condition[:2], operands_of(self.types, condition)
        rows, column = self._written(name)
        state = digest_of(condition), len(rows), self._count
        if (bitmap := self.cached.get(state)) is None:
            mask, stored = np.full(self._count, _passes_missing(test, operands)), self._stored_count
            if name in self._stored.types:
                mask[:stored] = bitmaps.to_mask(self._stored.passing_one(condition), stored)
            else:
                column.check_bound(condition)
            # Of a row's several values, NumPy leaves the last.
            mask[rows] = column.passes(test, operands)
            bitmap = bitmaps.of_mask(mask)
        self.cached.use(state, bitmap)
        return bitmap

    def numbers_of(self, rows: Rows, name: str) -> Numbers:
        """For a boost on the slots."""
        check_boost(self.types, name)
        (written, column), numbers = self._written(name), np.full(len(rows), np.nan)
        if (old := self._are_stored(name, rows)).any():
            numbers[old] = self._stored.numbers(name)[rows[old]]
        entries = self._logs[name].of_rows.find(rows.tolist(), len(written))
        numbers[entries >= 0] = column.values[entries[entries >= 0]]
        return numbers

    def term(self, scorer: Scorer, name: str, log: bool, dot: bool) -> Factor:
        """For a boost on the files' rows. It goes on from the last snapshot's."""
        check_boost(self.types, name)
        (rows, column), terms = self._written(name), self._logs[name].terms
        held, term = terms.get((log, dot), (0, None))
        is_latest = held <= len(rows)
        if term is None or not is_latest:
            is_stored = name in self._stored.types
            held, term = 0, scorer.term(name, log, dot) if is_stored else scorer.blank_term(dot)
        if (old := rows[held:] < self._stored_count).any():
            term = scorer.changed_term(term, rows[held:][old], column.values[held:][old], log, dot)
        if is_latest:
            terms[log, dot] = len(rows), term
        return term

    def _holding(self, name: str, rows: Rows) -> list[tuple[Attribute, Rows]]:
        written, column = self._written(name)
        latest = np.full(self._count, -1, np.int32)
        latest[written] = np.arange(len(written))
        entries = latest[rows]
        stored = rows[(entries < 0) & self._are_stored(name, rows)]
        earlier = [(self._stored.columns[name], stored)] if len(stored) else []
        return [*earlier, (column, entries[entries >= 0])]

    def _written(self, name: str) -> tuple[Rows, Attribute]:
        log = self._logs[name]
        return (rows := log.rows.at(self._position)), log.column.first(len(rows))

    def _are_stored(self, name: str, rows: Rows) -> Any:
        return rows < (self._stored_count if name in self._stored.types else 0)


def _passes_missing(test: str, operands: tuple[Any, ...]) -> bool:
    return test == "not" or (test, operands) in (("exists", (False,)), ("all", ()))


def _missing(column: Attribute) -> list[str] | None:
    return [] if column.type == "tags" else None
