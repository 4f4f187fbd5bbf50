"""A flipped bit in a row on disk fails the calls that need the row, and no others."""

import numpy as np
import pytest

from tests.index.disk.test_arrays import flip
from tests.samples import build_uncalibrated, clustered, lists_at_no_cost, names, open_on_disk
from tonari import DamagedIndexError, Query
from tonari_index.index import verify
from tonari_index.search import planner

ROWS, HURT = 1_500, 700
VECTORS, KEYS = clustered(ROWS, 64), names(ROWS)
# The first row is nearly the damaged one, so that this is on its every page.
VECTORS[0] = VECTORS[HURT] + 0.01

CALLS = {
    "the lists": lambda it: it.most_similar("k0"),
    "the lists, filtered": lambda it: it.most_similar("k0", exclude=KEYS[1:400]),
    "a sweep": lambda it: it.most_similar("k0", offset=1_100),
    "a few rows": lambda it: it.most_similar("k0", allow=[KEYS[HURT], "k5"]),
    "a scan": lambda it: it.most_similar("k5", exact=True),
    "a batch's scan": lambda it: it.most_similar_batch([Query(it, exact=True) for it in KEYS[:9]]),
    "several inputs": lambda it: it.most_similar(["k0", "k5"], strategy="best"),
    "a varied page": lambda it: it.most_similar("k0", diversity=0.5),
    "cosmul": lambda it: it.most_similar_cosmul(["k0", "k5"]),
    "an input": lambda it: it.most_similar(KEYS[HURT], allow=["k5"]),
    "a vector": lambda it: it.get_vector(KEYS[HURT]).tolist(),
    "a similarity": lambda it: it.similarity("k0", KEYS[HURT]),
    "distances": lambda it: it.distances("k5").tolist(),
}


@pytest.fixture(scope="module", params=["cosine", "euclidean"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "index"
    build_uncalibrated(VECTORS, path, keys=KEYS, metric=request.param)
    return path


@pytest.mark.parametrize("call", CALLS)
def test_no_score_is_made_from_a_damaged_row(path, monkeypatch, call):
    monkeypatch.setattr(planner, "READ_PER_RESULT", 0.1)
    (file,) = (*path.rglob("vectors.npy"), *path.rglob("points.npy"))
    at = file.stat().st_size - (ROWS - HURT) * VECTORS[0].nbytes
    flip(file, at)
    try:
        with lists_at_no_cost():
            index = open_on_disk(path)
        with pytest.raises(DamagedIndexError, match=f"{file.name} is damaged"):
            CALLS[call](index)
        np.testing.assert_allclose(index.get_vector("k5"), VECTORS[5], rtol=1e-5)
        with pytest.raises(DamagedIndexError, match=file.name):
            verify(path)
    finally:
        flip(file, at)
    assert CALLS[call](index)
