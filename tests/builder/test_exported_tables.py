"""Items, aliases, histories and exclusions, as people's tools write them."""

import json
import warnings
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from harness.formats import as_table
from harness.programs import refusal, tonari
from tests.oracle import keys_of
from tonari_builder import SourceError, build, create
from tonari_index import Index

K = ["0", "1", "2", "café", "eel", "fox"]
V = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)
FRAME = pd.DataFrame({"key": K, "price": [1.5, 2, 3, 4, 5, 6], "shop": list("aabbcc")})
RECORDS = FRAME.drop(columns="key").to_dict("records")


@pytest.fixture
def built(tmp_path, monkeypatch):
    """Text given for a table is saved first."""
    monkeypatch.chdir(tmp_path)

    def built(name="t.csv", source=V, **options):
        for option in {"items", "aliases"} & set(options):
            if isinstance(content := options[option], str | bytes):
                options[option] = tmp_path / name
                options[option].write_bytes(content.encode() if type(content) is str else content)
        build(source, "shop", force=True, **{"keys": K if source is V else None} | options)
        return Index.open("shop")

    return built


def notes(index):
    return "\n".join(index.info().notes)


def passing(index, **where):
    return sorted(keys_of(index.most_similar(np.ones(4), where=where)))


def column(*cells):
    return pd.DataFrame({"key": K[: len(cells)], "x": cells}).to_csv(index=False)


@pytest.mark.parametrize("convert", [lambda it: it, pl.from_pandas, pa.table])
def test_tables_in_memory(built, convert):
    aliases = convert(pd.DataFrame({"alias": ["old"], "key": ["fox"]}))
    index = built(items=convert(FRAME), aliases=aliases)
    assert (index.get_attributes(K), index.resolve("old")) == (RECORDS, ["fox"])
    both = convert(FRAME.assign(v=list(V)))
    assert built(source=both, items=both, key_column="key").get_attributes(K) == RECORDS
    create("live", 4)
    live = Index.open("live")
    live.upsert(both["key"], both["v"], convert(FRAME))
    live.update_attributes(both["key"], convert(FRAME[["key"]].assign(stock=3)))
    assert live.get_attributes(K) == [it | {"stock": 3} for it in RECORDS]
    np.testing.assert_allclose(live.get_vectors(K), V, rtol=1e-6)
    assert live.delete(both["key"]) == 6


def test_a_frame_of_numbers_with_keys_is_still_an_array(built):
    index = built(source=pd.DataFrame(V, columns=["id", "x", "y", "z"]), keys=K)
    np.testing.assert_allclose(index.get_vectors(K), V, rtol=1e-6)


def test_pandas_index_is_no_attribute(built, tmp_path):
    filtered = FRAME.iloc[[0, 1, 4]]
    filtered.to_parquet("items.parquet")
    filtered.to_csv("once.csv")
    for items in (tmp_path / "items.parquet", filtered, pd.read_csv("once.csv").to_csv()):
        assert built(items=items).info().attributes == {"price": "number", "shop": "text"}
    for items in (FRAME.set_index("key"), FRAME.set_index("key").rename_axis(None)):
        assert built(items=items).get_attributes(K) == RECORDS


def test_partitions_are_attributes(built, tmp_path):
    frame = FRAME.assign(shop=["a/b", "a/b", "é ", None, "c", "c"], zip="007", year=2026)
    expected = frame.drop(columns="key").replace({np.nan: None}).to_dict("records")
    frame.to_parquet("hive", partition_cols=["shop", "zip", "year"])
    write_deltalake("delta", frame.assign(price=0.5), partition_by=["shop", "zip", "year"])
    write_deltalake("delta", frame, mode="overwrite")
    for name in ("hive", "delta"):
        assert built(items=tmp_path / name).get_attributes(K) == expected


def test_a_delta_table_is_as_it_stands(built, tmp_path):
    write_deltalake("delta", as_table(["fox", "dead"], -V[:2]))
    write_deltalake("delta", as_table(K, V), mode="overwrite")
    index = built(source=tmp_path / "delta")
    assert index.list_keys() == K
    np.testing.assert_allclose(index.get_vectors(K), V, rtol=1e-6)


