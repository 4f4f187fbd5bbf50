"""word2vec's and fastText's `.bin` files."""

import bz2
import gzip
import struct

import numpy as np
import pytest
from gensim.models import FastText
from gensim.models.fasttext import load_facebook_vectors, save_facebook_model
from gensim.test.utils import common_texts

VECTORS = np.random.default_rng(0).normal(size=(3, 5)).astype("<f4")


def word2vec(keys=(b"a", b"b", b"c"), count=3, end=b""):
    records = (key + b" " + row.tobytes() + end for key, row in zip(keys, VECTORS, strict=True))
    return b"%d 5\n" % count + b"".join(records)


@pytest.fixture(scope="module")
def fasttext(tmp_path_factory):
    path = tmp_path_factory.mktemp("fasttext") / "model.bin"
    texts = [*common_texts, ["猫", "café"]]
    save_facebook_model(FastText(texts, vector_size=6, min_count=1, bucket=40), str(path))
    return path


@pytest.mark.parametrize("name", ["v.bin", "v.txt"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_word2vec_as_gensim_and_the_c_tool_write_it(read, write, end, pack, name):
    outcome = read(write(name, pack(word2vec(end=end))))
    outcome.assert_holds("abc", VECTORS)
    assert outcome.format == "word2vec-binary"


def test_word2vec_records_that_cross_blocks(read, write):
    vectors = np.random.default_rng(0).normal(size=(700, 1000)).astype("<f4")
    records = b"".join(b"%d %b\n" % (n, row.tobytes()) for n, row in enumerate(vectors))
    read(write("v.bin", b"700 1000\n" + records)).assert_holds(map(str, range(700)), vectors)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (word2vec()[:-3], "truncated"),
        (word2vec(count=4), "says 4 rows, but the file holds 3"),
        (word2vec(count=2), "says 2 rows, but the file holds 3"),
        (word2vec(count=10**9), "says 1,000,000,000 rows, but the file holds 3"),
        (word2vec(count=10**12), "claims 1,000,000,000,000 rows"),
        (word2vec(keys=[b"a", b"b" * 5000, b"c"]), "record 2: the key is longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_word2vec_refusals(refusal, write, content, expected):
    assert expected in refusal(write("v.bin", content))


def test_limit_reads_the_start_of_a_truncated_file(read, write):
    read(write("v.bin", word2vec()[:-3]), limit=2).assert_holds("ab", VECTORS[:2])


def test_a_key_cut_inside_a_character(read, refusal, write):
    path = write("v.bin", word2vec(keys=[b"a", "猫".encode()[:2], "犬".encode()[:2]]))
    assert "record 2" in refusal(path)
    assert "--escape-bad-keys" in refusal(path)
    outcome = read(path, escape_bad_keys=True)
    outcome.assert_holds(["a", "\\xe7\\x8c", "\\xe7\\x8a"], VECTORS)
    assert "2 rows" in outcome.notes[0]


def test_keys_in_another_encoding(read, write):
    path = write("v.bin", word2vec(keys=[key.encode("euc_jp") for key in "猫犬a"]))
    read(path, encoding="euc_jp").assert_holds("猫犬a", VECTORS)


@pytest.mark.parametrize("pack", [bytes, bz2.compress])
def test_fasttext_gives_gensims_vectors(read, write, fasttext, pack):
    expected = load_facebook_vectors(str(fasttext))
    path = write("v.bin", pack(fasttext.read_bytes()))
    outcome = read(path)
    outcome.assert_holds(expected.index_to_key, expected.vectors)
    assert outcome.format == "fasttext"
    assert outcome.attributes["count"].tolist() == expected.expandos["count"].tolist()
    read(path, limit=2).assert_holds(expected.index_to_key[:2], expected.vectors[:2])


@pytest.mark.parametrize("length", [6, 70, 120, 800])
def test_truncated_fasttext(refusal, write, fasttext, length):
    assert "truncated" in refusal(write("v.bin", fasttext.read_bytes()[:length]))


@pytest.mark.parametrize(
    ("offset", "expected"), [(8, "16,384"), (40, "damaged"), (48, "n-grams"), (72, "supervised")]
)
def test_fasttext_headers_past_a_limit(refusal, write, fasttext, offset, expected):
    content = bytearray(fasttext.read_bytes())
    struct.pack_into("<i", content, offset, 2**30)
    assert expected in refusal(write("v.bin", content))
