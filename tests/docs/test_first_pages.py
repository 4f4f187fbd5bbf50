"""The README and the tutorial do what they say."""

import re

from tests.docs.pages import ROOT
from tests.oracle import keys_of


def test_the_readme(read):
    names, printed = read(ROOT / "README.md")
    assert len(names["page"]) == len(names["similar"]) == 10
    assert not set(keys_of(names["page"])) & {"85123A", "71053"}
    assert "Red lantern" in printed
    assert "Traceback" not in printed


def test_the_tutorial(read):
    names, printed = read(ROOT / "docs" / "tutorial.md")
    assert re.search(r"(?m)^NDCG at 10 .* for the most popular items.$", printed)
    page, later, visitor, ruled = (
        keys_of(names[it]) for it in ("page", "later", "visitor", "ruled")
    )
    had = set(names["orders"].query("user == 'u7'")["key"])
    assert not had & {*page, *later, *ruled}
    books = [sum(key.startswith("books") for key in it) for it in (page, later)]
    assert books[0] < books[1]
    assert sum(key.startswith("tea") for key in visitor) >= 3
    prices = names["products"].set_index("key")["price"]
    assert (ruled[0], len(ruled)) == ("tea-3", 5)
    assert (prices[ruled] < 30).all()
    assert later[0] not in ruled