def test_float_ids_in_any_table(built):
    with pytest.raises(SourceError, match=r"'0.0'.*Int64"):
        built(items="key,x\n0.0,1\n1.0,2\n")
    assert "Int64" in notes(built(aliases="alias,key\na,0.0\nb,1.0\n"))


def test_exclusions_that_match_nothing(built, tmp_path):
    index = built(users=V[:1], user_keys=["u"])
    with pytest.warns(UserWarning, match="One is 'Fox', and one of the index's is '0'") as caught:
        assert index.replace_set("gone", ["Fox", "Eel"]) == 2
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        index.replace_set("seen", [*map(str, range(3, 5_000)), "fox"])
        index.update_set("seen", "not yet")
    assert "Warning: No key given to the set 'x'" in tonari("sets", "add", "shop", "x", "y").stderr
    (tmp_path / "keys.txt").write_text("FOX\n")
    (tmp_path / "h.csv").write_text("user,key\nu,EEL\n")
    sets = "--exclude-set", "gone", "--exclude-set", "seen"
    histories = "--as-users", "--histories", "h.csv"
    said = tonari("bulk", "shop", "out.csv", "--exclude-file", "keys.txt", *sets, *histories).stderr
    warned = [line.split("One is ")[1] for line in said.splitlines() if "Warning" in line]
    assert warned == [f"{it!r}, and one of the index's is '0'." for it in ("FOX", "Fox", "EEL")]


def test_items_in_another_encoding_than_the_source(built, tmp_path):
    pd.DataFrame(V, index=K).to_csv(source := tmp_path / "v.csv")
    items = FRAME.to_csv(index=False).encode("cp1252")
    for table in ({"items": items}, {"aliases": "old,café".encode("cp1252")}):
        with pytest.raises(SourceError, match="Name its encoding with --items-encoding"):
            built(source=source, **table)
    assert built(source=source, items=items, items_encoding="cp1252").get_attributes(K) == RECORDS


@pytest.mark.parametrize(
    ("cells", "declared", "values"),
    [
        (["Action|Comedy", "Drama", None], "tags:|", [["Action", "Comedy"], ["Drama"], []]),
        (["{a,b}", '{"c, d",NULL}', "{}"], "tags", [["a", "b"], ["c, d"], []]),
        (["red;big", "red"], "tags:;", [["red", "big"], ["red"]]),
        (["t", "f", None], "boolean", [True, False, None]),
        (["Y", "N"], "boolean", [True, False]),
        (["31/01/2026", "01/02/2026 09:30"], "date", ["2026-01-31", "2026-02-01 09:30:00"]),
        (["31 Jan 2026", "Feb 1, 2026"], "date", ["2026-01-31", "2026-02-01"]),
        (["1/31/2026", "2/1/2026"], "date", ["2026-01-31", "2026-02-01"]),
    ],
)
def test_text_that_is_meant_as_another_type(built, cells, declared, values):
    index = built(items=column(*cells))
    assert index.info().attributes == {"x": "text"}
    assert f"--types 'x={declared}'" in notes(index)
    index = built(items=column(*cells), types={"x": declared})
    assert [it["x"] for it in index.get_attributes(K[: len(cells)])] == values
    assert "--types" not in notes(index)


