"""The table that the builder adds unasked, where a query for one key would miss it."""

import numpy as np
import pytest

from tests.oracle import keys_of
from tests.samples import build_approximate, build_uncalibrated, clustered, names
from tonari_builder import BuildError
from tonari_builder.training import precompute, tuning
from tonari_index import Index

VECTORS, KEYS = clustered(3_000, 32), names(3_000)


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(tuning, "MIN_VALUES_FOR_TABLE", 0)
    monkeypatch.setattr(tuning, "MAX_TABLE_COST", np.inf)


def test_it_keeps_the_recall_down_to_its_last_entries(tmp_path):
    assert build_approximate(VECTORS, tmp_path, keys=KEYS).precomputed == 16
    index, unit = Index.open(tmp_path), VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    hits = []
    for row in range(0, len(KEYS), 7):
        nearest = [KEYS[it] for it in np.argsort(-unit @ unit[row])[1:17]]
        page = index.most_similar(KEYS[row], exclude=nearest[:6])
        assert page.plan == "table"
        hits += [it in nearest[6:] for it in keys_of(page)]
    assert np.mean(hits) >= 0.95


def test_there_is_none_where_it_costs_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_TABLE_COST", 0)
    assert build_uncalibrated(VECTORS, tmp_path / "own", keys=KEYS).precomputed == 0
    assert build_uncalibrated(VECTORS, tmp_path / "asked", keys=KEYS, precompute=5).precomputed == 5


def test_there_is_none_where_the_longest_rows_settle_the_pages(tmp_path):
    lengths = np.random.default_rng(0).pareto(1, (len(KEYS), 1)).astype(np.float32) + 0.01
    info = build_uncalibrated(VECTORS * lengths, tmp_path, keys=KEYS, metric="dot")
    assert info.precomputed == 0
    assert Index.open(tmp_path).most_similar("k1").exact


def test_one_that_loses_recall_is_dropped_or_refused(tmp_path, monkeypatch):
    def spoilt(order, asked, strictness, real=precompute.TableFiller.search):
        rows, scores = real(order, asked, strictness)
        # Each key loses its four nearest, and its entries end early.
        rows[:, :4] = -1
        return np.roll(rows, -4, axis=1), np.roll(scores, -4, axis=1)

    monkeypatch.setattr(precompute.TableFiller, "search", spoilt)
    assert build_approximate(VECTORS, tmp_path / "own", keys=KEYS).precomputed == 0
    assert not list(tmp_path.rglob("table.*"))
    with pytest.raises(BuildError, match="With the precomputed table, recall fell"):
        build_approximate(VECTORS, tmp_path / "asked", keys=KEYS, precompute=16)
