"""Indexes of models that were trained elsewhere: by gensim, and by implicit."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from gensim.models import Word2Vec
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from tonari_builder import build

DIMENSIONS, WINDOW, EPOCHS = 128, 10, 10
SEED = 1


class _Shuffled:
    """A basket has no order, so each pass puts other products in a product's window."""

    def __init__(self, baskets: list[list[str]]) -> None:
        self._baskets, self._rng = baskets, random.Random(SEED)

    def __iter__(self) -> Iterator[list[str]]:
        for basket in self._rng.sample(self._baskets, len(self._baskets)):
            yield self._rng.sample(basket, len(basket))


def build_item2vec(sales: pd.DataFrame, index: Path, products: Path) -> None:
    """Word2Vec takes products for words and baskets for sentences, so it learns from guests too."""
    lines = sales.drop_duplicates(["invoice", "key"])
    baskets = [list(keys) for _, keys in lines.groupby("invoice")["key"]]
    # With one worker, each run gives the same model.
    model = Word2Vec(
        _Shuffled(baskets),
        sg=1,
        vector_size=DIMENSIONS,
        window=WINDOW,
        epochs=EPOCHS,
        min_count=2,
        workers=1,
        seed=SEED,
    )
    build(model, index, items=products)


def build_als(sales: pd.DataFrame, index: Path, products: Path) -> None:
    """ALS gives each customer a vector, which the index stores."""
    bought = sales.dropna(subset="customer").drop_duplicates(["customer", "key"])
    (users, user_keys), (items, keys) = (pd.factorize(bought[it]) for it in ("customer", "key"))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(32, regularization=10, alpha=5, random_state=SEED)
        model.fit(csr_matrix((np.ones(len(bought)), (users, items))), show_progress=False)
    build(model, index, keys=keys, user_keys=user_keys, items=products)
