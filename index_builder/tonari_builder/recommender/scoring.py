"""Makes the pages that a server would, for many cases at once, and gives their NDCG."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tonari._core.values import Floats
from tonari_builder.recommender.holdout import PageCase
from tonari_builder.threads import in_threads
from tonari_index.format.users.recipe import MAX_INPUTS, Recipe

T = TypeVar("T", bound=np.generic)

TOPN = 10
DISCOUNTS = 1 / np.log2(np.arange(TOPN) + 2)
CASES_PER_STEP = 128
SCORES_PER_STEP = 8_000_000
# The best ten items lie in the ten groups with the highest maxima, which are quick to find.
GROUP = 16


def mixtures(cases: Sequence[PageCase], recipe: Recipe, item_count: int) -> sparse.csr_array:
    """Gives each case a row with the weights of its query's inputs."""
    items = [it.history[-MAX_INPUTS:] for it in cases]
    weights = [
        recipe.weights(len(inputs), it.fresh) * it.weights[-MAX_INPUTS:]
        for it, inputs in zip(cases, items, strict=True)
    ]
    return _rows(items, item_count, np.concatenate(weights).astype(np.float32))


def queries_of(mixed: sparse.csr_array, vectors: Floats) -> Floats:
    totals = mixed.sum(axis=1)
    queries: Floats = (mixed @ vectors) / np.where(totals > 0, totals, 1)[:, None]
    return queries


class PageJudge:
    """Measures models on one list of cases. `known` marks the items that an index would hold."""

    def __init__(self, cases: Sequence[PageCase], known: NDArray[np.bool_]) -> None:
        self._cases, self._known = cases, known
        self._had = _rows([it.history for it in cases], len(known))
        self._wanted = _rows([it.wanted for it in cases], len(known))
        ideal = DISCOUNTS.cumsum()[[min(len(it.wanted), TOPN) - 1 for it in cases]]
        self._users = np.unique([it.user for it in cases], return_inverse=True)[1]
        shares = np.array([it.share for it in cases])
        self._scales = shares / np.bincount(self._users, shares)[self._users] / ideal

    def ndcg(
        self, vectors: Floats, popularity: NDArray[np.float64], recipes: Sequence[Recipe]
    ) -> NDArray[np.float64]:
        """Gives a row for each recipe, and a column for each user. Only their boosts may differ."""
        mixed = mixtures(self._cases, recipes[0], len(vectors))
        queries, totals = queries_of(mixed, vectors), mixed.sum(axis=1).tolist()
        boosts = np.array([[it.boost(total)[0].weight for total in totals] for it in recipes], "f4")
        count = len(vectors)
        width = GROUP * max(-(-count // GROUP), TOPN)
        bonus = np.full(width, -np.inf, np.float32)
        bonus[:count][self._known] = popularity[self._known]
        step = min(CASES_PER_STEP, max(SCORES_PER_STEP // width, 1))

        def gains(start: int) -> list[NDArray[np.float64]]:
            rows = slice(start, start + step)
            products = np.zeros((len(queries[rows]), width), np.float32)
            np.matmul(queries[rows], vectors.T, out=products[:, :count])
            products[self._had[rows].nonzero()] = -np.inf
            is_wanted = np.zeros(products.shape, bool)
            is_wanted[self._wanted[rows].nonzero()] = True
            found, scores = [], np.empty_like(products)
            for weights in boosts[:, rows]:
                np.multiply.outer(weights, bonus, out=scores)
                scores += products
                pages = _best(scores)
                hits = _take(is_wanted, pages) & (_take(scores, pages) > -np.inf)
                found.append(hits @ DISCOUNTS)
            return found

        rows = np.hstack(in_threads(gains, range(0, len(queries), step)))
        return np.array([self._by_user(it) for it in rows])

    def ndcg_of_popularity(self, popularity: NDArray[np.float64]) -> NDArray[np.float64]:
        ranked = np.argsort(-popularity, kind="stable")[: np.count_nonzero(self._known)]
        gains = []
        for case in self._cases:
            had, wanted = set(case.history.tolist()), set(case.wanted.tolist())
            page = [it for it in ranked[: len(had) + TOPN].tolist() if it not in had][:TOPN]
            gains.append(sum(DISCOUNTS[rank] for rank, it in enumerate(page) if it in wanted))
        return self._by_user(np.array(gains))

    def _by_user(self, gains: NDArray[np.float64]) -> NDArray[np.float64]:
        """One user's cases are alike, so only users may be counted as independent."""
        return np.asarray(np.bincount(self._users, gains * self._scales))


def _rows(
    items: Sequence[NDArray[np.int32]], width: int, values: Floats | None = None
) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, items)])
    cells = np.ones(starts[-1], bool) if values is None else values
    return sparse.csr_array((cells, np.concatenate(items), starts), (len(items), width))


def _best(scores: Floats) -> NDArray[np.intp]:
    """Gives the columns of each row's highest scores, best first."""
    maxima = scores.reshape(len(scores), GROUP, -1).max(axis=1)
    groups = np.argpartition(maxima, -TOPN)[:, -TOPN:]
    columns = (groups[:, :, None] + maxima.shape[1] * np.arange(GROUP)).reshape(len(scores), -1)
    return _take(columns, np.argsort(-_take(scores, columns))[:, :TOPN])


def _take(values: NDArray[T], columns: NDArray[np.intp]) -> NDArray[T]:
    return np.take_along_axis(values, columns, axis=1)
