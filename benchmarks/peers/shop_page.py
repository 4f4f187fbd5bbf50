"""Draw the queries of the shop's page, find their true pages, and score any system's answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from benchmarks import shop
from benchmarks.peers.corpus import Corpus, Floats, PeerQuery
from benchmarks.peers.workloads import ROUNDING, SEED, SHOP, TOPN, Workload


@dataclass(frozen=True)
class ShopWorkload(Workload):
    true_scores: list[list[float]]

    def recall(self, at: int, answer: Sequence[str]) -> float:
        """An item that breaks a rule of the page has no score, or none that the true page has."""
        corpus, query = self.corpus, self.queries[at]
        rows = corpus.rows([key for key in dict.fromkeys(answer[:TOPN]) if key in corpus.row_of])
        scores = _scores(corpus, query, rows)
        return shop.recall(scores.tolist(), self.true_scores[at], ROUNDING)


def _scores(corpus: Corpus, query: PeerQuery, rows: np.ndarray | slice) -> Floats:
    """Score those rows in plain NumPy. One that may not be shown gets minus infinity."""
    eligible = corpus.shop.on_offer.copy()
    eligible[corpus.rows(query.positive + query.exclude)] = False
    scores = corpus.vectors[rows] @ corpus.direction(query) + corpus.shop.bonus[rows]
    return np.where(eligible[rows], scores, -np.inf)


def _best(scores: Floats, count: int) -> Floats:
    return np.sort(scores[np.isfinite(scores)])[::-1][:count]


def answered(corpus: Corpus, queries: list[PeerQuery]) -> ShopWorkload:
    """Find each true page, as the best of what each group may contribute."""
    groups = [np.flatnonzero(corpus.shop.groups == it) for it in np.unique(corpus.shop.groups)]
    pages, depths = [], []
    for query in queries:
        scores = _scores(corpus, query, slice(None))
        leaders = np.concatenate([_best(scores[rows], shop.GROUP_SIZE) for rows in groups])
        pages.append(_best(leaders, TOPN).tolist())
        seen = corpus.vectors[corpus.rows(query.exclude)] @ corpus.direction(query)
        depths.append((seen > pages[-1][-1]).sum())
    digest = xxhash.xxh3_64_hexdigest(repr([shop.PAGE, *map(tuple, queries)]).encode())
    floors, sizes = [page[-1] for page in pages], list(map(len, pages))
    depth = round(np.mean(depths))
    return ShopWorkload(SHOP, corpus, queries, floors, sizes, depth, digest, pages)


def draw(corpus: Corpus, count: int) -> ShopWorkload:
    rng, queries = np.random.default_rng(SEED), []
    for row in rng.integers(corpus.count, size=count):
        distances = -(corpus.vectors @ corpus.vectors[row])
        distances[row] = np.inf
        seen = np.sort(np.argpartition(distances, shop.SEEN)[: shop.SEEN])
        inputs = rng.choice(seen, shop.INPUTS, replace=False)
        queries.append(PeerQuery(corpus.keys_of(inputs), [], corpus.keys_of(seen), None, shop=True))
    return answered(corpus, queries)
