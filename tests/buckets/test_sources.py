"""Parquet sources in a bucket, as files and as folders, wherever a table is read."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from typer.testing import CliRunner

from harness.s3_server import SECRET
from tests.builder.sharding.sources import write_parts
from tests.samples import clustered, names
from tonari import SettingsError, TonariError
from tonari_builder import SourceError, build
from tonari_cli.main import app
from tonari_index import Index
from tonari_index.storage.faults import BucketError, ConflictError
from tonari_sources.formats import open_source
from tonari_sources.reader import ReadOptions

KEYS, VECTORS = names(60), clustered(60, 8)


def table(keys=KEYS, vectors=VECTORS, **more):
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"key": keys, "vector": lists, **more})


@pytest.fixture
def put(s3, bucket, tmp_path):
    def put(name, table, **options):
        pq.write_table(table, tmp_path / "upload", **options)
        return s3.upload(tmp_path / "upload", f"{bucket}/{name}")

    return put


def read(source, **options):
    chunks = list(open_source(source, ReadOptions(**options)).chunks)
    return [key for it in chunks for key in it.keys], np.vstack([it.vectors for it in chunks])


def assert_reads(source, keys=KEYS, vectors=VECTORS):
    found = read(source)
    assert found[0] == keys
    np.testing.assert_array_equal(found[1], vectors)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_every_table_of_a_build_and_of_later_writes(put, tmp_path):
    users, path = clustered(3, 8, 1), tmp_path / "shop"
    run(
        *("build", put("vectors", table()), path, "--live"),
        *("--items", put("items.parquet", pa.table({"key": KEYS, "price": range(60)}))),
        *("--aliases", put("aliases.parquet", pa.table({"alias": ["first"], "key": ["k0"]}))),
        *("--users", put("users.parquet", table(["u0", "u1", "u2"], users))),
        *("--sample-queries", put("queries.parquet", table())),
    )
    run("items", "upsert", path, put("new.parquet", table(["new"], users[:1])))
    run("items", "update", path, put("sale.parquet", pa.table({"key": ["k1"], "price": [99]})))
    with Index.open(path) as index:
        assert index.list_keys() == [*KEYS, "new"]
        expected = np.vstack([VECTORS, users[:1]])
        np.testing.assert_allclose(index.get_vectors([*KEYS, "new"]), expected, atol=1e-5)
        assert index.get_attributes(["first", "k1"]) == [{"price": 0}, {"price": 99}]
        assert index.info().users == 3
        [(nearest, _)] = index.most_similar("k2", topn=1)
    had = put("had.parquet", pa.table({"user": ["u"], "key": ["k2"]}))
    later = put("later.parquet", pa.table({"user": ["u"], "key": [nearest]}))
    scores = json.loads(run("evaluate", path, "--histories", had, "--held-out", later, "--json"))
    assert scores["tonari"]["hit_rate"] == 1


def test_a_folder_is_read_in_order_without_its_markers_or_its_neighbours(s3, bucket, put, tmp_path):
    folder = write_parts(tmp_path / "parts", KEYS, VECTORS, 12)
    for name in ("_SUCCESS", ".part-0.parquet", "notes.txt"):
        (folder / name).write_text("no table")
    put("parts-old/part-0.parquet", table(["old"], VECTORS[:1]))
    assert_reads(s3.upload(folder, f"{bucket}/parts") + "/")
    build(f"{bucket}/parts", tmp_path / "shop", shards=2)
    assert Index.open(tmp_path / "shop").list_keys() == KEYS


def test_partitions_become_attributes(s3, bucket, tmp_path):
    kinds = ["a b/é?" if row % 2 else "007" for row in range(60)]
    items = pa.table({"key": KEYS, "kind": kinds})
    pq.write_to_dataset(items, tmp_path / "items", partition_cols=["kind"])
    build(VECTORS, tmp_path / "shop", keys=KEYS, items=s3.upload(tmp_path / "items", f"{bucket}/i"))
    assert Index.open(tmp_path / "shop").get_attributes(KEYS) == [{"kind": it} for it in kinds]


def test_a_column_for_each_dimension_takes_few_requests(s3, put):
    vectors = np.random.default_rng(0).standard_normal((3_000, 100), np.float32)
    columns = {f"dim_{at}": it for at, it in enumerate(vectors.T)}
    source = put("wide.parquet", pa.table({"key": names(3_000)} | columns), row_group_size=1_000)
    assert_reads(source, names(3_000), vectors)
    assert len(s3.proxy.requests) < 15


def test_a_large_file_is_streamed_and_never_mixed_with_its_replacement(s3, put):
    keys, vectors = names(30_000), np.random.default_rng(0).random((30_000, 256), np.float32)
    source = put("large.parquet", table(keys, vectors), use_dictionary=False)
    assert_reads(source, keys, vectors)
    assert s3.proxy.downloaded < 1.4 * vectors.nbytes
    s3.proxy.reset()
    next(chunks := open_source(source, ReadOptions()).chunks)
    assert s3.proxy.downloaded < 0.5 * vectors.nbytes
    put("large.parquet", table(keys, vectors[::-1]), use_dictionary=False)
    with pytest.raises(ConflictError, match=r"large\.parquet: it has been changed meanwhile"):
        list(chunks)


def test_a_delta_table_gives_only_its_current_rows(s3, bucket, tmp_path):
    write_deltalake(tmp_path / "delta", table(day=[1] * 60), partition_by=["day"])
    DeltaTable(tmp_path / "delta").delete("key = 'k0'")
    assert_reads(address := s3.upload(tmp_path / "delta", f"{bucket}/delta"), KEYS[1:], VECTORS[1:])
    for part in (f"{address}/day=1", bucket):
        with pytest.raises(SourceError, match=f"of the Delta Lake table {address}, and"):
            read(part)


@pytest.mark.parametrize(
    ("sign", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")]
)
def test_a_table_that_keeps_replaced_rows_is_refused(put, bucket, sign, kind):
    put("data/0.parquet", table())
    assert_reads(f"{bucket}/data")
    put(sign, table())
    for source in (bucket, f"{bucket}/data"):
        with pytest.raises(SourceError, match=f"the {kind} table {bucket}, and"):
            read(source)


def test_what_cannot_be_read_is_named(s3, bucket, put, tmp_path):
    whole = bytes(s3.store(bucket).get(put("a.parquet", table()).rpartition("/")[2]).bytes())
    s3.store(bucket).put("cut.parquet", whole[:-9])
    s3.store(bucket).put("texts/a.csv", b"key,x\na,1\n")
    for source, options, cause in (
        ("cut.parquet", {}, "cut.parquet is truncated or damaged"),
        ("texts/a.csv", {}, "a.csv is not Parquet. Only Parquet is read from a bucket"),
        ("a.parquet", {"format": "csv"}, "Only Parquet is read from a bucket"),
        ("texts", {}, "texts is a folder with no .parquet files"),
        ("*.parquet", {}, "Name the folder, with no pattern"),
        ("a.par", {}, f"There is no file or folder {bucket}/a.par"),
    ):
        with pytest.raises(SourceError, match=cause):
            build(f"{bucket}/{source}", tmp_path / "shop", **options)
    assert not (tmp_path / "shop").exists()


def test_faults_of_the_bucket_name_their_cause_and_no_secret(put, tmp_path, monkeypatch):
    source = put("a.parquet", table())
    build(source, tmp_path / "shop")
    stored = b"".join(it.read_bytes() for it in (tmp_path / "shop").rglob("*") if it.is_file())
    assert SECRET.encode() not in stored
    with pytest.raises(BucketError, match="there is no bucket absent"):
        read("s3://absent/a.parquet")
    for url in ("s3://me:hush@tests/a.parquet", f"{source}?signature=hush"):
        with pytest.raises(TonariError, match="no password") as caught:
            build(url, tmp_path / "shop")
        assert "hush" not in str(caught.value)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    with pytest.raises(BucketError, match="credentials were refused") as caught:
        read(source)
    assert "hush" not in str(caught.value)
    monkeypatch.setitem(sys.modules, "obstore.exceptions", None)
    for scheme in ("s3", "gs", "az"):
        with pytest.raises(SettingsError, match=r"needs obstore.*\[buckets\]"):
            read(f"{scheme}://tests/a.parquet")
