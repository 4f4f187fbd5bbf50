"""The measures of a way to recommend. Each of a user's held-out keys is equally relevant."""

import math
from collections.abc import Iterable, Sequence, Set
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


def measure(pages: Iterable[tuple[Sequence[str], Set[str]]], topn: int, items: int) -> Measures:
    """Takes each user's page and held-out keys."""
    users, hits, recall, ndcg, shown = 0, 0, 0.0, 0.0, set[str]()
    for page, wanted in pages:
        ranks = [rank for rank, key in enumerate(page, 1) if key in wanted]
        users += 1
        hits += bool(ranks)
        recall += len(ranks) / len(wanted)
        ndcg += _gain(ranks) / _gain(range(1, min(len(wanted), topn) + 1))
        shown.update(page)
    return Measures(hits / users, recall / users, ndcg / users, len(shown) / items)


def _gain(ranks: Sequence[int]) -> float:
    return sum(1 / math.log2(1 + rank) for rank in ranks)
