"""The changes since a segment's files were written, and the snapshot at any position of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonari._core.attribute_types import AttributeTypes, as_stored, forgettable, joined
from tonari._core.items import ItemChange, Values
from tonari.errors import quote
from tonari_index.changes.log.records import Record
from tonari_index.changes.snapshot.attributes import LiveAttributes, Overlay
from tonari_index.changes.snapshot.entries import Entries, Growing, Marks
from tonari_index.changes.snapshot.holders import Holders
from tonari_index.changes.snapshot.rows import LiveKeys, LiveRows, LiveVectors, TailLog
from tonari_index.changes.snapshot.sets import LiveSets
from tonari_index.format import bitmaps
from tonari_index.format.entities import stored_spelling
from tonari_index.format.layout import FIRST_NEW_ROW, owner
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Rows, native
from tonari_index.search.planner import Planner
from tonari_index.search.segment import Segment
from tonari_index.search.snapshot import Snapshot, StoredSnapshot
from tonari_index.search.terms import Scorer
from tonari_index.sets.cache import SetBitmaps, hashes_of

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

    def __init__(
        self, stored: StoredSnapshot, sets: SetBitmaps, manifest: Manifest, shard: int | None
    ) -> None:
        assert manifest.live
        self._stored, self._sets, self._count = stored, sets, stored.items.count
        self._shard, self._shards = shard, len(manifest.shards)
        self._shares_space = partial(manifest.live.shares_space, version=stored.version)
        self.mark = manifest.live.position, manifest.live.stamp
        """The position and stamp of the last record applied."""
        self._skipped, self._misplaced = Counter[str](), list[str]()
        self._misfits: dict[int, Values] = {}
        """For each row, the values last written that this build could not take."""
        self._new_keys, self._tail = Entries[str](), TailLog(manifest.dimensions)
        self._hashes, self._source_rows = Growing(np.int64), Growing(np.int64)
        self._added, self._deleted, self._changed = Marks(), Marks(), Marks()
        self._alive = Growing(np.uint64)
        """The bitmap of the living rows now. It is edited, so each snapshot makes its own."""
        self._alive.extend(bitmaps.full(self._count))
        self._keys = self._keys_now()
        self.overlay = Overlay(stored.attributes, self._count, manifest)
        self._holders = Holders(self.types, manifest.live.holders) if self._shards else None

    @property
    def types(self) -> AttributeTypes:
        return self.overlay.types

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
        return [it for it, keys in needed.items() if attributes.vacant([it], self.find(keys))]

    def apply(self, record: Record) -> None:
        change, end = record.change, record.end
        if change.version != self._stored.version:
            # What was vacant in that build need not be in this one, and the other way round.
            change = change._replace(forgotten=self.vacant_for(change))
        self.overlay.retype(change, end)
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
            self._delete(rows[was_known], end)
        elif change.action == "update":
            self._skipped[NO_SUCH_KEY] += int(np.count_nonzero(~was_known))
        elif self._shares_space(change):
            self._upsert(record, places, rows)
        else:
            self._skipped[OTHER_SPACE] += len(rows)
        if change.attributes:
            self._describe(change, places[rows >= 0], rows[rows >= 0], was_known[rows >= 0], end)
        self.mark = end, record.stamp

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
        return LiveKeys(self._stored.items.keys, new, len(new.names), self._alive.values)

    def _attributes_now(self) -> LiveAttributes:
        return LiveAttributes(self.overlay, self.mark[0], self._count + len(self._new_keys.names))

    def _delete(self, rows: Rows, end: int) -> None:
        native.mark_rows(self._alive.values, rows, False)
        for row in self._misfits.keys() & rows.tolist():
            del self._misfits[row]
        self._deleted.add(rows, end)
        self.overlay.write(rows, {}, end)
        self._retire(rows, end)

    def _retire(self, rows: Rows, end: int) -> None:
        self._changed.add(rows[rows < self._count], end)
        self._tail.retire(rows, end)

    def _upsert(self, record: Record, places: Any, rows: Rows) -> None:
        """Fills in the rows of the new keys."""
        change, new = record.change, np.flatnonzero(rows < 0)
        assert change.vectors is not None
        self._retire(rows[rows >= 0], record.end)
        keys = [stored_spelling(change.keys[at]) for at in places[new].tolist()]
        rows[new] = self._count + len(self._new_keys.names) + np.arange(len(new))
        self._hashes.extend(hashes_of(keys))
        self._source_rows.extend(FIRST_NEW_ROW + record.start + places[new])
        if (more := int(rows.max(initial=-1)) + 1 - 64 * len(self._alive.values)) > 0:
            self._alive.extend(bitmaps.full(more))
        self._new_keys.add(keys)
        self._keys = self._keys_now()
        self._added.add(rows[new], record.end)
        self._tail.add(rows, change.vectors[places], record.end)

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
        self.overlay.write(np.array(replaced, np.int32), written, end)

    def moment(self, position: int) -> Moment:
        stored, added = self._stored, len(self._added.at(position))
        count, holes = self._count + added, np.sort(self._deleted.at(position))
        changed, alive = self._changed.at(position), bitmaps.without(holes, count)
        keys = LiveKeys(stored.items.keys, self._new_keys, added, alive)
        unchanged = bitmaps.without(changed, count)
        vectors = LiveVectors(stored.items.vectors, self._tail, position, unchanged, count)
        numbers = self._source_rows.values[:added]
        attributes = LiveAttributes(self.overlay, position, count)
        [files] = stored.segments
        scorer = files.scorer.with_columns(partial(attributes.column, files.scorer))
        segments = [Segment(scorer, files.planners, unchanged if len(changed) else None)]
        if (tail := vectors.tail).count:
            scorer = Scorer(tail, partial(attributes.numbers_of, vectors.tail_rows))
            scans = dict.fromkeys(files.planners, Planner(tail))
            sketches = self._tail.sketches.struct()
            segments.append(Segment(scorer, scans, vectors.current, vectors.tail_rows, sketches))
        now: Any = replace(
            stored,
            items=LiveRows(keys, vectors, stored.items.source_rows, alive, holes, numbers),  # type: ignore[arg-type]
            attributes=attributes,
            segments=segments,
            long_exclusions=None if tail.count or len(changed) else stored.long_exclusions,
            tail=self._tail.of_rows.first(tail.count),
        )
        sets = LiveSets(self._sets, keys, self._hashes.values[:added], self.overlay.cached)
        return Moment(now, sets, position)
