"""EASE, implicit's ALS and popularity. Each scores every item, and is tuned for each task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import linalg, sparse

from benchmarks.recommending.tasks import TOPN, Ask, ndcg

Scorer = Callable[[sparse.csr_matrix], np.ndarray]
"""This takes a row of weighted items for each page, and gives a row of scores."""

FRESH_WEIGHTS = (1, 5, 20)
# As multiples of the mean score of a page's best item.
BOOSTS = (0.1, 0.2, 0.4, 0.8, 1.6)
DAYS = (7, 30)


class Sales:
    """The events that the peers learn from, as a matrix."""

    def __init__(self, events: pd.DataFrame) -> None:
        self._pairs = pairs = events.drop_duplicates(["user", "key"], keep="last")
        (self._items, self.keys), users = pd.factorize(pairs["key"]), pd.factorize(pairs["user"])[0]
        self.matrix = sparse.csr_matrix((np.ones(len(pairs), np.float32), (users, self._items)))

    @cached_property
    def popularity(self) -> dict[int, np.ndarray]:
        """Each item's buyers in the last so many days, as a share of the most."""
        age = (self._pairs["time"].max() - self._pairs["time"]).dt.days
        counts = {it: np.bincount(self._items, age < it).astype(np.float32) for it in DAYS}
        return {days: it / it.max() for days, it in counts.items()}

    def inputs(self, asks: Sequence[Ask], fresh_weight: float = 1) -> sparse.csr_matrix:
        items = self.keys.get_indexer([key for it in asks for key in (*it.history, *it.fresh)])
        sizes = np.array([(len(it.history), len(it.fresh)) for it in asks])
        weights = np.tile(np.float32([1, fresh_weight]), len(asks)).repeat(sizes.ravel())
        starts = np.append(0, sizes.sum(axis=1).cumsum())
        return sparse.csr_matrix((weights, items, starts), (len(asks), len(self.keys)))

    def judge(self, scores: np.ndarray, inputs: sparse.csr_matrix, asks: Sequence[Ask]) -> Any:
        """Give each page's NDCG. It spoils `scores`."""
        scores[inputs.nonzero()] = -np.inf
        pages = np.empty((len(asks), TOPN), int)
        for rank in range(TOPN):
            pages[:, rank] = scores.argmax(axis=1)
            scores[np.arange(len(asks)), pages[:, rank]] = -np.inf
        return ndcg(self.keys.to_numpy()[pages].tolist(), asks)


def popular(sales: Sales) -> dict[str, Scorer]:
    return {"": lambda inputs: np.zeros(inputs.shape, np.float32)}


def ease(sales: Sales, penalty: float) -> dict[str, Scorer]:
    gram = (sales.matrix.T @ sales.matrix).toarray()
    inverse = linalg.inv(gram + penalty * np.eye(len(gram), dtype=np.float32))
    weights = np.ascontiguousarray(inverse / -inverse.diagonal())
    np.fill_diagonal(weights, 0)
    return {"sum": lambda inputs: inputs @ weights, "mean": lambda inputs: _mean(inputs) @ weights}


def als(sales: Sales, factors: int, penalty: float, alpha: float) -> dict[str, Scorer]:
    model = AlternatingLeastSquares(factors, penalty, alpha, random_state=0)
    model.fit(sales.matrix, show_progress=False)
    items = model.item_factors

    def fold_in(inputs: sparse.csr_matrix) -> np.ndarray:
        return model.recalculate_user(np.arange(inputs.shape[0]), inputs) @ items.T

    return {"fold-in": fold_in, "mean": lambda inputs: _mean(inputs) @ items @ items.T}


def _mean(inputs: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.diags(1 / np.ravel(inputs.sum(axis=1))) @ inputs


class Peer(NamedTuple):
    learn: Callable[..., dict[str, Scorer]]
    grid: Sequence[tuple[float, ...]]


PEERS = {
    "Popularity": Peer(popular, [()]),
    "ALS": Peer(als, list(product((32, 64, 128), (10, 100), (2, 8)))),
    "EASE": Peer(ease, [(100,), (300,), (1_000,), (3_000,)]),
}


class Choice(NamedTuple):
    model: tuple[float, ...]
    scorer: str
    fresh_weight: float
    days: int
    boost: float


def tune(peer: Peer, sales: Sales, tasks: Mapping[str, Sequence[Ask]]) -> dict[str, Choice]:
    tried: dict[str, list[tuple[float, Choice]]] = {name: [] for name in tasks}
    for model in peer.grid:
        scorers = peer.learn(sales, *model)
        for name, asks in tasks.items():
            tried[name] += _tries(sales, asks, model, scorers)
    return {name: max(it)[1] for name, it in tried.items()}


def _tries(
    sales: Sales, asks: Sequence[Ask], model: tuple[float, ...], scorers: Mapping[str, Scorer]
) -> Iterator[tuple[float, Choice]]:
    is_mixed = any(it.history and it.fresh for it in asks)
    for scorer, weight in product(scorers, FRESH_WEIGHTS if is_mixed else (1,)):
        inputs = sales.inputs(asks, weight)
        scores = _scaled(scorers[scorer](inputs), inputs)
        for days, boost in [(DAYS[0], 0), *product(DAYS, BOOSTS)]:
            found = sales.judge(scores + boost * sales.popularity[days], inputs, asks)
            yield found.mean(), Choice(model, scorer, weight, days, boost)


def measure(peer: Peer, choice: Choice, sales: Sales, asks: Sequence[Ask]) -> np.ndarray:
    inputs = sales.inputs(asks, choice.fresh_weight)
    scores = _scaled(peer.learn(sales, *choice.model)[choice.scorer](inputs), inputs)
    return sales.judge(scores + choice.boost * sales.popularity[choice.days], inputs, asks)


def _scaled(scores: np.ndarray, inputs: sparse.csr_matrix) -> np.ndarray:
    scores[inputs.nonzero()] = 0
    return scores / (scores.max(axis=1).mean() or 1)
