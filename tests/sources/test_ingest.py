"""What happens to rows whatever their format, and arrays as a source."""

import gzip
import io
import json

import numpy as np
import pytest

from tonari_sources.ingest import ingest
from tonari_sources.reader import ReadOptions

KEYS = ["a", "b", "c"]
VECTORS = np.array([[1, 2], [-3, 0.5], [0.25, 8]], np.float32)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8"])
def test_npy_of_any_float_type_and_order_gives_the_same_index(read, write, dtype, order, pack):
    outcome = read(write("v.npy", pack(npy(VECTORS.astype(dtype, order=order)))), keys=KEYS)
    outcome.assert_holds(KEYS, VECTORS)
    assert (outcome.source, outcome.format, outcome.notes) == ("v.npy", "npy", ())
    assert np.array_equal(outcome.vectors, read(VECTORS, keys=KEYS).vectors)


@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_span_chunks_with_progress(read, write, tmp_path, order):
    vectors = np.random.default_rng(0).normal(size=(400, 1536)).astype("f4", order=order)
    path = write("v.npy", npy(vectors))
    read(path, keys=range(400)).assert_holds(map(str, range(400)), vectors)
    seen = []
    ingest(path, ReadOptions(keys=range(400)), tmp_path, seen.append)
    assert len(seen) > 1
    assert seen == sorted(set(seen))
    assert seen[-1] == 400


@pytest.mark.parametrize("shape", [(1, 4), (2, 4), (39, 4), (60_000, 1), (60_000, 7)])
def test_small_and_thin_matrices(read, shape):
    vectors = np.random.default_rng(0).normal(size=shape)
    read(vectors, keys=np.arange(shape[0])).assert_holds(map(str, range(shape[0])), vectors)


def test_copies_of_one_vector_all_stay_in_order(read):
    vectors = np.tile(np.random.default_rng(0).integers(1, 9, size=(5, 4)), (100, 1))
    read(vectors, keys=range(500)).assert_holds(map(str, range(500)), vectors)


def test_the_callers_array_is_not_changed(read):
    vectors = VECTORS.astype(np.float64)
    read(vectors, keys=KEYS)
    assert np.array_equal(vectors, VECTORS)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e30), ("f4", 1e-30), ("f8", 1e300), ("f8", 1e-300)]
)
def test_extreme_values_are_normalised(read, dtype, scale):
    outcome = read((np.array([[3, -4]]) * scale).astype(dtype), keys=["a"])
    np.testing.assert_allclose(outcome.vectors, [[0.6, -0.8]], rtol=1e-6)
    np.testing.assert_allclose(outcome.norms, [5 * scale], rtol=1e-6)


def test_the_first_of_a_duplicate_is_kept(read):
    vectors = np.arange(1, 13).reshape(6, 2)
    outcome = read(vectors, keys=["a\n", "b", "a\n", "b", "b", "b"])
    outcome.assert_holds(["a\n", "b"], vectors[:2])
    assert outcome.notes == (
        "Dropped 4 rows with a duplicate key, keeping the first of each: 'a\\n', 'b', 'b', ...",
    )


def test_a_row_of_zeros_is_kept_and_reported(read):
    vectors = VECTORS * [[1], [0], [1]]
    outcome = read(vectors, keys=KEYS)
    outcome.assert_holds(KEYS, vectors)
    assert outcome.notes == ("Kept 1 row of zeros, which no query returns: 'b'.",)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_are_refused_or_dropped(read, refusal, value, dtype):
    vectors = VECTORS.astype(dtype)
    vectors[1, 0] = value
    message = refusal(vectors, keys=KEYS)
    assert "'b' holds NaN or infinity" in message
    assert "--drop-invalid" in message
    outcome = read(vectors, keys=KEYS, drop_invalid=True)
    outcome.assert_holds(["a", "c"], VECTORS[::2])
    assert outcome.notes == ("Dropped 1 row holding NaN or infinity: 'b'.",)


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (VECTORS, {}, "Pass them with --keys"),
        (VECTORS, {"keys": KEYS[:2]}, "3 rows, but --keys gives 2 keys"),
        (VECTORS, {"keys": ["id", *KEYS]}, "If the first key is a heading"),
        (VECTORS, {"keys": set(KEYS)}, "no order"),
        (VECTORS, {"keys": [1.0, 2.0, 3.0]}, "of type float"),
        (VECTORS, {"keys": [1, "1", 2]}, "1 (an int) and '1' (a string) clash"),
        (VECTORS, {"keys": ["a", "b", "\ud800"]}, "lone surrogate"),
        (VECTORS, {"keys": ["a", "b", "é" * 2049]}, "limit of 4,096 bytes"),
        (VECTORS, {"keys": KEYS, "limit": 0}, "--limit must be"),
        (VECTORS, {"keys": KEYS, "format": "npy"}, "--format does not apply"),
        (VECTORS, {"keys": KEYS, "format": "orc"}, "none of gensim, "),
        (VECTORS, {"keys": KEYS, "encoding": "latin-1"}, "--encoding does not apply"),
        (VECTORS, {"keys": KEYS, "encoding": "klingon"}, "not a text encoding"),
        (VECTORS, {"keys": KEYS, "doc2vec_words": True}, "--doc2vec-words does not apply"),
        (VECTORS[0], {"keys": KEYS}, "2-D array"),
        (VECTORS.astype(complex), {"keys": KEYS}, "complex128"),
        (VECTORS * 0, {"keys": KEYS}, "all zeros"),
        (VECTORS[:0], {"keys": []}, "no rows"),
        (np.ones((1, 16_385)), {"keys": ["a"]}, "16,384"),
        ({"a": [1.0]}, {}, "from a dict"),
        ("no/such.model", {}, "There is no file no/such.model"),
    ],
)
def test_refusals(refusal, source, options, expected):
    assert expected in refusal(source, **options)


def test_damaged_npy_files(refusal, write):
    whole = npy(VECTORS)
    huge = whole.replace(b"(3, 2), }" + b" " * 12, b"(1000000000000, 2), }")
    for content, expected in [
        (b"", "is empty"),
        (whole[:20], "truncated"),
        (whole[:-1], "truncated"),
        (gzip.compress(whole[:-1]), "truncated"),
        (huge, "1,000,000,000,000 rows"),
        (npy(VECTORS.astype(object)), "object values"),
    ]:
        assert expected in refusal(write("v.npy", content), keys=KEYS)


def test_keys_from_a_file_and_a_limit(read, write):
    keys = write("keys.json", json.dumps(KEYS).encode("utf-16"))
    outcome = read(write("v.npy", npy(VECTORS)), keys=keys, encoding="utf-16", limit=2)
    outcome.assert_holds(KEYS[:2], VECTORS[:2])
    assert outcome.notes == ("Stopped at --limit 2.",)
