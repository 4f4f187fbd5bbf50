"""Writing one snapshot as new files: of a plain index, or of one shard."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tonari._core.attribute_types import AttributeTypes
from tonari_builder.threads import batches
from tonari_builder.training.refill import refill
from tonari_builder.training.tuning import Tuned, Tuner, is_too_small
from tonari_index.changes.backend import LiveBackend
from tonari_index.changes.snapshot.attributes import GrowingColumn, LiveAttributes
from tonari_index.format import bitmaps
from tonari_index.format.attributes import Column, write_attribute
from tonari_index.format.files import write_array
from tonari_index.format.keys import write_key_table
from tonari_index.format.manifest import MANIFEST, TrainingDrift
from tonari_index.native.kernel import Rows
from tonari_index.search.keyed import SOURCE_ROWS, USERS
from tonari_index.search.vectors import NORMS, VECTORS

VALUES_PER_STEP = 1 << 22
ROWS_PER_STEP = 1 << 16
# Once this share of the rows has come or gone, a spot check of recall is not enough.
MAX_UNMEASURED = 0.1


class Folded(NamedTuple):
    """What the manifest is to say of the new files."""

    items: int
    aliases: int
    types: AttributeTypes
    tuned: Tuned
    drift: TrainingDrift
    is_retrained: bool = False


class Folding:
    """The way of a plain index, or one shard, from its files in `old` to new files in `new`."""

    def __init__(self, part: LiveBackend, shard: int, position: int, old: Path, new: Path) -> None:
        assert part.manifest.live
        self.snapshot = part.follower.moment(position).snapshot
        self.manifest, self.drift = part.manifest.of_shard(shard), part.manifest.live.wear[shard]
        self.stored_keys, self.old, self.new = part.stored.items.keys, old, new

    def write(self, tuner_for: Callable[[Path], Tuner]) -> Folded:
        items, manifest = self.snapshot.items, self.manifest
        rows, vectors = items.all_rows(), items.vectors
        kept = np.where(vectors.are_stored(rows), rows, -1)
        attributes = self.snapshot.attributes
        assert isinstance(attributes, LiveAttributes)
        # One at a time, since a column takes room for every row, however few have a value.
        for number, name in enumerate(types := attributes.rules):
            write_attribute(self.new, number, self._column(name, rows))
        tuned = Tuned(manifest.stop_rule, manifest.recall, (), manifest.precomputed)
        files = [it for it in self.old.iterdir() if it.is_file() and it.name != MANIFEST]
        if len(rows) == manifest.count and (kept >= 0).all():
            link((it for it in files if not it.name.startswith("attribute-")), self.new)
            return Folded(len(rows), len(self.stored_keys.aliases()), types, tuned, self.drift)
        link((it for it in files if it.name.startswith(USERS)), self.new)
        aliases = self._write_rows(rows)
        added = int(np.count_nonzero(kept < 0))
        moved = added + manifest.count - (len(rows) - added)
        trained, unmeasured = self.drift.trained, self.drift.unmeasured + moved
        drift = TrainingDrift(
            trained=trained, added=self.drift.added + added, unmeasured=unmeasured
        )
        return Folded(len(rows), aliases, types, *self._search(tuner_for(self.new), kept, drift))

    def _column(self, name: str, rows: Rows) -> Column:
        column = GrowingColumn(self.snapshot.attributes.types[name])
        for some in batches(rows, ROWS_PER_STEP):
            column.extend(self.snapshot.attributes.values_of(name, some))
        return column.whole()

    def _write_rows(self, rows: Rows) -> int:
        """Returns how many aliases are left."""
        items, size = self.snapshot.items, VALUES_PER_STEP // self.manifest.dimensions + 1
        parts = (items.vectors.take(some)[0] for some in batches(rows, size))
        write_array(self.new / VECTORS, len(rows), parts)
        np.save(self.new / NORMS, items.vectors.lengths(rows))
        if items.source_rows is not None:
            np.save(self.new / SOURCE_ROWS, items.numbers(rows))
        aliases = self.stored_keys.aliases()
        targets = np.fromiter(aliases.values(), np.int32, len(aliases))
        alive, places = bitmaps.holds(items.alive, targets), rows.searchsorted(targets).tolist()
        left = {it: place for it, place, stays in zip(aliases, places, alive, strict=True) if stays}
        write_key_table(self.new, "keys", items.keys.keys_of(rows), left)
        return len(left)

    def _search(
        self, tuner: Tuner, kept: Rows, drift: TrainingDrift
    ) -> tuple[Tuned, TrainingDrift, bool]:
        count, dimensions = len(kept), self.manifest.dimensions
        # As many new vectors as it was trained on: the rows have doubled, or have been replaced.
        if drift.added < drift.trained and not is_too_small(count, dimensions):
            if not self.manifest.stop_rule:
                return tuner.flat(Tuned()), drift, False
            staged = set(self.new.iterdir())
            in_full = drift.unmeasured > MAX_UNMEASURED * count
            if found := refill(tuner, self.old, self.manifest, kept, in_full):
                return found[0], replace(drift, unmeasured=0) if found[1] else drift, False
            for path in set(self.new.iterdir()) - staged:
                path.unlink()
        return tuner.tune(), no_drift(count, dimensions), True


def no_drift(count: int, dimensions: int) -> TrainingDrift:
    return TrainingDrift(trained=0 if is_too_small(count, dimensions) else count)


def link(paths: Iterable[Path], folder: Path) -> None:
    """Files never change, so two versions can share one."""
    for path in paths:
        try:
            os.link(path, folder / path.name)
        except OSError:
            shutil.copyfile(path, folder / path.name)
