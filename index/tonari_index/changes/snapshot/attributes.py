"""A live index's attributes: those of some segments, under the layers that were written since."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tonari._core.attribute_types import AttributeTypes
from tonari._core.where import Condition
from tonari_index.changes.snapshot.sealed import NO_ROWS, Layer, LayerValues
from tonari_index.changes.snapshot.words import stacked_documents
from tonari_index.format import bitmaps
from tonari_index.format.attributes.columns import Attribute, Mask
from tonari_index.format.attributes.conditions import passes_missing
from tonari_index.format.attributes.table import Attributes, Part
from tonari_index.native.kernel import Bitmap, Rows, native
from tonari_index.text.documents import Documents


class _LatestValues(NamedTuple):
    """Where the values of one attribute are, once all the layers have had their say."""

    hidden: Bitmap
    """The rows for which no value below counts."""
    written: list[tuple[LayerValues, Mask]]
    """Each layer's values, and which of them nothing has replaced."""


class LayeredAttributes(Attributes):
    """What is `below` keeps its caches, so only the layers' values are tested anew."""

    def __init__(
        self, below: Attributes, layers: Sequence[Layer], rules: AttributeTypes, count: int
    ) -> None:
        super().__init__({name: it.kind for name, it in rules.items()}, {}, count, below._stored)
        self._below, self._layers = below, layers
        self.declared = {name: it.declared for name, it in rules.items() if it.declared}
        self._cleared = functools.cache(lambda at: bitmaps.of_rows(layers[at].cleared, count))
        self._documents: Documents | None = None
        self._holder_counts: dict[str, int] = {}
        self._latest_values: dict[str, _LatestValues] = {}

    def documents(self) -> Documents:
        if not self._documents:
            self._documents = stacked_documents(self._stored, self._layers)
        return self._documents

    def continues(self, name: str) -> bool:
        """Says whether the values below count."""
        return name in self._below.types and all(name not in it.retyped for it in self._layers)

    def changed(self, name: str) -> NDArray[np.bool_]:
        """Says of each row whether a layer gives it a value, or takes one away."""
        mask = np.zeros(self._count, np.bool_)
        for _, cleared, written in self._edits(name):
            mask[cleared] = mask[written.rows if written else NO_ROWS] = True
        return mask

    def parts(self, name: str, rows: Rows) -> list[Part]:
        parts, left = [], np.arange(len(rows))
        for at, cleared, written in reversed(self._edits(name)):
            if written and len(left):
                is_here = (entries := written.find(rows[left])) >= 0
                if is_here.any():
                    parts.append(Part(written.column, left[is_here], entries[is_here]))
                    left = left[~is_here]
            if len(cleared) and len(left):
                left = left[bitmaps.holds(self._cleared(at), rows[left]) == 0]
        if self.continues(name) and len(left := left[rows[left] < self._below._count]):
            below = self._below.parts(name, rows[left])
            parts += [it._replace(places=left[it.places]) for it in below]
        return parts

    def values_of(self, name: str, rows: Rows) -> list[Any]:
        kind = self.types[name]
        values: list[Any] = [[] for _ in rows] if kind == "tags" else [None] * len(rows)
        for column, places, entries in self.parts(name, rows):
            for at, it in zip(places.tolist(), column.as_kind(kind).of_rows(entries), strict=True):
                values[at] = it
        return values

    def mapped(
        self, name: str, convert: Callable[[Attribute], NDArray[Any]], dtype: DTypeLike
    ) -> NDArray[Any]:
        numbers = np.zeros(self._count, dtype)
        if self.continues(name):
            numbers[: self._below._count] = self._below.mapped(name, convert, dtype)
        for _, cleared, written in self._edits(name):
            numbers[cleared] = 0
            if written:
                numbers[written.rows] = convert(written.column)
        return numbers

    def holder_count(self, name: str) -> int:
        if name not in self._holder_counts:
            self._holder_counts[name] = int(np.count_nonzero(self.has_value(name)))
        return self._holder_counts[name]

    def is_vacant(self, name: str, ignoring: Rows = NO_ROWS) -> bool:
        edits = self._edits(name)
        edited = len(ignoring) + sum(len(c) + (len(w.rows) if w else 0) for _, c, w in edits)
        # Most attributes are settled by one of these two, without a look at every row.
        if self.continues(name) and self._below.holder_count(name) > edited:
            return False
        last = edits[-1][2]
        if last and last.column.has_value()[-1:].any() and last.rows[-1] not in ignoring:
            return False
        if not len(ignoring):
            return not self.holder_count(name)
        return not np.delete(self.has_value(name), ignoring).any()

    def vacant(self, names: Iterable[str], ignoring: Rows | None = None) -> list[str]:
        rows = NO_ROWS if ignoring is None else ignoring
        return [name for name in names if name in self.types and self.is_vacant(name, rows)]

    def _edits(self, name: str) -> list[tuple[int, Rows, LayerValues | None]]:
        """Gives the number, cleared rows and values of each layer since the attribute began."""
        layers = self._layers
        first = max((at for at, it in enumerate(layers) if name in it.retyped), default=0)
        return [(at, it.cleared, it.written(name)) for at, it in enumerate(layers) if at >= first]

    def _groups(self, name: str) -> NDArray[np.int64]:
        groups, earlier = np.full(self._count, -1), list[Attribute]()
        if self.continues(name):
            groups[: self._below._count] = self._below.groups(name)
            earlier += self._below._columns_of(name)
        for _, cleared, written in self._edits(name):
            groups[cleared] = -1
            if written:
                groups[written.rows] = written.column.groups(earlier)
                earlier.append(written.column)
        return groups

    def _tested(self, condition: Condition) -> Bitmap:
        (hidden, latest), missing = self._latest(condition.attribute), passes_missing(condition)
        bitmap = np.zeros_like(hidden)
        if self.continues(condition.attribute):
            below = self._below.passing_checked(condition)
            bitmap[: len(below)] = below
        bitmap = bitmap | hidden if missing else bitmap & ~hidden
        for written, counts in latest:
            differs = counts & (written.column.passes(*condition[1:]) != missing)
            native.mark_rows(bitmap, written.rows.compress(differs), not missing)
        return bitmap

    def _latest(self, name: str) -> _LatestValues:
        if name not in self._latest_values:
            hidden, found = np.zeros(self._count, np.bool_), list[tuple[LayerValues, Mask]]()
            for _, cleared, written in reversed(self._edits(name)):
                if written:
                    found.insert(0, (written, ~hidden[written.rows] & written.are_last()))
                    hidden[written.rows] = True
                hidden[cleared] = True
            hidden[self._below._count if self.continues(name) else 0 :] = True
            self._latest_values[name] = _LatestValues(bitmaps.of_mask(hidden), found)
        return self._latest_values[name]

    def _columns_of(self, name: str) -> list[Attribute]:
        below = self._below._columns_of(name) if self.continues(name) else []
        columns = [*below, *(it.column for _, _, it in self._edits(name) if it)]
        return [it.as_kind(self.types[name]) for it in columns]

    def holding(self, name: str, rows: Mask) -> list[tuple[Attribute, Mask]]:
        hidden, latest = self._latest(name)
        found = [(it.column, rows.take(it.rows) & counts) for it, counts in latest]
        if not self.continues(name):
            return found
        left = bitmaps.to_mask(~hidden, self._below._count)
        return self._below.holding(name, np.logical_and(left, rows[: len(left)], out=left)) + found
