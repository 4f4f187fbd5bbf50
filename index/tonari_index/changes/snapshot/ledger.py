"""The tail: the changes since the last seal, and the snapshot at any position of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.attribute_types import AttributeTypes, as_stored, forgettable, joined
from tonari._core.items import ItemChange, Values
from tonari._core.values import Floats
from tonari.errors import quote
from tonari_index.changes.log.records import Record
from tonari_index.changes.snapshot.entries import Entries, Growing, Marks
from tonari_index.changes.snapshot.holders import Holders
from tonari_index.changes.snapshot.rows import LiveKeys, LiveRows, LiveVectors, TailLog
from tonari_index.changes.snapshot.sealed import NO_ROWS, Layer
from tonari_index.changes.snapshot.sets import LiveSets
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.changes.snapshot.tail_attributes import AttributeTail, LiveAttributes
from tonari_index.format import bitmaps
from tonari_index.format.entities import stored_spelling
from tonari_index.format.layout import FIRST_NEW_ROW, owner
from tonari_index.format.manifest import Manifest
from tonari_index.format.units import stored_form
from tonari_index.native.kernel import Rows, native
from tonari_index.search.planner import Planner
from tonari_index.search.searcher import Positions
from tonari_index.search.segment import Segment
from tonari_index.search.snapshot import Snapshot
from tonari_index.search.terms.scorer import Scorer
from tonari_index.search.terms.values import read_values
from tonari_index.sets.cache import hashes_of

LiveSnapshot: TypeAlias = Snapshot[LiveRows]

OTHER_SPACE = "upserts whose vectors were made for another build"
NO_SUCH_KEY = "changes to the attributes of keys that this build lacks"
OTHER_TYPE = "values of another type than this build's attribute"
OTHER_SHARD = "upserts of keys that this build has as aliases in another shard"


class Moment(NamedTuple):
    """What one call sees."""

    snapshot: LiveSnapshot
    sets: LiveSets
    position: int


class Ledger:
    """Of a plain index, or one shard. One thread at a time applies, while any number read."""

    def __init__(self, stack: Stack, manifest: Manifest, shard: int | None) -> None:
        assert manifest.live
        self.stack, self._stored, self._count = stack, stack.first.snapshot, stack.count
        self._shard, self._shards = shard, len(manifest.shards)
        self._shares_space = partial(manifest.live.shares_space, version=self._stored.version)
        self._popularity = manifest.recipe.attribute
        self.mark = manifest.live.position, manifest.live.stamp
        """The position and stamp of the last record applied."""
        self.size = 0
        """The bytes of the records applied."""
        self._last_states: dict[str, bool] = {}
        self._skipped, self._misplaced = Counter[str](), list[str]()
        self._misfits: dict[int, Values] = {}
        """For each row, the values last written that this build could not take."""
        self._new_keys = Entries[str]()
        self._tail = TailLog(manifest.dimensions, self._stored.items.vectors.as_given)
        self._hashes, self._ordinals = Growing(np.int64), Growing(np.int64)
        self._added, self._deleted, self._changed = Marks(), Marks(), Marks()
        self._alive = Growing(np.uint64)
        """The bitmap of the living rows now. It is edited, so each snapshot makes its own."""
        self._alive.extend(stack.alive)
        self._keys = self._keys_now()
        self.attributes = AttributeTail(stack, manifest.live.position)
        self._holders = Holders(self.types, manifest.live.holders) if self._shards else None

    @property
    def types(self) -> AttributeTypes:
        return self.attributes.types

    @property
    def skipped(self) -> Counter[str]:
        """Counts the changes to other builds that this one lacks, by what they are."""
        skipped, told = self._skipped.copy(), dict[str, str]()
        for row, values in self._misfits.copy().items():
            for name, value in values.items():
                if name not in told:
                    [key] = self._keys.keys_of(np.array([row], np.int32))
                    told[name] = f"{quote(name)}, such as {quote(value)} for {quote(key)}"
                skipped[f"{OTHER_TYPE} {told[name]}"] += 1
        if misplaced := self._misplaced:
            skipped[f"{OTHER_SHARD}, such as {quote(misplaced[0])}"] = len(misplaced)
        return skipped

    def find(self, keys: Sequence[str]) -> Rows:
        """Their rows now, or -1."""
        return self._keys.find(keys)[0]

    def spellings(self, keys: Sequence[str]) -> dict[str, str]:
        """Gives, for each that has an item now, that item's own key."""
        rows = self.find(keys)
        spelt = self._keys.keys_of(rows[rows >= 0])
        return dict(zip(compress(keys, rows >= 0), spelt, strict=True))

    def vacant_for(self, change: ItemChange) -> list[str]:
        """The attributes whose types would end with this write, as far as all shards can tell."""
        if not (needed := forgettable(self.types, change)):
            return []
        if self._holders:
            return [it for it, keys in needed.items() if self._holders.is_vacant(it, keys)]
        attributes = self._attributes_now()
        ignored = ((name, (rows := self.find(keys))[rows >= 0]) for name, keys in needed.items())
        return [name for name, rows in ignored if attributes.vacant([name], rows)]

    def deleted_keys(self) -> set[str]:
        """Gives this shard's keys whose last change was a deletion, whether or not it had them."""
        states = self.last_states(self.stack.layers)
        return {key for key, is_deleted in states.items() if is_deleted}

    def last_states(self, earlier: Sequence[Layer]) -> dict[str, bool]:
        """Adds the tail's to those of some layers. A key that has an item now needs none."""
        states = dict(
            chain(*(it.last_states().items() for it in earlier), self._last_states.copy().items())
        )
        return dict(compress(states.items(), self.find(list(states)) < 0))

    def apply(self, record: Record) -> None:
        change, end = record.change, record.end
        if change.version != self._stored.version:
            # What was vacant in that build need not be in this one, and the other way round.
            change = change._replace(forgotten=self.vacant_for(change))
        self.attributes.retype(change, end)
        if self._holders:
            self._holders.apply(change, self.types)
        places = self._own_places(change)
        rows = self.find([change.keys[at] for at in places.tolist()])
        # In another build, two of the keys may be one item's.
        is_first = rows < 0
        is_first[np.unique(rows, return_index=True)[1]] = True
        places, rows = places[is_first], rows[is_first]
        was_known = rows >= 0
        if change.action == "delete":
            self._note_states(change.keys, True)
            if change.version != self._stored.version:
                # A key of that build may be an alias in this one.
                self._note_states(self._keys.keys_of(rows[was_known]), True)
            self._delete(rows[was_known], end)
        elif change.action == "update":
            self._skipped[NO_SUCH_KEY] += int(np.count_nonzero(~was_known))
        elif self._shares_space(change):
            assert change.vectors is not None
            stored = stored_form(change.vectors[places], self._tail.as_given)
            self._upsert(record, places, rows, *stored)
        else:
            self._skipped[OTHER_SPACE] += len(rows)
            self._revive(record, places, rows)
        if change.attributes:
            self._describe(change, places[rows >= 0], rows[rows >= 0], was_known[rows >= 0], end)
        self.mark, self.size = (end, record.stamp), self.size + record.size

    def _own_places(self, change: ItemChange) -> Any:
        """The places of the keys that are this shard's to change."""
        if self._shard is None:
            return np.arange(len(change.keys))
        is_own = np.array([owner(it, self._shards) == self._shard for it in change.keys], np.bool_)
        if change.version != self._stored.version:
            # A key of that build may be an alias in this one, and so be held with its item.
            is_alias = ~is_own & (self.find(change.keys) >= 0)
            if change.action == "upsert" and self._shares_space(change):
                # The shard that its hash names cannot know that, and adds a second item.
                self._misplaced += compress(change.keys, is_alias)
            else:
                is_own |= is_alias
        return np.flatnonzero(is_own)

    def _keys_now(self) -> LiveKeys:
        new = self._new_keys
        return LiveKeys(self.stack, new, len(new.names), self._alive.values)

    def _attributes_now(self) -> LiveAttributes:
        return LiveAttributes(self.attributes, self.mark[0], self._keys, self._layer(self.mark[0]))

    def _layer(self, position: int) -> Layer:
        deleted, vector_rows = self._deleted.at(position), self._tail.rows.at(position)
        return Layer(self._count, deleted, NO_ROWS, self._last_states.copy, vector_rows)

    def _note_states(self, keys: Sequence[str], is_deleted: bool) -> None:
        own = (it for it in keys if self._shard is None or owner(it, self._shards) == self._shard)
        self._last_states |= dict.fromkeys(map(stored_spelling, own), is_deleted)

    def _delete(self, rows: Rows, end: int) -> None:
        native.mark_rows(self._alive.values, rows, False)
        for row in self._misfits.keys() & rows.tolist():
            del self._misfits[row]
        self._deleted.add(rows, end)
        self.attributes.write(rows, {}, end)
        self._retire(rows, end)

    def _retire(self, rows: Rows, end: int) -> None:
        self._changed.add(rows[rows < self._count], end)
        self._tail.retire(rows, end)

    def _revive(self, record: Record, places: Any, rows: Rows) -> None:
        """Gives a deleted key its last vector here, since the one written is of another space."""
        missing = np.flatnonzero(rows < 0)
        keys = [stored_spelling(record.change.keys[at]) for at in places[missing].tolist()]
        self._note_states(keys, False)
        last = np.full(len(keys), -1, np.int32)
        if len(self.stack.holes) or len(self._deleted.at(record.start)):
            new = self._new_keys.find(keys, len(self._new_keys.names))
            last[:] = list(map(self.stack.last_row_of, keys))
            last[new >= 0] = self._count + new[new >= 0]
        if len(missing := missing[last >= 0]):
            count, revived = self._count + len(self._new_keys.names), rows[missing]
            old, last = LiveVectors(self.stack, self._tail, record.start, count), last[last >= 0]
            self._upsert(record, places[missing], revived, old.stored(last), old.lengths(last))
            rows[missing] = revived

    def _upsert(
        self, record: Record, places: Any, rows: Rows, stored: Floats, norms: NDArray[np.float64]
    ) -> None:
        """Fills in the rows of the new keys."""
        change, new = record.change, np.flatnonzero(rows < 0)
        self._retire(rows[rows >= 0], record.end)
        keys = [stored_spelling(change.keys[at]) for at in places[new].tolist()]
        rows[new] = self._count + len(self._new_keys.names) + np.arange(len(new))
        self._hashes.extend(hashes_of(keys))
        self._ordinals.extend(FIRST_NEW_ROW + record.start + places[new])
        if (more := int(rows.max(initial=-1)) + 1 - 64 * len(self._alive.values)) > 0:
            self._alive.extend(bitmaps.full(more))
        self._new_keys.add(keys)
        self._keys = self._keys_now()
        self._added.add(rows[new], record.end)
        if self.stack.attributes.wording.names:
            self.attributes.words.rows.add(rows[new], record.end)
        self._tail.add(rows, stored, norms, record.end)

    def _describe(self, change: ItemChange, places: Any, rows: Rows, known: Any, end: int) -> None:
        assert change.attributes
        written: dict[int, Values] = {}
        types, before = self.types, None
        for place, row in zip(places.tolist(), rows.tolist(), strict=True):
            if (values := change.attributes[place]) is None:
                continue
            own = written[row] = Values()
            misfits = self._misfits.get(row, {}) if change.action == "update" else {}
            misfits = {name: it for name, it in misfits.items() if name not in values}
            for name, value in values.items():
                if value is None:
                    if change.action == "update":
                        own[name] = None
                elif joined(types[name], value):
                    own[name] = as_stored(types[name], value)
                else:
                    # The item keeps the value that this build gave it.
                    misfits[name] = value
                    before = before or self._attributes_now()
                    if name in before.types and name not in change.forgotten:
                        [own[name]] = before.values_of(name, np.array([row], np.int32))
            if misfits:
                self._misfits[row] = misfits
            else:
                self._misfits.pop(row, None)
        upserted = rows[known].tolist() if change.action == "upsert" else []
        replaced = [it for it in upserted if it in written]
        if replaced and (name := self._popularity) in types:
            # The model gave this attribute, so the caller cannot be expected to send it.
            kept = self._attributes_now().values_of(name, np.array(replaced, np.int32))
            for row, value in zip(replaced, kept, strict=True):
                written[row].setdefault(name, value)
        self.attributes.write(np.array(replaced, np.int32), written, end)

    def moment(self, position: int) -> Moment:
        stack, stored, layer = self.stack, self._stored, self._layer(position)
        count = self._count + (added := len(self._added.at(position)))
        alive = bitmaps.changed(stack.alive, self._count, count, layer.deleted)
        keys = LiveKeys(stack, self._new_keys, added, alive)
        vectors = LiveVectors(stack, self._tail, position, count)
        attributes = LiveAttributes(self.attributes, position, keys, layer)
        replaced = stack.positions_of(self._changed.at(position))
        current = bitmaps.changed(stack.current, stack.end, stack.end, replaced)
        segments = [
            it.among(current).with_columns(partial(attributes.column, it)) for it in stack.segments
        ]
        if (tail := vectors.tail).count:
            scorer = Scorer(tail, partial(read_values, attributes, vectors.tail_rows))
            scans = dict.fromkeys(segments[0].planners, Planner(tail))
            living = bitmaps.without(self._tail.retired.at(position), tail.count)
            own = Segment(scorer, scans, rows=vectors.tail_rows).among(living)
            segments.append(own._replace(first=stack.end, panels=self._tail.panels()))
        is_as_built = len(segments) == 1 and segments[0].live is None
        ordinals, source_rows = self._ordinals.values[:added], stored.items.source_rows
        now: Any = replace(
            stored,
            items=LiveRows(keys, vectors, source_rows, alive, stack, layer.deleted, ordinals),  # type: ignore[arg-type]
            attributes=attributes,
            segments=segments,
            on_disk=stack.on_disk,
            long_exclusions=stored.long_exclusions if is_as_built else None,
            tail=self._tail.of_rows.first(tail.count),
            positions=Positions(stack.positions, stack.count, stack.end),
        )
        return Moment(now, LiveSets(stack, self._hashes.values[:added]), position)
