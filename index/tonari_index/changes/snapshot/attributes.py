"""A snapshot's attributes: those of the files, overlaid with the values written since."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.attribute_types import AttributeType, from_parts, types_after
from tonari._core.items import LARGEST_INTEGER, ItemChange, Values
from tonari._core.where import Condition
from tonari_index.changes.snapshot.entries import Entries, Growing, Marks, Strings
from tonari_index.format import bitmaps
from tonari_index.format.attributes import (
    CACHED_FILTER_BYTES,
    Attribute,
    Attributes,
    Column,
    Mask,
    group_cache,
    is_labelled,
)
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.conditions import Instants, passes_missing, type_of
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Bitmap, Rows, Struct
from tonari_index.search.metrics import Metric
from tonari_index.search.terms import Numbers, Scorer, Source, column_values

_NO_ROWS: Rows = np.empty(0, np.int32)


class GrowingColumn:
    """Values of one type, laid out as a `Column` is."""

    def __init__(self, kind: str) -> None:
        self.kind, self._labels, self._instants = kind, Entries[str](), Instants()
        self._values = Growing(np.int32 if is_labelled(kind) else np.float64)
        self._starts = Growing(np.int64)
        self._starts.extend([0])
        self._long: GrowingColumn | None = None

    def extend(self, values: Sequence[Any]) -> None:
        if self.kind == "tags":
            ends = np.cumsum([len(it or ()) for it in values], dtype=np.int64)
            self._starts.extend(ends + len(self._values.values))
            values = [tag for tags in values for tag in tags or ()]
        if is_labelled(self.kind):
            known = self._labels.latest
            new = [it for it in dict.fromkeys(values) if it is not None and it not in known]
            self._labels.add(new)
            self._values.extend([known.get(it, -1) for it in values])
        else:
            digits = list(map(_long_digits, values))
            if any(digits) and not self._long:
                long = GrowingColumn("text")
                long.extend([None] * len(self._values.values))
                self._long = long
            if self._long:
                self._long.extend(digits)
            self._values.extend([np.nan if it is None else float(it) for it in values])

    def first(self, count: int) -> Attribute:
        starts = self._starts.values[: count + 1] if self.kind == "tags" else None
        labels = Strings(self._labels, len(self._labels.names)) if is_labelled(self.kind) else None
        values = self._values.values[: count if starts is None else starts[-1]]
        long = self._long.first(count) if self._long else None
        return Attribute(self.kind, values, labels, starts, self._instants, long)

    def whole(self) -> Column:
        starts = self._starts.values if self.kind == "tags" else None
        long = self._long.whole() if self._long else None
        return Column(self.kind, self._values.values, self._labels.names, starts, long)


def _long_digits(number: Any) -> str | None:
    """A long integer is text in the log, and an int when it is read back."""
    is_long = type(number) is str or (type(number) is int and abs(number) >= LARGEST_INTEGER)
    return str(number) if is_long else None


class AttributeLog:
    """Every value of one attribute that was written since the files were, or since it was new."""

    def __init__(self, kind: str, since: int, stored: Attribute | None = None) -> None:
        self.since, self.stored, self.column = since, stored, GrowingColumn(kind)
        self.rows, self.of_rows = Marks(), Entries[int]()
        self.columns: dict[tuple[Source, Metric], tuple[int, int, Struct]] = {}
        """The latest column of each score term, and after how many values and cleared rows."""

    def add(self, rows: list[int], values: Sequence[Any], position: int) -> None:
        self.column.extend(values)
        self.rows.add(rows, position)
        self.of_rows.add(rows)


class _Typed(NamedTuple):
    """An attribute from some position on. One that is forgotten has no type."""

    since: int
    type: AttributeType | None
    log: AttributeLog


class Overlay:
    """All that was written to the attributes. It takes room only for the values in the writes.

    All shards must agree on the types, so those depend on the manifest and the records, and never
    on what one shard happens to hold.
    """

    def __init__(self, stored: Attributes, stored_count: int, manifest: Manifest) -> None:
        live = manifest.live
        assert live
        self.stored, self.stored_count = stored, stored_count
        self.types = from_parts(manifest.attributes, live.declared_types, live.long_integers)
        """Replaced, never edited, since a writer may be reading it."""
        self._first, self._last_set = live.position, dict[str, int]()
        self.history = {
            name: [_Typed(0, it, AttributeLog(it.kind, 0, stored.columns[name]))]
            for name, it in self.types.items()
        }
        self.cleared = Marks()
        """The files' rows whose values there no longer count."""
        self.cached = BitmapCache[Bitmap](stored_count + 2**18, CACHED_FILTER_BYTES)
        self.cached_groups = group_cache(stored_count + 2**18)
        self._written: dict[int, list[str]] = defaultdict(list)

    def is_untouched_since(self, name: str, position: int) -> bool:
        return self._last_set.get(name, self._first) <= position

    def has_stored_long_integers(self, name: str) -> bool:
        past = self.history.get(name)
        return bool(past and (stored := past[-1].log.stored) and stored.has_long_integers)

    def retype(self, change: ItemChange, position: int) -> None:
        """Ends the types that the write forgets, and takes those that it sets or declares."""
        types = types_after(self.types, change)
        self._last_set |= dict.fromkeys(types, position)
        if change.forgotten or not types.items() <= self.types.items():
            kept = {name: it for name, it in self.types.items() if name not in change.forgotten}
            self.types = kept | types
        for name in change.forgotten:
            if past := self.history.get(name):
                past.append(_Typed(position, None, past[-1].log))
        # Another dict, since snapshots may be reading the one that they were given.
        if new := [name for name in types if name not in self.history]:
            self.history = self.history | {name: [] for name in new}
        for name, now in types.items():
            if not (past := self.history[name]) or not past[-1].type:
                past.append(_Typed(position, now, AttributeLog(now.kind, position)))
            elif past[-1].type != now:
                past.append(_Typed(position, now, past[-1].log))

    def write(self, cleared: Rows, values: Mapping[int, Values], position: int) -> None:
        """Takes all their values from the `cleared` rows, and then gives rows these values."""
        self.cleared.add(cleared[cleared < self.stored_count], position)
        by_name: dict[str, dict[int, Any]] = defaultdict(dict)
        for row in cleared.tolist():
            for name in self._written.pop(row, ()):
                by_name[name][row] = None
        for row, own in values.items():
            for name, value in own.items():
                by_name[name][row] = value
                if value is not None:
                    self._written[row].append(name)
        for name, by_row in by_name.items():
            if (past := self.history.get(name)) and past[-1].type:
                past[-1].log.add(list(by_row), list(by_row.values()), position)


