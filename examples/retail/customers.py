"""The customers who came back, and how often filtering afterwards leaves their pages short."""

from collections.abc import Iterable, Sequence, Sized
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import Any, Literal, NamedTuple

import pandas as pd

from examples.retail.sales import InputError, purchases
from tonari import Client, Query, Result

TOPN = 10
RECENT = 20
"""A customer's taste is taken from this many of their latest products."""
OVERFETCH = 3
BUDGET = 2.0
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
    """Finds those who had bought a product that the model knows, and later bought any other."""
    afterwards, customers = purchases(later), []
    for name, bought in purchases(earlier).items():
        recent = [key for key in bought if key in known][-RECENT:]
        if recent and (wanted := set(afterwards.get(name, ())).difference(bought)):
            customers.append(Customer(name, recent, set(bought), wanted))
    if not customers:
        raise InputError("No customer comes back for something new.")
    return customers


def write_events(customers: Sequence[Customer], histories: Path, held_out: Path) -> None:
    """Writes the tables for `tonari evaluate`. A weight of 0 only excludes a product."""
    had = [(it.name, key, int(key in it.recent)) for it in customers for key in it.bought]
    pd.DataFrame(had, columns=["user", "key", "weight"]).to_csv(histories, index=False)
    later = [(it.name, key) for it in customers for key in it.wanted]
    pd.DataFrame(later, columns=["user", "key"]).to_csv(held_out, index=False)


def recommend(client: Client, customers: Sequence[Customer], **options: Any) -> list[Result]:
    queries = [Query(it.recent, topn=TOPN, exclude=it.bought, **options) for it in customers]
    return client.most_similar_batch(queries)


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
