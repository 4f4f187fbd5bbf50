"""Sizes that end inside a register, a block or a bitmap's word: where a kernel reads too far."""

from dataclasses import replace
from itertools import product

import pandas as pd
import pytest

from tests.oracle import Oracle, keys_of
from tests.samples import build_uncalibrated, clustered, names
from tonari import Query
from tonari_builder.training import calibrate
from tonari_index import Index


@pytest.mark.parametrize(("rows", "dimensions"), [(1_025, 5), (1_087, 31), (1_153, 38), (961, 65)])
def test_the_last_rows_and_dimensions_are_read_rightly(tmp_path, monkeypatch, rows, dimensions):
    vectors, keys = clustered(rows, dimensions), names(rows)
    items = pd.DataFrame({"sold": range(rows)}, pd.Index(keys, name="key"))
    items.to_csv(path := tmp_path / "items.csv")
    options = {"keys": keys, "items": path, "metric": "dot", "precompute": 3}
    # A search that never stops reads every list to its end.
    monkeypatch.setattr(calibrate, "fit", lambda trial, *_: trial.engine.rule)
    build_uncalibrated(vectors := vectors / 8, tmp_path / "index", **options)
    # With so few dimensions, a search would soon give way to the scan.
    monkeypatch.setattr("tonari_index.search.planner.MAX_RESCORED", 100)
    index, plans = Index.open(tmp_path / "index"), set()
    oracle = Oracle(keys, vectors, items.to_dict("index"), metric="dot")
    queries = (
        Query([keys[-1]], topn=3),
        Query([vectors[-1]], topn=1),
        Query([vectors[-1]], topn=1, exclude=keys[:300]),
        Query([vectors[-2]], topn=1, restrict_vocab=rows - 1),
        Query([keys[0]], allow=keys[-70:]),
        Query([keys[-1]], topn=rows, exact=True),
    )
    for asked, metric, boost in product(queries, ("dot", "cosine"), (None, {"sold": 1e-3})):
        query = replace(asked, metric=metric, boost=boost)
        page, expected = index.most_similar(**vars(query)), oracle.page(query)
        found = [oracle.row[key] for key in keys_of(page)]
        assert len(set(found) & set(oracle.eligible(query))) == len(expected)
        assert [it for _, it in page] == pytest.approx(oracle.scores(query)[found], abs=1e-5)
        assert page[0][0] == expected[0][0]
        plans.add(page.plan)
    assert plans == {"table", "overfetch", "selector", "exact"}
