"""Recall under offsets, deep exclusions and groups, on drawn shapes, judged by plain NumPy."""

import json
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

from harness import probes
from harness.combinations import Combinations, below
from harness.corners import CORNERS, Corners
from harness.fleet import route, shard_servers
from harness.programs import Server
from harness.shapes import SHAPES, shaped
from tests.samples import build_approximate, names, open_by
from tonari import Client
from tonari_builder import build
from tonari_builder.training.searching import TrialSearch
from tonari_index import Index

ROWS, DIMENSIONS = 16_000, 48
LEAST = 0.94


def built(folder, shape, seed, rows=ROWS, **options):
    corners = Corners(vectors := shaped(shape, rows, DIMENSIONS, seed), seed)
    options |= Combinations(vectors).build_options()
    options["items"]["group"] = corners.groups
    build_approximate(vectors, folder / "index", **options)
    return folder / "index", corners


def missed(index, corners, among=CORNERS, queries=60):
    """Pages that lie close to the target get enough queries to tell."""
    close = ("plain", "random vector", "nearest 5%")
    found = {it: corners.recall(index, it, queries * (5 if it in close else 1)) for it in among}
    return {name: recall for name, recall in found.items() if recall < LEAST}


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return built(tmp_path_factory.mktemp("usual"), "clustered", 1)


@pytest.mark.parametrize(("seed", "shape"), list(enumerate(SHAPES, 100)))
def test_recall_holds_in_every_corner_of_every_shape(tmp_path, shape, seed):
    path, corners = built(tmp_path, shape, seed)
    index = Index.open(path)
    # Scans would pass whatever the lists did.
    assert sum(index.most_similar(str(row), offset=10).exact for row in range(40)) < 10
    assert not missed(index, corners)
    some = ("plain", "offset 50", "nearest 20%", "group_by")
    assert not missed(by_faiss := open_by(path, "faiss"), corners, some, 20)
    drawn = Combinations(shaped(shape, ROWS, DIMENSIONS, seed), seed=seed)
    assert not below(drawn.measure(index, 1_500), LEAST)
    assert drawn.measure(by_faiss, 120).recall.mean() >= LEAST


def test_shards_search_as_strictly_as_the_whole_page_needs(tmp_path):
    path, corners = built(tmp_path, "skewed", 2, shards=2)
    with ExitStack() as stack:
        router = stack.enter_context(route(*stack.enter_context(shard_servers(path, [0, 1]))))
        for index in (Index.open(path), stack.enter_context(Client(router.address))):
            assert not index.most_similar("1", offset=50).exact
            assert not missed(index, corners, ("offset 50", "offset 100", "group_by, offset 10"))


def test_the_live_gauge_meets_the_target_under_offsets(usual):
    path, corners = usual
    with (
        Server(path, *probes.METRICS, "--recall-cpu", 1) as server,
        Client(server.address) as client,
    ):
        while probes.metric(server, "tonari_live_recall_samples") < 100:
            assert corners.recall(client, "offset 100", 100) > 0
        assert probes.metric(server, "tonari_live_recall") >= LEAST


def test_past_its_reach_a_search_gives_way_to_the_scan(usual):
    path, corners = usual
    for engine in ("kernel", "faiss"):
        index = open_by(path, engine)
        assert index.most_similar("1", topn=10, offset=20).plan == "overfetch"
        assert index.most_similar("1", topn=1, offset=120).plan == "exact"
        assert index.most_similar("1", topn=1, offset=120, diversity=0.3).plan == "exact"
        assert index.most_similar(**corners.question(share=0.02)[0].options).plan == "selector"
        assert index.most_similar(**corners.question(share=0.3)[0].options).plan == "exact"
        # As many exclusions, but not the nearest.
        assert index.most_similar("1", exclude=corners.keys[::3]).plan == "selector"


def test_offsets_that_miss_in_calibration_are_scanned(tmp_path, monkeypatch):
    def hasty_with_offsets(trial, cases, real=TrialSearch.recalls):
        if all(it.offset for it in cases) and trial.planner.engine:
            trial = trial.under(replace(trial.engine.rule, tolerance=99, late_per_miss=9_999))
        return real(trial, cases)

    monkeypatch.setattr(TrialSearch, "recalls", hasty_with_offsets)
    path, corners = built(tmp_path, "multi_hot", 3, rows=12_000)
    index = Index.open(path)
    assert [index.most_similar("1", offset=it).exact for it in (0, 100)] == [False, True]
    assert min(index.info().recall.values()) >= LEAST
    assert not missed(index, corners, ("offset 100",))


def test_an_offset_is_not_read_from_an_approximate_table(tmp_path):
    path, corners = built(tmp_path, "sparse", 4, rows=6_000, precompute=70)
    index = Index.open(path)
    assert index.most_similar("1", topn=60).plan == "table"
    assert index.most_similar("1", offset=50).plan != "table"
    assert not missed(index, corners, ("offset 50",))


def test_one_huge_dimension_does_not_make_a_search_a_scan(usual, tmp_path):
    vectors = shaped("clustered", 30_000, 64, 5)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[:, 7] = 8 * vectors[:, 7] + 2
    assert build(vectors, tmp_path / "index", keys=names(len(vectors))).kind == "ivf"
    index = Index.open(tmp_path / "index")
    assert not any(index.most_similar(key).exact for key in names(50))
    for path in (tmp_path / "index", usual[0]):
        manifest = json.loads(next(path.glob("versions/*/manifest.json")).read_text())
        assert manifest["format_version"] == 2
        assert manifest["requires"] == ["rotation", "identity", "factors", "packed"]


def test_few_queries_of_validate_still_draw_on_many_keys(usual):
    from tonari_index.recall.validation import Validation

    validation = Validation(Index.open(usual[0]), seed=0)
    drawn = validation.draw(30)
    assert len(set(chain(*(case.positive for case in drawn["scattered-many"])))) > 1_000
    assert drawn.keys() == validation.info.recall.keys() > {"offset-500", "deep", "random-vector"}
    assert {len(case.exclude) / ROWS for case in drawn["deep"]} == {0.1, 0.3, 0.7}
    for name in ("offset-500", "deep", "random-vector"):
        measured = validation.measure(name, drawn[name])
        assert not measured.broken_pages
        assert measured.recall > 0.85