class LiveAttributes(Attributes):
    """Only the values written since the files are tested anew for each snapshot."""

    def __init__(self, overlay: Overlay, position: int, count: int) -> None:
        self._stored, self._stored_count = overlay.stored, overlay.stored_count
        self._position, self._count, self.cached = position, count, overlay.cached
        self.cached_groups = overlay.cached_groups
        self._cleared, self._logs = overlay.cleared.at(position), dict[str, AttributeLog]()
        self.rules: dict[str, AttributeType] = {}
        for name, past in overlay.history.items():
            now = next((it for it in reversed(past) if it.since <= position), None)
            if now and now.type:
                self.rules[name], self._logs[name] = now.type, now.log
        self.types = {name: it.kind for name, it in self.rules.items()}
        self.declared = {name: it.declared for name, it in self.rules.items() if it.declared}

    def values_of(self, name: str, rows: Rows) -> list[Any]:
        written, column = self._written(name)
        entries = self._logs[name].of_rows.find(rows.tolist(), len(written))
        is_stored = (entries < 0) & self._are_stored(name, rows)
        stored = iter(self._columns_of(name)[0].of_rows(rows[is_stored]) if is_stored.any() else ())
        own, is_tags = iter(column.of_rows(entries[entries >= 0])), column.type == "tags"
        return [
            next(own) if entry >= 0 else next(stored) if old else ([] if is_tags else None)
            for entry, old in zip(entries.tolist(), is_stored.tolist(), strict=True)
        ]

    def is_vacant(self, name: str, ignoring: Rows = _NO_ROWS) -> bool:
        (written, column), stored = self._written(name), self._logs[name].stored
        # Most attributes are settled by one of these two, without a look at every change.
        if stored and stored.holder_count > len(self._cleared) + len(written) + len(ignoring):
            return False
        if len(written) and column.has_value()[-1] and written[-1] not in ignoring:
            return False
        rows, from_end = np.unique(written[::-1], return_index=True)
        holders = rows[column.has_value()[::-1][from_end]]
        if stored:
            kept = stored.holders[self._are_stored(name, stored.holders)]
            holders = np.concatenate([holders, kept[~np.isin(kept, rows)]])
        return bool(np.isin(holders, ignoring).all())

    def vacant(self, names: Iterable[str], ignoring: Rows | None = None) -> list[str]:
        rows = _NO_ROWS if ignoring is None else ignoring
        return [name for name in names if name in self.types and self.is_vacant(name, rows)]

    def numbers_of(self, rows: Rows, name: str) -> Numbers:
        """For a boost: each row's value, or NaN."""
        numbers = np.full(len(rows), np.nan)
        if self._boosts(name):
            written, column = self._written(name)
            if (old := self._are_stored(name, rows)).any():
                numbers[old] = self._stored.numbers(name)[rows[old]]
            entries = self._logs[name].of_rows.find(rows.tolist(), len(written))
            numbers[entries >= 0] = column.values[entries[entries >= 0]]
        return numbers

    def column(self, scorer: Scorer, source: Source, metric: Metric) -> Struct:
        """Gives a score term's column for the files' rows. It goes on from the last snapshot's."""
        if not self._boosts(name := source[0]):
            return scorer.blank_column(metric)
        (written, _), own = self._written(name), self._logs[name]
        values, cleared, column = own.columns.get((source, metric), (0, 0, None))
        is_latest = values <= len(written) and cleared <= len(self._cleared)
        if column is None or not is_latest:
            values = cleared = 0
            column = scorer.column(source, metric) if own.stored else scorer.blank_column(metric)
        rows = np.concatenate([written[values:], self._cleared[cleared:]])
        if len(rows := rows[rows < self._stored_count]):
            changed = column_values(source, self.numbers_of(rows, name))
            column = scorer.changed_column(column, rows, changed, metric)
        if is_latest:
            own.columns[source, metric] = len(written), len(self._cleared), column
        return column

    def _groups(self, name: str) -> NDArray[np.int64]:
        (rows, column), stored = self._written(name), self._logs[name].stored
        groups = np.full(self._count, -1)
        if stored:
            groups[: self._stored_count] = self._stored.groups(name)
            groups[self._cleared] = -1
        groups[rows] = column.groups(stored)
        return groups

    def _tested(self, condition: Condition) -> Bitmap:
        rows, column = self._written(condition.attribute)
        mask = np.full(self._count, missing := passes_missing(condition))
        if self._logs[condition.attribute].stored:
            stored = self._stored.passing_checked(condition)
            mask[: self._stored_count] = bitmaps.to_mask(stored, self._stored_count)
            mask[self._cleared] = missing
        # Of a row's several values, NumPy leaves the last.
        mask[rows] = column.passes(*condition[1:])
        return bitmaps.of_mask(mask)

    def _state_of_values(self, name: str) -> Hashable:
        type_of(self.types, name)
        log = self._logs[name]
        return log.since, len(log.rows.at(self._position)), len(self._cleared), self._count

    def _columns_of(self, name: str) -> list[Attribute]:
        """The files' column, if it has one, and then that of the values written."""
        if stored := self._logs[name].stored:
            return [stored.as_kind(self.types[name]), self._written(name)[1]]
        return [self._written(name)[1]]

    def holding(self, name: str, rows: Mask) -> list[tuple[Attribute, Mask]]:
        written, column = self._written(name)
        latest = np.empty(self._count, np.int32)
        latest[written] = entries = np.arange(len(written))
        found = [(column, rows[written] & (latest[written] == entries))]
        if stored := self._logs[name].stored:
            rows = rows.copy()
            rows[written] = rows[self._cleared] = False
            found.insert(0, (stored, rows[: self._stored_count]))
        return found

    def _written(self, name: str) -> tuple[Rows, Attribute]:
        log = self._logs[name]
        rows = log.rows.at(self._position)
        return rows, log.column.first(len(rows)).as_kind(self.types[name])

    @functools.cached_property
    def _uncleared(self) -> Bitmap:
        return bitmaps.without(self._cleared, self._count)

    def _are_stored(self, name: str, rows: Rows) -> Any:
        are_old = rows < (self._stored_count if self._logs[name].stored else 0)
        return are_old & (bitmaps.holds(self._uncleared, rows) > 0)
