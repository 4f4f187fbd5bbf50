"""The short cuts that find many true pages at once change none of them."""

from functools import cache, partial
from unittest import mock

import numpy as np
import pytest

from tests.samples import clustered
from tonari import Query
from tonari_builder import build
from tonari_builder.paging import ROW_FILES, Paging
from tonari_builder.training import boosting, truth
from tonari_builder.training.drawing import Sampler
from tonari_builder.training.searching import TrialSearch
from tonari_index import Index
from tonari_index.format.files import Files
from tonari_index.format.units import NORMS, matrix_file, normalise
from tonari_index.native.panels import bytes_of
from tonari_index.search.planner import Planner
from tonari_index.search.terms.scorer import Scorer
from tonari_index.search.vectors import BYTES, read_vectors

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


def scores_of(case, vectors, numbers):
    """Gives every row's score in float64, or -inf where the query can never return the row."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = vectors if case.metric == "dot" else vectors / np.maximum(lengths, 1e-30)
    query = rows[case.positive].sum(0) - rows[case.negative].sum(0)
    query = query / (len(case.positive) + len(case.negative)) if query.any() else case.vector
    scores = rows @ (query if case.metric == "dot" else query / np.linalg.norm(query))
    scores += sum(it.weight * numbers(it.source) for it in case.boost)
    scores[[*case.positive, *case.negative, *np.flatnonzero(lengths == 0)]] = -np.inf
    return scores


@pytest.mark.parametrize(
    ("vectors", "metric", "in_bytes"),
    [
        (VECTORS, "cosine", False),
        (clustered(2_501, 61), "cosine", True),
        (clustered(2_500, 28), "dot", True),
        # Bytes cannot tell these rows apart.
        (clustered(2_500, 30) * 0.02 + 1, "cosine", False),
    ],
    ids=["copies", "bytes", "dot", "crowded"],
)
@pytest.mark.parametrize("on_disk", [frozenset(), ROW_FILES], ids=["in-memory", "paged"])
def test_each_workload_knows_its_true_page(tmp_path, vectors, metric, in_bytes, on_disk):
    unit, norms = normalise(vectors)
    np.save(tmp_path / matrix_file(False), unit)
    np.save(tmp_path / NORMS, norms)
    if vectors is not VECTORS:
        np.save(tmp_path / BYTES, bytes_of(unit))
    stored = read_vectors(files := Files(tmp_path, None, on_disk))
    oracle_for = partial(truth.TruePages, paging=Paging(tmp_path, files, 5) if on_disk else None)
    numbers = cache(partial(boosting.drawn_attribute, stored))
    trial = TrialSearch(Scorer(stored, numbers), metric, Planner(stored))
    live, users = np.flatnonzero(norms).astype(np.int32), {"user": unit[:40] + unit[40:80]}
    fresh = Sampler(live, users, np.random.default_rng(0), oracle_for).fresh(trial)
    with mock.patch.object(truth.kernel, "native", wraps=truth.kernel.native) as native:
        fresh.draw({"plain": 3, "region": 3, "history": 2})
    spent = {it.positive.item() for it in fresh.take("plain")}
    # A workload's later cases are drawn apart from its first.
    drawn = fresh.draw(dict.fromkeys(fresh.recipes, 12))
    assert native.multiply_bytes.called == (in_bytes and truth.kernel.SIMD_LEVEL > 0)
    assert not spent & {it.positive.item() for it in drawn["plain"]}
    for name, case in ((name, case) for name, cases in drawn.items() for case in cases):
        case = case._replace(exclude=np.asarray(case.exclude))
        scores = scores_of(case, vectors.astype(np.float64), numbers)
        if case.depth and not case.boost:
            assert len(set(case.exclude)) == case.depth, name
            nearest = scores >= np.sort(scores)[-case.depth] - 1e-6
            assert nearest[case.exclude].mean() > 0.97 or vectors is VECTORS, name
        left = np.setdiff1d(live if case.allow is None else case.allow, case.exclude)
        best = np.sort(scores[left][np.isfinite(scores[left])])[::-1][case.offset :][: case.topn]
        assert case.size == len(best), name
        assert not case.size or case.floor == pytest.approx(best[-1], rel=1e-5, abs=1e-5), name
