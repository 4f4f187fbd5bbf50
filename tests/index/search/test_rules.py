"""Recency, favoured values and pins, and the options that `recommend` sets, through every door."""

import math
import time
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests.index.search.shop import ITEMS, KEYS, ORACLE, ZEROS
from tests.index.search.test_properties import assert_keeps_promise, force
from tests.oracle import Oracle, assert_same_page, keys_of
from tests.samples import build_uncalibrated, clustered, names, open_on_disk
from tonari import Client, InvalidQueryError, LimitError, Query
from tonari._core.checked_query import check_query
from tonari._core.steps import run
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari_builder import build
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.changes import compactor
from tonari_index.native.kernel import Listing
from tonari_index.search.metrics import COSINE
from tonari_index.search.terms.scorer import Scorer
from tonari_index.search.vectors import Vectors

BOOST = {
    "added": {"recent": 0.2, "half_life": "36h"},
    "brand": {"values": {"b1": 0.2, "b2": -0.3, "none": 1}},
    "tags": {"values": {"gift": 0.1, "red": 0.05}},
}
NOW = "2026-01-04T12:00:00+09:00"


def test_every_door_takes_the_rules(reach):
    index = reach("shop")
    passed_over = {"unknown": 1, "k3": 2, "k4": 4, ZEROS[0]: 5, "old-1": 7}
    pin = passed_over | {"k1": 3, "k2": 6, "くまもん": 12, "k8": 40}
    options = {"exclude": ["k4"], "explain": True, "with_attributes": ["brand"], "exact": True}
    query = Query(["k3"], topn=12, boost=BOOST, now=NOW, pin=pin, **options)
    page = index.most_similar(**vars(query))
    assert_keeps_promise(page, query)
    assert [page[at][0] for at in (2, 5, 11)] == ["k1", "k2", "くまモン"]
    assert page.attributes == [{"brand": ITEMS[key].get("brand")} for key, _ in page]
    first, second = index.most_similar_batch([query, query], distinct=True)
    assert first == page
    assert_keeps_promise(second, replace(query, exclude=["k4", *keys_of(page)]))
    assert index.recommend(topn=3, pin={"old-2": 2})[1][0] == "k2"


@pytest.fixture
def both(indexes, sharded):
    return Index.open(indexes / "shop"), Index.open(sharded / "shop")


@pytest.mark.parametrize(
    "options",
    [{}, {"diversity": 0.6}, {"group_by": "brand"}, {"allow": KEYS[:15]}, {"min_score": 0.3}],
)
def test_pages_with_pins_continue_one_ranking(both, options):
    near = keys_of(ORACLE.page(Query(["k3"], topn=3)))
    pin = {near[0]: 9, near[2]: 1, "k9": 5, "k10": 6, "k11": 20, "k12": 10**9}
    query = Query(["k3"], topn=25, pin=pin, exact=True, **options)
    for index in both:
        asked = [replace(query, topn=5, offset=it) for it in range(0, 25, 5)]
        pages = index.most_similar_batch(asked)
        assert_same_page([it for page in pages for it in page], ORACLE.page(query))


def test_cosmul_takes_pins(both):
    for index in both:
        every = index.most_similar_cosmul(["k1", "k2"], ["k3"], topn=2_000)
        page = index.most_similar_cosmul(["k1", "k2"], ["k3"], topn=3, pin={every[50][0]: 2})
        assert page == [every[0], every[50], every[1]]


def test_a_page_that_fetches_its_attributes_later_keeps_its_pins(both):
    options = {"topn": 1_100, "pin": {"k9": 2}, "with_attributes": ["brand"], "exact": True}
    whole, sharded = (it.most_similar("k3", **options) for it in both)
    assert (whole, whole.attributes) == (sharded, sharded.attributes)


def flat(path, dates, **more):
    items = pd.DataFrame({"key": names(len(dates)), "added": dates, **more})
    build(clustered(len(dates), 4), path, keys=names(len(dates)), items=items)
    return Index.open(path)


def test_ages_are_exact_from_microseconds_to_millennia(tmp_path):
    dates = ["9999-12-31", "2026-01-01T08:59:59.999999+09:00", "2025-12-31 23:50", "0001-01-01"]
    index = flat(tmp_path, [*dates, "unknown", None])

    def bonuses(half_life, now=date(2026, 1, 1)):
        page = index.most_similar(boost={"added": {"recent": 1, "half_life": half_life}}, now=now)
        return [it for _, it in sorted(page)]

    assert bonuses("0.000001s") == pytest.approx([1, 0.5, 0, 0, 0, 0], rel=1e-12, abs=0)
    assert bonuses("1s")[2] == pytest.approx(0.5**600, rel=1e-12, abs=0)
    assert bonuses("739616d")[3] == pytest.approx(0.5, rel=1e-12)
    assert bonuses("1e-320s") == [1, 0, 0, 0, 0, 0]
    assert bonuses("1e300d") == [1, 1, 1, 1, 0, 0]
    midnight = datetime(2026, 1, 1, tzinfo=UTC)
    spellings = midnight, "2026-01-01T09:00+09:00", np.datetime64("2026-01-01"), 1_767_225_600
    for now in (*spellings, pd.Timestamp(midnight)):
        assert bonuses(timedelta(minutes=10), now)[2] == pytest.approx(0.5, rel=1e-12)
    with mock.patch.object(time, "time", return_value=midnight.timestamp() + 600):
        assert bonuses("10m", None)[2] == pytest.approx(0.25, rel=1e-12)


