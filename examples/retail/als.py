"""Train implicit's ALS on a shop's earlier months, serve it, and judge it on the later ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from examples.retail import commands
from examples.retail.customers import returning_customers, write_events
from examples.retail.sales import SPLIT, catalogue, read_sales, split
from tonari import Client
from tonari_builder import build
from tonari_cli.output.printing import as_text, print_table


def run(data: Path, folder: Path) -> None:
    earlier, later = split(read_sales(data), SPLIT)
    bought = earlier.dropna(subset="customer").drop_duplicates(["customer", "key"])
    (users, user_keys), (items, keys) = (pd.factorize(bought[it]) for it in ("customer", "key"))
    customers = returning_customers(earlier, later, set(keys))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(32, regularization=10, alpha=5, random_state=1)
        model.fit(csr_matrix((np.ones(len(bought)), (users, items))), show_progress=False)

    catalogue(earlier).to_csv(folder / "items.csv")
    build(model, folder / "shop", keys=keys, user_keys=user_keys, items=folder / "items.csv")
    write_events(customers, folder / "histories.csv", folder / "held-out.csv")

    with commands.serving(folder / "shop") as address, Client(address) as client:
        one = customers[0]
        page = client.most_similar(user=one.name, exclude=one.bought, with_attributes="name")
        by_dot = commands.evaluate(folder, "--as-users", target=address)
        by_cosine = commands.evaluate(folder, "--as-users", "--metric", "cosine", target=address)
    print(as_text(f"The page of customer {one.name}:") + "\n")
    names = (it["name"] for it in page.attributes)
    print_table((key, f"{score:.3f}", name) for (key, score), name in zip(page, names, strict=True))
    print(f"\nPages for {by_dot['users']:,} returning customers\n")
    rows = {"Most popular": by_dot["popularity"], "By cosine": by_cosine["tonari"]}
    commands.print_measures(rows | {"By inner product": by_dot["tonari"]})


if __name__ == "__main__":
    commands.main("examples.retail.als", __doc__, run)
