"""Items' attributes: their files, the rows that pass a `where`, and their values for a page."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tonari._core.callers import count_attributes
from tonari._core.where import ORDERINGS, Combination, Condition, Where, instant
from tonari._wire.rpcs.browsing import ValueSummary, combined
from tonari.errors import InvalidQueryError, quote
from tonari_index.format import bitmaps
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.conditions import (
    OPERAND,
    Instants,
    digest_of,
    listing,
    operands_of,
    type_of,
)
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyLookup, KeyTable, write_key_table
from tonari_index.native.kernel import Bitmap, Rows

CACHED_FILTER_BYTES = 32 << 20

_ORDERING = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


@dataclass(frozen=True)
class Column:
    """One attribute, as it is stored."""

    type: str
    values: NDArray[Any]
    """Text and tags: int32 places in `labels`, -1 if missing. Others: float64, NaN if missing."""
    labels: Sequence[str] = ()
    starts: NDArray[np.int64] | None = None
    """For tags: where each row's values start, then where the last one's end."""


def write_attributes(folder: Path, columns: Mapping[str, Column]) -> dict[str, str]:
    """Returns the types, for the manifest."""
    for number, column in enumerate(columns.values()):
        np.save(folder / f"attribute-{number}.npy", column.values)
        if is_labelled(column.type):
            write_key_table(folder, f"attribute-{number}.labels", column.labels)
        if column.starts is not None:
            np.save(folder / f"attribute-{number}.starts.npy", column.starts)
    return {name: column.type for name, column in columns.items()}


class Labels(KeyLookup, Protocol):
    """The distinct values of an attribute of text or tags."""

    def text_bytes(self, rows: Rows) -> int: ...


def is_labelled(kind: str) -> bool:
    return OPERAND[kind] is str


class Attribute:
    """One attribute's values, laid out as in `Column`."""

    def __init__(
        self,
        kind: str,
        values: NDArray[Any],
        labels: Labels | None,
        starts: NDArray[np.int64] | None,
        instants: Instants,
    ) -> None:
        self.type, self.values, self._labels, self._starts = kind, values, labels, starts
        self._instants = instants

    def passes(self, test: str, operands: tuple[Any, ...]) -> NDArray[np.bool_]:
        if test == "not":
            return ~self.passes("in", operands)
        if test == "exists":
            return np.asarray(self._has_value() == operands[0])
        if self._labels is None:
            if test in ORDERINGS:
                return np.asarray(_ORDERING[test](self.values, operands[0]))
            return np.isin(self.values, np.array(operands, np.float64))
        # The spare last place is where -1 lands: for unknown labels, then for missing values.
        wanted = np.zeros(self._labels.count + 1, np.bool_)
        if test in ORDERINGS:
            wanted[:-1] = _ORDERING[test](self._instants.of(self._labels), instant(operands[0]))
        else:
            wanted[self._labels.find(operands)[0]] = True
            wanted[-1] = False
        matches: NDArray[np.bool_] = wanted[self.values]
        if self._starts is None:
            return matches
        if test == "all":
            # A row may list a tag twice.
            places = np.flatnonzero(matches)
            owners = self._starts.searchsorted(places, "right") - 1
            owners = np.unique(owners << 32 | self.values[places]) >> 32
            counts = np.bincount(owners, minlength=len(self._starts) - 1)
            return np.asarray(counts == len(set(operands)))
        return np.diff(np.concatenate([[0], np.cumsum(matches)])[self._starts]) > 0

    def summary(self, rows: Rows, limit: int) -> ValueSummary:
        if self._starts is None:
            values = self.values[rows]
        else:
            is_wanted = np.zeros(len(self._starts) - 1, np.bool_)
            is_wanted[rows] = True
            values = self.values[is_wanted.repeat(np.diff(self._starts))]
        if self._labels is None:
            values = values[~np.isnan(values)]
            return ValueSummary((float(values.min()), float(values.max())) if len(values) else None)
        counts = np.bincount(values[values >= 0])
        held = np.flatnonzero(counts).astype(np.int32)
        common = held[np.argsort(-counts[held], kind="stable")[:limit]]
        pairs = zip(_spelt(self._labels, common), counts[common].tolist(), strict=True)
        return ValueSummary(None, list(pairs), len(held) > limit)

    def check_bound(self, condition: Condition) -> None:
        """Dates that are spelt otherwise would all fail in silence."""
        if condition.operator not in ORDERINGS or not (self._labels and self._labels.count):
            return
        if np.isnan(self._instants.of(self._labels)).all():
            [example] = self._labels.spell(np.zeros(1, np.int32))
            raise InvalidQueryError(
                f"{quote(condition.attribute)} holds text such as {quote(example)}, and no ISO "
                f"dates. To convert other spellings, build with --types NAME=date."
            )

    def _has_value(self) -> NDArray[np.bool_]:
        if self._starts is not None:
            return np.diff(self._starts) > 0
        return ~np.isnan(self.values) if self._labels is None else self.values >= 0

    def of_rows(self, rows: Rows) -> list[Any]:
        if self._labels is None:
            convert = {"integer": int, "number": float, "boolean": bool}[self.type]
            return [None if it != it else convert(it) for it in self.values[rows].tolist()]
        if self._starts is not None:
            sizes = self._starts[rows + 1] - self._starts[rows]
            count_attributes(total := int(sizes.sum()))
            shifts = np.repeat(self._starts[rows] - (sizes.cumsum() - sizes), sizes)
            tags = _spelt(self._labels, self.values[np.arange(total) + shifts])
            return [list(islice(tags, size)) for size in sizes.tolist()]
        places = self.values[rows]
        labels = _spelt(self._labels, places[places >= 0])
        return [next(labels) if place >= 0 else None for place in places.tolist()]


