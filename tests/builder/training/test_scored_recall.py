"""Recall by inner product and under boosts, judged by plain NumPy."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests.samples import build_approximate, clustered, names, open_by
from tonari_builder.training import boosting
from tonari_index import Index
from tonari_index.native import panels
from tonari_index.recall.validation import Validation

ROWS, QUERIES = 12_000, {"kernel": 150, "faiss": 30}
RNG, KEYS = np.random.default_rng(0), np.array(names(ROWS))
VECTORS = clustered(ROWS, 32, spread=1.2) * RNG.lognormal(-2, 0.3, (ROWS, 1)).astype("f4")
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
# They lie nowhere near the items.
USERS = (RNG.normal(size=(1_000, 32)) * 0.1 + RNG.normal(size=32) * 0.05).astype("f4")
ITEMS = pd.DataFrame(
    {
        "key": KEYS,
        "sales": RNG.pareto(1.5, ROWS),
        "promoted": RNG.random(ROWS) < 0.01,
        "by_region": RNG.random(30)[np.argmax(UNIT @ UNIT[:30].T, axis=1)],
    }
)
AGES, KINDS = RNG.integers(1_000, size=ROWS), RNG.choice(3, ROWS, p=[0.002, 0.04, 0.958])
ITEMS["added"] = (np.datetime64("2026-01-01") - AGES).astype(str)
ITEMS["kind"] = np.array(["rare", "some", "most"])[KINDS]


@pytest.fixture(scope="module", autouse=True)
def _by_the_lists():
    """The longest rows would settle most of these pages exactly."""
    with mock.patch.object(panels, "MIN_FALL", np.inf):
        yield


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    ITEMS.to_parquet(folder / "items.parquet")
    users = {"users": USERS, "user_keys": range(len(USERS)), "sample_queries": USERS[:200] * 3}
    options = {"keys": KEYS, "items": folder / "items.parquet", "metric": "dot"}
    build_approximate(VECTORS, folder / "index", **options, **users)
    return folder / "index"


@pytest.fixture(scope="module", params=QUERIES)
def index(request, built):
    return open_by(built, request.param)


def recall(index, metric, bonus=0, depth=0, **options):
    """Of users and of keys in turn, with the `depth` best excluded."""
    rows, hits, searched = VECTORS if metric == "dot" else UNIT, [], []
    for at in range(QUERIES[index.info().engine]):
        user = USERS[at] if metric == "dot" else USERS[at] / np.linalg.norm(USERS[at])
        scores = (rows @ (rows[at] if at % 2 else user)).astype(np.float64) + bonus
        scores[at] = -np.inf if at % 2 else scores[at]
        last = depth + options.get("offset", 0) + 10
        best = np.argpartition(-scores, last)[:last]
        best = best[np.argsort(-scores[best])]
        asker = {"positive": KEYS[at]} if at % 2 else {"user": at}
        page = index.most_similar(**asker, metric=metric, exclude=KEYS[best[:depth]], **options)
        assert len(page) == 10
        hits += [scores[int(key[1:])] >= scores[best[-1]] - 1e-6 for key, _ in page]
        searched.append(not page.exact)
    # A scan would pass whatever the lists did.
    assert np.mean(searched) > 0.5 or index.info().engine == "faiss"
    return np.mean(hits)


@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_recall_holds_under_each_metric(index, metric):
    assert min(recall(index, metric, depth=it) for it in (0, 100)) >= 0.94


@pytest.mark.parametrize("metric", ["dot", "cosine"])
@pytest.mark.parametrize("name", ["sales", "promoted", "by_region"])
def test_recall_holds_from_a_negligible_boost_to_a_dominant_one(index, metric, name):
    for weight in (1e-5, 0.02, 0.3, 100, -0.3, -100):
        bonus = weight * ITEMS[name].to_numpy(float)
        assert recall(index, metric, bonus, boost={name: weight}) >= 0.94, weight


@pytest.mark.parametrize("metric", ["dot", "cosine"])
@pytest.mark.parametrize("weight", [0.03, 0.2, 100, -0.3])
def test_recall_holds_under_recency_and_favoured_values(built, metric, weight):
    index = Index.open(built)
    for boost, bonus in (
        ({"added": {"recent": weight, "half_life": "7d"}}, 0.5 ** (AGES / 7)),
        ({"kind": {"values": {"rare": weight}}}, KINDS == 0),
        ({"kind": {"values": {"some": weight}}}, KINDS == 1),
    ):
        found = recall(index, metric, weight * bonus, 10, boost=boost, now="2026-01-01")
        assert found >= 0.94, boost


def test_recall_holds_for_a_boost_with_filters_and_an_offset(index):
    bonus, boost = 0.1 * np.log1p(ITEMS.sales.to_numpy()), {"sales": {"log": 0.1}}
    near = np.where(ITEMS.by_region < 0.5, bonus, -np.inf)
    assert recall(index, "dot", near, 30, boost=boost, where={"by_region": {"lt": 0.5}}) >= 0.94
    assert recall(index, "dot", bonus, boost=boost, offset=20) >= 0.94


def test_validate_and_the_builder_measure_users_boosts_and_both_metrics(built):
    validation = Validation(Index.open(built), seed=1)
    drawn = validation.draw(60)
    for name in ("user", "boosted", "user-boosted", "plain", "user (cosine)", "boosted (cosine)"):
        measured = validation.measure(name, drawn[name])
        assert (measured.passed, measured.plans.get("exact", 0) < 30) == (True, True), name
    assert all(case.boost and case.size == 10 for case in drawn["boosted"])
    stored = validation.info.recall
    assert min(stored[it] for it in ("user", "vector", "boosted", "plain (cosine)")) >= 0.945


def test_where_no_strictness_holds_a_boosted_query_is_a_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(boosting, "STRICTNESSES", (0.02,))
    ITEMS[:4_000].to_parquet(items := tmp_path / "items.parquet")
    build_approximate(VECTORS[:4_000], tmp_path / "index", keys=KEYS[:4_000], items=items)
    index = Index.open(tmp_path / "index")
    plans = [index.most_similar("k1", boost=it).plan for it in (None, {"sales": 0.1})]
    assert plans == ["overfetch", "exact"]
