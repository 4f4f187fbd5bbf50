"""Recall by distance, judged by plain NumPy, as a live index grows far from the origin."""

from unittest import mock

import numpy as np
import pytest

from tests.index.euclidean.points import assert_page, nearness, points, query_of, ranked
from tests.samples import open_by, open_on_disk
from tonari_builder import compact, create
from tonari_builder.live.compaction import seal
from tonari_builder.training import tuning
from tonari_index import Index
from tonari_index.changes import compactor
from tonari_index.format.directory import Directory
from tonari_index.recall.validation import Validation

TRAINED, COUNT, DIMENSIONS, QUERIES = 18_000, 21_000, 56, 60
ROWS = points(COUNT, DIMENSIONS, 1_000)
CENTRE, RNG = np.median(ROWS, axis=0), np.random.default_rng(0)
SALES = RNG.pareto(2, COUNT)


@pytest.fixture(autouse=True, scope="module")
def _lists_when_asked():
    with (
        mock.patch.object(compactor.Compactor, "poll"),
        mock.patch.multiple(tuning, MIN_SPEED_UP=0),
    ):
        yield


def live_of(path):
    directory = Directory(path)
    return directory.with_current(directory.manifest).live


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """It has a first segment with lists, two sealed ones with codes, and a tail."""
    create(path := tmp_path_factory.mktemp("lists") / "shop", DIMENSIONS, "euclidean")
    index, start = Index.open(path), 0
    for end, step in ((TRAINED, compact), (20_000, seal), (20_700, seal), (COUNT, str)):
        for rows in np.array_split(np.arange(start, start := end), 3):
            index.upsert(rows, ROWS[rows], [{"sales": it} for it in SALES[rows]])
        step(path)
    assert [it.unlisted for it in live_of(path).segments] == [0, 0]
    return path


def some(count=1):
    return RNG.choice(np.arange(10, COUNT), count, replace=False).tolist()


def around(spread):
    return [np.float32(CENTRE + spread * RNG.normal(size=DIMENSIONS))], []


INPUTS = {
    "key": lambda: (some(), []),
    "mean": lambda: (some(40), []),
    "analogy": lambda: (some(2), some()),
    "at the centre": lambda: around(0.01),
    "among the rows": lambda: around(1),
    "outside": lambda: around(10),
}


def recall(index, inputs, depth=0, topn=10, bonus=0, rows=ROWS, **options):
    """Also checks the scores, and that the lists answer."""
    hits, searched = [], []
    for _ in range(QUERIES):
        positive, negative = inputs()
        scores = nearness(rows, query_of(rows, positive, negative)) + bonus
        order = ranked(scores, [it for it in positive + negative if isinstance(it, int)])
        page = index.most_similar(positive, negative, topn, exclude=order[:depth], **options)
        assert_page(page, found := [int(key) for key, _ in page], scores)
        hits.append(np.isin(order[depth : depth + topn], found).mean())
        searched.append(not page.exact)
    assert np.mean(searched) > 0.5
    return np.mean(hits)


@pytest.mark.parametrize(("depth", "topn"), [(0, 10), (100, 10), (0, 100)])
@pytest.mark.parametrize("kind", INPUTS)
def test_recall_holds_over_every_segment(path, kind, depth, topn):
    assert recall(Index.open(path), INPUTS[kind], depth, topn) >= 0.94


def test_it_holds_under_a_boost_and_through_faiss(path):
    boosted = {"bonus": 3 * SALES, "boost": {"sales": 3}}
    assert recall(Index.open(path), INPUTS["key"], **boosted) >= 0.94
    assert recall(open_by(path, "faiss"), INPUTS["key"], 100) >= 0.94


@pytest.mark.parametrize("depth", [0, 100, COUNT // 3])
def test_it_holds_on_disk_and_past_the_reach_by_a_sweep_of_every_segment(path, depth):
    assert recall(open_on_disk(path), INPUTS["analogy"], depth) >= 0.94


def test_the_lists_hold_rows_of_zeros_and_serve_the_best_of_several_inputs(path):
    index, hits = Index.open(path), []
    assert index.most_similar(3, topn=1) == [("9", 0)]
    for inputs in (some(3) for _ in range(QUERIES)):
        scores = np.max([nearness(ROWS, ROWS[it]) / (1 + at) for at, it in enumerate(inputs)], 0)
        page = index.most_similar(list(zip(inputs, (1, 2, 3), strict=True)), strategy="best")
        assert_page(page, found := [int(key) for key, _ in page], scores)
        hits.append(np.isin(ranked(scores, inputs)[:10], found).mean())
    assert np.mean(hits) >= 0.94


def test_a_merge_keeps_the_centre_until_the_rows_move_away(path):
    def centre():
        [file] = Directory(path).with_current(Directory(path).folder).glob("points.centre.npy")
        return np.load(file)

    before, index = centre(), Index.open(path)
    compact(path)
    assert live_of(path).wear[0].trained == TRAINED
    assert np.array_equal(centre(), before)
    assert recall(index, INPUTS["key"], 100) >= 0.94
    validation = Validation(index, seed=0)
    measured = [validation.measure(*it) for it in validation.draw(10).items()]
    assert not any(it.broken_pages for it in measured)
    assert np.mean([it.recall for it in measured]) >= 0.95

    moved = ROWS + np.float32(9_000)
    for rows in np.array_split(np.arange(COUNT), 3):
        index.upsert(rows, moved[rows])
    compact(path)
    assert np.allclose(centre(), before + 9_000, atol=1)
    assert recall(index, INPUTS["key"], 100, rows=moved) >= 0.94