@pytest.mark.parametrize(
    ("cells", "declared", "values"),
    [
        ([7, 12], "text", ["7", "12"]),
        (["007", "n/a", "1,250.5"], "number", [7, None, 1250.5]),
        ([1, 0], "boolean", [True, False]),
        (["a|b", "c"], "tags", [["a", "b"], ["c"]]),
        (['["a", "b"]', "c", "['d' 'e']"], "tags", [["a", "b"], ["c"], ["d", "e"]]),
        (
            ["5 Jan 2026", "2026-02-01T09:00+09:00"],
            "date",
            ["2026-01-05", "2026-02-01 09:00:00+09:00"],
        ),
        (["01/02/26"], "date:%d/%m/%y", ["2026-02-01"]),
        ([86_400], "date:%s", ["1970-01-02 00:00:00+00:00"]),
        ([date(2026, 1, 5)], "date", ["2026-01-05"]),
    ],
)
def test_a_declared_type_in_any_format(built, cells, declared, values):
    frame = pd.DataFrame({"key": K[: len(cells)], "x": cells})
    lines = "\n".join(json.dumps(it, default=str) for it in frame.to_dict("records"))
    for items in (frame, frame.to_csv(), lines):
        index = built("t.txt", items=items, types=[f"X={declared}"])
        assert [it["x"] for it in index.get_attributes(K[: len(cells)])] == values


@pytest.mark.parametrize(
    ("cells", "types", "message"),
    [
        (["01/02/2026"], "x=date", "'01/02/2026' could be more than one date"),
        (["13/02/2026", "02/13/2026"], "x=date", "could be more than one date"),
        (["March 2026"], "x=date", "'March 2026' is not a date"),
        (["1", "many"], "x=number", "'many' is not a number"),
        (["t", "maybe"], "x=boolean", "'maybe' is not true or false"),
        (["a|b,c"], "x=tags", "could part its tags"),
        (["a"], "y=text", "has no column 'y'"),
        (["a"], "x=list", "takes NAME=TYPE"),
    ],
)
def test_a_declared_type_that_does_not_fit(built, cells, types, message):
    with pytest.raises(SourceError, match=message):
        built(items=column(*cells), types=types)


def test_tags_that_are_ints(built):
    for items in (column([3, 7], [7]), pd.DataFrame({"key": K[:2], "x": [[3, 7], [7]]})):
        index = built(items=items)
        assert (
            passing(index, x=3)
            == passing(index, x="3")
            == passing(index, x={"all": [3, "7"]})
            == ["0"]
        )


@pytest.mark.parametrize("mark", ["\t", ";", "::"])
def test_named_columns_with_any_separator(built, mark):
    rows = f"1{mark}Heat, The{mark}1995\n" + f"2{mark}Up{mark}2009\n" * (mark == ";")
    index = built(items=rows, items_columns=["key", "title"])
    assert index.get_attributes("1") == [{"title": "Heat, The"}]


def test_tables_with_no_header(built, tmp_path):
    np.save("v.npy", V)
    (tmp_path / "u.item").write_text("1|Toy Story, The|1995|0\n2|Heat|1996|1\n")
    command = "build", "v.npy", "shop", "--row-keys", "--items", "u.item"
    assert "--items-columns" in refusal(*command)
    assert not tonari(
        *command, "--items-columns", "key,title,year", "--types", "year=text"
    ).returncode
    assert Index.open("shop").get_attributes("1") == [{"title": "Toy Story, The", "year": "1995"}]
    (tmp_path / "u.data").write_text("196\t1\t3\n196\t2\t4\n")
    command = "bulk", "shop", "out.csv", "--histories", "u.data"
    assert "--history-columns" in refusal(*command)
    assert not tonari(*command, "--history-columns", "user,key,rating").returncode
    page = pd.read_csv("out.csv")
    assert (set(page["query"]), sorted(page["key"])) == ({196}, [0, 3, 4, 5])


@pytest.mark.parametrize("before", [2, 40_000])
def test_one_word_among_json_numbers(built, before):
    lines = '{"key": "0", "x": 1.5}\n' * before + '{"key": "1", "x": "n/a"}\n{"key": "2", "x": 2}'
    with pytest.raises(SourceError, match=f"line {before + 1}: 'x' holds 'n/a'"):
        built("t.jsonl", items=lines)
    assert passing(built("t.jsonl", items=lines, types="x=number"), x={"exists": True}) == [
        "0",
        "2",
    ]
    if before == 2:
        assert "line 3 holds 'n/a'" in notes(built("t.jsonl", items=lines.replace("1.5", "1")))


def test_aliases_with_a_header_alone(built):
    assert "t.csv is empty" in notes(built(aliases="alias,key\n"))
