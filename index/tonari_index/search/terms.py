"""Score terms. Each adds its weight times a column of numbers to the rows' similarities."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import MAX_BOOSTS
from tonari._core.values import Floats
from tonari_index.native.kernel import Listing, Rows, Struct
from tonari_index.search.metrics import COSINE, Metric
from tonari_index.search.vectors import Vectors

Numbers: TypeAlias = NDArray[np.float64]
Lister: TypeAlias = Callable[[Metric], Listing]
"""Gives the lists as they are searched under a metric."""
Source: TypeAlias = tuple[Any, ...]
"""A `Boost` without its weight: an attribute's name, and then what is made of its values."""
Columns: TypeAlias = Callable[[Source, Metric], Struct]

# The lists estimate in float32. Within these bounds no product of theirs overflows or vanishes.
MAX_LISTED, SHORTEST_LISTED = 1e15, 1e-22
RANKS = (0, 1 / 16, 1 / 4)
"""These say how far into a list's sorted values each of kernel.h's ranks lies."""
# Laying out a column takes ten times its own size, so that is done a part at a time.
PLACES_PER_STEP = 1 << 18


def column_values(source: Source, values: Numbers) -> Numbers:
    """Makes a term's numbers from its attribute's, in which NaN is a missing value."""
    _, log = source
    return np.log1p(np.fmax(values, 0)) if log else np.where(np.isnan(values), 0, values)


class Scorer:
    """A segment's lengths and its terms' columns, each laid out for the kernel on first use."""

    def __init__(
        self,
        vectors: Vectors,
        numbers: Callable[[str], Numbers] | None,
        listing: Lister | None = None,
    ) -> None:
        """`numbers` gives an attribute's values, unless `with_columns` is to replace that."""
        self.vectors, self.listing = vectors, listing
        # None of these refers to `self`: a cycle would keep a replaced version's files mapped.
        self.lengths = functools.cache(
            lambda metric: _column(vectors.under(metric).norms, listing, metric, SHORTEST_LISTED)
        )
        if numbers:
            self.column: Columns = functools.lru_cache(2 * MAX_BOOSTS)(
                lambda source, metric: _column(
                    column_values(source, numbers(source[0])), listing, metric
                )
            )
        self._places = functools.cache(lambda: _places_of(listing, vectors.count))

    def with_columns(self, column: Columns) -> "Scorer":
        other = copy.copy(self)
        other.column = functools.lru_cache(2 * MAX_BOOSTS)(column)
        return other

    def column_of(self, values: Numbers, metric: Metric) -> Struct:
        return _column(values, self.listing, metric)

    def blank_column(self, metric: Metric) -> Struct:
        return self.column_of(np.zeros(self.vectors.count), metric)

    def changed_column(self, column: Struct, rows: Rows, values: Numbers, metric: Metric) -> Struct:
        """Gives rows new values, of which a row's last counts. Only their lists are sorted anew."""
        names = "by_row", "by_place", "lowest", "highest"
        by_row, by_place, lowest, highest = (column.fields[it].copy() for it in names)
        by_row[rows] = values
        if self.listing:
            ids, starts, sizes = self.listing(metric)
            rows = rows[self._places()[rows] >= 0]
            places = self._places()[rows]
            by_place[places] = by_row[rows].clip(-MAX_LISTED, MAX_LISTED)
            filled = np.flatnonzero(sizes)
            filled = filled[np.argsort(starts[filled])]
            some = filled[np.unique(starts[filled].searchsorted(places, "right") - 1)]
            touched = Listing(ids, starts[some], sizes[some])
            lowest[:, some], highest[:, some] = _ranks(by_place, touched)
        return _struct(by_row, by_place, lowest, highest)


def covering(columns: Sequence[Struct], scorers: Sequence[Scorer], metric: Metric) -> list[Struct]:
    """Widens the first segment's column, to bound the rows that the others add to its lists."""
    listings = [it.listing and it.listing(metric) for it in scorers]
    later = [(it.fields, own) for it, own in zip(columns[1:], listings[1:], strict=True) if own]
    if not later or not listings[0]:
        return list(columns)
    first = {name: it for name, it in columns[0].fields.items() if name != "memory"}
    # A few rows move a list's extremes, but not the ranks that lie further in than they reach.
    depths = np.outer(RANKS, listings[0].sizes)
    for fields, listing in later:
        counts = listing.sizes > depths
        for name, extreme in (("lowest", np.minimum), ("highest", np.maximum)):
            first[name] = np.where(counts, extreme(first[name], fields[name]), first[name])
        first["largest"] = max(first["largest"], fields["largest"])
    return [Struct("Column", **first), *columns[1:]]


def _struct(by_row: Numbers, by_place: Floats, lowest: Floats, highest: Floats) -> Struct:
    largest = max(by_row.max(initial=0), -by_row.min(initial=0))
    return Struct(
        "Column", by_row=by_row, by_place=by_place, lowest=lowest, highest=highest, largest=largest
    )


def _column(
    by_row: Numbers, listing: Lister | None, metric: Metric, least: float = -MAX_LISTED
) -> Struct:
    listed = listing(metric) if listing else Listing(*np.empty((3, 0), np.int32))
    by_place = np.empty(len(listed.ids), np.float32)
    for first in range(0, len(by_place), PLACES_PER_STEP):
        part = slice(first, first + PLACES_PER_STEP)
        by_place[part] = by_row[listed.ids[part]].clip(least, MAX_LISTED)
    return _struct(by_row, by_place, *_ranks(by_place, listed))


def _sorted_within(values: Floats, sizes: Rows) -> Floats:
    """Sorts each list's values. One sort of integers is ten times as fast as `lexsort`."""
    # Below zero a float's bits sort backwards. Flipping them again undoes this.
    bits = values.view(np.int32)
    owners = np.repeat(np.arange(len(sizes), dtype=np.int64) << 32, sizes)
    bits = (np.sort(owners + (bits ^ (bits >> 31 & 0x7FFFFFFF))) - owners).astype(np.int32)
    return np.asarray(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


def _places_of(listing: Lister | None, count: int) -> Rows:
    """Gives each row's place, or -1 for one that is in no list."""
    ids = listing(COSINE).ids if listing else np.empty(0, np.int32)
    places = np.full(count, -1, np.int32)
    places[ids[ids >= 0]] = np.flatnonzero(ids >= 0)
    return places


def _ranks(by_place: Floats, listed: Listing) -> tuple[Floats, Floats]:
    """Gives those lists' `lowest` and `highest`."""
    cuts = np.flatnonzero(np.diff(listed.sizes.cumsum() // PLACES_PER_STEP)) + 1
    parts = zip(np.split(listed.starts, cuts), np.split(listed.sizes, cuts), strict=True)
    lowest, highest = np.dstack(
        [_ranks_at_once(by_place, Listing(listed.ids, *it)) for it in parts]
    )
    return lowest, highest


def _ranks_at_once(by_place: Floats, listed: Listing) -> Floats:
    sizes, places = listed.sizes, listed.places()
    lists, ends, filled = len(sizes), sizes.cumsum(), np.flatnonzero(sizes)
    rising, ends, sizes = _sorted_within(by_place[places], sizes), ends[filled], sizes[filled]
    inward = (np.outer(RANKS, sizes)).astype(np.int64)
    lowest, highest = ranks = np.ones((2, len(RANKS), lists), np.float32)
    lowest[:, filled], highest[:, filled] = rising[ends - sizes + inward], rising[ends - 1 - inward]
    return ranks
