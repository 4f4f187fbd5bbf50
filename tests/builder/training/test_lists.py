"""The lists' dimensions, second entries and strays, judged by plain NumPy."""

import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests.samples import (
    build_approximate,
    build_uncalibrated,
    bytes_read,
    clustered,
    lists_at_no_cost,
    open_by,
    open_on_disk,
)
from tonari_builder import compact
from tonari_builder.live.compaction import seal
from tonari_builder.training.lists import projection, train
from tonari_index import Index
from tonari_index.changes import compactor

ENGINES = ("kernel", "faiss")
ROWS, RARE, LEAST = 8_000, 24, 0.94


@pytest.fixture(autouse=True, scope="module")
def _lists_cost_nothing():
    """At these sizes the planner would scan, and a scan passes whatever the lists did."""
    with (
        lists_at_no_cost(),
        mock.patch.object(compactor.Compactor, "poll"),
    ):
        yield


def as_unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def stored(path, name):
    [file] = path.glob(f"versions/*/lists.{name}.npy")
    return np.load(file)


def recall(index, unit, asked, topn=10, excluded=0):
    """Each of `asked` is a row, or several for the strategy "best". No page may be a scan."""
    hits = []
    for rows in map(np.atleast_1d, asked):
        scores = (unit @ unit[rows].T).max(axis=1)
        scores[rows] = -np.inf
        order = np.argsort(-scores)
        options = {"exclude": order[:excluded].astype(str), "strategy": "best"}
        page = index.most_similar(rows.astype(str).tolist(), topn=topn, **options)
        found = [int(key) for key, _ in page]
        assert not page.exact
        assert len({*found} - {*order[:excluded]}) == len(found) == topn
        np.testing.assert_allclose([score for _, score in page], scores[found], atol=1e-5)
        hits.append(np.mean(scores[found] >= scores[order[excluded + topn - 1]] - 1e-6))
    return np.mean(hits)


@pytest.mark.parametrize(("rank", "kept"), [(8, 64), (40, 64), (160, 160)])
def test_only_dimensions_that_matter_are_kept(rank, kept):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((160, rank))).Q.T
    unit = as_unit(rng.standard_normal((3_000, rank)) @ basis)
    listed = projection.choose(unit, np.arange(len(unit)), rng).of(unit[:200])
    assert listed.shape[1] == kept
    np.testing.assert_allclose(listed @ listed.T, unit[:200] @ unit[:200].T, atol=1e-5)


def two_halves(rows, width, kinds):
    """A row's neighbours resemble it in either half, and one list can serve only one."""
    rng = np.random.default_rng(0)
    halves = [rng.standard_normal((kinds, width))[rng.integers(kinds, size=rows)] for _ in "ab"]
    return as_unit(np.hstack(halves) + 0.3 * rng.standard_normal((rows, 2 * width)))


@pytest.fixture(scope="module")
def spilled(tmp_path_factory):
    path, unit = tmp_path_factory.mktemp("spilled"), two_halves(ROWS, 24, 150)
    items = pd.DataFrame({"key": np.arange(ROWS).astype(str), "shelf": np.arange(ROWS) % 40})
    build_uncalibrated(unit, path, row_keys=True, items=items)
    return path, unit


def test_rows_join_a_second_list_only_where_that_pays(spilled):
    ids = stored(spilled[0], "packed.ids")
    assert np.bincount(ids[ids >= 0]).tolist() == [2] * ROWS
    rows, rng = np.arange(ROWS, dtype=np.int32), np.random.default_rng(0)
    for unit, may_spill in ((as_unit(clustered(ROWS, 48)), True), (spilled[1], False)):
        assert train.train(unit, rows, rows, may_spill, rng, mock.Mock())[1].shape == (ROWS, 1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("topn", "queries"), [(10, 100), (100, 30), (1_000, 6)])
