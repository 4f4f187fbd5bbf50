"""The values that were written since the last seal, and the types as they change with them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tonari._core.attribute_types import AttributeType, types_after
from tonari._core.items import LARGEST_INTEGER, ItemChange, Values
from tonari_index.changes.snapshot.attributes import LayeredAttributes
from tonari_index.changes.snapshot.entries import Entries, Growing, Marks, Strings
from tonari_index.changes.snapshot.rows import LiveKeys
from tonari_index.changes.snapshot.sealed import Layer, LayerValues
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.changes.snapshot.words import WordTail
from tonari_index.format.attributes.columns import Attribute, Column, is_labelled
from tonari_index.format.attributes.conditions import LabelCache, type_of
from tonari_index.format.attributes.table import CACHED_FILTER_BYTES, group_cache
from tonari_index.format.attributes.words import reader_of
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.native.kernel import Bitmap, Rows, Struct
from tonari_index.search.metrics import Metric
from tonari_index.search.segment import Segment
from tonari_index.search.terms.values import Source, can_read, read_values
from tonari_index.text.documents import Documents


class GrowingColumn:
    """Values of one type, laid out as a `Column` is."""

    def __init__(self, kind: str) -> None:
        self.kind, self._labels, self._cache = kind, Entries[str](), LabelCache()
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
        return Attribute(self.kind, values, labels, starts, self._cache, long)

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

    def __init__(self, kind: str, since: int) -> None:
        """`since` is the position at which it was new, or 0 if the files have it."""
        self.since, self.column = since, GrowingColumn(kind)
        self.rows, self.of_rows = Marks(), Entries[int]()
        self.columns: dict[tuple[Source, Metric, int], tuple[int, int, Struct]] = {}
        """Each segment's latest column for a score term, and after how many values and clears."""

    def written(self, position: int) -> LayerValues:
        count = len(rows := self.rows.at(position))
        column, entries = self.column.first(count), self.of_rows
        has_repeats = len(entries.latest) < len(entries.names)
        return LayerValues(rows, column, lambda it: entries.find(it.tolist(), count), has_repeats)

    def add(self, rows: list[int], values: Sequence[Any], position: int) -> None:
        self.column.extend(values)
        self.rows.add(rows, position)
        self.of_rows.add(rows)


class _Typed(NamedTuple):
    """An attribute from some position on. One that is forgotten has no type."""

    since: int
    type: AttributeType | None
    log: AttributeLog


class AttributeTail:
    """All that the tail wrote to the attributes. It takes room only for the values in the writes.

    All shards must agree on the types, so those depend on the manifest and the records, and never
    on what one shard happens to hold.
    """

    def __init__(self, stack: Stack, position: int) -> None:
        self.stack, self.types = stack, stack.types
        """Replaced, never edited, since a writer may be reading it."""
        self._first, self._last_set = position, dict[str, int]()
        self.history = {
            name: [_Typed(0, it, AttributeLog(it.kind, 0))] for name, it in self.types.items()
        }
        self.cleared = Marks()
        """The files' rows whose values there no longer count."""
        self.cached = BitmapCache[Bitmap](stack.count, CACHED_FILTER_BYTES)
        self.cached_groups = group_cache(stack.count)
        self._written: dict[int, list[str]] = defaultdict(list)
        self.words = WordTail(stack.attributes.documents)

    def is_untouched_since(self, name: str, position: int) -> bool:
        return self._last_set.get(name, self._first) <= position

    def has_stored_long_integers(self, name: str) -> bool:
        past = self.history.get(name)
        return bool(
            past and not past[-1].log.since and self.stack.attributes.has_long_integers(name)
        )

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
        self.cleared.add(cleared[cleared < self.stack.count], position)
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
        if names := self.stack.attributes.wording.names:
            reworded = [row for name in names for row in by_name.get(name, ())]
            self.words.rows.add([*cleared.tolist(), *reworded], position)


class LiveAttributes(LayeredAttributes):
    """The attributes at one position. Snapshots share their caches."""

    def __init__(self, tail: AttributeTail, position: int, keys: LiveKeys, changes: Layer) -> None:
        """`changes` are the tail's, but for what it wrote to the attributes."""
        rules, logs = {}, dict[str, AttributeLog]()
        for name, past in tail.history.items():
            now = next((it for it in reversed(past) if it.since <= position), None)
            if now and now.type:
                rules[name], logs[name] = now.type, now.log
        self.layer = changes._replace(
            cleared=tail.cleared.at(position),
            written=partial(_written, logs, position),
            retyped={name for name, it in logs.items() if it.since},
            reworded=tail.words.rows.at(position),
        )
        super().__init__(tail.stack.attributes, [self.layer], rules, keys.count)
        self._words, self._keys = tail.words, keys
        self._stack, self._logs, self._position = tail.stack, logs, position
        self.cached, self.cached_groups = tail.cached, tail.cached_groups

    def documents(self) -> Documents:
        if not self._documents:
            read = reader_of(self._keys, self.values_of, self.types)
            self._documents = self._words.at(self._position, read, self._keys.alive)
        return self._documents

    def column(self, segment: Segment, source: Source, metric: Metric) -> Struct:
        """Gives a stored segment's column for a score term. It goes on from the last snapshot's."""
        scorer, cleared = segment.scorer, self.layer.cleared
        if not can_read(self, source):
            return scorer.blank_column(source, metric)
        log, state = self._logs[source[0]], (source, metric, segment.first)
        written = log.rows.at(self._position)
        values, clears, column = log.columns.get(state, (0, 0, None))
        is_latest = values <= len(written) and clears <= len(cleared)
        if column is None or not is_latest:
            values = clears = 0
            column = (scorer.blank_column if log.since else scorer.column)(source, metric)
        rows = np.concatenate([written[values:], cleared[clears:]])
        rows = rows[rows < self._stack.count]
        own = self._stack.positions_of(rows) - segment.first
        if (is_here := (own >= 0) & (own < scorer.vectors.count)).any():
            changed = read_values(self, rows[is_here], source)
            column = scorer.changed_column(column, own[is_here], changed, metric)
        if is_latest:
            log.columns[state] = len(written), len(cleared), column
        return column

    def _state_of_values(self, name: str) -> Hashable:
        type_of(self.types, name)
        log = self._logs[name]
        return log.since, len(log.rows.at(self._position)), len(self.layer.cleared), self._count


def _written(logs: Mapping[str, AttributeLog], position: int, name: str) -> LayerValues:
    return logs[name].written(position)
