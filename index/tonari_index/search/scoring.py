"""From a query's metric, weights and boost to the kernel's `Scoring`."""

import copy
import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import MAX_BOOSTS, Boost
from tonari._core.values import Floats
from tonari.errors import InvalidQueryError
from tonari_index.native.kernel import (
    Bonus,
    Factor,
    Listing,
    Page,
    Probe,
    Rows,
    Scoring,
    make_unit,
    search_longest,
)
from tonari_index.search.vectors import Vectors

Numbers: TypeAlias = NDArray[np.float64]
Lister: TypeAlias = Callable[[bool], Listing]
"""Gives the lists as they are searched under "dot", or else by cosine."""
Terms: TypeAlias = Callable[[str, bool, bool], Factor]
"""Gives what a boost weighs: for an attribute, whether it is a log, and whether it is by dot."""

HIGHEST_SCORE = 1e38
# The lists estimate in float32. Within these bounds no product of theirs overflows or vanishes.
MIN_LISTED, MAX_LISTED = 1e-15, 1e15
SHORTEST_LISTED = 1e-22
KEPT_BOOSTS = 16
RANKS = (0, 1 / 16, 1 / 4)
"""How far into a list's sorted values each of kernel.h's ranks lies."""


class Scorer:
    """A segment's lengths and boostable attributes, each laid out for the kernel on first use."""

    def __init__(
        self, vectors: Vectors, numbers: Callable[[str], Numbers], listing: Lister | None = None
    ) -> None:
        """`numbers` gives an attribute's values, with NaN for a missing one."""
        self.vectors, self._listing = vectors, listing
        # None of these refers to `self`: a cycle would keep a replaced version's files mapped.
        self.lengths = functools.cache(
            lambda: _factor(vectors.norms, listing, True, SHORTEST_LISTED)
        )
        self.term: Terms = functools.lru_cache(2 * MAX_BOOSTS)(
            lambda name, log, dot: _factor(_weighed(numbers(name), log), listing, dot)
        )
        self._bonus = functools.lru_cache(KEPT_BOOSTS)(functools.partial(_bonus, self.term))
        self._places = functools.cache(lambda: _places_of(listing, vectors.count))

    def with_terms(self, term: Terms) -> "Scorer":
        other = copy.copy(self)
        other.term = term
        other._bonus = functools.lru_cache(KEPT_BOOSTS)(functools.partial(_bonus, term))
        return other

    def blank_term(self, dot: bool) -> Factor:
        return _factor(np.zeros(self.vectors.count), self._listing, dot)

    def changed_term(
        self, term: Factor, rows: Rows, values: Numbers, log: bool, dot: bool
    ) -> Factor:
        """With these values, of which a row's last one counts. Only their lists are sorted anew."""
        by_row, by_place, lowest, highest = (it.copy() for it in term.arrays)
        by_row[rows] = _weighed(values, log)
        if self._listing:
            ids, starts, sizes = self._listing(dot)
            rows = rows[self._places()[rows] >= 0]
            places = self._places()[rows]
            by_place[places] = by_row[rows].clip(-MAX_LISTED, MAX_LISTED)
            filled = np.flatnonzero(sizes)
            filled = filled[np.argsort(starts[filled])]
            some = filled[np.unique(starts[filled].searchsorted(places, "right") - 1)]
            touched = Listing(ids, starts[some], sizes[some])
            lowest[:, some], highest[:, some] = _ranks(by_place, touched)
        return Factor(by_row, by_place, lowest, highest)

    def aim(
        self,
        vector: Floats | None,
        dot: bool,
        boost: tuple[Boost, ...] = (),
        weight: float = 1.0,
        min_score: float | None = None,
        norm: float = 1.0,
    ) -> tuple[Floats, Scoring | None]:
        """The unit vector to search for, and how to score. With no vector, the boost ranks.

        Under "dot", the query is `vector` times `norm`.
        """
        bonus, length, lengths, longest = self._bonus(boost, dot), 1.0, None, 1.0
        if vector is None:
            vector, length = np.zeros(self.vectors.dimensions, np.float32), 0.0
        elif dot:
            (vector, length), lengths = make_unit(vector, norm), self.lengths()
            longest = lengths.largest
        elif not bonus.terms and weight == 1:
            return vector, None
        up, down = length * weight, length / weight
        if not bonus.largest + max(up, down) * longest < HIGHEST_SCORE:
            raise InvalidQueryError(
                "The scores would be past float32's range. Use smaller weights, or shorter vectors."
            )
        least = min_score if bonus.terms and min_score is not None else -math.inf
        return vector, Scoring(lengths, bonus, up, down, least)


