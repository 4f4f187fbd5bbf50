"""The commands that take text: `search`, `query`, `bulk`, `items`, `info` and `export`."""

import csv
import json
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.tiny_model import DIMENSIONS, expected_vectors, tiny_model
from tonari import TonariError
from tonari_builder import build
from tonari_cli.main import app
from tonari_index import Index

PRODUCTS = f"""\
sku,name,price,stock
007,Red lantern,3,1
85123A,"Blue\nmug \x1b[2J",4,2
c,{"warm tea " * 20},5,3
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "products.csv").write_text(PRODUCTS)
    model = tiny_model(tmp_path / "tiny")
    build("products.csv", "shop", embed=model, text_columns="name", language="english", live=True)
    with Index.open("shop") as opened:
        yield opened


def run(line):
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def page(line):
    return [(it["key"], it["score"]) for it in json.loads(run(f"{line} --json").stdout)["results"]]


def test_search_shows_names_as_text(index):
    ((_, score),) = index.search("85123a", 1)
    lines = run("search shop 85123a").stdout.splitlines()
    assert lines[0].split(maxsplit=2) == ["85123A", f"{score:.6f}", "Blue mug \\x1b[2J"]
    assert max(map(len, lines)) < 100
    assert "price=3" in run("search shop lanterns --attribute price").stdout.splitlines()[0]
    assert "No item" in run("search shop mug --where price=9").stderr
    assert page("search shop red mugs --exclude c") == index.search("red mugs", exclude="c")
    asked = {"text": "tea", "keywords": "mug", "keyword_weight": 2}
    flags = "shop --text tea --keywords mug --keyword-weight 2"
    assert page(f"query {flags}") == page(f"recommend {flags}") == index.most_similar(**asked)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("typed.txt", '{"a": mug\n\n=red lantern\r\n{"a": mug\n007\n' + "x" * 10_001),
        ("typed.csv", 'n,Query\n1,"{""a"": mug"\n2,\n3,=red lantern\n4,007\n'),
        ("typed.csv", 'text\n"{""a"": mug"\n=red lantern\n007\n'),
    ],
    ids=["lines", "table", "column"],
)
def test_bulk_searches_each_text(index, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "Texts: 3." in run(f"bulk shop out.csv --texts {name} --topn 2").stdout
    with (tmp_path / "out.csv").open() as file:
        rows = [(it["query"], it["key"], float(it["score"])) for it in csv.DictReader(file)]
    shown = {'{"a": mug': '{"a": mug', "=red lantern": "'=red lantern", "007": "007"}
    pages = {cell: index.search(text, 2) for text, cell in shown.items()}
    assert rows == [(cell, a, pytest.approx(b)) for cell, it in pages.items() for a, b in it]


def test_a_table_is_embedded_unless_it_has_vectors(index, tmp_path):
    def upsert(content):
        (tmp_path / "more.csv").write_text(content)
        return run("items upsert shop more.csv")

    assert "no text" in upsert("sku,Name,price,stock\n008,green cup,1,2\nd,,3,4\n").stderr
    assert np.allclose(index.get_vectors(["008", "d"]), expected_vectors(["green cup", "d"]))
    assert index.get_attributes("008") == [{"name": "green cup", "price": 1, "stock": 2}]
    upsert(f'key,name,vector\nd,box,"{[1.0] * DIMENSIONS}"\n')
    assert np.allclose(index.get_vectors("d"), 1)
    with pytest.raises(TonariError, match="5 dimensions"):
        upsert(f'key,name,vector\nd,box,"{[1.0] * 5}"\n')
    with pytest.raises(TonariError, match="no column 'name'"):
        upsert("key,title\nd,box\n")
    (tmp_path / "edits.csv").write_text("key,name\n008,old clock\n")
    run("items update shop edits.csv")
    assert np.allclose(index.get_vectors("008"), expected_vectors(["old clock"]))


def test_an_export_says_how_to_keep_what_info_shows(index):
    def described(name):
        lines = (it.split(maxsplit=1) for it in run(f"info {name}").stdout.splitlines())
        return {a: b for a, b in lines if a in ("model", "keywords", "language")}

    notes = run("export shop all.parquet").stderr
    flags = "--keywords key,name --language english", "--embed tiny --text-columns name"
    assert all(it in notes for it in flags)
    run(f"build all.parquet copy {' '.join(flags)}")
    facts = {"model": "tiny, which embeds name", "keywords": "key, name", "language": "english"}
    assert described("copy") == described("shop") == facts
    assert Index.open("copy").search("red mugs") == index.search("red mugs")
