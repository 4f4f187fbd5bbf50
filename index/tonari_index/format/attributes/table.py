"""A snapshot's attributes: the rows that pass a `where`, and their values for a page."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tonari._core.callers import count_attributes, stop_if_gone
from tonari._core.where import ORDERINGS, Combination, Condition, Where
from tonari.errors import InvalidQueryError, quote
from tonari_index.format import bitmaps
from tonari_index.format.attributes.by_row import open_attribute
from tonari_index.format.attributes.columns import Attribute, Mask
from tonari_index.format.attributes.conditions import (
    checked,
    digest_of,
    holding_all,
    passes_missing,
    type_of,
    unreadable_date,
)
from tonari_index.format.attributes.words import read_postings, unlimited
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Bitmap, Rows
from tonari_index.text.documents import Documents, Wording, WordLayer, as_text
from tonari_index.text.splitting import has_phrases

CACHED_FILTER_BYTES = 32 << 20
ROWS_PER_STEP = 1 << 10


class Part(NamedTuple):
    """Those of some rows whose values lie in one column."""

    column: Attribute
    places: NDArray[np.intp]
    """Which of the rows they are."""
    entries: Rows


def group_cache(rows: int) -> BitmapCache[NDArray[np.int64]]:
    return BitmapCache(64 * rows, CACHED_FILTER_BYTES, min_kept=2)


class Attributes:
    """Every attribute of a snapshot, with the conditions lately tested on them."""

    def __init__(
        self,
        types: Mapping[str, str],
        columns: Mapping[str, Attribute],
        count: int,
        stored: Documents,
    ) -> None:
        self.types, self.columns, self._count, self._stored = types, columns, count, stored
        self.wording = stored.wording
        self.declared: Mapping[str, str] = {}
        self.cached: BitmapCache[Bitmap] = BitmapCache(count, CACHED_FILTER_BYTES)
        self.cached_groups = group_cache(count)

    def documents(self) -> Documents:
        """Gives the words of the index's keywords. Without those, it has no items."""
        return self._stored

    def passing(self, where: Where) -> Bitmap:
        """Gives the rows that pass. Other queries share the bitmap, so never write to it."""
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

    def groups(self, name: str) -> NDArray[np.int64]:
        """Numbers each row's value, for `group_by`. Other queries share it: never write to it."""
        if (groups := self.cached_groups.get(state := (name, self._state_of_values(name)))) is None:
            if self.types[name] == "tags":
                raise InvalidQueryError(f"{quote(name)} holds tags, so an item has no one group.")
            groups = self._groups(name)
        self.cached_groups.use(state, groups)
        return groups

    def _groups(self, name: str) -> NDArray[np.int64]:
        return self.columns[name].groups()

    def mapped(
        self, name: str, convert: Callable[[Attribute], NDArray[Any]], dtype: DTypeLike
    ) -> NDArray[Any]:
        """Gives each row the number that `convert` gives its value, or 0 if no column has it."""
        return convert(self.columns[name])

    def is_vacant(self, name: str) -> bool:
        """Says whether no row has a value."""
        return not self.holder_count(name)

    def holder_count(self, name: str) -> int:
        return self.columns[name].holder_count

    def has_value(self, name: str) -> NDArray[np.bool_]:
        return bitmaps.to_mask(self._tested(Condition(name, "exists", (True,))), self._count)

    def has_long_integers(self, name: str) -> bool:
        return any(it.has_long_integers for it in self._columns_of(name))

    def parts(self, name: str, rows: Rows) -> list[Part]:
        return [Part(self.columns[name], np.arange(len(rows)), rows)]

    def vacant(self, names: Iterable[str], ignoring: Rows | None = None) -> list[str]:
        """`ignoring` are the rows whose values a write to a live index is about to replace."""
        return [name for name in names if name in self.types and self.is_vacant(name)]

    def names(self, wanted: tuple[str, ...] | bool) -> list[str]:
        return names_of(self.types, wanted)

    def of_rows(self, names: Sequence[str], rows: Rows) -> list[dict[str, Any]]:
        count_attributes(len(names) * len(rows))
        columns = [self.values_of(name, rows) for name in names]
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    def values_of(self, name: str, rows: Rows) -> list[Any]:
        return self.columns[name].of_rows(rows)

    def range(self, name: str, rows: Mask) -> tuple[float, float] | None:
        """Gives the lowest and the highest of the rows' numbers, if they have any."""
        held = (it.values[own & it.has_value()] for it, own in self.holding(name, rows))
        ends = [float(end) for it in held if len(it) for end in (it.min(), it.max())]
        return (min(ends), max(ends)) if ends else None

    def holding(self, name: str, rows: Mask) -> list[tuple[Attribute, Mask]]:
        """Says which columns hold the rows' values, and marks where."""
        return [(self.columns[name], rows)]

    def passing_one(self, condition: Condition) -> Bitmap:
        """Conditions are cached singly, since most filters differ in only one."""
        state = digest_of(condition), self._state_of_values(condition.attribute)
        if (bitmap := self.cached.get(state)) is None:
            if not (fitted := self.check(condition)):
                return bitmaps.of_mask(np.full(self._count, passes_missing(condition)))
            bitmap = self._matched(fitted) if fitted.operator == "match" else self._tested(fitted)
        self.cached.use(state, bitmap)
        return bitmap

    def _matched(self, condition: Condition) -> Bitmap:
        name, text, language = condition.attribute, str(condition.values[0]), self.wording.language
        if name not in self.wording.marked:
            found = self._tested(condition._replace(values=(text, language)))
        else:
            holders = functools.partial(self.documents().holders, name, self._count)
            found = holding_all(text, language, holders, ~bitmaps.full(self._count))
        if not (phrases := self.wording.splitter.phrases(text)):
            return found
        mask = bitmaps.to_mask(found, self._count)
        rows = np.flatnonzero(mask).astype(np.int32)
        for some in np.array_split(rows, len(rows) // ROWS_PER_STEP + 1):
            stop_if_gone()
            values = unlimited(self.values_of, name, some)
            mask[some] = [has_phrases(as_text(it), phrases) for it in values]
        return bitmaps.of_mask(mask)

    def check(self, condition: Condition) -> Condition | None:
        """Gives it operands of the attribute's type, or `None` if that differs but has no value."""
        try:
            fitted = checked(self.types, condition, self._columns_of(condition.attribute))
        except InvalidQueryError:
            # Of several shards, any that has a value raises the error.
            if not self.is_vacant(condition.attribute):
                raise
            return None
        if fitted.operator in ORDERINGS and self.types[fitted.attribute] == "text":
            self._check_dates(fitted.attribute)
        return fitted

    def _check_dates(self, name: str) -> None:
        """Only the values that items have now count, so that correcting one is a cure."""
        if not any(it.has_unreadable_dates() for it in self._columns_of(name)):
            return
        for column, rows in self.holding(name, np.ones(self._count, np.bool_)):
            for value in column.unreadable_dates(rows):
                raise unreadable_date(name, value)

    def passing_checked(self, condition: Condition) -> Bitmap:
        """Serves a live snapshot, which checks a condition against its later values too."""
        if (bitmap := self.cached.get(state := ("checked", digest_of(condition)))) is None:
            bitmap = self._tested(condition)
        self.cached.use(state, bitmap)
        return bitmap

    def _tested(self, condition: Condition) -> Bitmap:
        return bitmaps.of_mask(self.columns[condition.attribute].passes(*condition[1:]))

    def _state_of_values(self, name: str) -> Hashable:
        """Gives all that an attribute's values depend on."""
        return type_of(self.types, name)

    def _columns_of(self, name: str) -> list[Attribute]:
        return [self.columns[name]]


def read_attributes(files: Files, manifest: Manifest, count: int) -> Attributes:
    documents = Documents(Wording(manifest.keywords, manifest.language))
    if manifest.keywords:
        first = WordLayer(read_postings(files, documents.wording))
        documents = documents.changed(np.empty(0, np.int32), first)
    return Attributes(
        manifest.attributes, open_columns(files, manifest.attributes), count, documents
    )


def open_columns(files: Files, types: Mapping[str, str]) -> dict[str, Attribute]:
    numbered = enumerate(types.items())
    return {name: open_attribute(files, number, kind) for number, (name, kind) in numbered}


def names_of(types: Mapping[str, str], wanted: tuple[str, ...] | bool) -> list[str]:
    names = list(types) if isinstance(wanted, bool) else wanted
    for name in names:
        type_of(types, name)
    return sorted(names)
