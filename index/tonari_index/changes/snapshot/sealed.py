"""A sealed segment: what a stretch of the log changed, in files that never change.

It names items by their ordinals, so it stays right when the segments before it are merged.
"""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari_index.changes.snapshot.tombstones import read_last_states
from tonari_index.format import layout
from tonari_index.format.attributes.by_row import open_attribute
from tonari_index.format.attributes.columns import Attribute
from tonari_index.format.attributes.words import read_postings
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyTable
from tonari_index.format.manifest import FACTORS, SegmentEntry
from tonari_index.format.units import NORMS
from tonari_index.native.kernel import BLOCK_ROWS, Listing, Rows, Struct
from tonari_index.search.engines.engine import strays_in
from tonari_index.search.metrics import METRICS, Metric
from tonari_index.search.planner import Planner
from tonari_index.search.segment import Segment
from tonari_index.search.terms.scorer import Lister, Scorer
from tonari_index.search.vectors import read_vectors
from tonari_index.sets.cache import hashes_of
from tonari_index.text.documents import Wording
from tonari_index.text.postings import Postings

Ordinals: TypeAlias = NDArray[np.int64]

NO_ROWS: Rows = np.empty(0, np.int32)
_NO_ORDINALS: Ordinals = np.empty(0, np.int64)


class LayerValues(NamedTuple):
    """The values that one layer gives an attribute. Of a row's several, the last counts."""

    rows: Rows
    column: Attribute
    find: Callable[[Rows], Rows]
    """Gives each row's entry in the column, or -1."""
    has_repeats: bool = False

    def are_last(self) -> NDArray[np.bool_] | bool:
        """Marks the entries that count."""
        if not self.has_repeats:
            return True
        return np.asarray(self.find(self.rows) == np.arange(len(self.rows)))


class Layer(NamedTuple):
    """What a sealed segment or the tail changes, by the snapshot's rows."""

    first_row: int
    """The rows from this one on were added by it, or later."""
    deleted: Rows
    cleared: Rows
    """The rows whose earlier values no longer count, which include the deleted."""
    last_states: Callable[[], dict[str, bool]]
    """Says of some keys whether their last change was a deletion."""
    vector_rows: Rows = NO_ROWS
    written: Callable[[str], LayerValues | None] = lambda name: None
    retyped: Collection[str] = ()
    """The attributes that begin here, so that no earlier value of theirs counts."""
    reworded: Rows = NO_ROWS
    """The rows whose keywords it has anew. A sealed segment has `postings` for them."""
    postings: Postings | None = None


class SealedSegment:
    """The open files of one. `listing` is the first segment's, if that has lists."""

    def __init__(
        self, files: Files, entry: SegmentEntry, listing: Lister | None, wording: Wording
    ) -> None:
        self.files, self.entry = files, entry
        self._postings = read_postings(files, wording) if files.has(layout.WORD_OWNERS) else None
        self.ordinals = _ordinals(files, layout.ORDINALS)
        self.keys = keys = KeyTable(files, "keys") if len(self.ordinals) else None
        self.hashes = functools.cache(functools.partial(_hashes, keys))
        self.segment = _open_segment(files, listing) if files.has(NORMS) else None
        self._columns = {
            name: (open_attribute(files, number, kind), files.array(owners))
            for number, (name, kind) in enumerate(entry.attributes.items())
            if files.has(owners := layout.ATTRIBUTE_OWNERS.format(number))
        }

    def layer(self, first_row: int, rows_of: Callable[[Ordinals], Rows]) -> Layer:
        deleted, cleared, vector_rows, reworded = (
            rows_of(_ordinals(self.files, it))
            for it in (layout.DELETED, layout.CLEARED, layout.VECTOR_OWNERS, layout.WORD_OWNERS)
        )
        written = {
            name: LayerValues(rows := rows_of(owners), column, functools.partial(_entries, rows))
            for name, (column, owners) in self._columns.items()
        }
        states = functools.partial(read_last_states, self.files)
        cleared = np.concatenate([cleared, deleted])
        retyped = frozenset(self.entry.retyped)
        changes = vector_rows, written.get, retyped, reworded, self._postings
        return Layer(first_row, deleted, cleared, states, *changes)


def first_layer(files: Files, rows_of: Callable[[Ordinals], Rows]) -> Layer:
    """Gives what was deleted before the first segment was written."""
    deleted = rows_of(_ordinals(files, layout.DELETED))
    return Layer(0, deleted, deleted, functools.partial(read_last_states, files))


def _ordinals(files: Files, name: str) -> Ordinals:
    return files.array(name) if files.has(name) else _NO_ORDINALS


def _hashes(keys: KeyTable | None) -> NDArray[np.int64]:
    return hashes_of(keys.keys_of(np.arange(keys.count, dtype=np.int32)) if keys else [])


def _entries(ascending: Rows, rows: Rows) -> Rows:
    places = ascending.searchsorted(rows).astype(np.int32)
    return np.where(ascending.take(places, mode="clip") == rows, places, -1)


def _open_segment(files: Files, first: Lister | None) -> Segment:
    vectors, codes, listing = read_vectors(files), None, None
    if first and files.has(layout.CODES):
        starts, blocks = files.array(layout.LIST_STARTS), files.array(layout.CODES)
        factors, strays = files.optional(FACTORS), strays_in(files)
        codes = Struct("Codes", blocks=blocks, factors=factors, strays=strays, starts=starts)
        listing = functools.cache(functools.partial(_listing, starts, first))
    planner = Planner(vectors, tries_longest=not (codes and vectors.on_disk))
    planners = dict.fromkeys(METRICS.values(), planner)
    return Segment(Scorer(vectors, None, listing), planners, codes=codes)


def _listing(starts: Rows, first: Lister, metric: Metric) -> Listing:
    """Numbers its lists as the first segment does, which may have spare ones and second parts."""
    spare, count = (0, len(first(metric).sizes) + 1 - len(starts)), int(starts[-1])
    ids = np.pad(np.arange(count, dtype=np.int32), (0, -count % BLOCK_ROWS), constant_values=-1)
    return Listing(ids, np.pad(starts[:-1], spare), np.pad(np.diff(starts), spare))
