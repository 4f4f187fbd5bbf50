"""The columns that score terms read, laid out for the kernel. None depends on a query's weights."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tonari._core.boosts import MAX_BOOSTS
from tonari_index.native.kernel import Listing, Rows, Scores, Struct
from tonari_index.search.metrics import COSINE, Metric
from tonari_index.search.terms.labels import Labelled, Places, changed_labels, labels_column
from tonari_index.search.terms.values import Numbers, Source, Values, no_values
from tonari_index.search.vectors import Vectors

Lister: TypeAlias = Callable[[Metric], Listing]
"""Gives the lists as they are searched under a metric."""
Columns: TypeAlias = Callable[[Source, Metric], Struct]

# The lists estimate in float32. Within these bounds no product of theirs overflows or vanishes.
MAX_LISTED, SHORTEST_LISTED = 1e15, 1e-22
RANKS = (0, 1 / 16, 1 / 4)
"""These say how far into a list's sorted values each of terms.h's ranks lies."""
# Laying out a column takes ten times its own size, so that is done a part at a time.
PLACES_PER_STEP = 1 << 18


class Scorer:
    """A segment's lengths and its terms' columns, each laid out for the kernel on first use."""

    def __init__(
        self,
        vectors: Vectors,
        values: Callable[[Source], Values] | None,
        listing: Lister | None = None,
    ) -> None:
        """`values` gives what a term reads of every row, unless `with_columns` replaces it."""
        self.vectors, self.listing = vectors, listing
        # None of these refers to `self`: a cycle would keep a replaced version's files mapped.
        self.lengths = functools.cache(
            lambda metric: _column(vectors.under(metric).norms, listing, metric, SHORTEST_LISTED)
        )
        of_rows = functools.cache(lambda: _places_of(listing, vectors.count))

        def places(metric: Metric) -> Places | None:
            return Places(of_rows(), listing(metric)) if listing else None

        def column_of(source: Source, values: Values, metric: Metric) -> Struct:
            if isinstance(values, Labelled):
                return labels_column(values, places(metric))
            return _column(values, listing, metric, are_dates=source[1] == "dates")

        self._places, self.column_of = places, column_of
        if values:
            self.column: Columns = functools.lru_cache(2 * MAX_BOOSTS)(
                lambda source, metric: column_of(source, values(source), metric)
            )

    def with_columns(self, column: Columns) -> "Scorer":
        other = copy.copy(self)
        other.column = functools.lru_cache(2 * MAX_BOOSTS)(column)
        return other

    def blank_column(self, source: Source, metric: Metric) -> Struct:
        return self.column_of(source, no_values(self.vectors.count, source), metric)

    def changed_column(self, column: Struct, rows: Rows, values: Values, metric: Metric) -> Struct:
        """Gives rows new values, of which a row's last counts. Only their lists are sorted anew."""
        if isinstance(values, Labelled):
            return changed_labels(column, rows, values, self._places(metric))
        names = "by_row", "by_place", "lowest", "highest"
        by_row, by_place, lowest, highest = (column.fields[it].copy() for it in names)
        by_row[rows] = values
        if places := self._places(metric):
            ids, starts, sizes = places.listing
            own = (own := places.of_rows[rows])[own >= 0]
            by_place[own] = _as_listed(by_row[ids[own]], by_place)
            some = np.unique(places.lists_of(own))
            touched = Listing(ids, starts[some], sizes[some])
            lowest[:, some], highest[:, some] = _ranks(by_place, touched)
        return _struct(by_row, by_place, lowest, highest)


def covering(columns: Sequence[Struct], scorers: Sequence[Scorer], metric: Metric) -> list[Struct]:
    """Widens the first segment's ranks, to bound the rows that the others add to its lists."""
    listings = [it.listing and it.listing(metric) for it in scorers]
    later = [(it.fields, own) for it, own in zip(columns[1:], listings[1:], strict=True) if own]
    # Labels have no ranks until a query weighs them.
    if not later or not listings[0] or "labels" in columns[0].fields:
        return list(columns)
    first = {name: it for name, it in columns[0].fields.items() if name != "memory"}
    # A few rows move a list's extremes, but not the ranks that lie further in than they reach.
    depths = np.outer(RANKS, listings[0].sizes)
    for fields, listing in later:
        counts = listing.sizes > depths
        for name, extreme in (("lowest", np.minimum), ("highest", np.maximum)):
            first[name] = np.where(counts, extreme(first[name], fields[name]), first[name])
        if "largest" in first:
            first["largest"] = max(first["largest"], fields["largest"])
    return [Struct("Column" if "largest" in first else "Dates", **first), *columns[1:]]


