"""Merging all the segments of a plain index, or of one shard, into a new first one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tonari._core.values import Floats
from tonari_builder.live.segments.rewriting import column_of, lists_of, write_keys, write_vectors
from tonari_builder.text.keywords import write_postings
from tonari_builder.training.lists.encoding import StoredEncoder
from tonari_builder.training.refill import refill
from tonari_builder.training.tuning import Tuned, Tuner, is_too_small
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.changes.snapshot.tombstones import write_last_states
from tonari_index.format import bitmaps, layout
from tonari_index.format.attributes.columns import write_attribute
from tonari_index.format.manifest import Manifest, TrainingDrift
from tonari_index.machine import give_back_memory
from tonari_index.native.kernel import Rows
from tonari_index.search.metrics import METRICS

# Once this share of the rows has come or gone, a spot check of recall is not enough, unless the
# rows are still as many, as crowded and as near their centroids as they were then, to that share.
MAX_UNMEASURED = 0.1
# Lists are trained again once they are this many times as crowded, or as far from their rows.
MAX_CROWDING, MAX_ERROR = 2.0, 1.25
SAMPLED_ROWS = 4_096


class Folded(NamedTuple):
    """What the manifest is to say of the new files, and which of the old ones stay."""

    items: int
    aliases: int
    tuned: Tuned
    drift: TrainingDrift
    is_retrained: bool = False
    has_same_rows: bool = False
    has_same_words: bool = False

    def keeps(self, name: str) -> bool:
        """Says whether a file of the old first segment belongs in the new one as it is."""
        if name.startswith(layout.WORDS):
            return self.has_same_words
        if self.has_same_rows:
            return not name.startswith(("attribute-", layout.TOMBSTONES))
        return name.startswith(layout.USERS)


class Folding:
    """The way from a ledger with no tail to the files that have to be written anew."""

    def __init__(self, ledger: Ledger, manifest: Manifest, shard: int, new: Path) -> None:
        assert manifest.live
        self.ledger, self.snapshot = ledger, ledger.moment(ledger.mark[0]).snapshot
        self.manifest, self.drift = manifest.of_shard(shard), manifest.live.wear[shard]
        self.first = ledger.stack.first.snapshot.items
        self.old, self.new = ledger.stack.first.files, new
        self._listed = self.first.vectors.under(METRICS[manifest.metric])

    def write(self, tuner_for: Callable[..., Tuner]) -> Folded:
        items, attributes, manifest = self.snapshot.items, self.snapshot.attributes, self.manifest
        rows = items.all_rows()
        positions = items.vectors.positions(rows)
        # One at a time, since a column takes room for every row, however few have a value.
        for number, name in enumerate(attributes.types):
            write_attribute(self.new, number, column_of(attributes, name, rows))
        write_last_states(self.new, dict.fromkeys(self.ledger.deleted_keys(), True))
        added = int(np.count_nonzero(positions >= manifest.count))
        has_same_rows = len(rows) == manifest.count and not added
        has_same_words = has_same_rows and not any(it.postings for it in self.ledger.stack.layers)
        if manifest.keywords and not has_same_words:
            write_postings(self.new, items.keys, attributes, rows)
        if has_same_rows:
            tuned = Tuned(manifest.stop_rule, manifest.recall, (), manifest.precomputed)
            aliases = len(self.first.keys.aliases())
            return Folded(len(rows), aliases, tuned, self.drift, False, True, has_same_words)
        aliases, moved = self._write_rows(rows), added + manifest.count - (len(rows) - added)
        drift = replace(
            self.drift, added=self.drift.added + added, unmeasured=self.drift.unmeasured + moved
        )
        return Folded(len(rows), aliases, *self._search(tuner_for, positions, drift))

    def _write_rows(self, rows: Rows) -> int:
        """Returns how many aliases are left."""
        items = self.snapshot.items
        write_vectors(self.new, items.vectors, rows)
        name = layout.ORDINALS if items.source_rows is None else layout.SOURCE_ROWS
        np.save(self.new / name, items.ordinals(rows))
        aliases = self.first.keys.aliases()
        targets = np.fromiter(aliases.values(), np.int32, len(aliases))
        alive, places = bitmaps.holds(items.alive, targets), rows.searchsorted(targets).tolist()
        left = {it: place for it, place, stays in zip(aliases, places, alive, strict=True) if stays}
        write_keys(self.new, items.keys, rows, left)
        return len(left)

    def _search(
        self, tuner_for: Callable[..., Tuner], positions: Rows, drift: TrainingDrift
    ) -> tuple[Tuned, TrainingDrift, bool]:
        # Trained lists are of use only from their own centre.
        centre = self._listed.centre if self.manifest.stop_rule else None
        self._let_go()
        tuner = tuner_for(self.new, centre=centre)
        count, dimensions = len(positions), self.manifest.dimensions
        if not is_too_small(len(tuner.live), dimensions):
            # Lists were of no use when it was trained, and may be once the rows are as many again.
            if not self.manifest.stop_rule and drift.added < drift.trained:
                return tuner.flat(Tuned()), drift, False
            if self.manifest.stop_rule and (refilled := self._refill(tuner, positions, drift)):
                return *refilled, False
        tuner = tuner if centre is None else tuner_for(self.new)
        return tuner.tune(), no_drift(count, dimensions), True

    def _refill(
        self, tuner: Tuner, positions: Rows, drift: TrainingDrift
    ) -> tuple[Tuned, TrainingDrift] | None:
        """Keeps the centroids and the codebook, unless drift or recall says otherwise."""
        encoder, stack, live = StoredEncoder.read(self.old), self.ledger.stack, tuner.live
        if not drift.crowding:
            rows = np.flatnonzero(self._listed.norms).astype(np.int32)
            crowding, error = _fit(encoder, self._listed.unit, rows, lists_of(stack, rows))
            drift = replace(drift, crowding=crowding, error=error)
        owners = lists_of(stack, positions)
        unlisted = live[owners[live] < 0]
        for some in np.array_split(unlisted, len(unlisted) // SAMPLED_ROWS + 1):
            owners[some] = encoder.assign(tuner.vectors.unit[some], owners[some])
        crowding, error = _fit(encoder, tuner.vectors.unit, live, owners[live])
        if crowding > MAX_CROWDING * drift.crowding or error > MAX_ERROR * drift.error:
            return None
        staged, new = set(self.new.iterdir()), live[positions[live] >= self.manifest.count]
        fit = [float(len(positions)), crowding, error]
        then = drift.measured or [drift.trained, drift.crowding, drift.error]
        has_moved = not np.allclose(fit, then, MAX_UNMEASURED, 0)
        in_full = has_moved and drift.unmeasured > MAX_UNMEASURED * len(positions)
        doubtful = unlisted if len(unlisted) else new
        self._let_go()
        if found := refill(tuner, self.old, self.manifest, owners, doubtful, in_full):
            return found[0], replace(drift, unmeasured=0, measured=fit) if found[1] else drift
        for path in set(self.new.iterdir()) - staged:
            path.unlink()
        return None

    def _let_go(self) -> None:
        for files in self.ledger.stack.files:
            files.release()
        give_back_memory()


def no_drift(count: int, dimensions: int) -> TrainingDrift:
    return TrainingDrift(trained=0 if is_too_small(count, dimensions) else count)


def _fit(encoder: StoredEncoder, unit: Floats, rows: Rows, owners: Rows) -> tuple[float, float]:
    """Gives the `crowding` and the `error` of a `TrainingDrift`."""
    some = slice(None, None, len(rows) // SAMPLED_ROWS + 1)
    crowding = float(np.square(np.bincount(owners)).sum() / len(rows))
    return crowding, encoder.error(unit[rows[some]], owners[some])
