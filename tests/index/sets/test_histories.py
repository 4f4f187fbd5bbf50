"""Recorded events and forgotten users, in either store."""

import multiprocessing
import random
import sqlite3
import time
from contextlib import closing

import pytest

from tests.index.sets.shop import build_shop, identity, without_identity
from tests.redis_server import FORGETFUL, RedisServer
from tests.stores.shops import run_cure, set_back
from tonari import NewerFormatError, SetStoreError
from tonari._wire.rpcs.sets import SetChange
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.format.directory import VERSION_NAME, Directory
from tonari_index.sets import open_store
from tonari_index.sets.histories.recorded import MAX_RECORDED
from tonari_index.sets.store import LongReadError

ODD = ["", " ", "\0", "a\0b", "ÿ", "隣", "%d", '"]', "\n", "\U0010ffff", "long" * 3_000]


@pytest.fixture(scope="module")
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture(params=["beside", "sqlite", "redis"])
def place(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis").url
    return None if request.param == "beside" else str(tmp_path / "shared.sqlite")


@pytest.fixture
def shop(tmp_path):
    return build_shop(tmp_path / "shop")


def opened(shop, place=None):
    return open_store(Directory(shop), place)


def test_histories_are_what_a_list_would_hold(shop, place):
    writer, reader, draw = opened(shop, place), opened(shop, place), random.Random(0)
    users, keys = [*ODD, "all", *map(str, range(200))], [*ODD, *map(str, range(1_500))]
    expected, gone, start = {user: {} for user in users}, set(), time.time()
    assert reader.recorded("0") == ([], (), False)
    for step in range(40):
        some = draw.choices(users[:14], k=draw.choice([1, 3, 20])) if step else users
        sizes = [0, 1, 1, 1, 2, 40, 700, 3_000] if step else [2]
        events = [
            (it, draw.choices(keys[: draw.choice([30, None])], k=draw.choice(sizes))) for it in some
        ]
        writer.record(events)
        for user, added in events:
            for key in added:
                expected[user].pop(key, None)
                expected[user][key] = step
            expected[user] = dict(list(expected[user].items())[-MAX_RECORDED:])
        if step % 8 == 0:
            writer.forget(user := draw.choice(users[:14]))
            expected[user], gone = {}, gone | {user}
        for user in {*some, *gone}:
            found, steps = reader.recorded(user), list(expected[user].values())
            assert (found.keys, found.is_forgotten) == (list(expected[user]), user in gone)
            order = sorted({*found.times}), sorted({*steps})
            assert [*map(order[0].index, found.times)] == [*map(order[1].index, steps)]
            assert all(start - 0.01 < it < time.time() + 0.01 for it in found.times)
    assert max(map(len, expected.values())) == MAX_RECORDED
    for asked in ([], users, users * 9):
        assert reader.forgotten(asked) == [it in gone for it in asked]
    other = opened(build_shop(shop.with_name("other")), place)
    assert {other.recorded(it)[1:] for it in users} == {((), False)}


def test_times_do_not_follow_a_clock_that_is_set_back(shop, monkeypatch):
    (store := opened(shop)).record([("ann", ["a"])])
    monkeypatch.setattr(time, "time", lambda: 5.0)
    store.record([("ann", ["b"])])
    first, second = store.recorded("ann").times
    assert first == second


def _record_many(shop, place, writer):
    store = opened(shop, place)
    for number in range(40):
        store.record([(user, [f"{writer} {number}"]) for user in "ab"])


def test_writers_in_several_processes_lose_nothing(shop, place):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.starmap(_record_many, [(shop, place, it) for it in "xyz"])
    for user in "ab":
        keys = opened(shop, place).recorded(user).keys
        for writer in "xyz":
            assert [it for it in keys if it[0] == writer] == [f"{writer} {n}" for n in range(40)]


def test_nothing_of_a_forgotten_user_is_left_in_the_file_or_its_log(shop):
    store, draw, users = opened(shop), random.Random(1), [f"user-{it}-" for it in range(300)]
    for _ in range(150):
        some = [(it, draw.choice([1, 1, 2, 5, 90])) for it in draw.choices(users, k=32)]
        store.record([(it, [f"{it[4:]}{draw.random()}" for _ in range(n)]) for it, n in some])
    for user in users[:60]:
        store.forget(user)
    data = b"".join(it.read_bytes() for it in shop.glob("sets.sqlite*"))
    assert b"user-" not in data
    assert [f"{it[4:]}0.".encode() in data for it in users[:70]] == [False] * 60 + [True] * 10


def test_only_histories_raise_the_format_of_a_file(shop):
    def version():
        with closing(sqlite3.connect(shop / "sets.sqlite")) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    store = opened(shop)
    assert store.forgotten(["ann"]) == [False]
    assert not (shop / "sets.sqlite").exists()
    store.change(SetChange("seen", "update", ["k1"]))
    assert (store.recorded("ann").keys, store.marks(), version()) == ([], {}, 2)
    opened(shop).record([("ann", ["k1"])])
    opened(shop).change(SetChange("seen", "update", ["k2"]))
    assert (store.recorded("ann", may_wait=False).keys, version()) == (["k1"], 3)


def test_the_releases_without_histories_are_shut_out_of_a_directory_that_they_wrote(shop):
    def is_open_to_them(path):
        """They take a pointer that has only versions, and no manifest that has an identity."""
        return all(map(VERSION_NAME.fullmatch, (path / "CURRENT").read_text().splitlines()))

    opened(shop).forget("ann")
    assert is_open_to_them(shop)
    old = without_identity(build_shop(shop.with_name("old")))
    assert is_open_to_them(old)
    opened(old).record([("ann", ["k1"])])
    for step in (Index.open, build_shop, rollback):
        step(old)
        assert not is_open_to_them(old)
    assert Index.open(old).get_history("ann") == ["k1"]


def test_a_later_format_in_redis_is_refused(shop, redis):
    redis.client.set(f"tonari:{{{identity(shop)}}}:histories-format", 2)
    with pytest.raises(NewerFormatError, match="Upgrade"):
        opened(shop, redis.url).recorded("ann")


def test_a_reader_that_may_not_wait_does_not_ask_redis(shop, redis):
    with pytest.raises(LongReadError):
        opened(shop, redis.url).recorded("ann", may_wait=False)


def test_a_store_that_has_lost_a_forget_is_refused_until_that_is_accepted(shop, place):
    (store := opened(shop, place)).record([("ann", ["k1"])])
    with set_back(place or shop / "sets.sqlite"):
        store.forget("ann")
    for it in (store, opened(shop, place)):
        for use in (it.recorded, it.forget, it.forgotten):
            with pytest.raises(SetStoreError, match="has lost 1 of the 1 requests") as refused:
                use("ann")
    assert "Requests to forget a user that are lost: 1." in run_cure(refused.value)
    assert store.recorded("ann").keys == ["k1"]


@pytest.mark.parametrize("evicted", [["histories"], ["forgotten"], ["histories", "forgotten"]])
def test_eviction_is_noticed(shop, redis, evicted):
    (store := opened(shop, redis.url)).record([("ann", ["k1"])])
    redis.client.delete(*(f"tonari:{{{identity(shop)}}}:{it}" for it in evicted))
    for use in (store.recorded, store.forget, lambda user: store.record([(user, ["k2"])])):
        with pytest.raises(SetStoreError, match="evicted") as refused:
            use("ann")
    run_cure(refused.value)
    assert store.recorded("ann").keys == ([] if "histories" in evicted else ["k1"])


def test_redis_must_be_durable_and_a_full_one_still_forgets(shop):
    with RedisServer(*FORGETFUL) as redis:
        with pytest.raises(SetStoreError, match="appendonly yes"):
            opened(shop, redis.url).record([("ann", ["k1"])])
        (store := opened(shop, f"{redis.url}?durable=no")).record([("ann", ["k1"])])
        redis.client.config_set("maxmemory", 1)
        with pytest.raises(SetStoreError, match="maxmemory"):
            store.record([("bob", ["k1"]), ("ann", ["k2"])])
        assert [store.recorded(it).keys for it in ("ann", "bob")] == [["k1"], []]
        store.forget("ann")
        assert store.recorded("ann") == ([], (), True)
