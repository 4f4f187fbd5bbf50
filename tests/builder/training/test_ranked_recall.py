"""Recall under groups, `best` and diversity, which no stop rule is fitted on, judged by NumPy."""

import numpy as np
import pandas as pd
import pytest

from harness.shapes import shaped
from tests.oracle import Oracle, keys_of
from tests.samples import build_approximate
from tonari_index import Index

LEAST = 0.94
ROWS, DIMENSIONS, QUERIES = 30_000, 64, 250


@pytest.fixture(scope="module", params=["clustered", "tight"])
def built(request, tmp_path_factory):
    unit, rng = shaped(request.param, ROWS, DIMENSIONS, 0), np.random.default_rng(1)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    # As real ones do, most of these groups follow the rows' directions.
    groups = {f"near-{it}": (unit @ unit[:it].T).argmax(axis=1) for it in (40, 600)}
    items = pd.DataFrame({"key": range(ROWS), "zipf": rng.zipf(1.3, ROWS) % 1_000, **groups})
    path = tmp_path_factory.mktemp("ranked") / "index"
    build_approximate(unit, path, row_keys=True, items=items)
    return Index.open(path), unit, items


def drawn(unit, count, related):
    """Related inputs come from a history that is excluded, and the others from anywhere."""
    rng = np.random.default_rng(2)
    for _ in range(QUERIES):
        seen = np.argsort(-unit @ unit[rng.integers(ROWS)])[: 250 * related]
        yield rng.choice(seen if related else ROWS, count, replace=False), seen


def assert_recall(judged):
    hits = [
        np.isin(list(map(int, keys_of(page))), truth) for page, truth in judged if not page.exact
    ]
    assert len(hits) > QUERIES / 5
    assert np.mean(hits) >= LEAST, np.mean(hits)


@pytest.mark.parametrize("related", [False, True])
@pytest.mark.parametrize(("count", "topn"), [(2, 10), (8, 10), (8, 50), (40, 10)])
def test_the_best_of_several_inputs(built, count, topn, related):
    index, unit, _ = built
    judged = []
    for inputs, seen in drawn(unit, count, related):
        scores = (unit @ unit[inputs].T).max(axis=1)
        scores[[*inputs, *seen]] = -np.inf
        page = index.most_similar(inputs, topn=topn, exclude=seen, strategy="best")
        judged.append((page, np.flatnonzero(scores >= np.sort(scores)[-topn] - 1e-6)))
    assert_recall(judged)


@pytest.mark.parametrize("places", [[0, 0], [0] * 5, [0, 1, 2], [0, 1, 2, 3, 4], [0, 5, 9] * 3])
def test_the_best_of_inputs_that_repeat_or_lie_together(built, places):
    index, unit, _ = built
    judged = []
    for [row], _ in drawn(unit, 1, False):
        inputs = np.argsort(-unit @ unit[row])[places]
        scores = (unit @ unit[inputs].T).max(axis=1)
        scores[inputs] = -np.inf
        judged.append((index.most_similar(inputs, strategy="best"), np.argsort(-scores)[:10]))
    assert_recall(judged)


@pytest.mark.parametrize(("count", "related"), [(1, False), (8, False), (8, True)])
@pytest.mark.parametrize(("name", "size"), [("near-40", 3), ("near-600", 1), ("zipf", 1)])
def test_a_cap_on_each_group(built, name, size, count, related):
    index, unit, items = built
    judged = []
    for inputs, seen in drawn(unit, count, related):
        order = np.argsort(-unit @ unit[inputs].sum(axis=0))[:5_000]
        ranked = items.iloc[order[~np.isin(order, [*inputs, *seen])]]
        page = index.most_similar(inputs, exclude=seen, group_by=name, group_size=size)
        judged.append((page, ranked.groupby(name).head(size).key[:10]))
    assert_recall(judged)


@pytest.mark.parametrize("diversity", [0.3, 0.7, 1.0])
def test_a_varied_page(built, diversity):
    index, unit, _ = built
    oracle, judged = Oracle(range(ROWS), unit), []
    for inputs, _ in drawn(unit, 8, False):
        scores = unit @ unit[inputs].sum(axis=0) / np.linalg.norm(unit[inputs].sum(axis=0))
        pool = [it for it in np.argsort(-scores)[:60] if it not in inputs]
        page = index.most_similar(inputs, diversity=diversity)
        judged.append((page, oracle._varied(pool, scores, diversity, 10)))
    assert_recall(judged)
