"""The catalogue that the console is shown, with keys and values that could be taken for markup."""

import numpy as np
import pandas as pd

from tests.oracle import Oracle
from tests.samples import clustered, names
from tonari import Query

ODD_KEYS = ["<script>", "a/b?c#d", "地球", "<img src=x onerror=alert(1)>", 'it\'s "$x" & 100%+']
KEYS = [*ODD_KEYS, *names(1_200)]
VECTORS = clustered(len(KEYS), 32)
# Each odd key is among the first neighbours of k0.
VECTORS[: len(ODD_KEYS)] = VECTORS[len(ODD_KEYS)] + 0.1 * clustered(len(ODD_KEYS), 32, seed=3)
USERS = {f"u{it}": vector for it, vector in enumerate(clustered(5, 32, seed=1))}
ITEMS = {
    key: {
        "name": f"<b>Item {row}</b>",
        "brand": ["Acme", "<i>Zeta</i>", "凧"][row % 3],
        "price": row % 40 + 0.5,
        "sold": row * 7 % 100,
        "new": row % 4 == 0,
        "tags": ["red", "gift"][: row % 3],
        "added": f"2026-01-{row % 28 + 1:02}",
        "constructor": "x" * 90,
    }
    for row, key in enumerate(KEYS)
}
SETS = {"sold-out": KEYS[3:600:2]}
_ORACLE = Oracle(KEYS, VECTORS, ITEMS, SETS, {})
OPTIONS = {
    "keys": KEYS,
    "items": pd.DataFrame([{"key": key, **values} for key, values in ITEMS.items()]),
    "users": np.array(list(USERS.values())),
    "user_keys": list(USERS),
    "aliases": {"earth": "地球"},
}


def true_page(*inputs, **options):
    return _ORACLE.page(Query(*inputs, **options))
