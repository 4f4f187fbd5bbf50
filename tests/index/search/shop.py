"""A small catalogue with everything: copies, rows of zeros, aliases, attributes and sets."""

import json
import random

import numpy as np

from tests.oracle import Oracle
from tests.samples import clustered, names
from tests.words import some_text

ROWS, DIMENSIONS = 1_500, 34
ZEROS, COPIES = ["k7", "k900"], [f"k{row}" for row in (20, 333, 334, 700, 1111, 1499)]
ODD_KEYS = ["85123", "new york", "くまモン", "a\nb", "nul\0", "<script>", "=1+1", "\x1b[31m"]
KEYS = names(ROWS)
KEYS[100 : 100 + len(ODD_KEYS)] = ODD_KEYS
ALIASES = {"old-1": "k1", "older-1": "k1", "old-2": "k2", "くまもん": "くまモン"}
SETS = {"sold_out": [*KEYS[::3], "old-1", "not-yet"], "eu": KEYS[200:1200], "few": KEYS[40:46]}

VECTORS = clustered(ROWS, DIMENSIONS)
VECTORS[[KEYS.index(key) for key in ZEROS]] = 0
VECTORS[[KEYS.index(key) for key in COPIES]] = VECTORS[20]


def _item(rng):
    item = {
        "brand": f"b{rng.integers(12)}",
        "price": round(rng.uniform(1, 100), 2),
        "stock": int(rng.integers(4)),
        "new": bool(rng.random() < 0.3),
        "tags": [tag for tag in ("gift", "red", "large") if rng.random() < 0.4],
    }
    return {name: value for name, value in item.items() if rng.random() < 0.97 or name == "tags"}


_rng = np.random.default_rng(1)
ITEMS = {key: _item(_rng) for key in KEYS}
# No float tells it from the next.
LONG_ID = 2**60
for _values in (it for it in ITEMS.values() if _rng.random() < 0.9):
    _time = ("", " 00:00:00", "T03:00:00+09:00", " 23:59:59.5")[_rng.integers(4)]
    _values["added"] = f"2026-01-0{_rng.integers(1, 6)}{_time}"
    _values["maker"] = LONG_ID + int(_rng.integers(3))
_random = random.Random(0)
for _values in (it for it in ITEMS.values() if _random.random() < 0.95):
    _values["blurb"] = some_text(_random)
WORDING = {"keywords": ["blurb", "tags", "stock"], "language": "english"}
ORACLE = Oracle(KEYS, VECTORS, ITEMS, SETS, ALIASES, **WORDING)

# The same items, ranked by inner product. Their lengths differ sixfold, and scores are near 1.
FACTORS = VECTORS / 16
USERS = dict(
    zip(
        ["k1", "17850", *(f"u{it}" for it in range(38))],
        clustered(40, DIMENSIONS, 1) / 16,
        strict=True,
    )
)
DOT_ORACLE = Oracle(KEYS, FACTORS, ITEMS, SETS, ALIASES, "dot", USERS, **WORDING)
DOT_OPTIONS = {
    "metric": "dot",
    "users": np.array([*USERS.values(), np.zeros(DIMENSIONS)]),
    "user_keys": [*USERS, "unseen"],
}


def build_options(folder):
    items = folder / "items.jsonl"
    items.write_text("".join(json.dumps({"key": key} | it) + "\n" for key, it in ITEMS.items()))
    return {"keys": KEYS, "items": items, "aliases": ALIASES} | WORDING
