"""Train item2vec on a shop's earlier months, serve it, and judge its pages on the later ones."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pandas as pd

from examples.retail import evaluation, item2vec
from examples.retail.evaluation import OVERFETCH, TOPN, Customer
from examples.retail.sales import InputError, catalogue, read_sales
from tonari import Client, TonariError
from tonari_builder import build
from tonari_cli.output.printing import as_text, print_table, remark

SPLIT = datetime(2011, 10, 1)


def run(data: Path, folder: Path) -> None:
    remark("Reading the sales...")
    sales = read_sales(data)
    earlier, later = sales[sales["time"] < SPLIT], sales[sales["time"] >= SPLIT]
    if earlier.empty or later.empty:
        raise InputError(f"{data} must hold sales from both before and after {SPLIT:%Y-%m-%d}.")

    remark("Training item2vec...")
    model = item2vec.train(earlier)
    customers = evaluation.returning_customers(earlier, later, set(model.wv.index_to_key))
    if not customers:
        raise InputError(f"No customer in {data} comes back for something new.")

    remark("Building and serving the index...")
    products = catalogue(earlier)
    products.to_csv(folder / "items.csv")
    info = build(model, folder / "shop", items=folder / "items.csv")
    print(
        f"{earlier['invoice'].nunique():,} baskets before {SPLIT:%Y-%m-%d}, {info.count:,} "
        f"products with a vector, {len(customers):,} returning customers."
    )
    with serving(folder / "shop") as address, Client(address, timeout=120) as client:
        show_page(client, customers[0], products)
        rates = evaluation.hit_rates(client, customers, earlier)
        short = evaluation.short_pages(client, customers)
    print(f"\nHit rate at {TOPN}\n")
    print_table((method, f"{rate:.1%}") for method, rate in rates.items())
    print("\nShort pages\n")
    rows = [(rule, *(f"{share:.1%}" for share in shares)) for rule, shares in short.items()]
    print_table([("", f"Fetch {OVERFETCH * TOPN}, then filter", "Tonari"), *rows])


def show_page(client: Client, customer: Customer, products: pd.DataFrame) -> None:
    latest = "; ".join(map(str, products["name"][customer.recent[-3:]]))
    print("\n" + as_text(f"Customer {customer.name} last bought: {latest}. Their page:") + "\n")
    page = client.most_similar(
        customer.recent,
        topn=TOPN,
        exclude=customer.bought,
        strategy="best",
        with_attributes=["name", "price"],
    )
    print_table(
        (key, f"{score:.3f}", f"£{item['price']:.2f}", item["name"])
        for (key, score), item in zip(page, page.attributes, strict=True)
    )


@contextmanager
def serving(index: Path) -> Iterator[str]:
    """`tonari serve` on a free port, without the settings that are meant for other servers."""
    command = [sys.executable, "-m", "tonari_cli", "serve", str(index), "--listen", "127.0.0.1:0"]
    variables = {name: it for name, it in os.environ.items() if not name.startswith("TONARI_")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            line = ""
            for line in server.stderr or ():
                if "Serving" in line:
                    yield line.split()[-1]
                    return
            raise TonariError(f"The server did not start. {line}")
        finally:
            server.terminate()
            server.communicate()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.retail", description=__doc__)
    parser.add_argument("data", type=Path, help="a CSV file, or a folder or tar archive of them")
    data = parser.parse_args(arguments).data
    try:
        with tempfile.TemporaryDirectory() as folder:
            run(data, Path(folder))
    except (InputError, TonariError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
