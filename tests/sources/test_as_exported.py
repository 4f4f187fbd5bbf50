"""Vectors and keys as pandas, NumPy, Spark, TensorBoard and embedding services write them."""

import base64
import json
import pickle
import uuid
import zipfile
from datetime import date
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gensim.models.doc2vec import Doc2Vec, TaggedDocument
from safetensors.numpy import save_file

from tonari_builder import build
from tonari_sources.errors import SourceError
from tonari_sources.key_files import read_keys

K = ["ant", "bee", "cat", "dog", "eel", "fox"]
V = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)
NAMED = pd.DataFrame(V, columns=list("wxyz"))
UUIDS = [uuid.UUID(int=number) for number in range(6)]


@pytest.fixture
def parquet(tmp_path):
    def parquet(**columns):
        pq.write_table(pa.table(columns), path := tmp_path / "v.parquet")
        return path

    return parquet


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("v.txt", lambda path: np.savetxt(path, V)),
        ("v.txt", lambda path: np.savetxt(path, V, fmt="%16.7e", header="my vectors")),
        ("vecs.tsv", lambda path: np.savetxt(path, V, delimiter="\t")),
        ("v.csv", lambda path: np.savetxt(path, V, delimiter=",", fmt="%s")),
        ("v.csv", lambda path: NAMED.to_csv(path, sep=";", decimal=",", header=False, index=False)),
        ("v.csv", lambda path: pd.DataFrame(V).to_csv(path, index=False)),
        ("v.txt", lambda path: pd.DataFrame(V).to_csv(path, index=False, sep=" ")),
        ("v.csv", lambda path: NAMED.to_csv(path, index=False)),
        ("v.parquet", lambda path: NAMED.to_parquet(path)),
        ("v.parquet", lambda path: pd.DataFrame({"embedding": list(V)}).to_parquet(path)),
    ],
)
def test_numbers_alone_need_keys(tmp_path, read, refusal, write, name, save):
    save(path := tmp_path / name)
    assert "--keys" in (message := refusal(path))
    assert "--row-keys" in message
    read(path, keys=write("keys.txt", "\n".join(K))).assert_holds(K, V)
    read(path, row_keys=True).assert_holds("012345", V)
    assert "6 rows, but --keys gives 5 keys" in refusal(path, keys=K[:5])
    assert "6 rows, but --keys gives 7 keys" in refusal(path, keys=[*K, "gnu"])


@pytest.mark.parametrize(("name", "mark"), [("v.txt", " "), ("v.csv", ","), ("v.tsv", "\t")])
def test_a_first_column_of_whole_numbers_is_the_keys(read, write, name, mark):
    ids = [70, 3, 12, 5, 99, 41]
    path = write(name, NAMED.set_axis(ids).to_csv(sep=mark, header=False))
    read(path).assert_holds(map(str, ids), V)
    read(path, keys=K).assert_holds(K, np.column_stack([ids, V]))


@pytest.mark.parametrize(
    "content",
    [
        NAMED.assign(key=K).reset_index().to_csv(index=False),
        NAMED.assign(key=K).reset_index().reset_index().to_csv(),
        NAMED.assign(key=K).set_axis([9, 4, 17, 2, 30, 8]).rename_axis("n").to_csv(),
        pd.DataFrame(V).assign(key=K).reset_index().to_csv(index=False),
        NAMED.set_axis(K).reset_index().to_csv(header=False),
        NAMED.assign(key=K).to_csv(header=False),
    ],
)
def test_row_numbers_beside_the_keys_are_left_out(read, write, content):
    (found := read(write("v.csv", content))).assert_holds(K, V)
    assert any("Did not read" in note for note in found.notes)


