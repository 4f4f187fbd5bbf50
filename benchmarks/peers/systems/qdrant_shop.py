"""Ask Qdrant's engine for the shop's page, in each way that a careful user might.

Qdrant has no named sets, so the excluded set is an indexed flag in the payload. Its embedded engine
has no groups, so they are capped here: if the page is left short, the query is asked again without
the groups that are full.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import qdrant_edge as qdrant
from qdrant_edge import Expression

from benchmarks import shop
from benchmarks.peers.corpus import Corpus, Floats, PeerQuery
from benchmarks.peers.system import Setting, Way
from benchmarks.peers.systems.library import scores_of
from benchmarks.peers.workloads import TOPN, Workload

Page = list[tuple[str, dict[str, Any]]]
"""A page has each result's key, and the attributes that are shown."""
Ranked = Iterable[tuple[int, dict[str, Any]]]

FILTER, ACORN = "filter, formula", "ACORN filter, formula"
OVER_FETCH = "over-fetch, filter in the formula"
"""A walk of the graph finds its way better when it may pass through the excluded items."""
IN_NUMPY = "over-fetch, the rest in NumPy"
"""The caller keeps a copy of the vectors and attributes, and also scores the most boosted rows."""
WAYS = (IN_NUMPY, OVER_FETCH, FILTER, ACORN)
FETCHES = (80, 40, 20)

# These filters pass most rows, so they need no further links in the graph. The set's flag is an
# integer because a MatchValue of a boolean matches nothing in qdrant-edge-py 0.9.0.
INDEXES = {
    shop.FILTERED_BY: qdrant.IntegerIndexParams(lookup=False, range=True, enable_hnsw=False),
    shop.BOOSTED_BY: qdrant.IntegerIndexParams(lookup=False, range=True, enable_hnsw=False),
    shop.GROUPED_BY: qdrant.KeywordIndexParams(enable_hnsw=False),
    shop.SET_NAME: qdrant.IntegerIndexParams(lookup=True, range=True, enable_hnsw=False),
}
UNDER_LIMIT = qdrant.FieldCondition(shop.FILTERED_BY, range=qdrant.RangeFloat(lt=shop.LIMIT))
IN_SET = qdrant.FieldCondition(shop.SET_NAME, qdrant.MatchValue(1))
LOG = Expression.Ln(Expression.Sum([Expression.Constant(1), Expression.Variable(shop.BOOSTED_BY)]))
BONUS = Expression.Mult([Expression.Constant(shop.WEIGHT), LOG])
PASSING = 8
"""The formula adds this to the score of each eligible item, which lifts them over all others."""


def payload(corpus: Corpus, row: int) -> dict[str, Any]:
    values = {name: column[row] for name, column in corpus.shop.columns.items()}
    return values | {shop.SET_NAME: int(corpus.shop.in_set[row])}


def ways(corpus: Corpus, workload: Workload) -> list[Way]:
    return [
        Way(IN_NUMPY, TOPN + workload.depth, corpus.count),
        Way(OVER_FETCH, TOPN + workload.depth, corpus.count, FETCHES),
        Way(FILTER, 2 * TOPN, corpus.count, FETCHES),
        Way(ACORN, 2 * TOPN, corpus.count, FETCHES),
    ]


class ShopPages:
    """The graph gives a setting's `effort` candidates, and the formula returns the best `fetch`."""

    def __init__(self, shard: qdrant.EdgeShard, corpus: Corpus) -> None:
        self.shard, self.corpus = shard, corpus
        on_offer = np.flatnonzero(corpus.shop.on_offer)
        self.most_boosted = on_offer[np.argsort(-corpus.shop.bonus[on_offer], kind="stable")]

    def page(self, setting: Setting, query: PeerQuery) -> Page:
        vector, results = self.corpus.direction(query), CappedGroups()
        seen = set(map(self.corpus.row_of.__getitem__, query.positive + query.exclude))
        if setting.way == IN_NUMPY:
            results.extend(self._ranked_in_numpy(setting, vector, seen))
        else:
            while len(results.rows) < TOPN:
                never = seen.union(results.rows)
                found = self._ranked_by_formula(setting, vector, never, results.full_groups())
                if not results.extend((it.id, it.payload) for it in found):
                    break
        return [(self.corpus.keys[row], shown) for row, shown in results.rows.items()]

    def _ranked_by_formula(
        self, setting: Setting, vector: Floats, never: set[int], full_groups: list[str]
    ) -> list[qdrant.ScoredPoint]:
        banned = [IN_SET, qdrant.HasIdCondition(never)]
        if full_groups:
            banned.append(qdrant.FieldCondition(shop.GROUPED_BY, qdrant.MatchAny(full_groups)))
        eligible = qdrant.Filter(must=[UNDER_LIMIT], must_not=banned)
        passing = Expression.Constant(PASSING)
        if setting.way == OVER_FETCH:
            passing, eligible = Expression.Mult([passing, Expression.Condition(eligible)]), None
        params = qdrant.SearchParams(
            setting.effort,
            quantization=qdrant.QuantizationSearchParams(rescore=True),
            acorn=qdrant.AcornSearchParams(setting.way == ACORN, max_selectivity=1),
        )
        nearest = qdrant.Query.Nearest(vector.tolist())
        request = qdrant.QueryRequest(
            setting.fetch,
            query=qdrant.Formula(Expression.Sum([Expression.Variable("$score"), BONUS, passing])),
            prefetches=[qdrant.Prefetch(setting.effort, nearest, params=params, filter=eligible)],
            with_payload=shop.SHOWN,
        )
        return [it for it in self.shard.query(request) if it.score > PASSING / 2]

    def _ranked_in_numpy(self, setting: Setting, vector: Floats, seen: set[int]) -> Ranked:
        items = self.corpus.shop
        rough = qdrant.QuantizationSearchParams(rescore=False)
        request = qdrant.SearchRequest(
            qdrant.Query.Nearest(vector.tolist()),
            setting.effort,
            params=qdrant.SearchParams(setting.effort, quantization=rough),
        )
        rows = np.array([it.id for it in self.shard.search(request)], np.int64)
        rows = np.union1d(rows[items.on_offer[rows]], self.most_boosted[: setting.effort])
        scores = scores_of(self.corpus, rows, vector) + items.bonus[rows]
        for row in rows[np.argsort(-scores)].tolist():
            if row not in seen:
                yield row, {name: items.columns[name][row] for name in shop.SHOWN}


class CappedGroups:
    """This holds the page so far: the attributes of each row that was taken, best first."""

    def __init__(self) -> None:
        self.rows: dict[int, dict[str, Any]] = {}
        self._taken: Counter[str] = Counter()

    def extend(self, ranked: Ranked) -> int:
        """Take rows until the page is full, and return how many were taken."""
        before = len(self.rows)
        for row, shown in ranked:
            if self._taken[group := shown[shop.GROUPED_BY]] < shop.GROUP_SIZE:
                self._taken[group] += 1
                self.rows[row] = shown
                if len(self.rows) == TOPN:
                    break
        return len(self.rows) - before

    def full_groups(self) -> list[str]:
        return [group for group, count in self._taken.items() if count == shop.GROUP_SIZE]
