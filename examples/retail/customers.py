"""Pages for each returning customer, judged by what that customer went on to buy."""

from collections.abc import Iterable, Sequence, Sized
from itertools import islice
from statistics import mean
from typing import Any, Literal, NamedTuple

import pandas as pd

from examples.retail.sales import purchases
from tonari import Client, Query, Result

TOPN = 10
RECENT = 20
"""A customer's taste is taken from this many of their latest products."""
OVERFETCH = 3
BUDGET = 2.0
BEST_SELLERS = 1_000
STRATEGIES: tuple[Literal["mean", "best"], ...] = ("mean", "best")


class Customer(NamedTuple):
    name: str
    recent: list[str]
    bought: set[str]
    wanted: set[str]
    """What they bought later, for the first time."""


def returning_customers(
    earlier: pd.DataFrame, later: pd.DataFrame, known: set[str]
) -> list[Customer]:
    """Those who had bought a product that the model knows, and later bought any other."""
    afterwards, customers = purchases(later), []
    for name, bought in purchases(earlier).items():
        recent = [key for key in bought if key in known][-RECENT:]
        if recent and (wanted := set(afterwards.get(name, ())).difference(bought)):
            customers.append(Customer(name, recent, set(bought), wanted))
    return customers


def recommend(client: Client, customers: Sequence[Customer], **options: Any) -> list[Result]:
    queries = [Query(it.recent, topn=TOPN, exclude=it.bought, **options) for it in customers]
    return client.most_similar_batch(queries)


def hit_rates(
    client: Client, customers: Sequence[Customer], earlier: pd.DataFrame
) -> dict[str, float]:
    """For each method, the share of customers who later bought something on their page."""
    baskets = earlier.groupby("key")["invoice"].nunique()
    popular = list(baskets.sort_values(ascending=False, kind="stable").index)
    usual = recommend(client, customers)
    approximate = mean(not page.exact for page in usual)
    pages: dict[str, Sequence[Iterable[str]]] = {
        "Most popular": [_without(popular, it.bought) for it in customers],
        "Exact search": [*map(dict, recommend(client, customers, exact=True))],
        f"Default search ({approximate:.0%} of pages approximate)": [*map(dict, usual)],
        # gensim puts the commonest products first.
        f"restrict_vocab={BEST_SELLERS}": [
            *map(dict, recommend(client, customers, restrict_vocab=BEST_SELLERS))
        ],
        'strategy="best"': [*map(dict, recommend(client, customers, strategy="best"))],
    }
    return {
        method: mean(not it.wanted.isdisjoint(p) for it, p in zip(customers, some, strict=True))
        for method, some in pages.items()
    }


def short_pages(client: Client, customers: Sequence[Customer]) -> dict[str, tuple[float, float]]:
    """The share of pages left short by fetching more and then filtering, and by Tonari."""
    shares = {}
    for strategy in STRATEGIES:
        fetched = client.most_similar_batch(
            Query(it.recent, topn=OVERFETCH * TOPN, strategy=strategy, with_attributes="price")
            for it in customers
        )
        for rule, budget in (("not bought", 1e9), (f"not bought, under £{BUDGET:g}", BUDGET)):
            filtered = [
                _without(_cheaper(page, budget), it.bought)
                for it, page in zip(customers, fetched, strict=True)
            ]
            ours = recommend(client, customers, strategy=strategy, where={"price": {"lt": budget}})
            shares[f"{strategy}: {rule}"] = _short(filtered), _short(ours)
    return shares


def _short(pages: Iterable[Sized]) -> float:
    return mean(len(page) < TOPN for page in pages)


def _cheaper(page: Result, budget: float) -> list[str]:
    return [key for (key, _), it in zip(page, page.attributes, strict=True) if it["price"] < budget]


def _without(ranked: Iterable[str], bought: set[str]) -> list[str]:
    return list(islice((key for key in ranked if key not in bought), TOPN))