def test_dates_that_where_refuses_are_refused(tmp_path):
    index = flat(tmp_path, ["2026-01-01", "1/2/2026"], name=["mug", "cup"])
    for name, message in (("added", "'1/2/2026', which is no ISO date"), ("name", "no ISO dates")):
        with pytest.raises(InvalidQueryError, match=message):
            index.most_similar("k0", boost={name: BOOST["added"]})


def test_a_bad_rule_gets_its_cause(both):
    half_lives = "0d", "-1h", "7", 7, "2w", "d", "", None, "nans", "1e999s", timedelta(0)
    for options, message in [
        *(({"boost": {"added": {"recent": 1, "half_life": it}}}, "positive") for it in half_lives),
        ({"boost": {"added": {"recent": 1}}}, "half_life of 'added'"),
        ({"boost": {"added": {"half_life": "1d"}}}, "It takes a weight"),
        ({"boost": {"added": BOOST["added"] | {"log": 1}}}, "It takes a weight"),
        ({"boost": {"price": BOOST["added"]}}, "takes a date.* 'price' is of type number"),
        ({"boost": {"stock": {"values": {1: 1}}}}, "takes text or tags.* is of type integer"),
        ({"boost": {"brand": {"values": ["b1"]}}}, "It takes a weight"),
        ({"boost": {"brand": {"values": {"b1": math.nan}}}}, "weight of 'b1'"),
        ({"boost": {"brand": {"values": {1: 1, "1": 2}}}}, "'1' twice"),
        ({"boost": {"tags": {"values": {"red": 1e308, "gift": 1e308}}}}, "past float32's range"),
        *(({"now": it}, "now must be") for it in ("soon", 1.8e12, True, math.nan, pd.NaT)),
        ({"pin": {"k2": 1, "unknown": 1}}, "both 'k2' and 'unknown' at rank 1"),
        *(({"pin": {"k2": it}}, "A rank is a whole number") for it in (0, -1, 1.5, True, 2**31)),
        ({"pin": ["k2"]}, "must map keys to ranks"),
    ]:
        for index in both:
            with pytest.raises(InvalidQueryError, match=message):
                index.most_similar("k1", **options)
    many = {f"k{it}": it for it in range(1, 1_002)}
    for options in ({"pin": many}, {"boost": {"brand": {"values": many}}}):
        with pytest.raises(LimitError, match="limit is 1,000"):
            both[0].most_similar("k1", **options)


@pytest.mark.parametrize(("metric", "plan"), [("cosine", "selector"), ("dot", "overfetch")])
def test_the_lists_follow_a_live_index_s_values(tmp_path, monkeypatch, metric, plan):
    """Each write gives a few rows a value of their own, whose weight must bring them to the top."""
    monkeypatch.setattr(compactor.Compactor, "poll", lambda *_, **__: None)
    rng, pool = np.random.default_rng(0), iter(clustered(2_000, 16) / 8)
    vectors = {key: next(pool) for key in names(1_500)}

    def values(step):
        tags = [f"t{it}" for it in rng.integers(70, size=rng.integers(3))]
        return {"added": f"{2000 + step}-01-01", "brand": f"b{step}", "tags": [*tags, f"s{step}"]}

    items = {key: values(0) for key in vectors}
    table = pd.DataFrame([{"key": key, **it} for key, it in items.items()])
    options = {"keys": list(vectors), "items": table, "live": True, "metric": metric}
    build_uncalibrated(np.array(list(vectors.values())), tmp_path, **options)
    force(plan, monkeypatch)
    index, plans = Index.open(tmp_path), set()
    for step in range(1, 10):
        keys = rng.choice(list(vectors)[:60], 9, replace=False).tolist()
        upserted, changed = [*keys[:2], *(f"new {step} {it}" for it in range(3))], keys[2:8]
        vectors |= {key: next(pool) for key in upserted}
        items |= {key: values(step) for key in (*upserted, *changed)}
        index.upsert(upserted, [vectors[it] for it in upserted], [items[it] for it in upserted])
        index.update_attributes(changed, [items[it] for it in changed])
        index.delete(keys[8:])
        del vectors[keys[8]]
        if step % 4 == 0:
            seal(tmp_path)
        oracle = Oracle(vectors, list(vectors.values()), items, metric=metric)
        readers = [index, Index.open(tmp_path, engine="faiss"), open_on_disk(tmp_path)]
        for boost in (
            {"added": {"recent": 50, "half_life": "1d"}},
            {"brand": {"values": {f"b{step}": 50, f"b{step - 1}": -0.1}}},
            {"tags": {"values": {f"t{it}": it / 300 for it in range(70)} | {f"s{step}": 50}}},
        ):
            pin = {keys[0]: 2, keys[8]: 3, upserted[-1]: 9}
            query = Query([next(pool)], boost=boost, now=f"{2000 + step}-01-01", pin=pin)
            for reader in readers[: 3 if step == 9 else 1]:
                assert_same_page(page := reader.most_similar(**vars(query)), oracle.page(query))
                plans.add(page.plan)
    assert "selector" in plans


def test_a_changed_value_reaches_both_of_a_row_s_lists():
    ids, starts = np.full(64, -1, np.int32), np.array([0, 32], np.int32)
    ids[[0, 1, 32, 33]] = 0, 1, 1, 0
    listing = Listing(ids, starts, np.array([2, 2], np.int32))
    scorer = Scorer(Vectors(np.eye(2, dtype=np.float32), np.ones(2)), None, lambda _: listing)
    column = scorer.blank_column(("price", "numbers"), COSINE)
    changed = scorer.changed_column(column, np.array([0], np.int32), np.array([5.0]), COSINE)
    assert changed.fields["highest"][0].tolist() == [5, 5]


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
