"""The promise, on generated queries, against the plain-Python oracle."""

import random
from collections import Counter
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.index.search.shop import (
    ALIASES,
    COPIES,
    DIMENSIONS,
    DOT_ORACLE,
    KEYS,
    ORACLE,
    ROWS,
    SETS,
    USERS,
    ZEROS,
)
from tests.oracle import assert_same_page, keys_of
from tests.words import some_typed
from tonari import Client, Query
from tonari_index import Index
from tonari_index.native import kernel, panels
from tonari_index.search import planner

INPUT_KEYS = [key for key in KEYS if key not in ZEROS + COPIES[1:]]
WHERE = {
    "brand": ["b1", ["b2", "b3", "none"], {"not": ["b0", "b1"]}, {"not": "b4"}, []],
    "price": [{"lt": 20}, {"gte": 10, "lte": 90}, {"gt": 99.5}],
    "stock": [0, {"gt": 0}, {"not": [1, 2]}],
    "new": [True, False],
    "tags": ["gift", ["red", "large"], {"not": ["red"]}, {"match": "GIFTS, red"}],
    "blurb": [{"match": it} for it in ("red", "lantern of Red", "x86-64", "of unheard", "?")],
}
VALUES = {"brand": ["b0", "b1", "b2", "b3", "none"], "tags": ["gift", "red", "large", "none"]}
BOOSTED = ["price", "stock", "new", "added", *VALUES]
NOWS = [date(2026, 1, 3), "2026-01-05T09:00:02+09:00", 1_767_700_000.25, datetime(2027, 1, 1)]


