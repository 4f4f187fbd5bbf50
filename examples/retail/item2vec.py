"""item2vec: Word2Vec with products for words and baskets for sentences."""

import random
from collections.abc import Iterator

import pandas as pd
from gensim.models import Word2Vec

DIMENSIONS, WINDOW, EPOCHS = 128, 10, 10
SEED = 1


class _Shuffled:
    """A basket has no order, so each pass puts other products in a product's window."""

    def __init__(self, baskets: list[list[str]]) -> None:
        self._baskets, self._rng = baskets, random.Random(SEED)

    def __iter__(self) -> Iterator[list[str]]:
        for basket in self._rng.sample(self._baskets, len(self._baskets)):
            yield self._rng.sample(basket, len(basket))


def train(sales: pd.DataFrame) -> Word2Vec:
    lines = sales.drop_duplicates(["invoice", "key"])
    baskets = [list(keys) for _, keys in lines.groupby("invoice")["key"]]
    # With one worker, each run gives the same model.
    return Word2Vec(
        _Shuffled(baskets),
        sg=1,
        vector_size=DIMENSIONS,
        window=WINDOW,
        epochs=EPOCHS,
        min_count=2,
        workers=1,
        seed=SEED,
    )
