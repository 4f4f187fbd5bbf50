"""`--items`: a table's columns become attributes, however the table was saved."""

import datetime
import json
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.programs import Server, refusal, tonari
from tonari import Client, InvalidQueryError
from tonari_builder import SourceError, build
from tonari_index import Index
from tonari_index.format.attributes.columns import Attribute

KEYS = ["007", "7", "NA", "1e5", "bare"]
VECTORS = np.random.default_rng(0).standard_normal((5, 4)).astype(np.float32)
ANY = np.ones(4, np.float32)
ITEMS = {
    "007": {"brand": "Café, Ltd", "price": 19.99, "stock": 3, "new": True, "tags": ["a", "b"]},
    "7": {"brand": "NA", "price": 1250.5, "stock": 0, "new": False, "tags": ["b"]},
    "NA": {"brand": None, "price": None, "stock": None, "new": None, "tags": []},
    "1e5": {"brand": "=1+1", "price": 0.5, "stock": -2, "new": True, "tags": ["c"]},
}
EXPECTED = ITEMS | {"bare": ITEMS["NA"]}
TYPES = {"brand": "text", "price": "number", "stock": "integer", "new": "boolean", "tags": "tags"}
CLEAN = """key,brand,price,stock,new,tags
007,"Café, Ltd",19.99,3,true,"[""a"", ""b""]"
7,NA,1250.5,0,false,"[""b""]"
NA,,,,,
1e5,=1+1,0.5,-2,true,"[""c""]"
"""
EUROPEAN = """\ufeffCatalogue, spring;;;;;\r
;;;;;\r
Key;brand;price;stock;new;tags\r
007;Café, Ltd;19,99 €;3;TRUE;"[""a"", ""b""]"\r
;;;;;\r
7;NA;1.250,50 €;0;FALSE;"[""b""]"\r
NA;;#N/A;;;\r
1e5;=1+1;0,50 €;-2;TRUE;"[""c""]"\r
\r
"""


def built(tmp_path, items, name="items.csv", **options):
    path = tmp_path / name
    if isinstance(items, str):
        path.write_bytes(items.encode(options.get("encoding", "utf-8")))
    else:
        pq.write_table(pa.table(items), path := tmp_path / "items.parquet")
    build(VECTORS, tmp_path / "shop", keys=KEYS, items=path, **options)
    return Index.open(tmp_path / "shop")


def shown(index, name=None):
    result = index.most_similar(ANY, with_attributes=True)
    pairs = zip(result, result.attributes, strict=True)
    return {key: values[name] if name else values for (key, _), values in pairs}


ROWS = [{"key": key, **values} for key, values in ITEMS.items()]


@pytest.mark.parametrize(
    ("items", "options"),
    [
        (CLEAN, {}),
        (EUROPEAN, {}),
        (EUROPEAN.replace(";", "\t")[1:], {"encoding": "utf-16", "name": "items.txt"}),
        (CLEAN.replace("key,", "sku,"), {"items_key": "sku"}),
        (pd.DataFrame(ROWS).convert_dtypes().to_csv(), {}),
        ("\n".join(map(json.dumps, ROWS)), {"name": "items.jsonl"}),
        (pa.Table.from_pylist(ROWS), {}),
    ],
    ids=["clean", "european", "unicode-text", "key-column", "pandas", "jsonl", "parquet"],
)
def test_every_form_of_a_table_gives_the_same_attributes(tmp_path, items, options):
    index = built(tmp_path, items, **options)
    assert index.info().attributes == TYPES
    assert shown(index) == EXPECTED


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (pa.array([19.99, None], pa.float32()), "number", [19.99, None]),
        (pa.array(np.array([0.5, np.nan], np.float16)), "number", [0.5, None]),
        (pa.array([Decimal("19.99"), None]), "number", [19.99, None]),
        (pa.array([np.nan, 1.0]), "number", [None, 1.0]),
        (pa.array([2**53 + 1, 2]), "text", [str(2**53 + 1), "2"]),
        (pa.array(["", "a"]), "text", [None, "a"]),
        (pa.array(["a", None]).dictionary_encode(), "text", ["a", None]),
        (pa.array([datetime.date(2024, 2, 1), None]), "text", ["2024-02-01", None]),
        (pa.nulls(2), "text", [None, None]),
        (pa.array([[], []]), "tags", [[], []]),
        (pa.array([None, ["", "a", None]]), "tags", [[], ["a"]]),
        (pa.array([[1, 2], [3, 1]], pa.list_(pa.int8(), 2)), "tags", [["1", "2"], ["3", "1"]]),
    ],
    ids=lambda value: str(value.type) if isinstance(value, pa.Array) else "",
)
def test_parquet_types(tmp_path, values, kind, expected):
    index = built(tmp_path, {"key": ["NA", "7"], "it": values})
    assert index.info().attributes == {"it": kind}
    found = shown(index, "it")
    assert [found["NA"], found["7"]] == expected
    assert found["007"] == ([] if kind == "tags" else None)