def test_row_numbers_that_could_be_something_else(read, refusal, write):
    numbered = NAMED.set_axis(range(101, 107)).reset_index()
    path = write("v.csv", numbered.to_csv(header=False))
    assert "--key-column 'column 2'" in refusal(path)
    read(path, key_column="column 2").assert_holds(map(str, range(101, 107)), V)
    assert read(path, key_column="column 1", vector_columns="*").dimensions == 5
    path = write("v.txt", NAMED.set_axis(K).reset_index().to_csv(header=False, sep="\t"))
    assert "--format csv" in refusal(path)
    read(path, format="csv").assert_holds(K, V)
    found = read(
        write("v.csv", pd.DataFrame({"key": K, "n": range(6), "x": V[:, 0]}).to_csv(index=False))
    )
    assert (found.dimensions, "--vector-columns" in found.notes[0]) == (2, True)


@pytest.mark.parametrize("index", [K, [70, 3, 12, 5, 99, 41]])
def test_a_csv_saved_again_and_again(tmp_path, read, index):
    pd.DataFrame(V, index=index).to_csv(path := tmp_path / "v.csv")
    for _ in range(3):
        pd.read_csv(path).to_csv(path)
        read(path).assert_holds(map(str, index), V)


@pytest.mark.parametrize(
    "content",
    [
        "".join(f"{key}\t57\n" for key in K),
        "".join(f"{at}\t{key}\r\n" for at, key in enumerate(K)),
        "".join(f"{key},57\n" for key in K),
        "".join(f'"{key}"\n' for key in K),
        "".join(f"'{key}'\n" for key in K),
        "".join(f'"{key}";0,5\n'.replace(",", ".") for key in K),
        "word\tkind\n" + "".join(f"{key}\tanimal\n" for key in K),
        pd.DataFrame({"key": K}).to_csv(),
    ],
)
def test_a_key_file_with_more_than_its_keys(write, content):
    assert read_keys(write("keys.txt", content)) == K


@pytest.mark.parametrize("content", ["ant\tinsect\nfox\tmammal\n", "1,57\n2,3\n"])
def test_a_key_file_whose_column_is_not_plain(write, content):
    with pytest.raises(SourceError, match="has several columns"):
        read_keys(write("keys.txt", content))


def test_lines_that_are_whole_keys(write):
    for keys in (["Paris, Texas", "Rome, Italy"], ['"', '"hi"', "it's"], ["1,000", "a"], ["a,b"]):
        assert read_keys(write("keys.txt", "\n".join(keys))) == keys
    keys = ["a,b", 'say "hi"', "c"]
    assert read_keys(write("keys.txt", pd.Series(keys).to_csv(header=False, index=False))) == keys
    for keys in (["item 1", "item 2", "item 3"], ["route 66", "ant", "bee"]):
        assert read_keys(write("keys.txt", "\n".join(keys))) == keys


@pytest.mark.parametrize("header", ["", "word count\n"])
def test_keys_with_their_counts_after_a_space_are_refused(write, header):
    with pytest.raises(SourceError, match=r"'the 9' .* put a tab before each number"):
        read_keys(write("keys.txt", header + "the 9\nof 7"))
    assert read_keys(write("keys.txt", '"the 9"\n"of 7"')) == ["the 9", "of 7"]


def test_one_string_of_bytes_is_no_list_of_keys(refusal):
    assert "one string of bytes" in refusal(V[:2], keys=b"ab")


def test_ids_that_became_floats_are_reported(read, refusal, write):
    frame = NAMED.assign(key=np.arange(6.0))
    floats = write("keys.txt", frame["key"].to_csv(header=False, index=False))
    for found in (read(write("v.csv", frame.to_csv(index=False))), read(V, keys=floats)):
        assert any("'0.0'" in note and "Int64" in note for note in found.notes)
    assert "Int64" in refusal(write("v.csv", frame.set_index("key").to_csv(header=False)))
    assert "Int64" in refusal(frame)


