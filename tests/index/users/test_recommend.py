"""Users' pages and histories, against plain NumPy, on every shape of index."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from harness.fleet import route, shard_servers
from harness.programs import HTTP, Server, refusal, tonari
from tests.oracle import Oracle
from tests.samples import clustered, names
from tonari import Client, InvalidQueryError, Query, UnknownKeyError
from tonari._core.boosts import boosts_as_mapping
from tonari._core.steps import run
from tonari._wire.rpcs.browsing import FIND_KEYS, KeyPrefix
from tonari._wire.rpcs.lookups import GET_VECTORS, LookUp
from tonari_builder import build
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.format.users.histories import UserHistories
from tonari_index.format.users.recipe import Recipe
from tonari_index.search.users import listed_users

KEYS, VECTORS = names(1_200), clustered(1_200, 8)
VECTORS[ZEROS := 7] = 0
RNG = np.random.default_rng(0)
ITEMS = pd.DataFrame({"key": KEYS, "sold": RNG.integers(99, size=1_200), "kind": ["a", "b"] * 600})
ATTRIBUTES = ITEMS.set_index("key").to_dict("index")
ORACLE = Oracle(KEYS, VECTORS, ATTRIBUTES, aliases={"old": KEYS[3]}, metric="dot")
RECIPE = Recipe(attribute="sold", popularity=0.3)
HAD = {"ann": [5, 3, 9], "bob": list(range(10, 1_110)), "cy": [ZEROS, 4]}
HAD |= {f"u{it}": [it] for it in range(20, 30)} | {"17": [5]}
SHAPES = {"plain": {}, "live": {"live": True}, "shards": {"shards": 3, "live": True}}


def keys_at(*rows):
    return [KEYS[it] for it in rows]


def build_trained(path, had=HAD, **more):
    arrays = {name: more.pop(name, None) for name in ("times", "weights")}
    histories = UserHistories(
        users=list(had),
        keys=KEYS,
        starts=np.cumsum([0, *map(len, had.values())]),
        items=np.concatenate(list(had.values())),
        recipe=RECIPE,
        **arrays,
    )
    shop = {"keys": KEYS, "metric": "dot", "items": ITEMS, "aliases": {"old": KEYS[3]}}
    build(VECTORS, path, users=histories, **shop, **more)
    return path


def true_page(keys, fresh=0, own=1, repeat=False, **options):
    weights = RECIPE.weights(len(keys), fresh) * own
    options.setdefault("boost", boosts_as_mapping(RECIPE.boost(weights.sum())))
    inputs = [VECTORS[ORACLE.row[it]] for it in keys] if repeat else keys
    return ORACLE.page(Query(list(zip(inputs, weights, strict=True)), **options))


def assert_same(page, expected):
    assert [key for key, _ in page] == [key for key, _ in expected]
    assert dict(page) == pytest.approx(dict(expected), rel=1e-4, abs=1e-4)


@pytest.fixture(scope="module", params=[*SHAPES, "router"])
def trained(request, tmp_path_factory):
    shape = SHAPES.get(request.param, {"shards": 2})
    path = build_trained(tmp_path_factory.mktemp("users") / "shop", **shape)
    with ExitStack() as stack:
        if request.param != "router":
            yield stack.enter_context(Index.open(path))
        else:
            router = route(*stack.enter_context(shard_servers(path, [0, 1], *HTTP)))
            yield stack.enter_context(Client(stack.enter_context(router).address))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repeat": True},
        {"boost": {}},
        {"boost": {"sold": -0.1}, "where": {"kind": "a"}, "offset": 3, "exclude": keys_at(2, 8)},
        {"strategy": "best", "group_by": "kind", "group_size": 4, "negative": [KEYS[50]]},
    ],
)
def test_a_page_is_that_of_the_weighted_history(trained, options):
    page = trained.recommend("ann", 7, **options)
    assert_same(page, true_page(keys_at(5, 3, 9), topn=7, **options))
    assert page.unknown == []


def test_recent_keys_follow_the_history_and_each_item_counts_once(trained):
    page = trained.recommend("ann", recent=[KEYS[5], "gone", "old", KEYS[1]], explain=True)
    assert_same(page, true_page(keys_at(9, 5, 3, 1), fresh=3))
    assert page.unknown == ["gone"]
    assert set(page.because) <= {*keys_at(9, 5, 1), "old"}
    assert_same(trained.recommend(recent=keys_at(1, 2)), true_page(keys_at(1, 2), fresh=2))


def test_keys_that_cannot_be_inputs_are_still_excluded(trained):
    had = keys_at(*HAD["bob"])
    assert_same(trained.recommend("bob", 200), true_page(had[100:], topn=200, exclude=had))
    assert_same(trained.recommend("cy"), true_page(keys_at(4)))


def test_with_nothing_known_the_page_is_the_popular_one(trained):
    page = trained.recommend("new", recent="gone", min_score=0.5, negative=true_page([])[0][0])
    assert_same(page, true_page([], offset=1))
    assert page.unknown == ["gone", "new"]
    assert_same(trained.recommend(), true_page([]))
    assert trained.recommend(boost={}, topn=2) == [(KEYS[0], 0), (KEYS[1], 0)]


def test_a_recorded_event_moves_the_next_page_until_its_user_is_forgotten(trained):
    trained.record("u20", keys_at(1, 20))
    trained.record("u20", KEYS[2])
    assert trained.get_history("u20") == keys_at(1, 20, 2)
    assert_same(trained.recommend("u20"), true_page(keys_at(1, 20, 2), fresh=3))
    trained.forget("u20")
    assert trained.get_history("u20") == []
    assert_same(trained.recommend("u20"), true_page([]))
    backend = trained._backend
    assert list(listed_users(backend, trained.info())) == [it for it in HAD if it != "u20"]
    assert run(backend.answer(FIND_KEYS, KeyPrefix("u2", 2, users=True))) == ["u21", "u22"]
    trained.record("u20", [KEYS[6]])
    assert trained.get_history("u20") == keys_at(6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.record(None, ["a"]), "A visitor has no history"),
        (lambda it: it.forget(""), "A visitor has no history"),
        (lambda it: it.record("u", [85123.0]), "pandas makes floats"),
        (lambda it: it.record("u", ["x" * 2_001]), "1 to 2,000 characters"),
        (lambda it: it.recommend(17850.0), "pandas makes floats"),
        (lambda it: it.most_similar(user="ann"), "Call recommend"),
    ],
)
def test_a_mistake_is_named(trained, call, message):
    with pytest.raises(InvalidQueryError, match=message):
        call(trained)


@pytest.mark.parametrize("has_times", [True, False])
def test_an_event_that_a_later_file_holds_counts_once(tmp_path, has_times):
    index = Index.open(build_trained(path := tmp_path / "shop"), follow=True)
    index.record("ann", keys_at(1, 2))
    time.sleep(1.01 - (then := time.time()) % 1)
    times = np.array([5, then, then + 86_400], "u4") if has_times else None
    build_trained(path, {"ann": [5, 1, 6]}, times=times, weights=np.array([2, 3, 1], "f4"))
    index.record("ann", keys_at(8))
    rows = (5, 1, 2, 6, 8) if has_times else (5, 1, 6, 2, 8)
    assert index.get_history("ann") == keys_at(*rows)
    assert_same(index.recommend("ann"), true_page(keys_at(*rows), 1, [2, 3, 1, 1, 1]))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_stored_vector_counts_and_is_forgotten_through_rollbacks(tmp_path, shape):
    users, path = clustered(30, 8, seed=1) * 50, tmp_path / "shop"
    given = {"keys": KEYS, "metric": "dot", "users": users, "user_keys": range(30)}
    build(VECTORS, path, **given, **SHAPES[shape])
    build(VECTORS, path, **given, **SHAPES[shape])
    with Index.open(path, follow=True) as index:
        assert index.recommend(4) == index.most_similar(user=4)
        assert_same(popular := index.recommend("new"), ORACLE.page(Query([users.mean(0)])))
        index.record(4, [KEYS[9]])
        scaled = users[4] * np.linalg.norm(VECTORS[9]) / np.linalg.norm(users[4])
        expected = ORACLE.page(Query([3 * scaled + VECTORS[9]], exclude=[KEYS[9]]))
        assert list(dict(index.recommend(4))) == list(dict(expected))
        index.forget(4)
        rollback(path)
        assert index.recommend(4) == popular
        with pytest.raises(UnknownKeyError, match="'4' is not in the index"):
            index.most_similar(user=4)
        asked = [Query(user=4), Query(KEYS[0], user=4, ignore_unknown=True), Query(user=5)]
        lost, skipped, other = index.most_similar_batch(asked, return_exceptions=True)
        assert isinstance(lost, UnknownKeyError)
        assert_same(skipped, index.most_similar(KEYS[0]))
        assert (skipped.unknown, len(other)) == (["4"], 10)
        found = run(index._backend.answer(GET_VECTORS, LookUp(["4", "5"], users=True)))
        assert (found.rows.tolist(), found.keys) == ([-1, 5], ["5"])
        assert "4" not in listed_users(index._backend, index.info())


def test_a_user_may_be_spelt_as_pandas_saved_them(trained):
    trained.record("17.0", [KEYS[1]])
    assert trained.get_history(17) == trained.get_history("17.00") == keys_at(5, 1)
    trained.forget("17.0")
    assert trained.get_history(17) == []


@pytest.mark.parametrize("shards", [1, 2])
def test_an_upsert_keeps_popularity_and_a_deleted_item_is_passed_over(tmp_path, shards):
    with Index.open(build_trained(tmp_path / "shop", live=True, shards=shards)) as index:
        index.upsert(KEYS[:2], VECTORS[:2], [{"kind": "c"}, {"sold": ITEMS.sold[1]}])
        assert index.get_attributes(KEYS[:2]) == [
            {"kind": "c", "sold": ITEMS.sold[0]},
            {"kind": None, "sold": ITEMS.sold[1]},
        ]
        index.delete([KEYS[3]])
        assert_same(index.recommend("ann"), true_page(keys_at(5, 9), exclude=[KEYS[3]]))


def test_concurrent_events_reach_every_worker_of_an_index_with_no_users(tmp_path):
    build(VECTORS, path := tmp_path / "words", keys=KEYS)
    with Server(path, "--workers", 2, transport="http") as server, Client(server.address) as client:

        def visit(row):
            client.record(row % 8, [KEYS[row]])
            return KEYS[row] in client.get_history(row % 8)

        with ThreadPoolExecutor(16) as pool:
            assert all(pool.map(visit, range(10, 410)))
        had = client.get_history(0)
        assert sorted(had) == sorted(KEYS[16:410:8])
        weighted = list(zip(had, Recipe().weights(len(had), len(had)), strict=True))
        assert_same(client.recommend(0), Oracle(KEYS, VECTORS).page(Query(weighted)))
        assert [key for key, _ in client.recommend("new", 3)] == KEYS[:3]


def test_the_commands(tmp_path):
    path = build_trained(tmp_path / "shop")
    assert tonari("record", path, "ann", KEYS[1]).stdout == "Recorded 1 event.\n"
    assert tonari("history", path, "ann").stdout.split() == keys_at(5, 3, 9, 1)
    found = json.loads(tonari("recommend", path, "ann", "--recent", KEYS[2], "--json").stdout)
    page = [(it["key"], it["score"]) for it in found["results"]]
    assert_same(page, true_page(keys_at(5, 3, 9, 1, 2), fresh=2))
    assert tonari("forget", path, "ann").stdout == "Forgot ann.\n"
    assert Index.open(path).get_history("ann") == []
    assert "tonari recommend" in refusal("query", path, "--user", "bob")


def test_bulk_and_evaluate_ask_as_recommend_does(tmp_path):
    path, output = build_trained(tmp_path / "shop"), tmp_path / "pages.jsonl"
    Index.open(path).forget("bob")

    def pages(*more):
        assert tonari("bulk", path, output, "--recommend", *more).returncode == 0
        rows = pd.read_json(output, lines=True).groupby("query", sort=False)
        return {user: list(zip(it.key, it.score, strict=True)) for user, it in rows}

    own = pages()
    assert list(own) == [it for it in HAD if it != "bob"]
    assert_same(own["ann"], true_page(keys_at(5, 3, 9)))
    events = {"user": ["ann"] * 3 + ["new", "bob"], "key": keys_at(1, 2, 5, 4, 4)}
    events["time"] = 9, 8, 1, 1, 1
    pd.DataFrame(events).to_csv(earlier := tmp_path / "earlier.csv", index=False)
    given = pages("--histories", earlier)
    assert_same(given["ann"], true_page(keys_at(5, 3, 9, 2, 1), fresh=2))
    assert list(given) == ["ann", "new"]
    assert_same(given["new"], true_page(keys_at(4), fresh=1))
    wanted = {"user": ["ann", "u20", "cold"], "key": [given["ann"][2][0], KEYS[20], "gone"]}
    pd.DataFrame(wanted).to_csv(later := tmp_path / "later.csv", index=False)
    tables = "--histories", earlier, "--held-out", later
    found = json.loads(tonari("evaluate", path, "--recommend", *tables, "--json").stdout)
    assert (found["tonari"]["ndcg"], found["cold_starts"]) == (pytest.approx(0.5 / 3), 1)
    assert "Train on the earlier events alone" in found["notes"][0]
