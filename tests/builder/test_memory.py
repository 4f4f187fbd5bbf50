"""A bound on a build's memory: what it refuses, and that what it then asks for is enough."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.programs import refusal
from tests.samples import clustered, names
from tonari.errors import SettingsError
from tonari_builder import BuildError, build
from tonari_builder.training import allowance
from tonari_index import Index
from tonari_index.format.residency import parse_size

VECTORS, KEYS = clustered(5_000, 256), names(5_000)


def needed(source, path, **options):
    with pytest.raises(BuildError, match="1MB of memory is too little") as caught:
        build(source, path, memory="1MB", **options)
    return parse_size(re.search(r"need (\S+B)", str(caught.value))[1])


def test_a_bound_that_is_too_small_is_refused_at_the_first_rows(tmp_path):
    before, stages = build(VECTORS[:100], tmp_path, keys=KEYS[:100]), []
    with pytest.raises(BuildError, match=r"5,000 rows of 256 dimensions need \d+MB\. Give --mem"):
        build(VECTORS, tmp_path, keys=KEYS, memory="50MB", progress=lambda *it: stages.append(it))
    assert stages == [("Reading", 0, None)]
    assert Index.open(tmp_path).info().version == before.version


def test_a_source_of_unknown_length_is_told_what_more_rows_take(tmp_path):
    path = tmp_path / "glove.txt"
    path.write_text("".join(f"k{row} 0.5 {row}.5 1.5\n" for row in range(10)))
    message = refusal("build", path, tmp_path / "index", "--memory", "50MB")
    assert re.search(r"the first 10 rows .* and each further million up to \d+MB", message)
    assert not (tmp_path / "index").exists()


def test_the_bound_that_is_asked_for_is_taken(tmp_path):
    need = needed(VECTORS, tmp_path, keys=KEYS)
    assert build(VECTORS, tmp_path, keys=KEYS, recall=1, memory=need).count == len(KEYS)


def test_long_keys_and_items_count(tmp_path):
    rows = np.ones((100_000, 2))
    short, keys = needed(rows, tmp_path / "index", row_keys=True), names(len(rows))
    assert needed(rows, tmp_path / "index", keys=[it * 100 for it in keys]) > short + 50e6
    pq.write_table(pa.table({"key": keys, "text": ["x" * 500] * len(keys)}), tmp_path / "t.parquet")
    assert needed(rows, tmp_path / "index", keys=keys, items=tmp_path / "t.parquet") > short + 50e6


def test_each_shard_is_held_to_the_bound(tmp_path):
    options = {"keys": KEYS, "recall": 1, "shards": 2}
    with pytest.raises(BuildError, match=r"50MB .* too little.* up to 2,5\d\d in a shard, need"):
        build(VECTORS, tmp_path, memory="50MB", **options)
    need = needed(VECTORS, tmp_path, **options)
    assert need < needed(VECTORS, tmp_path, keys=KEYS)
    assert build(VECTORS, tmp_path, memory=need, **options).count == len(KEYS)


def test_the_default_bound_refuses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(allowance, "memory_bound", lambda _: 1)
    build(VECTORS, tmp_path, keys=KEYS, recall=1)
    assert Index.open(tmp_path).info().count == len(KEYS)


@pytest.mark.parametrize("memory", ["lots", "-1GB", 0, True])
def test_a_bound_must_be_a_size(tmp_path, memory):
    with pytest.raises(SettingsError, match="memory takes a size such as"):
        build(VECTORS, tmp_path, keys=KEYS, memory=memory)
