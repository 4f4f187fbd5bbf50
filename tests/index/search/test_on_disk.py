"""The promise, where the rows stay on disk."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.index.search.shop import DOT_ORACLE, ORACLE
from tests.index.search.test_properties import (
    INPUT_KEYS,
    assert_keeps_promise,
    facts,
    force,
    queries,
)
from tests.samples import open_on_disk
from tonari_index import Index
from tonari_index.search import planner

ORACLES = {"dot": DOT_ORACLE, "table": ORACLE}


@pytest.mark.parametrize(
    ("plan", "engine"),
    [(it, "kernel") for it in ("exact", "sweep", "overfetch", "selector", "table")]
    + [("sweep", "faiss"), ("selector", "faiss")],
)
def test_each_plan_keeps_the_promise(indexes, monkeypatch, plan, engine):
    force("exact" if plan == "sweep" else plan, monkeypatch)
    monkeypatch.setattr(planner, "COST_PER_READ", 0 if plan == "exact" else 1e9)
    opened, plans = {it: open_on_disk(indexes / it, engine=engine) for it in ORACLES}, Counter()

    @settings(max_examples=100)
    @given(st.sampled_from(list(ORACLES)), st.booleans(), st.data())
    def check(name, ranked, data):
        query = data.draw(queries(ranked, ORACLES[name]))
        if plan == "table":
            one = [data.draw(st.sampled_from(INPUT_KEYS))]
            query = replace(query, positive=one, negative=None, user=None, boost=None)
        result = opened[name].most_similar(**vars(query))
        assert_keeps_promise(result, query, ORACLES[name])
        plans[result.plan] += 1

    check()
    # With the lists priced out, only a sweep gives an approximate page.
    assert (plans["overfetch"] + plans["selector"] if plan == "sweep" else plans[plan]) >= 5, plans


@pytest.mark.parametrize("name", ORACLES)
def test_exact_pages_are_those_in_memory_alone_or_in_a_batch(indexes, name):
    in_memory, on_disk = Index.open(indexes / name), open_on_disk(indexes / name)

    @settings(max_examples=8)
    @given(st.lists(queries(True, ORACLES[name]) | queries(), min_size=8, max_size=8))
    def check(drawn):
        batch = [replace(it, exact=True, with_attributes=True) for it in drawn]
        for query, result in zip(batch, on_disk.most_similar_batch(batch), strict=True):
            expected = in_memory.most_similar(**vars(query))
            assert result == expected == on_disk.most_similar(**vars(query))
            assert facts(result) == facts(expected)

    check()
