"""Recall on awkward vectors and on queries unlike the calibration's, judged by plain NumPy."""

from itertools import product

import faiss
import numpy as np
import pytest

from tests.docs.pages import ROOT, blocks
from tests.samples import build_approximate, clustered, names, open_by
from tonari import Query
from tonari_builder import build
from tonari_builder.training import calibrate
from tonari_builder.training.lists import fitting
from tonari_index import Index

# The engine that goes through FAISS is slower, and its recall has more to spare.
QUERIES = {"kernel": 300, "faiss": 100}


def recall(index, vectors, depth=0, topn=10, inputs=1, raw=False, among=None):
    """With the `depth` nearest excluded."""
    rng, found = np.random.default_rng(5), []
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for _ in range(QUERIES[index.info().engine]):
        rows = [] if raw else rng.choice(among or len(unit), inputs, replace=False)
        vector = (
            rng.normal(size=unit.shape[1]).astype(np.float32) if raw else unit[rows].sum(axis=0)
        )
        scores = unit @ (vector / np.linalg.norm(vector))
        scores[rows] = -2
        top = np.argpartition(-scores, depth + topn)[: depth + topn]
        top = top[np.argsort(-scores[top])]
        exclude = [f"k{row}" for row in top[:depth]]
        positive = vector if raw else [f"k{row}" for row in rows]
        result = index.most_similar(positive, topn=topn, exclude=exclude)
        assert len(dict(result)) == topn
        assert not set(exclude) & set(dict(result))
        found += [scores[int(key[1:])] >= scores[top[-1]] - 1e-6 for key, _ in result]
    return np.mean(found)


def by_each_engine(path):
    return [open_by(path, engine) for engine in QUERIES]


@pytest.fixture(scope="module")
def vectors():
    return clustered(20_000, 48, spread=1.3)


@pytest.fixture(scope="module")
def built(tmp_path_factory, vectors):
    path = tmp_path_factory.mktemp("recall") / "index"
    build_approximate(vectors, path, keys=names(len(vectors)))
    return path


@pytest.mark.parametrize(
    "workload",
    [
        {},
        {"depth": 37},
        {"depth": 2_500},
        {"topn": 1},
        {"topn": 100},
        {"inputs": 3},
        {"inputs": 300},
        {"raw": True},
    ],
    ids=str,
)
def test_recall_holds_on_queries_that_the_builder_never_saw(built, vectors, workload):
    for index in by_each_engine(built):
        assert not index.most_similar("k1").exact
        assert recall(index, vectors, **workload) >= 0.94


def test_the_default_target_does_not_pay_for_a_higher_one(built, vectors, tmp_path):
    info = build_approximate(vectors, tmp_path / "high", keys=names(len(vectors)), recall=0.99)
    assert min(info.recall.values()) >= 0.985
    default, high = (recall(Index.open(it), vectors, 100) for it in (built, tmp_path / "high"))
    assert default < 0.985 <= high
    assert recall(open_by(tmp_path / "high", "faiss"), vectors, 100) >= 0.985


