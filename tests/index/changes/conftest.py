import json

import pytest

from tests.samples import clustered, names
from tonari_builder import build


@pytest.fixture
def make(tmp_path):
    """Builds a small live shop, and gives its path."""

    def make(**options):
        items = (
            {"key": key, "price": at, "brand": "ab"[at % 2]} for at, key in enumerate(names(40))
        )
        (table := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
        given = {"keys": names(40), "items": table, "aliases": {"first": "k0"}, "live": True}
        make.info = build(clustered(40, 4), tmp_path / "shop", **given | options)
        return tmp_path / "shop"

    return make
