"""Every format gives the same rows, and a damaged file of each a refusal."""

import gzip
import io
import json
import struct
import sys
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from harness import formats
from harness.formats import WRITERS, as_table, sample
from tonari_builder import build
from tonari_index import Index

# More than one chunk.
KEYS, VECTORS = sample(700, 400)
K, V = sample(6, 4)


def frame(folder, keys, vectors):
    return pd.DataFrame({"key": keys, "embedding": list(vectors)}), {}


def wide_frame(folder, keys, vectors):
    return pd.DataFrame(vectors, index=keys), {}


def polars(folder, keys, vectors):
    return pl.DataFrame({"id": keys, "vector": vectors}), {}


def polars_file(folder, keys, vectors):
    polars(folder, keys, vectors)[0].cast({"id": pl.Categorical}).write_ipc(folder / "v.ipc")
    return folder / "v.ipc", {}


def table(folder, keys, vectors):
    return as_table(keys, vectors), {}


EVERY = [*WRITERS.values(), frame, wide_frame, polars, polars_file, table]


def files_of(source, folder, **options):
    version = build(source, folder, recall=1, **options).version
    return {it.name: it.read_bytes() for it in (folder / "versions" / version).glob("*.npy")}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return files_of(VECTORS, tmp_path_factory.mktemp("array"), keys=KEYS)


@pytest.mark.parametrize("writer", EVERY)
def test_every_format_gives_the_same_index(tmp_path, read, expected, writer):
    source, options = writer(tmp_path, KEYS, VECTORS)
    assert files_of(source, tmp_path / "index", **options) == expected
    read(source, limit=660, **options).assert_holds(KEYS[:660], VECTORS[:660])


@pytest.mark.parametrize("name", ["npz", "delta", "hive", "hugging_face"])
def test_shards_read_the_same_rows(tmp_path, name):
    source, options = WRITERS[name](tmp_path, KEYS[:40], VECTORS[:40])
    build(source, tmp_path / "index", shards=2, **options)
    index = Index.open(tmp_path / "index")
    assert index.list_keys() == KEYS[:40]
    np.testing.assert_allclose(index.get_vectors(KEYS[:40]), VECTORS[:40], rtol=1e-6)


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(tmp_path, refusal, name):
    source, options = WRITERS[name](tmp_path, K, V)
    for file in (
        [source] if source.is_file() else [*source.rglob("*.parquet"), *source.rglob("*.arrow")]
    ):
        file.write_bytes((data := file.read_bytes())[: len(data) * 3 // 5 + 1])
    message = refusal(source, **options)
    assert any(it in message for it in ("truncated", "line 4")), message


@pytest.mark.parametrize("name", ["safetensors", "hdf5", "fvecs", "feather", "json_object"])
def test_a_compressed_file_is_the_same(tmp_path, read, write, name):
    source, options = WRITERS[name](tmp_path, K, V)
    read(write(f"{source.name}.gz", gzip.compress(source.read_bytes())), **options).assert_holds(
        K, V
    )


@pytest.mark.parametrize("rows", [10**12, 2 * 10**9])
def test_a_header_that_claims_absent_rows_is_refused(tmp_path, refusal, write, rows):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (rows, 4)}
    )
    with zipfile.ZipFile(npz := tmp_path / "v.npz", "w") as archive:
        archive.writestr("v.npy", header.getvalue() + V.tobytes())
    with h5py.File(hdf5 := tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", (rows, 4), "f4", chunks=(6, 4))[:6] = V
    tensor = json.dumps({"v": {"dtype": "F32", "shape": [rows, 4], "data_offsets": [0, 16 * rows]}})
    tensors = write("v.safetensors", struct.pack("<Q", len(tensor)) + tensor.encode() + V.tobytes())
    packed = write("v.npy.gz", gzip.compress(header.getvalue() + V.tobytes()))
    arrow, _ = formats.arrow_in_one_batch(tmp_path, KEYS[:77], VECTORS[:77, :4])
    arrow.write_bytes(arrow.read_bytes().replace(struct.pack("<q", 77), struct.pack("<q", rows)))
    for path in (npz, hdf5, tensors, packed, arrow):
        message = refusal(path, row_keys=True)
        assert any(it in message for it in ("truncated", "claims")), message
    assert "dimensions" in refusal(write("v.fvecs", struct.pack("<i", 2 * 10**9)), row_keys=True)


def test_a_matrix_in_one_row_of_parquet_is_refused(tmp_path, refusal):
    values = pa.FixedSizeListArray.from_arrays(np.zeros(2**23 + 1), 2**23 + 1)
    pq.write_table(pa.table({"key": ["a"], "v": values}), path := tmp_path / "v.parquet")
    assert "one item in each row" in refusal(path)


def test_bfloat16(tmp_path, read):
    save_file({"v": V.astype(ml_dtypes.bfloat16)}, path := tmp_path / "v.safetensors")
    read(path, row_keys=True).assert_holds("012345", V)


def test_an_array_of_keys_is_taken_only_where_that_is_plain(tmp_path, read, refusal):
    np.savez(path := tmp_path / "v.npz", x=V, y=np.arange(6) * 3)
    assert "--key-column: 'y'" in refusal(path)
    read(path, key_column="y").assert_holds(map(str, range(0, 18, 3)), V)
    np.savez(path, x=V, ids=np.array(K, object))
    assert "dtype=str" in refusal(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": [1, 2], "b": [3]}', "key 'b': 1 numbers, where the first row has 2"),
        ('{"a": [1, 2], "b": [3, true]}', "key 'b': the value is not a list of numbers"),
        ('{"a": [1, NaN]}', "write null"),
        ('{"a": null, "b": [1, 2]}', "--drop-invalid"),
    ],
)
def test_a_bad_json_object(refusal, write, content, message):
    assert message in refusal(write("v.json", content))


def test_json_of_either_kind_under_one_name(read, write):
    pretty = json.dumps({'a": "{': [1, 0], "key": [0, 2]}, indent=2).replace("\n", "\r\n")
    read(write("v.json", "\ufeff" + pretty)).assert_holds(['a": "{', "key"], [[1, 0], [0, 2]])
    line = json.dumps({"v": [0.123456789] * 8_000, "key": "a"})
    read(write("v.json", line)).assert_holds("a", [[0.123456789] * 8_000])


def test_a_dataset_of_several_splits_names_them(tmp_path, refusal):
    path, _ = formats.hugging_face(tmp_path, K, V)
    (path / "test").mkdir()
    (path / "test" / "state.json").write_text("{}")
    assert "the splits 'test', 'train'" in refusal(path)


@pytest.mark.parametrize(("name", "module"), [("hdf5", "h5py"), ("delta", "deltalake")])
def test_a_missing_extra_is_named(tmp_path, refusal, monkeypatch, name, module):
    source, options = WRITERS[name](tmp_path, K, V)
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{name}]"' in refusal(source, **options)
