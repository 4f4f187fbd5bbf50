"""What a notebook shows, read back by an XML parser."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tonari import Result
from tonari_builder import build
from tonari_index import Index

KEYS = ["a", "<script>alert(1)</script>", "地球 & $x$", "d"]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    items = pd.DataFrame({"key": KEYS, "<b>": [1, 2, None, 4], "tags": [["x", "<i>"]] * 4})
    vectors = np.array([[1, 0], [4, 3], [3, 4], [0, 1]], np.float32)
    build(vectors, path := tmp_path_factory.mktemp("notebook") / "<shop>", keys=KEYS, items=items)
    return Index.open(path)


def cells(thing):
    table = ElementTree.fromstring(thing._repr_html_())
    return table.findtext("caption"), [[it.text or "" for it in row] for row in table.iter("tr")]


def test_a_page(index):
    page = index.most_similar("a", topn=2, with_attributes=True, explain=True, boost={"<b>": 0.1})
    assert cells(page) == (
        "2 results, by the plan exact",
        [
            ["", "key", "score", "similarity", "because", "<b>", "tags"],
            ["1", KEYS[1], "1", "0.8", "a", "2", "x, <i>"],
            ["2", KEYS[2], "0.6", "0.6", "a", "", "x, <i>"],
        ],
    )


def test_an_attribute_keeps_its_digits(tmp_path):
    items = pd.DataFrame({"key": ["a", "b"], "price": 123558.78})
    build(np.eye(2), tmp_path / "priced", keys=["a", "b"], items=items)
    page = Index.open(tmp_path / "priced").most_similar("a", with_attributes=True)
    assert cells(page)[1][1] == ["1", "b", "0", "123558.78"]


def test_a_page_that_is_empty_long_or_no_longer_pairs():
    assert cells(Result())[1] == [["", "key", "score"]]
    caption, rows = cells(Result((f"k{it}", 0.5) for it in range(5_000)))
    assert (caption.split(",")[0], len(rows)) == ("The first 60 of 5", 61)
    assert Result(["a", None])._repr_html_() is None


def test_an_index(index):
    caption, rows = cells(index.info())
    assert caption == "The index <shop>"
    assert ["count", "4"] in rows
    assert ["attributes", "<b>: number, tags: tags"] in rows
    assert [text for name, text in rows if name == "note"] == index.info().notes
