"""The README and the tutorial do what they say."""

import re

import numpy as np

from tests.docs.pages import ROOT
from tests.oracle import keys_of


def test_the_readme(read):
    names, printed = read(ROOT / "README.md")
    assert len(names["page"]) == 10
    assert not set(keys_of(names["page"])) & {*names["bought"], "85123A", "71053"}
    assert "Traceback" not in printed


def test_the_tutorial(read):
    names, printed = read(ROOT / "docs" / "tutorial.md")
    model, bought, products = names["model"], names["bought"], names["products"].set_index("key")
    products = products.loc[bought.columns]
    products["score"] = model.item_factors @ model.user_factors[bought.index.get_loc("u7")]
    products = products.drop(names["seen"])
    assert keys_of(names["page"]) == list(products.nlargest(5, "score").index)
    products = products.drop(names["page"][0][0]).query("price < 30")
    assert keys_of(names["cheap"]) == list(products.nlargest(5, "score").index)
    products["score"] += 0.05 * np.log1p(products["sold"])
    assert keys_of(names["boosted"]) == list(products.nlargest(5, "score").index)
    hit_rates = dict(re.findall(r"(?m)^(tonari|popularity) +([\d.]+)", printed))
    assert float(hit_rates["tonari"]) > float(hit_rates["popularity"])
