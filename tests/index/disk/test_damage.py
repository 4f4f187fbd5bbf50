"""A flipped bit in a row on disk fails the calls that need the row, and no others."""

import shutil

import numpy as np
import pytest

from tests.index.disk.test_arrays import flip
from tests.oracle import keys_of
from tests.samples import build_uncalibrated, clustered, lists_at_no_cost, names, open_on_disk
from tonari import DamagedIndexError, Query
from tonari_builder.rollback import rollback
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


def test_in_a_batch_only_the_queries_that_need_the_row_fail(path, tmp_path):
    shutil.copytree(path, spoilt := tmp_path / "index")
    (file,) = (*spoilt.rglob("vectors.npy"), *spoilt.rglob("points.npy"))
    flip(file, file.stat().st_size - (ROWS - HURT) * VECTORS[0].nbytes)
    spared, index = Query("k5", allow=KEYS[:50]), open_on_disk(spoilt)
    queries = [spared, Query(KEYS[HURT]), *(Query(it, exact=True) for it in KEYS[:5]), spared]
    first, *failed, last = index.most_similar_batch(queries, return_exceptions=True)
    assert first == last == open_on_disk(path).most_similar("k5", allow=KEYS[:50])
    assert set(map(type, failed)) == {DamagedIndexError}


def test_opening_reads_none_of_the_longest_rows(tmp_path):
    lengths = np.random.default_rng(0).pareto(1.0, (ROWS, 1)) + 1
    lengths[HURT] = 1e4
    build_uncalibrated(rows := VECTORS * lengths, tmp_path / "index", keys=KEYS, metric="dot")
    (file,) = tmp_path.rglob("vectors.npy")
    flip(file, file.stat().st_size - (ROWS - HURT) * VECTORS[0].nbytes)
    page = open_on_disk(tmp_path / "index").most_similar([rows[5]], allow=KEYS[:50], topn=3)
    assert keys_of(page) == [KEYS[it] for it in np.argsort(-rows[:50] @ rows[5])[:3]]


def test_a_rollback_checks_a_file_that_opening_passes_over(tmp_path):
    build_uncalibrated(VECTORS, path := tmp_path / "index", keys=KEYS)
    (file,) = path.rglob("lists.centroids.npy")
    build_uncalibrated(VECTORS[::-1], path, keys=KEYS)
    flip(file, file.stat().st_size - 1)
    with pytest.raises(DamagedIndexError, match=f"Cannot roll back.*{file.name}"):
        rollback(path)
