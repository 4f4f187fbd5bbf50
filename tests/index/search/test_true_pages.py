"""The short cuts that find many true pages at once change none of them."""

import numpy as np
import pytest

from tonari import Query
from tonari_builder import build
from tonari_builder.training.drawing import Sampler
from tonari_builder.training.searching import TrialSearch
from tonari_index import Index
from tonari_index.search.planner import Planner

RNG = np.random.default_rng(0)
# Copies tie across the end of a page, and rows of zeros outscore half of the others.
VECTORS = np.concatenate([np.tile(RNG.normal(size=(1_000, 8)), (3, 1)), np.zeros((500, 8))])
UNIT = VECTORS[:3_000] / np.linalg.norm(VECTORS[:3_000], axis=1, keepdims=True)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    path = tmp_path_factory.mktemp("true_pages") / "index"
    build(VECTORS, path, keys=[str(row) for row in range(len(VECTORS))], recall=1)
    return Index.open(path)


@pytest.mark.parametrize("topn", [1_000, 1_001, 1_700, 3_400])
@pytest.mark.parametrize("limit", [2_500, len(VECTORS)])
def test_long_pages_in_a_batch(index, topn, limit):
    queries = []
    for row in range(6):
        nearest = np.argsort(-UNIT @ UNIT[row])[: 40 * row]
        queries.append(Query(row, topn=topn, exclude=nearest, restrict_vocab=limit, exact=True))
    for query, page in zip(queries, index.most_similar_batch(queries), strict=True):
        left = np.setdiff1d(np.arange(len(UNIT))[:limit], [query.positive, *query.exclude])
        best = np.sort(UNIT[left] @ UNIT[query.positive])[::-1][:topn]
        assert [score for _, score in page] == pytest.approx(best, abs=1e-5)
        assert page == index.most_similar(**vars(query))


def test_each_workload_knows_its_true_page(index):
    live = np.arange(len(UNIT), dtype=np.int32)
    scorer = index._backend.snapshot.segments[0].scorer
    trial = TrialSearch(scorer, "cosine", Planner(scorer.vectors))
    drawn = Sampler(live, {}, np.random.default_rng(0)).fresh(trial)
    for name, cases in drawn.items():
        for case in cases[:20]:
            query = UNIT[case.positive].sum(0) - UNIT[case.negative].sum(0)
            query = query if case.vector is None else case.vector
            left = live if case.allow is None else np.intersect1d(live, case.allow)
            left = np.setdiff1d(left, [*case.positive, *case.negative, *case.exclude])
            best = np.sort(UNIT[left] @ query / np.linalg.norm(query))[::-1][case.offset :][
                : case.topn
            ]
            assert (case.size, case.floor) == pytest.approx((len(best), best[-1]), abs=1e-5), name
