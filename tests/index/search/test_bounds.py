"""The exact searches that rule rows out by a bound give the very pages of a plain scan."""

from collections import Counter

import numpy as np
import pytest

from tests.oracle import keys_of
from tests.samples import clustered, names
from tonari import Query
from tonari._core.checked_query import check_query
from tonari_builder import build
from tonari_builder.training import rounding
from tonari_index import Index
from tonari_index.native.kernel import Resolved
from tonari_index.search import searcher as scans
from tonari_index.search.metrics import METRICS
from tonari_index.search.vectors import BYTES

ROWS = 2_111
KEYS = names(ROWS)


def crowded(rng, dimensions):
    """Closer together than 8 bits can tell, with copies and rows of zeros."""
    rows = rng.standard_normal(dimensions) + 2e-3 * rng.standard_normal((ROWS, dimensions))
    rows[rng.choice(ROWS, 300)], rows[::97] = rows[1], 0
    return rows


def rounded_down(rng, dimensions):
    """Every value but the first lies just short of half a step, which is the worst rounding."""
    rows = rng.integers(3, size=(ROWS, dimensions)) + rng.choice([0.499, -0.499], (ROWS, 1))
    rows[:, 0] = 127
    return rows


def spread(rng, dimensions):
    return clustered(ROWS, dimensions)


@pytest.fixture(
    scope="module",
    params=[(crowded, 28), (crowded, 61), (rounded_down, 29), (rounded_down, 64), (spread, 3)],
    ids=lambda it: f"{it[0].__name__}-{it[1]}",
)
def pair(request, tmp_path_factory):
    """The vectors, a flat index of them, and one that has no bytes and no short cuts."""
    (shape, dimensions), rng = request.param, np.random.default_rng(0)
    rows = shape(rng, dimensions)
    lengths = rng.choice(rng.pareto(1.5, 200) + 0.01, (ROWS, 1))
    rows = (rows * lengths / np.abs(rows).max()).astype(np.float32)
    folder = tmp_path_factory.mktemp("bounds")
    build(rows, folder / "plain", keys=KEYS, recall=1)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(rounding, "MIN_DIMENSIONS", 0)
        monkeypatch.setattr(rounding, "MIN_VALUES", 0)
        build(rows, folder / "bounded", keys=KEYS, recall=1, metric="dot")
    assert [len(list(it.rglob(BYTES))) for it in sorted(folder.iterdir())] == [1, 0]
    return rows, Index.open(folder / "bounded"), Index.open(folder / "plain", engine="faiss")


def drawn(rows, rng):
    vector = [rows[1 + rng.integers(90)], np.ones(rows.shape[1]), rng.normal(size=rows.shape[1])]
    vector = vector[rng.integers(3)]
    nearest = [KEYS[row] for row in np.argsort(-rows @ vector)]
    filters = [{}, {"exclude": nearest[:30]}, {"exclude": nearest[:300]}, {"allow": KEYS[::3]}]
    filters.append({"restrict_vocab": ROWS - 70})
    return Query([vector], topn=int(rng.choice([1, 10, 40])), **filters[rng.integers(5)])


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_bytes_and_lengths_change_no_page(pair, metric):
    (rows, bounded, plain), rng, settled = pair, np.random.default_rng(1), Counter()
    searcher = bounded._backend.snapshot.searcher(METRICS[metric])
    for _ in range(150):
        options = vars(drawn(rows, rng)) | {"metric": metric}
        assert bounded.most_similar(**options) == plain.most_similar(**options)
        # With no lists and no scan, only the longest rows can give a page.
        settled[not searcher.find(check_query(Query(**options)), Resolved(max_scanned=0))[0]] += 1
    assert settled[True] >= 10 if metric == "dot" else not settled[True]


def test_the_longest_rows_give_numpys_page(pair):
    rows, bounded, _ = pair
    for row in range(1, 90):
        scores = rows.astype(np.float64) @ rows[row]
        found = [KEYS.index(key) for key in keys_of(bounded.most_similar(rows[row]))]
        np.testing.assert_allclose(scores[found], np.sort(scores)[:-11:-1], 1e-5)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("topn", [10, 1_000, 1_500, ROWS])
def test_a_product_in_parts_changes_no_page(pair, monkeypatch, metric, topn):
    (rows, bounded, plain), rng = pair, np.random.default_rng(2)
    monkeypatch.setattr(scans, "PRODUCT_BYTES", 20_000)
    options = {"metric": metric, "topn": topn, "exact": True}
    batch = [Query(**vars(drawn(rows, rng)) | options) for _ in range(12)]
    assert bounded.most_similar_batch(batch) == [plain.most_similar(**vars(it)) for it in batch]
