"""Pages by distance equal NumPy's, with every option and through every door."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from harness.programs import HTTP, Server
from tests.index.euclidean.points import (
    assert_nearest,
    assert_page,
    nearness,
    points,
    query_of,
    ranked,
)
from tests.json_client import JsonClient
from tests.samples import build_uncalibrated, open_by
from tonari import Client, InvalidQueryError, Query
from tonari_builder import SourceError, build
from tonari_index import Index

COUNT, OFFSET = 1_200, 10_000
ROWS, USERS = points(COUNT, 36, OFFSET), points(40, 36, OFFSET, seed=1)
WIDE = ROWS.astype(np.float64)
UNIT = WIDE / np.maximum(np.linalg.norm(WIDE, axis=1, keepdims=True), 1e-300)
ITEMS = pd.DataFrame({"key": np.arange(COUNT).astype(str), "brand": np.arange(COUNT) % 7})
OPTIONS = {"metric": "euclidean", "row_keys": True, "users": USERS, "items": ITEMS}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("euclidean")
    build_uncalibrated(ROWS, folder / "plain", precompute=12, **OPTIONS)
    build(ROWS, folder / "sharded", shards=2, **OPTIONS)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder / "plain", folder / "sharded", *HTTP, transport="native") as running:
        yield running


@pytest.fixture(scope="module", params=["plain", "sharded", "Client", "JSON", "router"])
def index(request, folder):
    with ExitStack() as stack:
        if request.param == "router":
            shards = [Server(folder / "sharded", "--shard", it) for it in range(2)]
            addresses = [stack.enter_context(it).grpc for it in shards]
            router = stack.enter_context(Server(*addresses, command="route"))
            yield stack.enter_context(Client(router.grpc))
        elif request.param == "Client":
            yield stack.enter_context(Client(request.getfixturevalue("server").grpc, "plain"))
        elif request.param == "JSON":
            yield JsonClient(request.getfixturevalue("server").url, "sharded")
        else:
            yield Index.open(folder / request.param)


QUERIES = [
    ([5], []),
    ([3], []),
    ([12], []),
    ([5, (70, 0.3), 811], []),
    ([5, 6], [7]),
    ([5], [5]),
    ([ROWS[12]], []),
    ([np.zeros(36, np.float32)], []),
    ([np.median(ROWS, axis=0)], []),
    ([np.full(36, -1e6, np.float32)], []),
]


def test_exact_pages_equal_numpy(index):
    assert index.info().metric == "euclidean"
    for positive, negative in QUERIES:
        assert_nearest(index, ROWS, positive, negative, exact=True)
    assert_nearest(index, ROWS, [5], topn=COUNT, exact=True)
    assert_nearest(index, ROWS, [5], exclude=range(0, COUNT, 2), offset=7, exact=True)
    assert str(index.most_similar(ROWS[12], topn=1, exact=True)[0]) == "('12', 0.0)"


@pytest.mark.parametrize("topn", [10, 1_000])
def test_a_batch_shares_its_scans(index, topn):
    pages = index.most_similar_batch([Query(*it, topn, exact=True) for it in QUERIES])
    assert pages == [index.most_similar(*it, topn, exact=True) for it in QUERIES]


def test_a_user_is_a_point_even_at_the_origin(index):
    for user in (0, 3):
        scores = nearness(ROWS, USERS[user])
        assert_page(index.most_similar(user=user, exact=True), ranked(scores)[:10], scores)


def test_boosts_groups_and_the_least_score(index):
    plain, brands = nearness(ROWS, ROWS[5]), ITEMS.brand.to_numpy()
    page = index.most_similar(5, boost={"brand": 2.5}, exact=True)
    assert_page(page, best := ranked(plain + 2.5 * brands, [5])[:10], plain + 2.5 * brands)
    assert page.similarities == pytest.approx(plain[best], rel=1e-6)
    assert_page(index.most_similar(boost={"brand": 1}, allow=[3, 4]), [4, 3], brands)
    order = ranked(plain, [5])
    firsts = order[np.sort(np.unique(brands[order], return_index=True)[1])]
    assert_page(index.most_similar(5, group_by="brand", exact=True), firsts, plain)
    least = plain[order[3:5]].mean()
    assert_page(index.most_similar(5, min_score=least, exact=True), order[:4], plain)
    page = index.most_similar(5, topn=COUNT, with_attributes=True)
    assert [it["brand"] for it in page.attributes] == brands[order].tolist()


def test_the_best_input_and_the_reason_are_the_nearest(index):
    each = np.array([nearness(ROWS, ROWS[it]) for it in (5, 700, 3)])
    inputs = [(5, 1.0), (700, 2.0), (3, 1.0)]
    page = index.most_similar(inputs, topn=40, strategy="best", explain=True, exact=True)
    scores = (each / [[1], [2], [1]]).max(axis=0)
    assert_page(page, best := ranked(scores, [5, 700, 3])[:40], scores)
    assert page.because == [str(inputs[it][0]) for it in each[:, best].argmax(axis=0)]


def test_variety_is_by_distance(index):
    scores = nearness(ROWS, ROWS[5])
    picks, *pool = ranked(scores, [5])[:50].tolist()
    picks = [picks]
    while len(picks) < 10:
        nearest = np.max([nearness(ROWS, ROWS[it]) for it in picks], axis=0)
        picks.append(pool.pop(int((0.4 * scores - 0.6 * nearest)[pool].argmax())))
    assert_page(index.most_similar(5, diversity=0.6, exact=True), picks, scores)
    assert picks != ranked(scores, [5])[:10].tolist()


def test_vectors_come_back_as_they_were_given(index):
    assert np.array_equal(index.get_vectors(range(COUNT)), ROWS)
    assert np.allclose(index.get_vectors(range(COUNT), norm=True), UNIT, 0, 1e-7)
    means = index.get_mean_vectors([[5, 6]], pre_normalize=False)
    assert np.allclose(means, query_of(ROWS, [5, 6]), 2e-7)


def test_other_metrics_and_the_methods_of_gensim_see_the_rows_from_the_origin(tmp_path):
    rows = points(700, 50, 1)
    for metric in ("euclidean", "dot"):
        build(rows, tmp_path / metric, metric=metric, row_keys=True, users=rows[:9])
    own, other = Index.open(tmp_path / "euclidean"), Index.open(tmp_path / "dot")
    for metric in ("cosine", "dot"):
        for options in ({}, {"user": 1}, {"diversity": 0.5, "explain": True, "strategy": "best"}):
            queries = [Query([it, 7], [8], 200, metric=metric, **options) for it in range(10, 15)]
            pages = zip(*(it.most_similar_batch(queries) for it in (own, other)), strict=True)
            for page, expected in pages:
                assert dict(page) == pytest.approx(dict(expected), rel=1e-4, abs=1e-5)
                assert page.because[:5] == expected.because[:5]
        with pytest.raises(InvalidQueryError, match="zeros"):
            own.most_similar(3, metric=metric)
    for ask in (
        lambda it: dict(it.most_similar_cosmul([5, 6], [7], 700)),
        lambda it: it.distances(5),
        lambda it: [it.similarity(5, 6), it.n_similarity([5, 6], [7]), it.rank(5, 6)],
    ):
        assert ask(own) == pytest.approx(ask(other), abs=1e-5)
    with pytest.raises(InvalidQueryError, match='takes no metric="euclidean"'):
        own.most_similar_cosmul(5, metric="euclidean")


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"metric": "dot", "shards": 2}])
def test_an_index_of_another_metric_is_scanned(tmp_path, options):
    build(points(COUNT, 36, 2), tmp_path, row_keys=True, **options)
    rows = (index := Index.open(tmp_path)).get_vectors(range(COUNT))
    for positive, negative in QUERIES:
        assert assert_nearest(index, rows, positive, negative, metric="euclidean").exact


@pytest.mark.parametrize("engine", ["kernel", "faiss"])
def test_the_table_and_the_lists_give_true_scores(folder, engine):
    index, plans = open_by(folder / "plain", engine), set()
    for options in ({}, {"offset": 1}, {"exclude": range(300)}, {"boost": {"brand": 0.0}}):
        page = index.most_similar(500, topn=3, **options)
        assert_page(page, [int(key) for key, _ in page], nearness(ROWS, ROWS[500]))
        plans.add(page.plan)
    assert plans >= {"table", "overfetch"}


@pytest.mark.parametrize("scale", [1e-42, 1e-24, 1, 1e14])
@pytest.mark.parametrize("dimensions", [1, 3, 21])
def test_clusters_far_apart_at_any_scale(tmp_path, dimensions, scale):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, dimensions)) + rng.choice([-1e3, 0, 1e3], (400, 1))
    rows = (rows * scale).astype(np.float32)
    build(rows, tmp_path, metric="euclidean", row_keys=True)
    index = Index.open(tmp_path)
    pages = [assert_nearest(index, rows, [it]) for it in range(8)]
    assert index.most_similar_batch([Query(it) for it in range(8)]) == pages


def test_what_is_past_the_range_of_a_score_is_refused(tmp_path, folder):
    for value in (1e19, 1e200):
        with pytest.raises(SourceError, match=r"'1' is longer than 1e\+18"):
            build(np.array([[0.0], [value]]), tmp_path, metric="euclidean", row_keys=True)
    with pytest.raises(InvalidQueryError, match="past float32's range"):
        Index.open(folder / "plain").most_similar(np.full(36, 1e30))
