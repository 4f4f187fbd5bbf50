"""A live index, or one shard, as its files hold it: the first segment, and those sealed since.

A key keeps its row, a new key has the next row after all others, and a deleted one leaves a hole.
A *position* says where a vector lies among all the segments' rows.
"""

import functools
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tonari._core.attribute_types import from_parts
from tonari_index.changes.snapshot.attributes import LayeredAttributes
from tonari_index.changes.snapshot.columns import first_column, sealed_column
from tonari_index.changes.snapshot.sealed import Layer, Ordinals, SealedSegment, first_layer
from tonari_index.format import bitmaps
from tonari_index.format.bitmap_cache import BitmapCache
from tonari_index.format.files import Files
from tonari_index.format.layout import read_ordinals
from tonari_index.format.manifest import Manifest
from tonari_index.format.residency import Placement
from tonari_index.native.kernel import Bitmap, Rows
from tonari_index.search.metrics import COSINE
from tonari_index.search.segment import Segment
from tonari_index.search.snapshot import StoredSnapshot, open_snapshot
from tonari_index.sets.cache import CACHED_BYTES, SetBitmaps
from tonari_index.sets.store import SetStore


class First(NamedTuple):
    """The first segment, with the caches that last for as long as it does."""

    files: Files
    snapshot: StoredSnapshot
    sets: SetBitmaps


class Stack:
    """Segments, with each one's ordinals turned into rows. Any number of threads may read one."""

    def __init__(
        self, manifest: Manifest, first: First, sealed: list[SealedSegment], known: list[Layer]
    ) -> None:
        """`known` are the layers of the first few segments, where an earlier stack has them."""
        live = manifest.live
        assert live
        self.first, self.sealed, self.first_count = first, sealed, first.snapshot.items.count
        self.files = [first.files, *(it.files for it in sealed)]
        self.on_disk = any(it.files.on_disk for it in sealed) or first.snapshot.on_disk
        self.first_ordinals = read_ordinals(first.files)
        self.new_ordinals = np.concatenate([np.empty(0, np.int64), *(it.ordinals for it in sealed)])
        self.count = self.first_count + len(self.new_ordinals)
        starts = self.first_count + np.cumsum([0, *(len(it.ordinals) for it in sealed)])
        self.layers = [*known] or [first_layer(first.files, self.rows_of)]
        for number in range(len(self.layers) - 1, len(sealed)):
            self.layers.append(sealed[number].layer(int(starts[number]), self.rows_of))
        later = [(int(at), it.keys) for at, it in zip(starts, sealed, strict=False) if it.keys]
        self.key_tables = [(0, first.snapshot.items.keys), *later]
        """Each comes with its first row."""
        self.later_tables = np.array([*(it.table for _, it in later), 0], np.uint64)
        self.holes = np.sort(np.concatenate([it.deleted for it in self.layers]))
        self.alive = bitmaps.without(self.holes, self.count)
        self.types = from_parts(manifest.kinds, live.declared_types, live.long_integers)
        below = first.snapshot.attributes
        self.attributes = LayeredAttributes(below, self.layers, self.types, self.count)
        self.cached_sets = BitmapCache[Bitmap](self.count, CACHED_BYTES)
        self._place_vectors()

    @classmethod
    def open(
        cls,
        folder: Path,
        manifest: Manifest,
        version: str,
        shard: int | None,
        store: SetStore,
        engine: str = "kernel",
        previous: "Stack | None" = None,
        placement: Placement | None = None,
    ) -> Self:
        """Takes over from the `previous` stack whichever segments are still the same files.

        Without a `placement`, all of them are in memory.
        """
        assert manifest.live
        part = functools.partial((placement or Placement(manifest.files)).part, folder, shard)
        if previous and previous.first.files.are_still(*part()):
            first, kept = previous.first, {it.entry.name: it for it in previous.sealed}
        else:
            files, kept, previous = Files(*part()), {}, None
            snapshot = open_snapshot(version, manifest.of_shard(shard or 0), files, engine)
            first = First(files, snapshot, SetBitmaps(store, snapshot.items.keys, is_live=True))
        sealed, listing = [], first.snapshot.segments[0].scorer.listing
        wording = first.snapshot.attributes.wording
        for entry in manifest.live.segments:
            own, found = part(entry.name), kept.get(entry.name)
            is_same = found and found.entry == entry and found.files.are_still(*own)
            if not (found and is_same):
                found = SealedSegment(Files(*own), entry, listing, wording)
            sealed.append(found)
        if not previous:
            return cls(manifest, first, sealed, [])
        are_same = [a is b for a, b in zip(sealed, previous.sealed, strict=False)]
        return cls(manifest, first, sealed, previous.layers[: [*are_same, False].index(False) + 1])

    def keys_of(self, rows: Rows) -> list[str]:
        """The rows ascend."""
        parts = np.split(rows, rows.searchsorted([first for first, _ in self.key_tables[1:]]))
        tables = zip(self.key_tables, parts, strict=True)
        return [key for (first, it), own in tables for key in it.keys_of(own - first)]

    def last_row_of(self, key: str) -> int:
        """Finds the row that a key last had, even if it is deleted, or else gives -1."""
        for first, table in reversed(self.key_tables):
            rows, unknown = table.find([key])
            if not unknown and table.keys_of(rows) == [key]:
                return first + int(rows[0])
        return -1

    def positions_of(self, rows: Rows) -> Rows:
        """Gives where each row's latest vector lies, even if the row is deleted."""
        return rows if self.positions is None else self.positions[rows]

    def rows_of(self, ordinals: Ordinals) -> Rows:
        """Gives each one's row or, if it has none, the next row."""
        first = self.first_ordinals
        rows = ordinals.clip(0, self.first_count) if first is None else first.searchsorted(ordinals)
        is_new = rows == self.first_count
        rows[is_new] += self.new_ordinals.searchsorted(ordinals[is_new])
        return rows.astype(np.int32)

    def _place_vectors(self) -> None:
        """Numbers the positions, and finds the ones that hold a living row's latest vector."""
        [first], self.end = self.first.snapshot.segments, _aligned(self.first_count)
        later = []
        for sealed, layer in zip(self.sealed, self.layers[1:], strict=True):
            if sealed.segment:
                later.append(sealed.segment._replace(rows=layer.vector_rows, first=self.end))
                self.end += _aligned(len(layer.vector_rows))
        self.positions = np.arange(self.count, dtype=np.int32) if later else None
        if self.positions is None:
            self.current = self.alive
        else:
            for it in later:
                self.positions[it.rows] = np.arange(it.first, it.first + it.scorer.vectors.count)
            self.current = bitmaps.of_rows(np.delete(self.positions, self.holes), self.end)
            first = _without_slow_table(first, sum(it.scorer.vectors.count for it in later))
        self.segments = [
            it.with_columns(functools.partial(column, self.attributes, it.among(self.current)))
            for column, some in ((first_column, [first]), (sealed_column, later))
            for it in some
        ]


def _aligned(rows: int) -> int:
    return rows + -rows % 64


def _without_slow_table(first: Segment, later_rows: int) -> Segment:
    """The table knows only the first segment, so a look-up also has to scan all the others."""
    own = first.planners[COSINE]
    if not own.engine or later_rows <= own.costs.fields["lists"]:
        return first
    return first._replace(planners={m: replace(it, table=None) for m, it in first.planners.items()})
