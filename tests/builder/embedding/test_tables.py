"""What `--embed` makes of a table."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.tiny_model import WORDS, expected_vectors, tiny_model
from tonari_builder import BuildError, build, create
from tonari_builder.embedding import source
from tonari_index import Index
from tonari_index.text.embedding import item_text

TABLE = pd.DataFrame(
    {
        "sku": ["85123A", "007", "71053", "22752", "007"],
        "Name": ["White heart lantern", "Red mug", None, "Box", "Again"],
        "about": [" metal light ", None, "", " ".join(WORDS), "again"],
        "size": [2.5, 3, None, 10, 1],
        "tags": [["old", "warm"], [], [], ["new"], []],
    }
)
KEYS = ["85123A", "007", "71053", "22752"]
TEXTS = ["White heart lantern metal light", "Red mug", "71053", f"Box {' '.join(WORDS)}"]
WRITERS = {
    "csv": lambda path: TABLE.to_csv(path, index=False, sep=";", encoding="utf-16"),
    "jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "parquet": TABLE.to_parquet,
    "arrow": TABLE.to_feather,
}


@pytest.mark.parametrize("format", [*WRITERS, "frame"])
def test_every_kind_of_table(model, tmp_path, format):
    table = TABLE.set_index("sku")
    if format in WRITERS:
        WRITERS[format](table := tmp_path / f"products.{format}")
    options = {"encoding": "utf-16"} if format == "csv" else {"shards": 1 + (format == "arrow")}
    info = build(table, tmp_path / "index", embed=model, text_columns="name, about", **options)
    index, notes = Index.open(tmp_path / "index"), " ".join(info.notes)
    assert_allclose(index.get_vectors(KEYS), expected_vectors(TEXTS), atol=1e-6)
    assert info.attributes == {"Name": "text", "about": "text", "size": "number", "tags": "tags"}
    assert (info.count, info.model) == (4, "tiny")
    assert info.keywords == ["key", "Name", "about"]
    assert str(tmp_path) not in repr(info)
    assert "whose keys were embedded (1): '71053'" in notes
    assert "cut to the model's 32 tokens (1): '22752'" in notes
    assert "first row was kept (1): '007'" in notes


def test_a_build_embeds_the_text_that_an_upsert_would(model, tmp_path, embedded):
    items = pd.DataFrame({"key": KEYS[:2], "code": [7, 8], "new": [True, False]})
    options = {"items": items, "types": {"code": "text", "size": "number"}, "limit": 2}
    columns = ["SKU", "size", "tags", "code", "new"]
    info = build(TABLE, tmp_path / "index", embed=model, text_columns=columns, **options)
    assert embedded == ["85123A\n2.5\nold, warm\n7\ntrue", "007\n3\n8\nfalse"]
    stored = zip(KEYS, Index.open(tmp_path / "index").get_attributes(KEYS[:2]), strict=False)
    assert [item_text(*it, ["key", *columns[1:]]) for it in stored] == embedded
    assert (info.count, info.attributes["code"]) == (2, "text")


def test_a_larger_table_is_calibrated_on_short_queries(tmp_path, embedded, monkeypatch):
    monkeypatch.setattr(source, "SAMPLED", 4)
    model = tiny_model(tmp_path / "tiny", prompts={"query": "query: "})
    build(TABLE, tmp_path / "index", embed=model, text_columns="name", live=True)
    queries = embedded[len(KEYS) :]
    assert {len(it.split()) for it in queries} == {1, 2}
    assert set(" ".join(queries).split()) <= set(
        re.findall(r"[^\W_]+", " ".join(embedded[: len(KEYS)]))
    )
    samples = np.load(next(tmp_path.glob("index/versions/*/samples.vector.npy")))
    expected = expected_vectors(queries, prompt="query: ")
    assert_allclose((samples @ expected.T).max(1), 1, atol=1e-6)


def test_rows_with_no_key(model, tmp_path):
    (table := tmp_path / "products.csv").write_text("id,name\na,red\n,blue\nc,green\n,\n")
    options = {"embed": model, "text_columns": "name"}
    with pytest.raises(BuildError, match=r"row 2: there is no key.*--drop-invalid"):
        build(table, tmp_path / "a", **options)
    assert (
        "Dropped 1 row with no key."
        in build(table, tmp_path / "a", drop_invalid=True, **options).notes
    )
    build(table, tmp_path / "b", row_keys=True, **options)
    found = Index.open(tmp_path / "b").get_vectors(["0", "1", "2"])
    assert_allclose(found, expected_vectors(["red", "blue", "green"]), atol=1e-6)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"text_columns": None}, "needs --text-columns.*'Name', 'about'"),
        (TABLE, {"text_columns": "name,abuot"}, "--text-columns: .* no column 'abuot'"),
        (TABLE, {"embed": None}, "Name a model with --embed"),
        (TABLE, {"key_column": "code"}, "--key-column: .* no column 'code'"),
        (TABLE, {"types": {"price": "number"}}, "--types: .* no column 'price'"),
        (TABLE, {"keys": KEYS}, "--keys does not apply"),
        (TABLE, {"memory": "50MB"}, "Give --memory at least"),
        (TABLE.drop(columns="sku"), {}, "--key-column, or number the rows"),
        (TABLE.assign(sku="a"), {}, "only 1 values in 5 rows"),
        (TABLE.assign(sku="a" * 5_000), {"key_column": "sku"}, "longer than the limit"),
        (TABLE.assign(Name=" "), {}, "No row .* has any text"),
        (TABLE.assign(Name=[[0.5]] * 5), {}, "'Name' holds neither text"),
        (TABLE[:3].assign(sku=["a", "b", "Total"]), {}, "ends with the row 'Total'"),
        (TABLE[:3].assign(sku=["a", "b", "```"]), {}, "ends with the row '```'"),
        (TABLE[:0], {}, "holds no items"),
        (np.ones((2, 2)), {}, "Cannot read a table"),
    ],
)
def test_a_mistake_is_named_before_any_embedding(
    model, tmp_path, embedded, table, options, message
):
    with pytest.raises(BuildError, match=message):
        build(table, tmp_path / "index", **{"embed": model, "text_columns": "name"} | options)
    assert not embedded
    assert not (tmp_path / "index").exists()


def test_create_takes_its_dimensions_from_the_model(model, tmp_path):
    for options, message in [
        ({}, "--dim, or name a model"),
        ({"embed": model}, "Give both"),
        ({"dim": 3, "text_columns": "name"}, "Give both"),
        ({"dim": 3, "embed": model, "text_columns": "name"}, "16 dimensions, not 3"),
    ]:
        with pytest.raises(BuildError, match=message):
            create(tmp_path / "index", **options)
    info = create(tmp_path / "index", embed=model, text_columns="name")
    assert (info.dimensions, info.model, info.live) == (16, "tiny", True)
