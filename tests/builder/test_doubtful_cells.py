"""A cell that a filter would get wrong is read rightly, or is refused with a cure that works."""

import numpy as np
import pandas as pd
import pytest

from tests.oracle import keys_of
from tonari import InvalidQueryError
from tonari_builder import SourceError, build, compact
from tonari_index import Index
from tonari_jobs import loading
from tonari_sources.reader import ItemOptions, ReadOptions

KEYS, SECRET = list("abcdefgh"), '["secret", "hr"]'
NOT_SECRET, IN_2026 = {"not": ["secret"], "exists": True}, {"gte": "2026-01-01"}


def table(folder, cells):
    pd.DataFrame({"key": KEYS[: len(cells)], "x": cells}).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


def shop(folder, cells, **options):
    build(np.ones((8, 2)), folder / "shop", keys=KEYS, items=table(folder, cells), **options)
    return Index.open(folder / "shop")


def passing(index, test):
    return "".join(sorted(keys_of(index.most_similar(np.ones(2), where={"x": test}))))


@pytest.fixture(params=["update", "upsert"])
def load(request, tmp_path):
    def load(index, cells, types=None):
        items, options = table(tmp_path, cells), ItemOptions(types=types)
        if request.param == "update":
            loading.update_from_table(index, items, options)
        else:
            (source := tmp_path / "vectors.txt").write_text("a 1.0 0.0\nb 0.0 1.0\n")
            loading.upsert_files(index, source, ReadOptions(), items, options, None)

    return load


@pytest.mark.parametrize("cell", [SECRET, "['secret']", "[7, 8]"])
def test_a_build_refuses_lists_among_text(tmp_path, cell):
    with pytest.raises(SourceError, match=r"t.csv, column 'x', key 'b'.*--types 'x=tags'"):
        shop(tmp_path, ["public", cell])
    index = shop(tmp_path, ["public", cell], types="x=tags")
    assert passing(index, NOT_SECRET | {"not": ["secret", 7]}) == "a"


def test_brackets_that_hold_no_tags_are_text(tmp_path):
    assert passing(shop(tmp_path, ["[REC]", "[]", "Up [2009]"]), ["[REC]", "[]"]) == "ab"


@pytest.mark.parametrize(
    ("built", "cells"),
    [
        ([None, None], ["public", SECRET]),
        (["public", "public"], ["public", SECRET]),
        (["public", "public"], ['["public"]', SECRET]),
        ([SECRET, SECRET], ["public", SECRET]),
        ([SECRET, SECRET], ["public", "secret,hr"]),
    ],
)
def test_a_write_refuses_to_keep_tags_as_text(tmp_path, load, built, cells):
    index = shop(tmp_path, built, live=True)
    with pytest.raises(SourceError, match=r"t.csv, column 'x', key '[ab]'.*--types 'x=tags'"):
        load(index, cells)
    assert index.info().changes == 0
    load(index, cells, "x=tags")
    assert passing(index, NOT_SECRET) == "a"


def test_a_list_is_text_once_that_is_declared(tmp_path, load):
    load(index := shop(tmp_path, ["public", SECRET], live=True, types="x=text"), [SECRET])
    assert passing(index, SECRET) == "ab"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["NO", "NA"], ["NO", "NA"]),
        (["no", None], ["no", None]),
        (["NO", "NA", "YES"], [False, None, True]),
        (["No", "N/A"], [False, None]),
    ],
)
def test_no_is_false_only_where_it_is_no_code(tmp_path, cells, values):
    assert [it["x"] for it in shop(tmp_path, cells).get_attributes(KEYS[: len(cells)])] == values


def test_a_build_refuses_infinity(tmp_path):
    frame = pd.DataFrame({"key": ["b", "a"], "x": [-np.inf, 1]})
    for items in (frame, frame.astype({"x": "float32"}), table(tmp_path, ["1", "1e999"])):
        with pytest.raises(SourceError, match="column 'x', key 'b': a number must be finite"):
            build(np.ones((8, 2)), tmp_path / "shop", keys=KEYS, items=items)


@pytest.mark.parametrize("cell", ["inf", "1e999"])
def test_infinity_in_a_file_clears_no_value(tmp_path, load, cell):
    index = shop(tmp_path, [1.5, 2.5], live=True)
    with pytest.raises(SourceError, match="column 'x'"):
        load(index, ["3", cell])
    assert passing(index, {"lt": 3}) == "ab"


@pytest.mark.parametrize("shards", [1, 2])
def test_a_bound_is_refused_over_a_date_that_is_not_iso(tmp_path, shards):
    cells = ["2026-01-31", "28/02/2026", *["2025-01-31"] * 6]
    with pytest.raises(InvalidQueryError, match=r"'x' holds '28/02/2026'.*--types 'x=date'"):
        passing(shop(tmp_path, cells, shards=shards), IN_2026)
    assert passing(shop(tmp_path, cells, shards=shards, types="x=date"), IN_2026) == "ab"


def test_a_bound_is_refused_only_while_an_item_has_such_a_date(tmp_path, load):
    index = shop(tmp_path, ["2026-01-31", "2025-01-31", "unknown", "0000-00-00", "1/1"], live=True)
    index.delete("e")
    assert passing(index, IN_2026) == "a"
    load(index, cells := ["2026-01-31", "28/02/2026"])
    for _ in range(2):
        with pytest.raises(InvalidQueryError, match="'28/02/2026'"):
            passing(index, IN_2026)
        compact(tmp_path / "shop")
    load(index, cells, "x=date")
    assert passing(index, IN_2026) == "ab"


def test_codes_that_pandas_saved_as_floats_are_refused(tmp_path, load):
    index = shop(tmp_path, ["7", "A3"], live=True)
    with pytest.raises(SourceError, match=r"'12.0' looks like a whole number.*--types 'x=text'"):
        load(index, [12, None])
    load(index, pd.array([12, None], "Int64"))
    assert passing(index, "12") == "a"
    load(index, [12, None], "x=text")
    assert passing(index, "12.0") == "a"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cut.csv", "key,price,x\na,19.99,4\nb,1", "line 3.*ends before the column 'x'"),
        ("odd.jsonl", '{"key": "a", "price": 1, "x": [1, 2.5]}', "nor tags in 'x'"),
    ],
)
def test_an_update_neither_clears_nor_skips_what_it_cannot_read(tmp_path, name, text, cause):
    index = shop(tmp_path, [1, 2] if name == "cut.csv" else ["[1]", "[2]"], live=True)
    before, _ = index.get_attributes(KEYS), (tmp_path / name).write_text(text)
    with pytest.raises(SourceError, match=cause):
        loading.update_from_table(index, tmp_path / name, ItemOptions())
    assert index.get_attributes(KEYS) == before


def test_a_declaration_that_cannot_hold_is_refused(tmp_path):
    index = shop(tmp_path, [1, 2], live=True)
    with pytest.raises(InvalidQueryError, match="integer, so it cannot be declared 'text'"):
        index.update_attributes(["a"], [{"x": 5}], types={"x": "text"})


def test_a_float32_finds_the_value_that_it_wrote(tmp_path):
    index, price = shop(tmp_path, [1, 2], live=True), np.float32(19.99)
    index.update_attributes(["a"], [{"x": price}])
    assert [passing(index, it) for it in (price, {"gte": price, "lte": price})] == ["a", "a"]
