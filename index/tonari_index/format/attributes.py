"""Items' attributes: their files, the rows that pass a `where`, and their values for a page."""

import functools
import hashlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tonari._core.callers import count_attributes
from tonari._core.where import ORDERINGS, Condition
from tonari.errors import InvalidQueryError, quote
from tonari_index.format import bitmaps
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyLookup, KeyTable, write_key_table
from tonari_index.native.kernel import Bitmap, Rows

CACHED_FILTER_BYTES = 32 << 20
LISTED_ATTRIBUTES = 20

_OPERAND = {"text": str, "tags": str, "integer": float, "number": float, "boolean": bool}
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
    return _OPERAND[kind] is str


class Attribute:
    """One attribute's values, laid out as in `Column`."""

    def __init__(
        self,
        kind: str,
        values: NDArray[Any],
        labels: Labels | None,
        starts: NDArray[np.int64] | None,
    ) -> None:
        self.type, self.values, self._labels, self._starts = kind, values, labels, starts

    def passes(self, test: str, operands: tuple[Any, ...]) -> NDArray[np.bool_]:
        if test in ORDERINGS:
            return np.asarray(_ORDERING[test](self.values, operands[0]))
        if self._labels is None:
            matches = np.isin(self.values, np.array(operands, np.float64))
        else:
            # The spare last place is where -1 lands: for unknown labels, then for missing values.
            wanted = np.zeros(self._labels.count + 1, np.bool_)
            wanted[self._labels.find(operands)[0]] = True
            wanted[-1] = False
            matches = wanted[self.values]
        if self._starts is not None:
            before = np.concatenate([[0], np.cumsum(matches)])
            matches = np.diff(before[self._starts]) > 0
        return ~matches if test == "not" else matches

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
        self.types, self.columns = types, columns
        self.cached: BitmapCache[Bitmap] = BitmapCache(count, CACHED_FILTER_BYTES)

    def passing(self, conditions: tuple[Condition, ...]) -> Bitmap:
        """Shared with other queries: never write to it."""
        return functools.reduce(operator.and_, map(self.passing_one, conditions))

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

    def passing_one(self, condition: Condition) -> Bitmap:
        """Cached singly: the rounds of a grouped query, and most filters, differ in only one."""
        if (bitmap := self.cached.get(digest := digest_of(condition))) is None:
            check_condition(self.types, condition)
            name, test, operands = condition
            bitmap = bitmaps.of_mask(self.columns[name].passes(test, operands))
        self.cached.use(digest, bitmap)
        return bitmap


def read_attributes(files: Files, types: Mapping[str, str], count: int) -> Attributes:
    def read(name: str, kind: str) -> Attribute:
        labels = KeyTable(files, f"{name}.labels") if is_labelled(kind) else None
        starts = files.array(f"{name}.starts.npy") if kind == "tags" else None
        return Attribute(kind, files.array(f"{name}.npy"), labels, starts)

    numbered = enumerate(types.items())
    return Attributes(
        types, {name: read(f"attribute-{n}", it) for n, (name, it) in numbered}, count
    )


def digest_of(condition: Condition) -> bytes:
    # A digest, since the values may outweigh the bitmap; of the text, since True equals 1.
    return hashlib.blake2b(repr(tuple(condition)).encode()).digest()


def check_boost(types: Mapping[str, str], name: str) -> None:
    if is_labelled(kind := type_of(types, name)):
        raise InvalidQueryError(
            f"A boost takes a number or a boolean, and {quote(name)} is of type {kind}. "
            f"{_listing(types)}"
        )


def names_of(types: Mapping[str, str], wanted: tuple[str, ...] | bool) -> list[str]:
    names = list(types) if isinstance(wanted, bool) else wanted
    for name in names:
        type_of(types, name)
    return sorted(names)


def type_of(types: Mapping[str, str], name: str) -> str:
    if name not in types:
        raise InvalidQueryError(f"There is no attribute {quote(name)}. {_listing(types)}")
    return types[name]


def check_condition(types: Mapping[str, str], condition: Condition) -> None:
    name, test, operands = condition
    kind = type_of(types, name)
    for operand in operands:
        if type(operand) is not _OPERAND[kind]:
            shown = f"{operand:g}" if isinstance(operand, float) else quote(operand)
            raise InvalidQueryError(
                f"{quote(name)} is of type {kind}, so it cannot be tested with "
                f"{'' if test == 'in' else test + ' '}{shown}. {_listing(types)}"
            )


def _listing(types: Mapping[str, str]) -> str:
    if not types:
        return "This index has no attributes: add some with `tonari build --items FILE`."
    listed = [f"{quote(name)} ({kind})" for name, kind in sorted(types.items())]
    rest = "; `tonari info` lists the rest" if len(listed) > LISTED_ATTRIBUTES else ""
    return f"The attributes are {', '.join(listed[:LISTED_ATTRIBUTES])}{rest}."