def _are_dates(by_place: Scores) -> bool:
    return by_place.dtype == np.float64


def _as_listed(values: Numbers, by_place: Scores, least: float = -MAX_LISTED) -> Numbers:
    return values if _are_dates(by_place) else values.clip(least, MAX_LISTED)


def _struct(by_row: Numbers, by_place: Scores, lowest: Scores, highest: Scores) -> Struct:
    fields = {"by_row": by_row, "by_place": by_place, "lowest": lowest, "highest": highest}
    if _are_dates(by_place):
        return Struct("Dates", **fields)
    return Struct("Column", **fields, largest=max(by_row.max(initial=0), -by_row.min(initial=0)))


def _column(
    by_row: Numbers,
    listing: Lister | None,
    metric: Metric,
    least: float = -MAX_LISTED,
    are_dates: bool = False,
) -> Struct:
    listed = listing(metric) if listing else Listing(*np.empty((3, 0), np.int32))
    by_place: Scores = np.empty(len(listed.ids), np.float64 if are_dates else np.float32)
    for first in range(0, len(by_place), PLACES_PER_STEP):
        part = slice(first, first + PLACES_PER_STEP)
        by_place[part] = _as_listed(by_row[listed.ids[part]], by_place, least)
    return _struct(by_row, by_place, *_ranks(by_place, listed))


def _sorted_within(values: Scores, sizes: Rows) -> Scores:
    """Sorts each list's values. One sort of integers is ten times as fast as `lexsort`."""
    owners = np.repeat(np.arange(len(sizes), dtype=np.int64) << 32, sizes)
    if _are_dates(values):
        order = np.argsort(values)
        return values[order[np.sort(owners[order] + np.arange(len(order))) - owners]]
    # Below zero a float's bits sort backwards. Flipping them again undoes this.
    bits = values.view(np.int32)
    bits = (np.sort(owners + (bits ^ (bits >> 31 & 0x7FFFFFFF))) - owners).astype(np.int32)
    return np.asarray(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


def _places_of(listing: Lister | None, count: int) -> Rows:
    """Gives each row's two places. It has -1 for each list fewer that it lies in."""
    ids = listing(COSINE).ids if listing else np.empty(0, np.int32)
    places, filled = np.full((count, 2), -1, np.int32), np.flatnonzero(ids >= 0)
    places[ids[filled], 0] = filled
    others = filled[places[ids[filled], 0] != filled]
    places[ids[others], 1] = others
    return places


def _ranks(by_place: Scores, listed: Listing) -> tuple[Scores, Scores]:
    """Gives those lists' `lowest` and `highest`."""
    cuts = np.flatnonzero(np.diff(listed.sizes.cumsum() // PLACES_PER_STEP)) + 1
    parts = zip(np.split(listed.starts, cuts), np.split(listed.sizes, cuts), strict=True)
    lowest, highest = np.dstack(
        [_ranks_at_once(by_place, Listing(listed.ids, *it)) for it in parts]
    )
    return lowest, highest


def _ranks_at_once(by_place: Scores, listed: Listing) -> Scores:
    sizes, places = listed.sizes, listed.places()
    lists, ends, filled = len(sizes), sizes.cumsum(), np.flatnonzero(sizes)
    rising, ends, sizes = _sorted_within(by_place[places], sizes), ends[filled], sizes[filled]
    inward = (np.outer(RANKS, sizes)).astype(np.int64)
    lowest, highest = ranks = np.ones((2, len(RANKS), lists), by_place.dtype)
    lowest[:, filled], highest[:, filled] = rising[ends - sizes + inward], rising[ends - 1 - inward]
    return ranks
