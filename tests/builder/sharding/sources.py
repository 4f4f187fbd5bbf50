"""Sources for sharded builds."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.samples import clustered, names
from tonari import Query


def untidy(rows, dimensions, seed=0):
    """Keys and vectors with repeated keys, rows of NaN and of zeros, and many ties."""
    rng, vectors, keys = np.random.default_rng(seed), clustered(rows, dimensions, seed), names(rows)
    repeated, invalid, zero, copies = rng.permutation(rows)[: rows // 20 * 4].reshape(4, -1)
    for row in repeated:
        keys[row] = keys[rng.integers(rows)]
    vectors[invalid, 0], vectors[zero], vectors[copies] = np.nan, 0, vectors[copies[0]]
    return keys, vectors


def write_parts(folder, keys, vectors, parts):
    folder.mkdir()
    for part, rows in enumerate(np.array_split(np.arange(len(keys)), parts)):
        table = pa.table({"key": [keys[row] for row in rows], "vector": list(vectors[rows])})
        pq.write_table(table, folder / f"part-{part}.parquet")
    return folder


def assert_same_index(sharded, plain):
    keys = plain.list_keys()
    assert sharded.list_keys() == keys
    vectors = plain.get_vectors(keys)
    np.testing.assert_array_equal(sharded.get_vectors(keys), vectors)
    asked = [keys[row] for row in np.flatnonzero(vectors.any(axis=1))[:40]]
    queries = [
        Query(key, topn=topn, restrict_vocab=first, exact=True)
        for key in asked
        for topn, first in ((10, 0), (1_000, 0), (10, len(keys) // 3))
    ]
    assert sharded.most_similar_batch(queries) == plain.most_similar_batch(queries)