@st.composite
def queries(draw, ranked=False, oracle=None):
    """Given an index's oracle, they also have a metric, a user, a boost, and weights with best."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    # By place, since NumPy would drop the NUL that ends one of them.
    keys = (INPUT_KEYS[at] for at in rng.choice(len(INPUT_KEYS), 8, replace=False))
    strategy = draw(st.sampled_from(["mean", "best"] if ranked or oracle else ["mean"]))

    def term(weighted):
        value = next(keys) if rng.random() < 0.8 else rng.normal(size=DIMENSIONS)
        return (value, rng.uniform(0.1, 3)) if weighted and rng.random() < 0.3 else value

    def some_keys(near):
        count = draw(st.sampled_from([0, 3, 30, 300, 1_400, 6_000]))
        return near[:count] if draw(st.booleans()) else rng.choice(near, count).tolist()

    query = Query(
        [term(strategy == "mean" or oracle) for _ in range(draw(st.sampled_from([1, 1, 1, 2, 4])))],
        [term(True) for _ in range(draw(st.sampled_from([0, 0, 0, 1, 2])))],
        draw(st.sampled_from([10, 0, 1, 3, 35] + [ROWS] * (not ranked))),
        strategy=strategy,
    )
    if oracle:
        query = scored(query, oracle, rng)
    if (ranked or oracle) and rng.random() < 0.4:
        query = worded(query, random.Random(int(rng.integers(2**32))), KEYS[:120])
    near = [KEYS[row] for row in np.argsort(-(oracle or ORACLE).scores(query))] + [
        *ALIASES,
        "unknown",
    ]
    optional = {
        "exclude": lambda: some_keys(near),
        "allow": lambda: some_keys(near[::-1]),
        "restrict_vocab": lambda: draw(st.sampled_from([1, 63, 64, 65, 700, ROWS + 5])),
        "min_score": lambda: rng.uniform(-0.2, 0.7),
    }
    if ranked:
        optional |= {
            "where": lambda: {
                name: draw(st.sampled_from(WHERE[name]))
                for name in draw(st.lists(st.sampled_from(list(WHERE)), max_size=2))
            },
            "exclude_sets": lambda: draw(st.lists(st.sampled_from(list(SETS)), max_size=2)),
            "allow_sets": lambda: draw(st.lists(st.sampled_from(list(SETS)), max_size=2)),
            "group_by": lambda: draw(st.sampled_from(["brand", "stock", "new", "price"])),
            "diversity": lambda: draw(st.sampled_from([0.2, 0.6, 1.0])),
            "offset": lambda: draw(st.sampled_from([1, 10, 25])),
        }
    share = {"exclude": 0.7, "allow": 0.2, "restrict_vocab": 0.15, "min_score": 0.15}
    options = {
        name: make() for name, make in optional.items() if rng.random() < share.get(name, 0.35)
    }
    if "group_by" in options:
        options["group_size"] = draw(st.integers(1, 3))
    if not (query.positive or query.user):
        options.pop("min_score", None)
    if (ranked or oracle) and rng.random() < 0.4:
        options["pin"] = pins(rng, near)
    return replace(query, **options)


def worded(query, rng, keys):
    alone = {"positive": [], "negative": [], "user": None} if rng.random() < 0.4 else {}
    weight = rng.choice([1, 1, 1, 1, 0.05, 0.4, 3, 0, -1])
    return replace(query, keywords=some_typed(rng, keys), keyword_weight=weight, **alone)


def pins(rng, near):
    """They are the nearest keys, which include the inputs, and aliases, unknown and any others."""
    keys = [*near[:6], *near[-5:], "k1", ZEROS[0], *(KEYS[it] for it in rng.choice(ROWS, 8))]
    ranks = [*range(1, 14), 30, 40, ROWS - 1, ROWS + 7]
    count = rng.integers(1, 8)
    chosen = (rng.choice(len(it), count, replace=False) for it in (keys, ranks))
    return {keys[key]: ranks[rank] for key, rank in zip(*chosen, strict=True)}


def rule(name, weight, rng):
    if name == "added":
        return {"recent": weight, "half_life": str(rng.choice(["1s", "90m", "12.5h", "2d"]))}
    if name in VALUES:
        values = rng.choice(VALUES[name], rng.integers(1, 5), replace=False).tolist()
        return {"values": {it: weight * rng.choice([1, 1, 0.3, -1]) for it in values}}
    return {"log": weight} if rng.random() < 0.5 else weight


def scored(query, oracle, rng):
    options = {
        "metric": [None, None, "cosine", "dot"][rng.integers(4)],
        "explain": rng.random() < 0.3,
    }
    if oracle.users and rng.random() < 0.3:
        user = str(rng.choice(list(USERS)))
        options["user"] = (user, rng.uniform(0.2, 3)) if rng.random() < 0.3 else user
    if rng.random() < 0.6:
        names = rng.choice(BOOSTED, rng.integers(1, 4), replace=False).tolist()
        weights = {it: rng.choice([1, 1, -1]) * 10 ** rng.uniform(-4, 2) for it in names}
        options["boost"] = {name: rule(name, it, rng) for name, it in weights.items()}
        options["now"] = NOWS[rng.integers(len(NOWS))]
    if options.keys() & {"user", "boost"} and rng.random() < 0.3:
        options |= {"positive": [], "negative": []}
    return replace(query, **options)


def assert_keeps_promise(result, query, oracle=ORACLE):
    expected, scores = oracle.page(query), oracle.scores(query)
    rows = [oracle.row[key] for key in keys_of(result)]
    similarities = oracle.similarities(query)
    rounding = 1e-6 * max(np.abs(similarities).max(), 1)
    assert set(rows) <= set(oracle.eligible(query)), "a leak"
    assert len(set(rows)) == len(rows), "a repeat"
    np.testing.assert_allclose([score for _, score in result], scores[rows], 0, 10 * rounding)
    np.testing.assert_allclose(result.similarities, similarities[rows], 0, 10 * rounding)
    reasons = [oracle.because(query, key) for key, _ in result] if query.explain else []
    assert result.because == reasons
    if query.min_score is None or result.exact:
        assert len(result) == len(expected), "a short page"
    else:
        assert all(score >= query.min_score for score in result.similarities)
    pinned = oracle.pinned(query, range(len(oracle.keys)))
    if len(result) == len(expected):
        for (key, _), (wanted, _) in zip(result, expected, strict=True):
            assert key == wanted or not {oracle.row[key], oracle.row[wanted]} & set(pinned), "a pin"
    if query.group_by:
        sizes = Counter(oracle.value(row, query.group_by) for row in rows)
        free = {oracle.value(row, query.group_by) for row in rows if row not in pinned} - {None}
        assert all(sizes[group] <= (query.group_size or 1) for group in free)
    if not query.diversity:
        order = [(-it, row) for (_, it), row in zip(result, rows, strict=True) if row not in pinned]
        assert order == sorted(order)
    if result.exact and query.diversity:
        assert_same_page(result, expected)
    elif result.exact:
        # In float32, two scores a millionth apart may change places.
        np.testing.assert_allclose(scores[rows], [score for _, score in expected], 0, rounding)


def force(plan, monkeypatch):
    """Indexes that are opened from now on take one plan wherever that plan is possible."""
    costs = {"COST_PER_LIST": 0, "COST_PER_RESULT": 0, "MAX_RESCORED": 1e3}
    costs |= {"FAISS_CALLS_PER_SCAN": 0}
    for name, value in (costs | {"COST_PER_ROW": 1e9 if plan == "exact" else -1}).items():
        monkeypatch.setattr(planner, name, value)
    # So each of the two plans tests one way to find the rows with a favoured value.
    monkeypatch.setattr(planner, "MAX_FAVOURED", 0 if plan == "selector" else 1e3)
    monkeypatch.setattr(planner, "MAX_MASKED", -1 if plan == "selector" else 10**9)
    if plan != "exact":
        monkeypatch.setattr(panels, "MIN_FALL", np.inf)


@pytest.mark.parametrize("plan", ["exact", "overfetch", "selector", "table"])
@pytest.mark.parametrize("ranked", [False, True])
@pytest.mark.parametrize("engine", ["kernel", "faiss"])
def test_each_plan_keeps_the_promise(indexes, monkeypatch, plan, ranked, engine):
    force(plan, monkeypatch)
    index = Index.open(indexes / ("table" if plan == "table" else "shop"), engine=engine)
    plans = Counter()

    @settings(max_examples=120)
    @given(queries(ranked))
    def check(query):
        if plan == "table":
            query = replace(query, positive=query.positive[:1], negative=[])
        result = index.most_similar(**vars(query))
        plans[result.plan] += 1
        assert_keeps_promise(result, query)

    check()
    assert plans[plan] >= 5, plans


RULES = [
    {"price": {"log": 0.05}},
    {"added": {"recent": 0.1, "half_life": "1d"}},
    {"brand": {"values": {"b1": 0.1, "b2": -0.1}}, "tags": {"values": {"red": 0.1, "gift": 0.05}}},
]
KINDS = [
    (name, Query(**{"positive": ["k3"], "now": NOWS[0]} | options))
    for options in (
        {"pin": {"old-1": 2}},
        {"positive": [("k3", 2), "k4"], "strategy": "best"},
        *({"boost": it, "pin": {"old-1": 2}} for it in RULES),
        {"keywords": "red lanterns of x86-64", "pin": {"old-1": 2}},
    )
    for name in ("dot", "table")
]


@pytest.mark.parametrize("plan", ["exact", "overfetch", "selector", "table"])
@pytest.mark.parametrize("engine", ["kernel", "faiss"])
def test_each_plan_keeps_it_under_any_metric_boost_and_weights(indexes, monkeypatch, plan, engine):
    force(plan, monkeypatch)
    opened = {name: Index.open(indexes / name, engine=engine) for name in ("dot", "table")}
    oracles, plans = {"dot": DOT_ORACLE, "table": ORACLE}, Counter()

    @settings(max_examples=150)
    @given(st.sampled_from(["dot", "dot", "table"]), st.booleans(), st.data())
    def check(name, ranked, data):
        query = data.draw(queries(ranked, oracles[name]))
        if plan == "table":
            one = [data.draw(st.sampled_from(INPUT_KEYS))]
            query = replace(query, positive=one, negative=None, user=None, boost=None)
        result = opened[name].most_similar(**vars(query))
        assert_keeps_promise(result, query, oracles[name])
        plans[result.plan] += 1

    check()
    assert plans[plan], plans
    # Whatever was drawn, each kind of query must meet the plan.
    for name, query in KINDS[: 2 if plan == "table" else None]:
        result = opened[name].most_similar(**vars(query))
        assert_keeps_promise(result, query, oracles[name])
        assert result.plan == plan or (result.plan == "table" and not query.boost), query


@pytest.mark.parametrize("name", ["shop", "table"])
def test_a_batch_gives_what_single_calls_give(reach, name):
    index = reach(name)

    @settings(max_examples=6)
    @given(st.lists(queries(ranked=True) | queries(), min_size=8, max_size=8))
    def check(drawn):
        batch = drawn + [replace(query, exact=True) for query in drawn]
        for query, result in zip(batch, index.most_similar_batch(batch), strict=True):
            assert_keeps_promise(result, query)
            single = index.most_similar(**vars(query))
            assert (result, result.plan) == (single, single.plan)
            assert result.exact or not query.exact

    check()


@pytest.mark.parametrize("name", ["shop", "dot"])
@pytest.mark.parametrize("level", range(kernel.SIMD_LEVEL))
def test_every_build_of_the_kernel_gives_the_same_answers(indexes, monkeypatch, level, name):
    force("overfetch", monkeypatch)
    options = [{}, {"exact": True}, *({"boost": it, "now": NOWS[0]} for it in RULES)]
    options += [{"keywords": "red lanterns of x86-64"}]
    batch = [Query(key, topn=41, **it) for key in INPUT_KEYS[:60] for it in options]
    expected = Index.open(indexes / name).most_similar_batch(batch)
    assert [it.plan for it in expected[:3]] == ["overfetch", "exact", "overfetch"]
    kernel.use(level)
    try:
        assert Index.open(indexes / name).most_similar_batch(batch) == expected
    finally:
        kernel.use(kernel.SIMD_LEVEL)


def facts(result):
    names = {name for name in vars(result) if name[0] != "_"} - {"version"}
    return {name: getattr(result, name) for name in (*names, "similarities", "because")}


@pytest.mark.parametrize(("name", "oracle"), [("shop", ORACLE), ("dot", DOT_ORACLE)])
def test_shards_give_the_very_answers_of_one_index(indexes, sharded, router, name, oracle):
    whole, local = Index.open(indexes / name), Index.open(sharded / name)
    drawn = queries(True) | queries(True, oracle) | queries(False, oracle)

    @settings(max_examples=60)
    @given(drawn | st.just(Query([COPIES[0]], topn=3)))
    def check(query):
        options = vars(query) | {"exact": True, "with_attributes": True}
        expected = whole.most_similar(**options)
        for result in (local.most_similar(**options), client.most_similar(**options)):
            assert result == expected
            assert facts(result) == facts(expected)

    with Client(router(name)) as client:
        check()
