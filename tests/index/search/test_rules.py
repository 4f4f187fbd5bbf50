"""Recency, favoured values and pins, and the options that `recommend` sets, through every door."""

from dataclasses import replace

import pytest

from tests.index.search.shop import KEYS, ORACLE
from tests.oracle import assert_same_page, keys_of
from tonari import Client, InvalidQueryError, Query
from tonari._core.checked_query import check_query
from tonari._core.steps import run
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari_index import Index


@pytest.fixture
def backends(indexes, sharded, router):
    with Client(router("shop")) as client:
        each = [Index.open(indexes / "table"), Index.open(sharded / "shop"), client]
        yield [lambda query, it=it: run(it._backend.answer(MOST_SIMILAR, query)) for it in each]


@pytest.mark.parametrize(
    "inputs", [{}, {"positive": ["old-1", "k5", "gone"], "negative": [("k6", 0.01)]}]
)
def test_kept_inputs_are_the_positive_ones(backends, inputs):
    query = check_query(Query(**{"positive": "k1", "ignore_unknown": True} | inputs))
    if inputs:
        query = query._replace(allow=["k1", "k5", "k6", "k8"])
    for ask in backends:
        page = ask(query._replace(keep_inputs=True))
        if inputs:
            assert sorted(keys_of(page)) == ["k1", "k5", "k8"]
        else:
            assert page[0] == ("k1", pytest.approx(1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"exclude": KEYS[:300], "where": {"new": True}, "offset": 40, "explain": True},
        {"group_by": "stock", "group_size": 2, "topn": 30},
        {"diversity": 0.5},
    ],
)
def test_with_nothing_to_rank_by_the_page_is_in_source_order(backends, options):
    query = Query(boost={"stock": 0}, **options)
    for ask in backends:
        assert_same_page(ask(check_query(query)._replace(boost=())), ORACLE.page(query))
    with pytest.raises(InvalidQueryError, match="no input"):
        check_query(replace(query, boost=None))
