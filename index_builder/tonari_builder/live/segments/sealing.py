"""Writing a tail as a segment, together with any number of the segments just before it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.live.segments.rewriting import column_of, lists_of, write_keys, write_vectors
from tonari_builder.paging import ROW_FILES
from tonari_builder.text.keywords import write_postings
from tonari_builder.threads import batches
from tonari_builder.training.centring import prepare_rows
from tonari_builder.training.lists.encoding import RowFit, StoredEncoder, write_strays
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.changes.snapshot.tail_attributes import LiveAttributes
from tonari_index.changes.snapshot.tombstones import write_last_states
from tonari_index.format import bitmaps, layout
from tonari_index.format.attributes.columns import write_attribute
from tonari_index.format.files import write_array
from tonari_index.format.manifest import FACTORS
from tonari_index.format.units import directions, radii_of
from tonari_index.native.kernel import BLOCK_ROWS, Rows

# A whole number of blocks.
ROWS_PER_STEP = 1 << 11


class Sealed(NamedTuple):
    """What the manifest is to say of one shard's new segment."""

    retyped: list[str]
    vectors: int
    deleted: int


class Sealing:
    """Writes a ledger's tail, with its stack's later segments from `first` on, to a folder."""

    def __init__(self, ledger: Ledger, first: int, folder: Path) -> None:
        self._ledger, self._folder, self._earlier = ledger, folder, ledger.stack.layers[first + 1 :]
        snapshot = ledger.moment(ledger.mark[0]).snapshot
        assert isinstance(snapshot.attributes, LiveAttributes)
        self._items, self._attributes = snapshot.items, snapshot.attributes
        self._layers = [*self._earlier, self._attributes.layer]
        self._first_row = self._layers[0].first_row

    def write(self, encoder: StoredEncoder | None, keeps_lists: bool) -> Sealed:
        """With `keeps_lists`, the encoder's centroids are those of the ledger's own stack."""
        items, layers, folder = self._items, self._layers, self._folder
        folder.mkdir(parents=True)
        if len(new := items.rows_in(self._first_row, items.vectors.count)):
            write_keys(folder, items.keys, new)
        self._save(layout.ORDINALS, new)
        deleted = np.unique(np.concatenate([it.deleted for it in layers]))
        self._save(layout.DELETED, deleted := deleted[deleted < self._first_row])
        write_last_states(folder, self._ledger.last_states(self._earlier))
        if len(rows := self._living([it.vector_rows for it in layers])):
            self._write_vectors(rows, encoder, keeps_lists)
        self._write_attributes()
        if len(reworded := self._living([it.reworded for it in layers])):
            write_postings(folder, items.keys, self._attributes, reworded)
            self._save(layout.WORD_OWNERS, reworded)
        retyped = [
            name for name in self._attributes.types if any(name in it.retyped for it in layers)
        ]
        return Sealed(retyped, len(rows), len(deleted))

    def _living(self, parts: list[Rows]) -> Rows:
        rows = np.unique(np.concatenate([np.empty(0, np.int32), *parts]))
        return rows[bitmaps.holds(self._items.alive, rows) > 0]

    def _save(self, name: str, rows: Rows) -> None:
        if len(rows):
            np.save(self._folder / name, self._items.ordinals(rows))

    def _write_vectors(self, rows: Rows, encoder: StoredEncoder | None, keeps_lists: bool) -> None:
        vectors, folder = self._items.vectors, self._folder
        owners, centre = np.full(len(rows), -1, np.int32), encoder.centre if encoder else None
        if encoder:
            if keeps_lists and self._earlier:
                owners = lists_of(self._ledger.stack, vectors.positions(rows))
            for some in batches(np.arange(len(rows)), ROWS_PER_STEP):
                unit = vectors.stored(rows[some])
                if centre is not None:
                    unit = directions(unit, centre, radii_of(unit, centre))
                owners[some] = encoder.assign(unit, owners[some])
            order = np.argsort(owners, kind="stable")
            rows, owners = rows[order], owners[order]
        self._save(layout.VECTOR_OWNERS, rows)
        write_vectors(folder, vectors, rows)
        stored = prepare_rows(folder, centre, ROW_FILES)
        if encoder:
            self._write_codes(encoder, stored.unit, owners)
            starts = owners.searchsorted(np.arange(len(encoder.sizes) + 1))
            np.save(folder / layout.LIST_STARTS, starts.astype(np.int32))

    def _write_codes(self, encoder: StoredEncoder, unit: Floats, owners: Rows) -> None:
        fits = []

        def blocks(first: int) -> NDArray[np.uint8]:
            some = slice(first, first + ROWS_PER_STEP)
            codes, own = encoder.blocks(unit[some], owners[some])
            fits.append(own)
            return codes

        parts = map(blocks, range(0, len(owners), ROWS_PER_STEP))
        write_array(self._folder / layout.CODES, -(-len(owners) // BLOCK_ROWS), parts)
        if encoder.gains is None:
            fit = RowFit(*map(np.concatenate, zip(*fits, strict=True)))
            np.save(self._folder / FACTORS, np.pad(fit.factors, (0, -len(owners) % BLOCK_ROWS)))
            write_strays(self._folder, np.flatnonzero(fit.are_strays).astype(np.int32))

    def _write_attributes(self) -> None:
        cleared = self._living([it.cleared for it in self._layers])
        self._save(layout.CLEARED, cleared[cleared < self._first_row])
        for number, name in enumerate(self._ledger.types):
            written = filter(None, (it.written(name) for it in self._layers))
            if len(rows := self._living([it.rows for it in written])):
                write_attribute(self._folder, number, column_of(self._attributes, name, rows))
                self._save(layout.ATTRIBUTE_OWNERS.format(number), rows)
