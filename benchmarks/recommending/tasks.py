"""The pages that are asked for after a split in time, and how they are judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

TOPN, FEW = 10, 3
DISCOUNTS = 1 / np.log2(np.arange(TOPN) + 2)
KNOWN = "A known customer"
VISITOR = "A visitor with three items"
RETURNED = "A customer who has just bought three more"
BASKET = "One item of a basket"


class Ask(NamedTuple):
    """`user` had `history` before the split and `fresh` after it, and then went on to `wanted`."""

    user: str | None
    history: list[str]
    fresh: list[str]
    wanted: set[str]


def keys_by(events: pd.DataFrame, column: str, keep: str = "first") -> dict[str, list[str]]:
    distinct = events.drop_duplicates([column, "key"], keep=keep)
    return distinct.groupby(column, sort=False)["key"].agg(list).to_dict()


def shop_tasks(earlier: pd.DataFrame, later: pd.DataFrame) -> dict[str, list[Ask]]:
    """Products first sold after the split are left out, since no model can know them."""
    later, histories = later[later["key"].isin(earlier["key"])], keys_by(earlier, "user", "last")
    tasks: dict[str, list[Ask]] = {KNOWN: [], VISITOR: [], RETURNED: [], BASKET: []}
    for user, keys in keys_by(later, "user").items():
        had = set(history := histories.get(user, []))
        new = [key for key in keys if key not in had]
        if history and new:
            tasks[KNOWN].append(Ask(user, history, [], set(new)))
        if len(new) > FEW:
            ask = Ask(user if history else None, history, new[:FEW], set(new[FEW:]))
            tasks[RETURNED if history else VISITOR].append(ask)
    random = np.random.default_rng(0)
    for keys in keys_by(later, "invoice").values():
        if len(keys) > 1:
            one = keys[random.integers(len(keys))]
            tasks[BASKET].append(Ask(None, [], [one], set(keys) - {one}))
    return tasks


def ndcg(pages: Sequence[Sequence[str]], asks: Sequence[Ask]) -> np.ndarray:
    return np.array(
        [
            sum(DISCOUNTS[rank] for rank, key in enumerate(page) if key in ask.wanted)
            / DISCOUNTS[: len(ask.wanted)].sum()
            for page, ask in zip(pages, asks, strict=True)
        ]
    )
