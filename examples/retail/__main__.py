"""Train item2vec, choose a query on two months of sales, and judge it on the months after."""

from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from examples.retail import commands, item2vec
from examples.retail.customers import (
    OVERFETCH,
    STRATEGIES,
    TOPN,
    Customer,
    returning_customers,
    short_pages,
    write_events,
)
from examples.retail.sales import SPLIT, catalogue, read_sales, split
from tonari import Client
from tonari_builder import build
from tonari_cli.output.printing import as_text, print_table, remark

VALIDATION = datetime(2011, 8, 1)
WEIGHTS = "0.01,0.02,0.05,0.1,0.2,0.5"
# gensim puts the commonest products first, so this is the way to favour them with no boost.
BEST_SELLERS = "--restrict-vocab", "1000"


class Period(NamedTuple):
    """An index of what was known at the period's start, and who came back during it."""

    folder: Path
    products: pd.DataFrame
    customers: list[Customer]

    def evaluate(self, *options: str) -> Any:
        return commands.evaluate(self.folder, "--weight-column", "weight", *options)


def prepare(earlier: pd.DataFrame, later: pd.DataFrame, folder: Path) -> Period:
    model, products = item2vec.train(earlier), catalogue(earlier)
    customers = returning_customers(earlier, later, set(model.wv.index_to_key))
    folder.mkdir()
    products.to_csv(folder / "items.csv")
    write_events(customers, folder / "histories.csv", folder / "held-out.csv")
    info = build(model, folder / "shop", items=folder / "items.csv")
    print(
        f"{earlier['invoice'].nunique():,} baskets to {earlier['time'].max():%Y-%m-%d}, "
        f"{info.count:,} products with a vector, {len(customers):,} returning customers."
    )
    return Period(folder, products, customers)


def choose(period: Period) -> tuple[str, float]:
    """The strategy and the boost's weight with the best NDCG."""
    boost = "--boost", f"sold=log:{WEIGHTS}"
    tried = {it: period.evaluate("--strategy", it, *boost) for it in STRATEGIES}
    print("\nNDCG in the validation period, by the weight of ln(1 + sold)\n")
    rows = [
        (name, *(f"{it['tonari']['ndcg']:.4f}" for it in report["compared"]))
        for name, report in tried.items()
    ]
    print_table([("", *WEIGHTS.split(",")), *rows])
    print()
    strategy = max(tried, key=lambda it: tried[it]["tonari"]["ndcg"])
    return strategy, tried[strategy]["boost"]["sold"]["log"]


def report(period: Period, strategy: str, weight: float) -> None:
    unboosted = [("--strategy", it, *more) for more in ((), BEST_SELLERS) for it in STRATEGIES]
    chosen = "--strategy", strategy, "--boost", f"sold=log:{weight:g}"
    rows = {" ".join(it): period.evaluate(*it)["tonari"] for it in unboosted}
    rows["The boost alone"] = period.evaluate("--boost", "sold=1e9")["tonari"]
    ours = period.evaluate(*chosen)
    rows = {"Most popular": ours["popularity"], **rows, " ".join(chosen): ours["tonari"]}
    print(f"\nPages of {TOPN} in the later period\n")
    commands.print_measures(rows | {"The same, with --exact": ours["exact"]})


def run(data: Path, folder: Path) -> None:
    remark("Reading the sales...")
    earlier, later = split(read_sales(data), SPLIT)
    remark("Choosing a query...")
    strategy, weight = choose(prepare(*split(earlier, VALIDATION), folder / "validation"))
    remark("Judging it on the later period...")
    period = prepare(earlier, later, folder / "later")
    report(period, strategy, weight)
    with (
        commands.serving(period.folder / "shop") as address,
        Client(address, timeout=120) as client,
    ):
        show_page(client, period, strategy=strategy, boost={"sold": {"log": weight}})
        short = short_pages(client, period.customers)
    print("\nShort pages\n")
    rows = [(rule, *(f"{share:.1%}" for share in shares)) for rule, shares in short.items()]
    print_table([("", f"Fetch {OVERFETCH * TOPN}, then filter", "Tonari"), *rows])


def show_page(client: Client, period: Period, **options: Any) -> None:
    customer, names = period.customers[0], period.products["name"]
    page = client.most_similar(
        customer.recent,
        topn=TOPN,
        exclude=customer.bought,
        explain=True,
        with_attributes=["name", "price"],
        **options,
    )
    print("\n" + as_text(f"The page of customer {customer.name}:") + "\n")
    print_table(
        (key, f"{score:.3f}", f"£{item['price']:.2f}", item["name"], f"like {names[reason]}")
        for (key, score), item, reason in zip(page, page.attributes, page.because, strict=True)
    )


if __name__ == "__main__":
    commands.main("examples.retail", __doc__, run)
