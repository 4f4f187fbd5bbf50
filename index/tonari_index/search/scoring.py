"""From a query's metric, weights and boost to the kernel's `Scoring`."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import MOST_BOOSTS, Boost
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

HIGHEST_SCORE = 1e38
# The lists estimate in float32. Within these bounds no product of theirs overflows or vanishes.
LEAST_LISTED, MOST_LISTED = 1e-15, 1e15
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
        self.vectors = vectors
        # None of these refers to `self`: a cycle would keep a replaced version's files mapped.
        self.lengths = functools.cache(
            lambda: _factor(vectors.norms, listing, True, SHORTEST_LISTED)
        )
        term = functools.lru_cache(2 * MOST_BOOSTS)(
            lambda name, log, dot: _factor(_weighed(numbers(name), log), listing, dot)
        )
        self._bonus = functools.lru_cache(KEPT_BOOSTS)(functools.partial(_bonus, term))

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
    return all(map(is_listed, sizes)) and scoring.bonus.largest_part <= MOST_LISTED


def among_longest(vectors: Vectors, probe: Probe) -> Page | None:
    """The true page under "dot", if the longest rows alone settle it."""
    scoring = probe.scoring
    is_plain = scoring and scoring.lengths and not scoring.bonus.terms and fits_lists(scoring)
    if not is_plain or not (longest := vectors.longest()):
        return None
    return search_longest(vectors.struct, longest, probe)


def is_listed(size: float) -> bool:
    return LEAST_LISTED <= size <= MOST_LISTED


def _bonus(term: Callable[[str, bool, bool], Factor], boost: tuple[Boost, ...], dot: bool) -> Bonus:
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
    by_row: Numbers, listing: Lister | None, dot: bool, least: float = -MOST_LISTED
) -> Factor:
    listed = listing(dot) if listing else Listing(*np.empty((3, 0), np.int32))
    ids, sizes, places = listed.ids, listed.sizes, listed.places()
    lists, by_place = len(sizes), np.empty(len(ids), np.float32)
    np.clip(by_row[ids], least, MOST_LISTED, out=by_place, casting="same_kind")
    ends, filled = sizes.cumsum(), np.flatnonzero(sizes)
    rising, ends, sizes = _sorted_within(by_place[places], sizes), ends[filled], sizes[filled]
    inward = (np.outer(RANKS, sizes)).astype(np.int64)
    lowest, highest = np.ones((2, len(RANKS), lists), np.float32)
    lowest[:, filled], highest[:, filled] = rising[ends - sizes + inward], rising[ends - 1 - inward]
    return Factor(by_row, by_place, lowest, highest)