@pytest.mark.parametrize("inputs", [1, 3])
def test_a_row_in_two_lists_comes_once(spilled, engine, topn, queries, inputs):
    asked = np.arange(queries * inputs).reshape(queries, inputs)
    assert recall(open_by(spilled[0], engine), spilled[1], asked, topn) >= LEAST


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that are read")
def test_on_disk_a_second_code_spares_reads(spilled):
    def cost():
        index, before = open_on_disk(spilled[0]), bytes_read()
        assert recall(index, spilled[1], range(100), excluded=100) >= LEAST
        return bytes_read() - before

    with mock.patch("tonari_index.search.engines.engine.TWINS", "absent"):
        by_one_code = cost()
    assert cost() < 0.8 * by_one_code


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "options",
    [
        {"group_by": "shelf", "group_size": 2},
        {"where": {"shelf": {"lt": 25}}},
        {"exclude": np.arange(0, ROWS, 3).astype(str)},
        {"restrict_vocab": 5_001},
        {"boost": {"shelf": 0.002}},
    ],
    ids=lambda it: next(iter(it)),
)
def test_second_entries_obey_every_option(spilled, engine, options):
    index, hits = open_by(spilled[0], engine), []
    for key in map(str, range(40)):
        page, true = (index.most_similar(key, exact=it, **options) for it in (False, True))
        assert not page.exact
        assert len(dict(page)) == 10
        assert all(a <= b + 1e-6 for (_, a), (_, b) in zip(page, true, strict=True))
        hits.append(len(dict(page).keys() & dict(true).keys()) / 10)
    assert np.mean(hits) >= LEAST


def with_rare_cluster(rows):
    """The first rows lie in dimensions that no others use, and are too few to earn them."""
    rng, vectors = np.random.default_rng(0), np.zeros((rows, 128))
    vectors[RARE:, :64] = clustered(rows - RARE, 64)
    vectors[:RARE, 64:] = rng.standard_normal(64) + 0.7 * rng.standard_normal((RARE, 64))
    return as_unit(vectors)


def test_a_rare_cluster_in_dropped_dimensions_is_found(tmp_path):
    build_uncalibrated(unit := with_rare_cluster(ROWS), tmp_path, row_keys=True)
    assert stored(tmp_path, "strays").tolist() == list(range(RARE))
    for index in (open_by(tmp_path, it) for it in ENGINES):
        assert recall(index, unit, range(RARE)) == 1
        assert recall(index, unit, [[row, row + 100] for row in range(RARE)]) >= LEAST


def test_a_rare_cluster_that_is_written_later_is_found(tmp_path):
    unit = np.roll(with_rare_cluster(6_000), -RARE, axis=0)
    build_uncalibrated(unit[:4_000], tmp_path, row_keys=True, live=True)
    keys = [str(row) for row in range(4_000, len(unit))]
    Index.open(tmp_path).upsert(keys, unit[4_000:])
    seal(tmp_path)
    assert len(np.load(next(tmp_path.glob("versions/*/segment-*/lists.strays.npy")))) == RARE
    Index.open(tmp_path).delete(keys[-1])
    for step in (seal, compact):
        step(tmp_path)
        assert recall(Index.open(tmp_path), unit[:-1], range(len(unit) - RARE, len(unit) - 1)) == 1


def test_tight_clumps_are_found_past_an_exclusion(tmp_path):
    """A clump's rows share their codes' error, so all their estimates can be too low at once."""
    rng = np.random.default_rng(0)
    unit = clustered(ROWS // 40, 96).repeat(40, axis=0)
    unit = as_unit(as_unit(unit) + 0.003 * rng.standard_normal(unit.shape))
    build_uncalibrated(unit, tmp_path, row_keys=True)
    for index in (open_by(tmp_path, it) for it in ENGINES):
        assert recall(index, unit, range(0, ROWS, 80), excluded=100) >= LEAST


def test_a_boost_on_a_rare_flag_does_not_hide_the_nearest_of_the_other_rows(tmp_path):
    """Most lists that such a search reads are read for one flagged row each."""
    rng, rows, dimensions = np.random.default_rng(0), 30_000, 128
    unit = as_unit(clustered(rows // 4, dimensions, spread=1.2))[rng.integers(rows // 4, size=rows)]
    unit = as_unit(unit + rng.uniform(0.3, 1, (rows, 1)) * as_unit(rng.normal(size=unit.shape)))
    flags = rng.random(rows) < 0.01
    items = pd.DataFrame({"key": np.arange(rows).astype(str), "promoted": flags})
    build_approximate(unit, tmp_path, row_keys=True, items=items)
    index, hits = Index.open(tmp_path), []
    for row, scores in enumerate(unit[:400] @ unit.T + 0.6 * flags):
        scores[row] = -np.inf
        page = index.most_similar(str(row), boost={"promoted": 0.6})
        assert not page.exact
        hits += [str(it) in dict(page) for it in np.argpartition(-scores, 10)[:10] if not flags[it]]
    assert np.mean(hits) >= LEAST
