"""A tiny shop and a tiny vocabulary, for the pages that start from the reader's own files."""

from pathlib import Path

import numpy as np
import pandas as pd

from tests.samples import clustered, names
from tests.tiny_model import tiny_model
from tonari_builder import build

ITEMS = ["85123A", "71053", "22752", "21730", "84406B", *names(295)]
USERS = [f"u{number}" for number in range(50)]
VECTORS = clustered(len(ITEMS), 16)
WORDS = ["king", "kings", "queen", "man", "woman", *names(95)]


def write_shop():
    """The vectors and keys of the items and the users, and `items.csv`."""
    np.save("items.npy", VECTORS)
    np.save("users.npy", clustered(len(USERS), 16, seed=1))
    Path("ids.txt").write_text("\n".join(ITEMS))
    Path("users.txt").write_text("\n".join(USERS))
    rows = np.arange(len(ITEMS))
    columns = {
        "key": ITEMS,
        "name": [f"Product {key}" for key in ITEMS],
        "brand": np.array(["Acme", "Zeta", "Kite", "Moss", "Opal", "Wren"])[rows % 6],
        "price": rows % 40 + 0.99,
        "sold": rows * 7 % 100,
        "new": rows % 10 == 0,
        "added": np.datetime64("2011-01-01") + rows % 330,
    }
    pd.DataFrame(columns).to_csv("items.csv", index=False)


def build_shop():
    write_shop()
    users = {"users": "users.npy", "user_keys": USERS}
    build(VECTORS, "indexes/shop", keys=ITEMS, items="items.csv", **users)


def write_history(path, seed=0):
    rng = np.random.default_rng(seed)
    events = {"user": np.repeat(USERS, 5), "key": rng.choice(ITEMS, 5 * len(USERS))}
    pd.DataFrame(events).to_csv(path, index=False)


def write_orders():
    """`orders.csv` has enough events to train on, and `items.csv` describes their keys."""
    write_shop()
    rng = np.random.default_rng(0)
    events = {"user": np.repeat(USERS, 12), "key": rng.choice(ITEMS[:80], 12 * len(USERS))}
    pd.DataFrame(events).to_csv("orders.csv", index=False)


def write_products():
    """`products.csv` has text. A folder comes before the hub, so a tiny model takes that name."""
    tiny_model("Xenova/all-MiniLM-L6-v2")
    colours, things = ["Red", "Blue", "White"], ["lantern", "mug", "teapot", "clock"]
    titles = [f"{colour} {thing}" for colour in colours for thing in things]
    uses = ["A garden light", "For tea", "For the kitchen", "A small one"] * len(colours)
    columns = {"sku": ITEMS[: len(titles)], "name": titles, "description": uses, "price": 9.5}
    pd.DataFrame(columns).to_csv("products.csv", index=False)


def word2vec(keys):
    from gensim.models import Word2Vec

    return Word2Vec([keys] * 5, vector_size=16, workers=1)