def test_faiss_itself_can_search_the_stored_lists_as_the_manual_says(built, vectors):
    [folder] = built.glob("versions/*")
    [recipe] = (it for it in blocks(ROOT / "docs/internals/index-format.md") if "faiss" in it.code)
    exec(recipe.code, defined := {})
    index = defined["faiss_index"](folder)
    index.nprobe = 8
    unit = vectors[:50] / np.linalg.norm(vectors[:50], axis=1)[:, None]
    estimates, rows = index.search(unit @ np.load(folder / "lists.rotation.npy").T, 5)
    assert index.metric_type == faiss.METRIC_INNER_PRODUCT
    assert np.mean([row in found for row, found in enumerate(rows)]) > 0.95
    assert np.median(estimates[:, 0]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("engine", QUERIES)
def test_a_vector_along_one_axis_finds_the_outliers_there(built, vectors, engine):
    index = open_by(built, engine)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    found = [
        unit[int(key[1:])] @ axis >= np.sort(unit @ axis)[-10]
        for axis in np.vstack([np.eye(48), -np.eye(48)])
        for key, _ in index.most_similar(axis)
    ]
    assert np.mean(found) >= 0.94


@pytest.mark.parametrize("seed", [0, 4])
@pytest.mark.parametrize("kind", ["a tight clump", "trained among untrained"])
def test_recall_holds_for_a_minority_of_rows_unlike_the_rest(tmp_path, kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "a tight clump":
        vectors, few = clustered(10_000, 64), 0.1 * rng.standard_normal((500, 64))
    else:
        vectors, few = (rng.random((10_000, 64)) - 0.5) / 64, clustered(500, 64, spread=0.3) * 0.3
    vectors[5_000:5_500] = few + rng.standard_normal(64)
    build_approximate(vectors, tmp_path / "index", keys=names(len(vectors)))
    for index, depth in product(by_each_engine(tmp_path / "index"), (0, 100)):
        assert recall(index, vectors, depth, among=range(5_000, 5_500)) >= 0.94


def a_third_untouched():
    vectors = clustered(60_000, 16)
    vectors[::3] = vectors[0]
    return vectors


@pytest.mark.parametrize(
    "make",
    [
        a_third_untouched,
        *(lambda size=size: clustered(60_000, size) for size in (1, 2, 3, 7)),
        lambda: clustered(1_200, 1_536),
        lambda: clustered(8_000, 64) * 0.05 + 1,
    ],
    ids=["copies", "1-d", "2-d", "3-d", "7-d", "1536-d", "crowded"],
)
def test_recall_holds_on_awkward_vectors(tmp_path, make):
    vectors = make()
    builder = build if vectors.shape[1] < 4 else build_approximate
    builder(vectors, tmp_path / "index", keys=names(len(vectors)))
    for index, depth in product(by_each_engine(tmp_path / "index"), (0, 100)):
        assert recall(index, vectors, depth) >= 0.94


@pytest.mark.parametrize("rows", [1, 2, 39])
def test_tiny_indexes_are_exact(tmp_path, rows):
    info = build(clustered(rows, 8), tmp_path / "index", keys=names(rows), precompute=50)
    result = Index.open(tmp_path / "index").most_similar("k0", topn=50)
    assert (info.kind, info.precomputed, len(result)) == ("flat", rows - 1, rows - 1)


def test_copies_of_five_vectors_give_full_pages_in_source_order(tmp_path):
    build(np.tile(clustered(5, 300), (100, 1)), tmp_path / "index", keys=names(500))
    for result in Index.open(tmp_path / "index").most_similar_batch([Query("k5", topn=20)] * 8):
        assert list(dict(result)) == ["k0"] + [f"k{row}" for row in range(10, 105, 5)]


def test_the_end_of_the_precomputed_table_meets_the_target(tmp_path, vectors):
    build_approximate(vectors[:6_000], tmp_path / "index", keys=names(6_000), precompute=40)
    index = Index.open(tmp_path / "index")
    assert index.most_similar("k1", topn=40).plan == "table"
    assert index.most_similar("k1", topn=41).plan != "table"
    assert recall(index, vectors[:6_000], depth=30) >= 0.95


def test_a_search_that_misses_its_target_is_published_only_on_request(tmp_path, monkeypatch):
    # Rescoring nothing beyond the best estimates loses many true neighbours.
    monkeypatch.setattr(fitting, "MISSES_FROM_NOISE", 19.9)
    monkeypatch.setattr(calibrate, "ATTEMPTS", 1)
    vectors, options = clustered(3_000, 32), {"keys": names(3_000)}
    with pytest.raises(
        AssertionError, match="exact scan: the approximate search missed its target"
    ):
        build_approximate(vectors, tmp_path / "safe", **options)
    assert recall(Index.open(tmp_path / "safe"), vectors, 100) == 1
    assert not list(tmp_path.glob("safe/versions/*/lists.*"))
    info = build_approximate(vectors, tmp_path / "low", allow_low_recall=True, **options)
    assert "although" in info.notes[0]
    assert min(info.recall.values()) < 0.94