def test_vectors_and_records_are_left_out(tmp_path):
    table = {"key": ["7"], "vector": [[0.1, 0.2]], "size": [{"width": 1}], "brand": ["a"]}
    info = built(tmp_path, table).info()
    assert info.attributes == {"brand": "text"}
    assert any(note.endswith("nor tags: 'vector', 'size'.") for note in info.notes)


def test_what_did_not_join_is_reported(tmp_path):
    index = built(tmp_path, "key,brand\n7,a\ngone,b\n7,c\nNA,d\n")
    assert shown(index, "brand")["7"] == "a"
    assert {
        "Items with no vector (1): 'gone'.",
        "Vectors with no item (3): '007', '1e5', 'bare'.",
        "Items listed again, whose first row was kept (1): '7'.",
    } <= set(index.info().notes)


def test_an_item_under_its_own_key_beats_one_under_an_alias(tmp_path):
    index = built(tmp_path, "key,price\nold,1\n7,2\nolder,3\n", aliases={"old": 7, "older": "NA"})
    assert shown(index, "price") == dict.fromkeys(KEYS) | {"7": 2, "NA": 3}


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("sku,brand\n7,a\n", "no column 'key'.*'sku', 'brand'.*--items-key"),
        ("key,brand\n7.0,a\n", r"No key of items.csv \('7.0'\) is among"),
        ("key,brand\n", "holds no items"),
        ("key;price\n7;1.250\n", "'1.250' could have a decimal mark or a thousands separator"),
        ("key,price\n7,19,99\n", "line 2: 3 cells"),
        ({"key": [7.0], "brand": ["a"]}, "keys must be text or ints"),
        ({"key": [["7"]], "brand": ["a"]}, "holds lists, not keys"),
    ],
)
def test_refusals_name_the_cause_and_publish_nothing(tmp_path, items, message):
    with pytest.raises(SourceError, match=message):
        built(tmp_path, items)
    assert not (tmp_path / "shop").exists()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("items")
    built(folder, CLEAN)
    return folder / "shop"


@pytest.fixture(scope="module")
def client(shop):
    with Server(shop, "--workers", 1) as server, Client(server.address) as client:
        yield client


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"brand": "NA"}, {"7"}),
        ({"brand": ["NA", "=1+1", "none such"]}, {"7", "1e5"}),
        ({"brand": []}, set()),
        ({"brand": {"not": "NA"}}, {"007", "NA", "1e5", "bare"}),
        ({"price": 19.99}, {"007"}),
        ({"price": {"gte": 0.5, "lt": 19.99}}, {"1e5"}),
        ({"stock": {"lte": 0}}, {"7", "1e5"}),
        ({"stock": {"not": [0, 3]}}, {"NA", "1e5", "bare"}),
        ({"new": False}, {"7"}),
        ({"new": {"not": True}}, {"7", "NA", "bare"}),
        ({"tags": ["a", "c"]}, {"007", "1e5"}),
        ({"tags": {"in": "b", "not": "a"}}, {"7"}),
        ({"tags": {"not": "b"}, "new": True}, {"1e5"}),
    ],
)
def test_where_and_missing_values(client, where, expected):
    for _ in range(2):
        assert set(dict(client.most_similar(ANY, where=where))) == expected


def test_attributes_cross_the_wire_with_their_types(client):
    assert json.dumps(shown(client), sort_keys=True) == json.dumps(EXPECTED, sort_keys=True)


def test_a_cached_filter_does_not_excuse_a_wrong_type(client):
    assert len(client.most_similar(ANY, where={"new": True})) == 2
    with pytest.raises(InvalidQueryError, match=r"'new' is of type boolean.*'price' \(number\)"):
        client.most_similar(ANY, where={"new": 1})


def test_a_condition_that_repeats_is_not_evaluated_again(shop):
    index, real = Index.open(shop), Attribute.passes
    brands = {"brand": ["NA", *map(str, range(5_000))]}
    with mock.patch.object(Attribute, "passes", autospec=True, side_effect=real) as spy:
        for where in (brands, brands, brands | {"new": False}, {"new": False}):
            assert list(dict(index.most_similar(ANY, where=where))) == ["7"]
    assert spy.call_count == 2


def test_the_command_shows_attributes(shop):
    line = tonari("query", shop, "7", "--where", "tags=a").stdout
    assert line.startswith("007 ")
    assert line.endswith("brand=Café, Ltd  new=True  price=19.99  stock=3  tags=a,b\n")
    assert "no attribute 'colour'" in refusal("query", shop, "7", "--where", "colour=red")