def fits_lists(scoring: Scoring) -> bool:
    """Whether the lists' estimates can stand for these scores."""
    sizes = scoring.up, scoring.down, scoring.lengths.largest if scoring.lengths else 1
    return all(map(is_listed, sizes)) and scoring.bonus.largest_part <= MAX_LISTED


def among_longest(vectors: Vectors, probe: Probe) -> Page | None:
    """The true page under "dot", if the longest rows alone settle it."""
    scoring = probe.scoring
    is_plain = scoring and scoring.lengths and not scoring.bonus.terms and fits_lists(scoring)
    if not is_plain or not (longest := vectors.longest()):
        return None
    return search_longest(vectors.struct, longest, probe)


def is_listed(size: float) -> bool:
    return MIN_LISTED <= size <= MAX_LISTED


def _bonus(term: Terms, boost: tuple[Boost, ...], dot: bool) -> Bonus:
    # An attribute is checked even if its weight is 0.
    weighed = [(term(name, log, dot), weight) for name, log, weight in boost]
    return Bonus([it for it in weighed if it[1]])


def _weighed(values: Numbers, log: bool) -> Numbers:
    return np.log1p(np.fmax(values, 0)) if log else np.where(np.isnan(values), 0, values)


def _sorted_within(values: Floats, sizes: Rows) -> Floats:
    """Each list's values in order. One sort of integers is ten times as fast as `lexsort`."""
    # Below zero a float's bits sort backwards. Flipping them again undoes this.
    bits = values.view(np.int32)
    owners = np.repeat(np.arange(len(sizes), dtype=np.int64) << 32, sizes)
    bits = (np.sort(owners + (bits ^ (bits >> 31 & 0x7FFFFFFF))) - owners).astype(np.int32)
    return np.asarray(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


def _factor(
    by_row: Numbers, listing: Lister | None, dot: bool, least: float = -MAX_LISTED
) -> Factor:
    listed = listing(dot) if listing else Listing(*np.empty((3, 0), np.int32))
    by_place = np.empty(len(listed.ids), np.float32)
    np.clip(by_row[listed.ids], least, MAX_LISTED, out=by_place, casting="same_kind")
    return Factor(by_row, by_place, *_ranks(by_place, listed))


def _places_of(listing: Lister | None, count: int) -> Rows:
    """-1 for a row that is in no list."""
    ids, places = listing(False).ids if listing else np.empty(0, np.int32), np.full(count, -1, "i4")
    places[ids[ids >= 0]] = np.flatnonzero(ids >= 0)
    return places


def _ranks(by_place: Floats, listed: Listing) -> tuple[Floats, Floats]:
    """Those lists' `lowest` and `highest`."""
    sizes, places = listed.sizes, listed.places()
    lists, ends, filled = len(sizes), sizes.cumsum(), np.flatnonzero(sizes)
    rising, ends, sizes = _sorted_within(by_place[places], sizes), ends[filled], sizes[filled]
    inward = (np.outer(RANKS, sizes)).astype(np.int64)
    lowest, highest = np.ones((2, len(RANKS), lists), np.float32)
    lowest[:, filled], highest[:, filled] = rising[ends - sizes + inward], rising[ends - 1 - inward]
    return lowest, highest