@pytest.mark.parametrize("seed", [1, 7])
def test_doc2vec_rows_that_no_document_had_become_zeros(tmp_path, read, seed):
    documents = [TaggedDocument(["a", "b", "c"] * 200, [it]) for it in (5, 9, "x")]
    model = Doc2Vec(documents, vector_size=16, sample=0, workers=1, seed=seed)
    trained = np.zeros((11, 16))
    trained[[5, 9, 10]] = model.dv[[5, 9, "x"]]
    for source in (model, model.dv):
        (found := read(source)).assert_holds("0123456789x", trained)
        assert any("8 rows that Doc2Vec never trained" in note for note in found.notes)
    read(model, limit=6).assert_holds("012345", trained[:6])
    read(model.dv.vectors_for_all([5, 9])).assert_holds("59", model.dv[[5, 9]])
    with pytest.raises(SourceError, match="never trained 8 of its rows"):
        build(model, tmp_path / "index", metric="euclidean")


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_keys_that_are_a_named_range(tmp_path, read, suffix):
    frame = NAMED.set_axis(pd.RangeIndex(10, 22, 2, name="sku"))
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"v.{suffix}")
    for source in (path, frame):
        read(source).assert_holds(map(str, range(10, 22, 2)), V)
    read(frame.assign(key=K)).assert_holds(K, V)


def test_sparks_vectors(read, refusal, parquet, write):
    dense = [{"type": 1, "size": None, "indices": None, "values": it} for it in V.tolist()]
    sparse = {"type": 0, "size": 4, "indices": [1, 3], "values": [2.0, 5.0]}
    read(parquet(id=K, features=dense)).assert_holds(K, V)
    read(parquet(id=K, features=[sparse, *dense[1:]])).assert_holds(K, [[0, 2, 0, 5], *V[1:]])
    line = json.dumps({"id": 7, "features": {"type": 1, "values": [1.0, 2.0]}})
    read(write("part-0.json", line)).assert_holds("7", [[1, 2]])
    assert "disagree" in refusal(parquet(id=["a"], features=[sparse | {"indices": [1, 4]}]))


@pytest.mark.parametrize(
    "vectors",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(V),
        pa.array(V.tolist(), pa.list_view(pa.float32())),
        pa.array(V.tolist(), pa.large_list_view(pa.float64())),
        pa.array(V.tolist(), pa.large_list(pa.float32())),
        pa.array([str(it) for it in V.tolist()], pa.string_view()),
    ],
    ids=lambda it: str(it.type),
)
def test_arrows_kinds_of_list(tmp_path, read, vectors):
    table = pa.table({"key": K, "v": vectors})
    with pa.ipc.new_file(path := tmp_path / "v.arrow", table.schema) as file:
        file.write_table(table)
    read(path).assert_holds(K, V)
    read(table[2:]).assert_holds(K[2:], V[2:])


@pytest.mark.parametrize(
    ("keys", "spelt"),
    [
        (pa.array([it.bytes for it in UUIDS], pa.binary(16)).cast(pa.uuid()), UUIDS),
        (pa.array([it.bytes for it in UUIDS], pa.binary(16)), UUIDS),
        (pa.array([bytes([250, n] * 6) for n in range(6)]), [f"fa0{n}" * 6 for n in range(6)]),
        (pa.array(K, pa.large_binary()), K),
        (pa.array(K, pa.binary(3)), K),
        (pa.array(map(Decimal, range(6)), pa.decimal128(38)), range(6)),
        (pa.array(days := [date(2026, 1, n) for n in range(1, 7)]), days),
    ],
    ids=lambda it: str(getattr(it, "type", "")),
)
def test_arrows_kinds_of_key(read, parquet, keys, spelt):
    read(parquet(key=keys, v=V.tolist())).assert_holds(map(str, spelt), V)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_row_with_no_vector(tmp_path, read, refusal, suffix):
    frame, path = pd.DataFrame({"key": K, "v": [None, *V[1:].tolist()]}), tmp_path / f"v.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    assert "row 1 (key 'ant'): there is no vector" in (message := refusal(path))
    assert "--drop-invalid" in message
    (found := read(path, drop_invalid=True)).assert_holds(K[1:], V[1:])
    assert "Dropped 1 row" in found.notes[0]


def test_a_whole_batch_with_no_vector(read):
    none = pa.table({"key": ["gnu"], "v": pa.nulls(1, pa.list_(pa.float64()))})
    table = pa.concat_tables([none, pa.table({"key": K, "v": V.tolist()}), none])
    read(table, drop_invalid=True).assert_holds(K, V)
    read(table[:7], drop_invalid=True, row_keys=True).assert_holds("123456", V)


