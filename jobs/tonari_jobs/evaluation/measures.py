"""The measures of a way to recommend. Each of a user's held-out keys is equally relevant."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass


@dataclass(frozen=True)
class Measures:
    """How well one method did. All but `coverage` are means over the users."""

    hit_rate: float
    """The share of pages with any held-out key."""
    recall: float
    """The share of a user's held-out keys that are on the page."""
    ndcg: float
    """The sum of 1 / log2(1 + rank) over those, as a share of the best page's."""
    coverage: float
    """The share of the index's items that are on any page."""


class Scorecard:
    """Adds up one method's pages."""

    def __init__(self, topn: int, items: int) -> None:
        self._topn, self._items = topn, items
        self._pages, self._hit, self._recall, self._ndcg = 0, 0, 0.0, 0.0
        self._shown: set[str] = set()

    def add(self, page: Sequence[str], wanted: Set[str]) -> None:
        ranks = [rank for rank, key in enumerate(page, 1) if key in wanted]
        self._pages += 1
        self._hit += bool(ranks)
        self._recall += len(ranks) / len(wanted)
        self._ndcg += _gain(ranks) / _gain(range(1, min(len(wanted), self._topn) + 1))
        self._shown.update(page)

    def measures(self) -> Measures:
        pages, covered = self._pages, len(self._shown) / self._items
        return Measures(self._hit / pages, self._recall / pages, self._ndcg / pages, covered)


def _gain(ranks: Sequence[int]) -> float:
    return sum(1 / math.log2(1 + rank) for rank in ranks)
