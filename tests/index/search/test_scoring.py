"""Inner product, users, boosts, reasons and distinct pages, in every way of reaching an index."""

import math
import pickle

import numpy as np
import pytest

from tests.index.search.shop import DOT_ORACLE, FACTORS, ITEMS, KEYS, ORACLE, USERS, ZEROS
from tests.oracle import assert_same_page, keys_of
from tonari import InvalidQueryError, Query, UnknownKeyError
from tonari._core.checked_query import check
from tonari._core.cost import IndexSize

BOOST = {"price": {"log": 0.05}, "new": 0.1}


def test_a_user_gets_the_highest_inner_products(dot):
    scores = FACTORS.astype(np.float64) @ USERS["17850"]
    best = [(KEYS[row], scores[row]) for row in np.argsort(-scores, kind="stable")[:15]]
    assert_same_page(dot.most_similar(user=17850, exclude=best[:5], exact=True), best[5:])
    assert (dot.info().metric, dot.info().users) == ("dot", len(USERS) + 1)


def test_users_have_keys_of_their_own(dot):
    assert keys_of(dot.most_similar(user="k1", allow=["k1", "u1"])) == ["k1"]
    assert dot.resolve(["u1"]) == [None]


@pytest.mark.parametrize(
    "query",
    [
        Query(["old-1"]),
        Query(["k1"], metric="cosine"),
        Query([("k1", 3), FACTORS[9]], ["k2"], user=("u3", 0.5), explain=True),
        Query(["k1"], user="u3", metric="cosine", boost=BOOST, min_score=0.3),
        Query([("old-1", 1.2), ("k2", 0.9)], ["k3"], strategy="best", user="u3", explain=True),
        Query([("k1", 2), ("k2", 0.1)], strategy="best", allow=KEYS[:9], metric="cosine"),
        Query(user="u3", boost=BOOST, explain=True, group_by="brand", offset=3, diversity=0.3),
        Query(boost={"stock": -1, "new": 2}, where={"brand": "b1"}),
        Query(["k1"], boost={"stock": 1e6}),
    ],
    ids=range(9),
)
def test_a_page_is_the_oracles(dot, query):
    result = dot.most_similar(**vars(query) | {"exact": True})
    assert_same_page(result, DOT_ORACLE.page(query))
    rows = [DOT_ORACLE.row[key] for key in keys_of(result)]
    assert result.similarities == pytest.approx(DOT_ORACLE.similarities(query)[rows], abs=1e-5)
    assert result.because == [DOT_ORACLE.because(query, key) for key, _ in result if query.explain]


def test_a_cosine_index_answers_by_dot_too(shop):
    result = shop.most_similar("k1", metric="dot")
    assert_same_page(result, ORACLE.page(Query(["k1"], metric="dot")))
    assert (result.exact, shop.info().metric, shop.info().users) == (True, "cosine", 0)


def test_gensims_other_methods_mean_cosine(dot):
    assert dot.similarity("k1", "k2") == pytest.approx(ORACLE.unit[1] @ ORACLE.unit[2], abs=1e-6)
    assert dot.rank("k1", ORACLE.page(Query(["k1"]))[4][0]) == 5
    assert dot.similar_by_key("k1") == dot.most_similar("k1")
    np.testing.assert_allclose(dot.get_vector("k1"), FACTORS[1], rtol=1e-6)


def test_with_no_known_input_the_boost_alone_ranks(dot):
    dearest = sorted(
        set(KEYS) - set(ZEROS), key=lambda it: (-ITEMS[it].get("price", 0), KEYS.index(it))
    )
    for inputs, unknown in [
        ({}, []),
        ({"positive": "soon"}, ["soon"]),
        ({"user": "new"}, ["new"]),
        ({"user": "unseen", "strategy": "best", "explain": True}, ["unseen"]),
    ]:
        result = dot.most_similar(**inputs, boost={"price": 2}, ignore_unknown=True)
        assert result == [(key, 2 * ITEMS[key]["price"]) for key in dearest[:10]]
        assert (result.unknown, result.similarities) == (unknown, [0] * 10)
    assert len(dot.most_similar(boost={"new": 1}, topn=len(KEYS))) == len(dearest)


def test_similarities_and_reasons_follow_their_pairs(dot):
    page = dot.most_similar(["k1", "k2"], boost=BOOST, explain=True, strategy="best")
    own = dict(zip(page, zip(page.similarities, page.because, strict=True), strict=True))
    assert set(page.because) == {"k1", "k2"}
    page.sort()
    for other in (page[3:7], pickle.loads(pickle.dumps(page)), page[:2] + page[5:]):
        assert list(zip(other.similarities, other.because, strict=True)) == [
            own[it] for it in other
        ]
    assert list(page.to_pandas()) == ["key", "score", "similarity", "because"]


def test_a_cold_start_is_charged_as_a_scan():
    size = IndexSize(10**6, 64, flat=False)
    cold, warm = (check(it, None, 10, {"boost": BOOST}).cost(size).work for it in (None, "k1"))
    assert warm < size.rows / 10 < size.rows < cold


def test_distinct_pages_share_no_item(dot):
    queries = [Query(["k1"], topn=4, exact=True), Query(["none"]), Query(["k1"], exact=True)]
    queries += [Query(boost={"price": 1}, topn=1)] * 140
    first, error, second, *rest = dot.most_similar_batch(
        queries, distinct=True, return_exceptions=True
    )
    assert_same_page(first + second, DOT_ORACLE.page(Query(["k1"], topn=14)))
    assert isinstance(error, UnknownKeyError)
    others = Query(boost={"price": 1}, topn=140, exclude=keys_of(first + second))
    assert_same_page([pair for (pair,) in rest], DOT_ORACLE.page(others))


def test_bad_input_gets_its_cause(dot, shop):
    for options, message in [
        ({"boost": {"brand": 1}}, "'brand' is of type text"),
        ({"boost": {"tags": {"log": 0}}}, "'tags' is of type tags"),
        ({"boost": {"prize": 1}}, "no attribute 'prize'. The attributes are"),
        ({"boost": {"price": math.inf}}, "weight of 'price' in boost must be a finite number"),
        ({"boost": {"price": {"log": math.nan}}}, "must be a finite number"),
        ({"boost": {"price": {"sqrt": 1}}}, "It takes a weight"),
        ({"boost": {"price": 1e300}}, "past float32's range"),
        ({"boost": "price"}, "must be a mapping"),
        ({"metric": "l2"}, 'must be "cosine", "dot" or "euclidean"'),
        ({"user": ("u1", math.nan)}, "must be a finite number"),
        ({"positive": [("k1", 0)], "strategy": "best"}, "must be above 0"),
        ({"positive": None, "boost": BOOST, "min_score": 0}, "needs an input"),
        ({"positive": None}, "no input"),
    ]:
        with pytest.raises(InvalidQueryError, match=message):
            dot.most_similar(**{"positive": "k1"} | options)
    with pytest.raises(InvalidQueryError, match="Build it with --users"):
        shop.most_similar(user="u1", ignore_unknown=True)
    for user, message in (("k2", "User 'k2' is not in"), ("unseen", "has a vector of zeros")):
        with pytest.raises(UnknownKeyError, match=message):
            dot.most_similar("k1", user=user, boost=BOOST)
        with pytest.raises(UnknownKeyError, match=f"{message}.* No input is left"):
            dot.most_similar(user=user, ignore_unknown=True)