def _spelt(labels: Labels, places: Rows) -> Iterator[str]:
    count_attributes(text_bytes=labels.text_bytes(places))
    return iter(labels.spell(places))


class Attributes:
    """Every attribute of a segment, with the conditions lately tested on them."""

    def __init__(
        self, types: Mapping[str, str], columns: Mapping[str, Attribute], count: int
    ) -> None:
        self.types, self.columns, self._count = types, columns, count
        self.cached: BitmapCache[Bitmap] = BitmapCache(count, CACHED_FILTER_BYTES)

    def passing(self, where: Where) -> Bitmap:
        """Shared with other queries: never write to it."""
        each = (
            self.passing_one(it) if isinstance(it, Condition) else self._combined(it)
            for it in where
        )
        return functools.reduce(operator.and_, each) if where else bitmaps.full(self._count)

    def _combined(self, combination: Combination) -> Bitmap:
        each, everything = map(self.passing, combination.parts), bitmaps.full(self._count)
        if combination.operator == "$and":
            return functools.reduce(operator.and_, each, everything)
        some: Bitmap = functools.reduce(operator.or_, each, ~everything)
        return some if combination.operator == "$or" else ~some

    def numbers(self, name: str) -> NDArray[np.float64]:
        """For a boost: each row's value, or NaN."""
        check_boost(self.types, name)
        return self.columns[name].values

    def names(self, wanted: tuple[str, ...] | bool) -> list[str]:
        return names_of(self.types, wanted)

    def of_rows(self, names: Sequence[str], rows: Rows) -> list[dict[str, Any]]:
        count_attributes(len(names) * len(rows))
        columns = [self.values_of(name, rows) for name in names]
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    def values_of(self, name: str, rows: Rows) -> list[Any]:
        return self.columns[name].of_rows(rows)

    def summary(self, name: str, rows: Rows, limit: int) -> ValueSummary:
        type_of(self.types, name)
        return combined([it.summary(own, limit) for it, own in self._holding(name, rows)], limit)

    def _holding(self, name: str, rows: Rows) -> list[tuple[Attribute, Rows]]:
        """Where the rows' values are."""
        return [(self.columns[name], rows)]

    def passing_one(self, condition: Condition) -> Bitmap:
        """Cached singly: the rounds of a grouped query, and most filters, differ in only one."""
        if (bitmap := self.cached.get(digest := digest_of(condition))) is None:
            operands = operands_of(self.types, condition)
            (column := self.columns[condition.attribute]).check_bound(condition)
            bitmap = bitmaps.of_mask(column.passes(condition.operator, operands))
        self.cached.use(digest, bitmap)
        return bitmap


def read_attributes(files: Files, types: Mapping[str, str], count: int) -> Attributes:
    def read(name: str, kind: str) -> Attribute:
        labels = KeyTable(files, f"{name}.labels") if is_labelled(kind) else None
        starts = files.array(f"{name}.starts.npy") if kind == "tags" else None
        return Attribute(kind, files.array(f"{name}.npy"), labels, starts, Instants())

    numbered = enumerate(types.items())
    return Attributes(
        types, {name: read(f"attribute-{n}", it) for n, (name, it) in numbered}, count
    )


def check_boost(types: Mapping[str, str], name: str) -> None:
    if is_labelled(kind := type_of(types, name)):
        raise InvalidQueryError(
            f"A boost takes a number or a boolean, and {quote(name)} is of type {kind}. "
            f"{listing(types)}"
        )


def names_of(types: Mapping[str, str], wanted: tuple[str, ...] | bool) -> list[str]:
    names = list(types) if isinstance(wanted, bool) else wanted
    for name in names:
        type_of(types, name)
    return sorted(names)
