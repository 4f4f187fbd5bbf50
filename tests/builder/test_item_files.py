"""`tonari items update` and `upsert` read a table by what the index knows of its attributes."""

import json
import re
import shutil

import numpy as np
import pytest

from tonari import InvalidQueryError
from tonari_builder import SourceError, build, compact
from tonari_index import Index
from tonari_jobs import loading
from tonari_sources.reader import ItemOptions, ReadOptions

KEYS, LONG = ["a", "b", "c"], 346218760129241550
BUILT = """key,price,zip,date_added,sold,tags,new,note
a,20,01234,28/01/2026,01/02/26,red|big,true,
b,18,12345,2026-01-29,,red,false,
a,1,,,,,,
"""
TYPES = {"date_added": "date", "sold": "date:%d/%m/%y", "tags": "tags"}


def shop(folder, text, name="items.csv", **options):
    (folder / name).write_text(text)
    build(np.ones((9, 3)), folder / "shop", keys=[*KEYS, *"defghi"], items=folder / name, **options)
    return Index.open(folder / "shop")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    shop(
        folder := tmp_path_factory.mktemp("files"),
        BUILT,
        types=TYPES,
        live=True,
        aliases={"z": "a"},
    )
    return folder / "shop"


@pytest.fixture
def index(built, tmp_path):
    return Index.open(shutil.copytree(built, tmp_path / "shop"))


@pytest.fixture(params=["update", "upsert"])
def load(request, index, tmp_path):
    def load(text, types=None):
        (table := tmp_path / "changes.txt").write_text(text)
        options = ItemOptions(types=types)
        if request.param == "update":
            return loading.update_from_table(index, table, options)[1]
        (source := tmp_path / "vectors.txt").write_text("a 1.0 0.0 0.0\nb 0.0 1.0 0.0\n")
        return loading.upsert_files(index, source, ReadOptions(), table, options, None)[1]

    return load


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("key,price\na,19.99\n", "price", 19.99),
        ("key,price\na,4.00 USD\n", "price", 4),
        ("key,price\na,n/a\n", "price", None),
        (f"key,price\na,{LONG}\nb,177\n", "price", LONG),
        ("key;price;other\na;1.250;0,5\n", "price", 1250),
        ("key,note\na,7\n", "note", 7),
        ("key,zip\na,54321\n", "zip", "54321"),
        ("key,new\na,0\n", "new", False),
        ("key,date_added\na,28/02/2026\n", "date_added", "2026-02-28"),
        ("key,sold\na,03/04/26\n", "sold", "2026-04-03"),
        ("key,sold\na,2026-04-03\n", "sold", "2026-04-03"),
        ('key,tags\na,"dark, red"\n', "tags", ["dark, red"]),
        ("Key,Price\na,5\n", "price", 5),
        ("KEY,NOTE\na,5\n", "note", 5),
        ("key,ZIP\na,54321\n", "zip", "54321"),
        ("key,Date Added\na,28 Feb 2026\n", "date_added", "2026-02-28"),
        ('[{"key": "a", "Price": 2.5},\n {"key": "b"}]', "price", 2.5),
    ],
)
def test_a_column_is_read_as_its_attribute_is(index, load, text, name, expected):
    before = index.get_attributes("a")[0].keys()
    load(text)
    [values] = index.get_attributes("a")
    assert values[name] == expected
    assert values.keys() - {"other"} == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key,date_added\na,soon\n", "'soon' is not a date"),
        ("key,date_added\na,01/02/2026\n", "more than one date"),
        ("key,price\na,4 USD\nb,5 EUR\n", "both USD and EUR"),
        ("key,price\na,$4\nb,€5\n", "one currency"),
        ("key;price\na;1.250 EUR\n", "decimal mark"),
        ("key,price,Price\na,1,2\n", "'Price' may be the attribute 'price'"),
        ('{"key": "a", "zip": ["1", "2"]}\n', "cannot be read as text"),
        ('[{"key": "a", "price": 1}, 2]', "item 2: not a JSON object"),
        ('[{"key": "a", "price": 1},', "not valid JSON"),
    ],
)
def test_what_cannot_be_read_so_is_refused(index, load, text, message):
    with pytest.raises(SourceError, match=message):
        load(text)
    assert index.info().changes == 0


def test_the_table_of_the_build_changes_nothing(index, load):
    before = index.get_attributes(KEYS)
    notes = load(BUILT.replace("a,20", "z,2,,,,,,\na,20"))
    assert any(re.match("Items listed again, whose first row was kept.*'a'", it) for it in notes)
    assert index.get_attributes(KEYS) == before


def test_a_misspelt_header_is_pointed_out(load):
    assert "Attributes that are new to the index: 'prise'." in load("key,prise\na,1\n")


def test_a_key_in_another_unicode_form_is_pointed_out(index, tmp_path):
    index.upsert("caf\u00e9", np.ones(3))
    (source := tmp_path / "vectors.txt").write_text("cafe\u0301 1.0 0.0 0.0\n")
    _, notes = loading.upsert_files(index, source, ReadOptions(), None, ItemOptions(), None)
    assert any("Unicode form (1)" in it for it in notes)


def test_a_type_that_a_write_declares_is_remembered(index, load, tmp_path):
    load("key,due\na,28/02/2026\n", "due=date")
    load("key,sold\na,02/28/26\n", "sold=date:%m/%d/%y")
    compact(tmp_path / "shop")
    assert index.info().declared_types == TYPES | {"tags": "tags:|", "due": "date"}
    with pytest.raises(InvalidQueryError, match="of type date"):
        index.update_attributes("b", {"due": "soon"})


def test_an_update_leaves_the_fields_that_a_json_object_lacks(index, tmp_path):
    rows = [{"key": "a", "price": 5, "zip": None}, {"key": "b", "new": True}]
    (table := tmp_path / "changes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    loading.update_from_table(index, table, ItemOptions())
    assert index.get_attributes(["a", "b"], ["price", "zip", "new"]) == [
        {"price": 5, "zip": None, "new": True},
        {"price": 18, "zip": "12345", "new": True},
    ]


def test_a_file_of_several_calls_is_checked_before_the_first(index, load, monkeypatch):
    monkeypatch.setattr(loading, "ITEMS_PER_CALL", 1)
    with pytest.raises(InvalidQueryError, match="'b' cannot have"):
        load("key,price\na,\nb,free\n", "price=text")
    assert index.info().changes == 0


@pytest.mark.parametrize("shards", [1, 2])
def test_a_build_reads_amounts_and_long_integers_as_declared_numbers(tmp_path, shards):
    text = f"key,price,owner\na,4.00 USD,177\nb,USD 1250.5,{LONG}\nc,3,{LONG + 1}\n"
    index = shop(tmp_path, text, types=["price=number", "owner=number"], shards=shards)
    assert index.get_attributes(KEYS) == [
        {"price": 4, "owner": 177},
        {"price": 1250.5, "owner": LONG},
        {"price": 3, "owner": LONG + 1},
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_build_reads_one_json_list_of_objects(tmp_path, indent):
    items = [{"price": 1.5, "tags": ["x"]}, {"price": None, "tags": []}]
    rows = [{"key": key, **it} for key, it in zip("ab", items, strict=True)]
    assert (
        shop(tmp_path, json.dumps(rows, indent=indent), "items.json").get_attributes(["a", "b"])
        == items
    )
