"""Recall where options meet: page size, kind, depth, filter, metric, boost and offset."""

import json
from dataclasses import asdict, replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

from harness.combinations import Combinations, below
from harness.shapes import equal_clusters, shaped, uneven_clusters
from tests.samples import build_approximate
from tonari_builder import build
from tonari_builder.training import judging
from tonari_index import Index
from tonari_index.recall.validation import Validation
from tonari_index.search.engines.engine import Engine

LEAST = 0.94
PLAIN = {"filter": ["none"], "boost": [False], "offset": [False]}


def built(path, vectors, users=None):
    drawn = Combinations(vectors.astype(np.float32), users)
    build_approximate(drawn.vectors, path, **drawn.build_options())
    return Index.open(path), drawn


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    path = tmp_path_factory.mktemp("tight") / "index"
    vectors = equal_clusters(np.random.default_rng(0), 40_000, 64, 133, 0.7).astype(np.float32)
    drawn = Combinations(vectors)
    build(vectors, path, **drawn.build_options())
    return path, drawn


@pytest.mark.parametrize("page", ["1-1", "10-10", "20-20", "50-50", "100-100", "300-300"])
@pytest.mark.parametrize("narrowed", [{"depth": [1_000]}, {"depth": [0], "filter": ["regions"]}])
def test_a_page_of_any_size_is_found_past_the_querys_own_cluster(tight, page, narrowed):
    path, drawn = tight
    measured = drawn.measure(Index.open(path), 600, **PLAIN | narrowed, page=[page], kind=["key"])
    assert measured.scanned.mean() < 0.5
    assert measured.recall.mean() >= LEAST


def test_a_filter_that_passes_whole_clusters_keeps_recall_for_keys_outside_it(tmp_path):
    rng = np.random.default_rng(5)
    vectors, clusters = uneven_clusters(rng, 40_000, 64, 400)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    items = pd.DataFrame({"key": range(len(vectors)), "category": clusters % 20})
    build(vectors.astype(np.float32), tmp_path / "index", row_keys=True, items=items)
    index = Index.open(tmp_path / "index")
    for categories, topn in product((range(3), range(6), range(3, 10)), (1, 10, 30)):
        passes = items.category.isin(categories).to_numpy()
        rows, where = rng.choice(np.flatnonzero(~passes), 500), {"category": [*categories]}
        floors = np.partition(vectors[rows] @ vectors[passes].T, -topn)[:, -topn] - 1e-6
        pages = [index.most_similar(int(row), topn=topn, where=where) for row in rows]
        hits = [[it >= at for _, it in page] for page, at in zip(pages, floors, strict=True)]
        assert sum(page.exact for page in pages) < len(pages) / 2
        assert np.mean(hits) >= LEAST, (categories, topn)


def test_a_remote_query_keeps_its_recall_under_exclusions(tmp_path):
    vectors = equal_clusters(np.random.default_rng(0), 30_000, 96, 1_000, 0.5)
    index, drawn = built(tmp_path / "index", vectors)
    remote = {"kind": ["random", "opposite"], "depth": [300, 600, 1_000], "page": ["10-10"]}
    measured = drawn.measure(index, 1_200, **PLAIN, **remote)
    assert measured.scanned.mean() < 0.5
    assert measured.recall.mean() >= LEAST


@pytest.mark.parametrize(("seed", "shape"), [(0, "tight"), (1, "loose")])
def test_recall_holds_for_users_under_both_metrics(tmp_path, shape, seed):
    rng = np.random.default_rng(seed)
    vectors = shaped(shape, 20_000, 48, seed) * rng.lognormal(0, 0.1, (20_000, 1))
    users = vectors[rng.integers(len(vectors), size=(1_000, 2))].mean(axis=1).astype(np.float32)
    index, drawn = built(tmp_path / "index", vectors, users)
    assert not below(drawn.measure(index, 1_500), LEAST)
    assert not below(drawn.measure(index, 600, kind=["user"]), LEAST)


def test_validate_draws_the_options_together_and_sees_a_search_that_misses(tight, monkeypatch):
    validation = Validation(Index.open(tight[0]), seed=0)
    drawn = validation.draw(100)
    cases = drawn["mixed-100"] + drawn["mixed-boosted"]
    assert any(it.topn > 10 and it.offset and len(it.exclude) >= 1_000 for it in cases)
    assert any(it.topn > 10 and it.allow is not None and it.boost for it in cases)
    for name in map("-".join, product(("mixed", "remote"), ("10", "100", "1000", "boosted"))):
        assert validation.measure(name, drawn[name]).passed, name
    # So hasty a search is right only while a page lies within its query's own cluster.
    opened = Engine.__init__

    def hasty(engine, lists, target, rule):
        opened(engine, lists, target, replace(rule, tolerance=9, late_per_miss=99))

    monkeypatch.setattr(Engine, "__init__", hasty)
    validation = Validation(Index.open(tight[0]), seed=0)
    passed = {it: validation.measure(it, drawn[it]).passed for it in ("top-100", "mixed-100")}
    assert passed == {"top-100": True, "mixed-100": False}


def test_the_builder_tightens_a_search_that_misses_only_where_options_meet(tmp_path, monkeypatch):
    measure, rules = judging.measure, []

    def missing_at_first(trial, fresh, names, *more, **options):
        rules.extend([trial.engine.rule] * ("mixed-100" in names))
        is_first = "mixed-100" in names and len(rules) == 1
        found = measure(trial, fresh, names, *more, **options)
        return found | ({"mixed-100": 0.9} if is_first else {})

    monkeypatch.setattr(judging, "measure", missing_at_first)
    index, _ = built(tmp_path / "index", shaped("tight", 4_000, 16, 0))
    manifest = json.loads(next(tmp_path.glob("index/versions/*/manifest.json")).read_text())
    first, last = rules
    assert manifest["stop_rule"] == asdict(last)
    assert last.tolerance < first.tolerance or last.margin > first.margin
    assert index.info().recall["mixed-100"] >= LEAST
