"""Vectors with awkward keys, written in each format by another library, come back the same."""

import csv
import json
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import save_facebook_model

from harness.wikipedia2vec_files import write_model

PIECES = [
    *"a2-.,;|#\"'\\[{ \t\n\r\x1b\x85\u00a0\u3000\u2028é猫🐈",
    *["007", "NA", "null", "nan", "1e5", "=1+1", "<script>", "e\u0301", "key"],
]


def keyed(keys, vectors):
    model = KeyedVectors(vectors.shape[1])
    model.add_vectors(keys, vectors)
    return model


def word2vec(**options):
    return lambda path, *rows: keyed(*rows).save_word2vec_format(str(path), **options)


def gensim(path, keys, vectors):
    keyed(keys, vectors).save(str(path))


def fasttext(path, keys, vectors):
    model = FastText([keys], vector_size=vectors.shape[1], min_count=1, bucket=0, epochs=1)
    order = [keys.index(key) for key in model.wv.index_to_key]
    model.wv.vectors_vocab[:] = vectors[order]
    save_facebook_model(model, str(path))
    keys[:], vectors[:] = model.wv.index_to_key, vectors[order]


def npy(path, keys, vectors):
    np.save(path, vectors)
    path.with_suffix(".json").write_text(json.dumps(keys))
    return {"keys": path.with_suffix(".json")}


def wikipedia2vec(path, keys, vectors):
    keys[:] = write_model(path, keys, [], {}, vectors)


def parquet(path, keys, vectors):
    pq.write_table(pa.table({"key": keys, "vector": list(vectors)}), path)


def csv_file(path, keys, vectors):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["key", *(f"d{n}" for n in range(vectors.shape[1]))])
        writer.writerows([key, *row] for key, row in zip(keys, vectors.tolist(), strict=True))


def jsonl(path, keys, vectors):
    rows = ({"key": key, "v": row} for key, row in zip(keys, vectors.tolist(), strict=True))
    path.write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8")


# The file's name, its writer, and the characters that the format cannot hold in a key.
WRITERS = [
    ("word2vec.txt", word2vec(), "\n\r"),
    ("glove.txt", word2vec(write_header=False), " \t\n\r"),
    ("word2vec.bin", word2vec(binary=True), " \n"),
    ("gensim.kv", gensim, ""),
    ("fasttext.bin", fasttext, ""),
    ("array.npy", npy, ""),
    ("wiki.pkl", wikipedia2vec, ""),
    ("table.parquet", parquet, ""),
    ("table.csv", csv_file, ""),
    ("table.jsonl", jsonl, ""),
]


@pytest.mark.parametrize(("name", "write", "banned"), WRITERS, ids=[case[0] for case in WRITERS])
def test_awkward_keys_come_back(read, tmp_path, name, write, banned):
    pieces = [piece for piece in PIECES if piece not in set(banned)]
    for seed in range(40):
        choose = random.Random(seed)
        keys = ["".join(choose.choices(pieces, k=choose.randint(1, 4))) for _ in range(seed + 1)]
        if name == "word2vec.txt":
            # A number at the end of a key could be one of the vector's.
            keys = [re.sub(r"[ \t]+(?=[-.,\d])", "", key.strip(" \t")) for key in keys]
        keys = list(dict.fromkeys(keys))
        shape = len(keys), choose.choice([1, 2, 3, 7, 50])
        vectors = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
        vectors *= choose.choice([1, 1, 1e30, 1e-30])
        options = write(tmp_path / name, keys, vectors) or {}
        read(tmp_path / name, **options).assert_holds(keys, vectors)