@pytest.mark.parametrize(
    "spell",
    [
        lambda it: str(list(it)),
        lambda it: repr(it),
        lambda it: "|".join(map(str, it)),
        lambda it: f"c({', '.join(map(str, it))})",
        lambda it: base64.b64encode(it.tobytes()).decode(),
    ],
)
def test_a_vector_in_one_cell(read, write, spell):
    frame = pd.DataFrame({"sku": K, "embedding": map(spell, V)})
    read(write("v.csv", frame.to_csv(index=False))).assert_holds(K, V)
    read(write("v.csv", frame.to_csv(index=False, header=False))).assert_holds(K, V)
    read(write("v.jsonl", frame.to_json(orient="records", lines=True))).assert_holds(K, V)


def test_keys_that_look_like_base64_stay_keys(read):
    digests = [uuid.uuid5(uuid.NAMESPACE_OID, key).hex for key in K]
    read(NAMED.assign(digest=digests)).assert_holds(digests, V)


def test_an_object_of_keys_and_numpys_own_keys(tmp_path, read, write):
    read(write("v.json", json.dumps(dict(zip(K, V.tolist(), strict=True))))).assert_holds(K, V)
    np.savez(path := tmp_path / "v.npz", ids=K, vectors=V)
    read(path).assert_holds(K, V)
    np.save(path := tmp_path / "v.npy", V)
    for keys, spelt in ((K, K), (np.array(K, "S"), K), (np.arange(6), "012345")):
        np.save(ids := tmp_path / "ids.npy", keys)
        read(path, keys=ids).assert_holds(spelt, V)


def test_several_arrays_are_listed(tmp_path, read, refusal):
    save_file({"items": V, "users": V[:2]}, tensors := tmp_path / "v.safetensors")
    with h5py.File(hdf5 := tmp_path / "v.h5", "w") as file:
        file["items"], file["users"] = V, V[:2]
    for path in (tensors, hdf5):
        assert "--array: 'items' (6, 4), 'users' (2, 4)" in refusal(path, keys=K)
        assert "no matrix 'item'" in refusal(path, keys=K, array="item")
        read(path, keys=K, array="items").assert_holds(K, V)


@pytest.mark.parametrize("name", ["model.bin", "v.safetensors", "v.parquet", "v.csv", "v.npz"])
def test_a_git_lfs_pointer(refusal, write, name):
    path = write(name, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    assert "git lfs pull" in refusal(path)
    assert name != "v.parquet" or "git lfs pull" in refusal(path.parent)


def test_a_pytorch_file(tmp_path, refusal, write):
    with zipfile.ZipFile(path := tmp_path / "v.pt", "w") as archive:
        for member in ("data.pkl", "data/0", "version"):
            archive.writestr(f"v/{member}", "3")
    earlier = write("old.pt", pickle.dumps(0x1950A86A20F9469CFC6C, 2))
    for message in (refusal(path), refusal(earlier)):
        assert "is a PyTorch file" in message
        assert "numpy.save" in message


@pytest.mark.parametrize("name", ["v.faiss", "v.csv", "v.txt"])
def test_a_binary_format_that_is_not_read(refusal, write, name):
    message = refusal(write(name, b"IxFI\4\0\0\0" + V.tobytes()))
    assert message.index("is not text") < message.index("--encoding")


@pytest.mark.parametrize(("name", "place"), [("Total", 40), ("Summe", 40), ("SUM", 0)])
def test_a_row_of_totals_is_refused(read, refusal, write, name, place):
    rows = np.random.default_rng(0).standard_normal((40, 4))
    keys = [f"k{it}" for it in range(40)]
    keys.insert(place, name)

    def saved(row):
        table = pd.DataFrame(np.insert(rows, place, row, axis=0).round(2), keys, list("wxyz"))
        return write("v.csv", table.to_csv(index_label="key"))

    assert f"{name!r} holds the sums" in refusal(saved(rows.sum(axis=0)))
    assert read(saved(-rows[0])).keys == keys
