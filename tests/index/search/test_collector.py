"""The collector orders pages of any length, however their scores are spread."""

from collections import Counter

import numpy as np
import pytest

from tonari._core.checked_query import CheckedQuery
from tonari_index.native import kernel
from tonari_index.search.vectors import Vectors

SPREADS = {
    "normal": lambda rng, count: rng.normal(size=count),
    "rising": lambda rng, count: np.arange(count) / 7,
    "all tied": lambda rng, count: np.full(count, -0.5),
    "few values": lambda rng, count: rng.integers(-2, 3, count) / 3,
    "big bonuses": lambda rng, count: 1e9 * rng.integers(3, size=count) + rng.random(count),
    "last bits": lambda rng, count: 1 + rng.integers(99, size=count) * 2.0**-52,
    "every size": lambda rng, count: rng.normal(size=count) * 10.0 ** rng.integers(-99, 38, count),
}


@pytest.mark.parametrize("cap", [None, 3])
@pytest.mark.parametrize("spread", SPREADS)
def test_a_page_is_the_start_of_a_stable_sort(spread, cap):
    rng, count = np.random.default_rng(0), 6_000
    scores, groups = SPREADS[spread](rng, count), rng.integers(-1, 700, count)
    order, seen = [], Counter()
    for row in np.argsort(-scores, kind="stable").tolist():
        seen[groups[row]] += 1
        if not cap or groups[row] == -1 or seen[groups[row]] <= cap:
            order.append(row)
    for topn in (1, 10, 24, 25, 100, 257, 1_000, 2_500, count, count + 1):
        query = CheckedQuery([], [], topn, group_size=cap or 1)
        metric = kernel.native.metric_named("cosine")
        rows = kernel.native.merge(query, scores, groups if cap else None, metric, None)[2]
        assert np.frombuffer(rows, np.int32).tolist() == order[:topn]


@pytest.mark.parametrize("dimensions", [1, 3, 16, 23, 100, 131, 768])
def test_a_row_scores_the_same_alone_as_among_others(dimensions):
    rng = np.random.default_rng(0)
    unit = rng.normal(size=(40, dimensions)).astype(np.float32)
    vectors, rows = Vectors(unit, np.ones(40)), rng.permutation(40).astype(np.int32)
    alone = [vectors.score(unit[0], rows[at : at + 1])[0] for at in range(40)]
    assert alone == pytest.approx(unit[rows] @ unit[0], abs=1e-3)
    for count in range(41):
        assert vectors.score(unit[0], rows[:count]).tolist() == alone[:count]
