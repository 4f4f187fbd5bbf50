"""One attribute's values: their files, and the tests and groups that are made of them."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.attribute_types import is_long_integer, spells_integer
from tonari._core.callers import caller, count_attributes
from tonari._core.where import ORDERINGS, instant
from tonari_index.format.attributes.conditions import (
    OPERAND,
    LabelCache,
    holding_all,
)
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyLookup, KeyTable, write_key_table
from tonari_index.format.manifest import LONG_INTEGERS
from tonari_index.native.kernel import Rows, native
from tonari_index.text.word_starts import Texts

Mask: TypeAlias = NDArray[np.bool_]

SAMPLED_LABELS = 1_000
# Up to so many labels are found sooner by comparing with each than by a table.
MAX_COMPARED = 6

_ORDERING = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


@dataclass(frozen=True)
class Column:
    """One attribute, as it is stored."""

    type: str
    values: NDArray[Any]
    """Text and tags: int32 places in `labels`, -1 if missing. Others: float64, NaN if missing."""
    labels: Sequence[str] = ()
    starts: NDArray[np.int64] | None = None
    """For tags, this is where each row's values start, and then where the last one's end."""
    long: "Column | None" = None
    """For numbers, this has the digits of each integer that `values` holds only roughly."""


def file_stem(number: int) -> str:
    return f"attribute-{number}"


def write_attributes(folder: Path, columns: Mapping[str, Column]) -> dict[str, str]:
    """Returns the types, for the manifest."""
    for number, column in enumerate(columns.values()):
        write_attribute(folder, number, column)
    return {name: column.type for name, column in columns.items()}


def write_attribute(folder: Path, number: int, column: Column, suffix: str = "") -> None:
    name = file_stem(number) + suffix
    np.save(folder / f"{name}.npy", column.values)
    if is_labelled(column.type):
        write_key_table(folder, f"{name}.labels", column.labels)
    if column.starts is not None:
        np.save(folder / f"{name}.starts.npy", column.starts)
    if column.long:
        write_attribute(folder, number, column.long, LONG_INTEGERS)


class Labels(KeyLookup, Texts, Protocol):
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
        cache: LabelCache,
        long: "Attribute | None" = None,
    ) -> None:
        self.type, self.values, self.labels, self._starts = kind, values, labels, starts
        self._cache, self.long = cache, long

    def as_kind(self, kind: str) -> "Attribute":
        """Gives the same values, in a type that may have widened."""
        if kind == self.type:
            return self
        return Attribute(kind, self.values, self.labels, self._starts, self._cache, self.long)

    @property
    def by_row(self) -> "Attribute":
        """This has the same values, in arrays that may only be sliced, but load nothing."""
        return self

    @functools.cached_property
    def holder_count(self) -> int:
        return int(np.count_nonzero(self.has_value()))

    @functools.cached_property
    def has_long_integers(self) -> bool:
        return self.find_long_integers()

    def find_long_integers(self) -> bool:
        """Text is judged by its first labels. If those are all integers, a later one is long."""
        if self.labels is None:
            return self.long is not None
        first = self.first_labels()
        has_more = self.labels.count > len(first)
        return any(map(is_long_integer, first)) or (has_more and all(map(spells_integer, first)))

    def has_dates(self) -> bool:
        return bool(self.labels and np.isfinite(self._cache.instants(self.labels)).any())

    def has_unreadable_dates(self) -> bool:
        return bool(self.labels and np.isinf(self._cache.instants(self.labels)).any())

    def unreadable_dates(self, rows: Mask) -> list[str]:
        """The first of these rows' texts that may be a date in another spelling, if one may."""
        if self.labels is None:
            return []
        places, odd = (
            self.values[rows],
            np.append(np.isinf(self._cache.instants(self.labels)), False),
        )
        return self.labels.keys_of(places[odd[places]][:1])

    def dates(self, rows: Rows) -> NDArray[np.float64]:
        """Gives each row's text in microseconds since 1970, which only a date makes finite."""
        dates, places = np.full(len(rows), np.nan), self.values[rows]
        if self.labels:
            dates[places >= 0] = self._cache.instants(self.labels)[places[places >= 0]]
        return dates

    def hashed_labels(self, rows: Rows) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Says which of the rows has each text or tag, and gives its hash. None has one twice."""
        assert self.labels is not None
        if self._starts is None:
            owners = np.flatnonzero((places := self.values[rows]) >= 0)
            return owners, self._cache.hashes(self.labels)[places[owners]]
        sizes = self._starts[rows + 1] - (firsts := self._starts[rows])
        owners = np.arange(len(rows)).repeat(sizes)
        places = self.values[np.arange(len(owners)) + (firsts - (sizes.cumsum() - sizes))[owners]]
        pairs = np.sort(owners << 32 | places)
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        return pairs >> 32, self._cache.hashes(self.labels)[pairs.astype(np.int32)]

    def first_labels(self) -> list[str]:
        if self.labels is None:
            return []
        return self.labels.keys_of(np.arange(min(self.labels.count, SAMPLED_LABELS), dtype="i4"))

    def passes(self, test: str, operands: tuple[Any, ...]) -> NDArray[np.bool_]:
        if test == "not":
            return ~self.passes("in", operands)
        if test == "exists":
            return np.asarray(self.has_value() == operands[0])
        if self.labels is None:
            if test in ORDERINGS:
                return np.asarray(_ORDERING[test](self.values, operands[0]))
            found = np.isin(self.values, np.array(list(map(float, operands))))
            if not self.long:
                return found
            digits = tuple(it for it in operands if type(it) is str)
            return np.where(self.long.has_value(), self.long.passes("in", digits), found)
        if test in ORDERINGS:
            fits = _ORDERING[test](self._cache.instants(self.labels), instant(operands[0]))
            return np.append(fits, False).take(self.values)
        if test == "match":
            text, language = operands
            holders = functools.partial(self._holders_of, self.labels, language)
            return holding_all(text, language, holders, np.zeros(self.row_count, np.bool_))
        places = self.labels.find(list(set(operands)))[0]
        if self._starts is None and len(places) <= MAX_COMPARED:
            each = (self.values == it for it in places[places >= 0])
            return functools.reduce(operator.ior, each, np.zeros(self.row_count, np.bool_))
        # The spare last place is where -1 lands: for unknown labels, then for missing values.
        wanted = np.zeros(self.labels.count + 1, np.bool_)
        wanted[places], wanted[-1] = True, False
        if self._starts is None:
            return wanted.take(self.values)
        tags, owners = self.tags if test == "all" else (self.values, self._owners)
        return tally(owners, tags, wanted, self.row_count) >= (len(places) if test == "all" else 1)

    def _holders_of(self, labels: Labels, language: str, word: bytes) -> Mask:
        wanted = np.append(self._cache.holders(labels, language, word), False)
        if self._starts is None:
            return wanted.take(self.values)
        return tally(self._owners, self.values, wanted, self.row_count) > 0

    @property
    def row_count(self) -> int:
        return len(self.values) if self._starts is None else len(self._starts) - 1

    @functools.cached_property
    def _owners(self) -> Rows:
        """This is the row of each tag."""
        assert self._starts is not None
        return np.arange(self.row_count, dtype=np.int32).repeat(np.diff(self._starts))

    @functools.cached_property
    def tags(self) -> tuple[Rows, Rows]:
        """These are each tag's place and its row, but only once where a row lists it twice."""
        pairs = np.sort(self._owners.astype(np.int64) << 32 | self.values)
        if not len(repeats := np.flatnonzero(pairs[1:] == pairs[:-1])):
            return self.values, self._owners
        pairs = np.delete(pairs, repeats)
        return pairs.astype(np.int32), (pairs >> 32).astype(np.int32)

    def groups(self, earlier: Sequence["Attribute"] = ()) -> NDArray[np.int64]:
        """Gives equal values one number, the same as in the `earlier` columns, and none -1."""
        if self.labels is None:
            # Adding 0 makes -0 equal 0. The numbers below -1 are the bits of no real value.
            own = np.where(np.isnan(self.values), -1, (self.values + 0.0).view(np.int64))
            if not (digits := self.long) or not digits.labels:
                return own
            # An integer that a float holds exactly is in that float's group.
            each = map(int, digits.labels.keys_of(np.arange(digits.labels.count, dtype=np.int32)))
            is_rough = np.array([*(it != float(it) for it in each), False])[digits.values]
            earlier = [it.long for it in earlier if it.long]
            return np.where(is_rough, -2 - digits.groups(earlier), own)
        numbers = np.arange(self.labels.count, dtype=np.int32)
        tables = [it.labels for it in earlier if it.labels]
        labels = self.labels.keys_of(numbers) if tables else []
        numbers += (start := sum(it.count for it in tables))
        for table in reversed(tables):
            start, shared = start - table.count, table.find(labels)[0]
            numbers = np.where(shared < 0, numbers, start + shared)
        return np.append(numbers.astype(np.int64), -1).take(self.values)

    def has_value(self) -> NDArray[np.bool_]:
        return self.has_value_in(0, self.row_count)

    def has_value_in(self, start: int, end: int) -> NDArray[np.bool_]:
        if self._starts is not None:
            return np.diff(self._starts[start : end + 1]) > 0
        values = self.values[start:end]
        return ~np.isnan(values) if self.labels is None else values >= 0

    def of_rows(self, rows: Rows) -> list[Any]:
        if self.labels is None:
            convert = {"integer": int, "number": float, "boolean": bool}[self.type]
            found = [None if it != it else convert(it) for it in self.values[rows].tolist()]
            if not self.long:
                return found
            pairs = zip(found, self.long.of_rows(rows), strict=True)
            return [_long_integer(digits) if digits else it for it, digits in pairs]
        if self._starts is not None:
            sizes = self._starts[rows + 1] - (firsts := self._starts[rows])
            count_attributes(total := int(sizes.sum()))
            shifts = np.repeat(firsts - (sizes.cumsum() - sizes), sizes)
            tags = _texts(self.labels, self.values[np.arange(total) + shifts])
            return [list(islice(tags, size)) for size in sizes.tolist()]
        places = self.values[rows]
        labels = _texts(self.labels, places[places >= 0])
        return [next(labels) if place >= 0 else None for place in places.tolist()]


def tally(places: Rows, partners: Rows | None, marks: Mask, size: int) -> NDArray[np.int32]:
    """Counts how often each place but -1 occurs with a marked partner, by default its own index."""
    counts = np.zeros(size + 1, np.int32)
    native.tally(places, partners, marks, counts)
    return counts[1:]


def _long_integer(digits: str) -> int | str:
    """The wire has no integer of more than 64 bits."""
    return int(digits) if abs(int(digits)) < 2**63 else digits


def _texts(labels: Labels, places: Rows) -> Iterator[str]:
    if caller.get():
        count_attributes(text_bytes=labels.text_bytes(places))
    return iter(labels.keys_of(places))


def read_attribute(files: Files, number: int, kind: str, suffix: str = "") -> Attribute:
    name = file_stem(number) + suffix
    labels = KeyTable(files, f"{name}.labels") if is_labelled(kind) else None
    starts = files.array(f"{name}.starts.npy") if kind == "tags" else None
    has_long = files.has(f"{name}{LONG_INTEGERS}.npy")
    long = read_attribute(files, number, "text", LONG_INTEGERS) if has_long else None
    return Attribute(kind, files.array(f"{name}.npy"), labels, starts, LabelCache(), long)
