"""Key sets in Redis, when Redis fails or is named wrongly."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.fleet import route, shard_servers
from harness.programs import Server, wait_for
from tests.index.sets.shop import build_shop, identity, members, without_identity
from tests.redis_server import FORGETFUL, RedisServer
from tonari import Client, NewerFormatError, SetStoreError, SettingsError, UnknownSetError
from tonari_index import Index

PASSWORD = "8642sesame"


@pytest.fixture
def shop(tmp_path):
    return build_shop(tmp_path / "shop")


@pytest.fixture
def redis():
    with RedisServer(*FORGETFUL, password=PASSWORD) as server:
        yield server


def test_a_cached_set_is_not_trusted_while_redis_is_down(shop):
    durable = "--appendonly", "yes", "--appendfsync", "always"
    with RedisServer(*durable, password=PASSWORD) as redis:
        index = Index.open(shop, sets=redis.url)
        index.replace_set("s", "k1")
        assert members(index, "s") == {"k1"}
        index.update_set("s", add="k2")
        redis.kill()
        for use in (lambda: members(index, "s"), lambda: index.delete_set("s"), index.list_sets):
            with pytest.raises(SetStoreError, match=f"redis://127.0.0.1:{redis.port}: ") as caught:
                use()
            assert PASSWORD not in str(caught.value)
        assert len(index.most_similar("k0")) == 10
        redis.start()
        assert members(index, "s") == {"k1", "k2"}


def test_a_reader_notices_that_redis_forgot_changes(shop, redis):
    index = Index.open(shop, sets=redis.url)
    index.replace_set("s", "k1")
    assert members(index, "s") == {"k1"}
    redis.kill()
    redis.start()
    with pytest.raises(UnknownSetError):
        members(index, "s")
    index.replace_set("s", "k1")
    redis.client.save()
    for later in (["k2"], ["k3"], ["k4", "k5"]):
        index.update_set("s", add=later)
        assert members(index, "s") == {"k1", *later}
        redis.kill()
        redis.start()


def test_a_hung_redis_holds_up_only_the_calls_that_need_it(shop, redis):
    # So patient that a call which waited behind the hung one would pass its own deadline.
    patient = {"TONARI_SETS": f"{redis.url}?socket_timeout=600"}
    with (
        Server(shop, "--workers", 1, env=patient) as server,
        Client(server.address, timeout=30) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        client.replace_set("s", "k1")
        redis.process.send_signal(signal.SIGSTOP)
        try:
            waiting = [pool.submit(members, client, "s"), pool.submit(client.list_sets)]
            for _ in range(100):
                assert len(client.most_similar("k0")) == 10
            assert not any(call.done() for call in waiting)
        finally:
            redis.process.send_signal(signal.SIGCONT)
        assert [call.result() for call in waiting] == [{"k1"}, {"s": 1}]
        assert PASSWORD not in server.log


def test_calls_that_wait_for_a_hung_redis_leave_a_router_to_the_others(tmp_path, redis):
    shop = build_shop(tmp_path / "shop", shards=2)
    with (
        shard_servers(shop, [0, 1], "--sets", f"{redis.url}?socket_timeout=600") as shards,
        route(*shards, "--max-queued", 2) as router,
        Client(router.address, timeout=120) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        client.replace_set("s", "k1")
        redis.process.send_signal(signal.SIGSTOP)
        try:
            waiting = pool.submit(members, client, "s")
            for _ in range(30):
                assert len(client.most_similar("k0")) == 10
            assert not waiting.done()
        finally:
            redis.process.send_signal(signal.SIGCONT)
        assert waiting.result() == {"k1"}


def test_a_hung_redis_is_an_error_until_it_returns(shop, redis):
    index = Index.open(shop, sets=redis.url)
    index.replace_set("s", "k1")
    redis.process.send_signal(signal.SIGSTOP)
    for _ in range(2):
        with pytest.raises(SetStoreError, match="does not answer"):
            members(index, "s")
    redis.process.send_signal(signal.SIGCONT)

    def answer():
        try:
            return members(index, "s")
        except SetStoreError:
            return None

    assert wait_for(answer) == {"k1"}


def test_an_evicted_set_is_not_an_empty_one(shop, redis):
    index = Index.open(shop, sets=redis.url)
    index.replace_set("s", ["k1", "k2"])
    assert redis.client.delete(f"tonari:{{{identity(shop)}}}:keys:s") == 1
    for use in (lambda: members(index, "s"), lambda: index.update_set("s", "k3")):
        with pytest.raises(SetStoreError, match="evicted"):
            use()
    index.replace_set("s", "k3")
    assert members(index, "s") == {"k3"}


def test_a_full_redis_refuses_a_change_whole(shop, redis):
    index = Index.open(shop, sets=redis.url)
    index.replace_set("s", "k1")
    redis.client.config_set("maxmemory", 1)
    for change in (
        lambda: index.update_set("s", add="k2", remove="k1"),
        lambda: index.replace_set("s", "k2"),
        lambda: index.replace_set("new", "k2"),
        lambda: index.update_set("new", add="k2"),
        lambda: index.update_set("new"),
    ):
        with pytest.raises(SetStoreError, match="maxmemory"):
            change()
    assert members(index, "s") == {"k1"}
    assert index.list_sets() == {"s": 1}
    # What makes room is let through.
    assert index.update_set("s", remove="k1") == index.replace_set("s", []) == 0
    index.delete_set("s")
    assert index.list_sets() == {}


def test_a_lost_list_of_sets_neither_empties_nor_wipes_them(tmp_path, redis):
    index = Index.open(without_identity(build_shop(tmp_path / "shop[1]")), sets=redis.url)
    for name in ("s", "t"):
        index.replace_set(name, ["k1", "k2"])
    assert members(index, "s") == {"k1", "k2"}
    assert redis.client.delete("tonari:{shop[1]}:sets") == 1
    for use in (
        lambda: index.update_set("s", add="k3"),
        lambda: index.update_set("s"),
        lambda: members(index, "s"),
        index.list_sets,
    ):
        with pytest.raises(SetStoreError, match="evicted"):
            use()
    assert redis.client.smembers("tonari:{shop[1]}:keys:s") == {"k1", "k2"}
    index.replace_set("s", "k3")
    assert members(index, "s") == {"k3"}
    with pytest.raises(SetStoreError, match="evicted"):
        index.update_set("t", add="k3")
    index.delete_set("t")
    assert index.update_set("t", add="k3") == 1


def test_any_number_of_threads_may_call_at_once(shop, redis):
    def call(number):
        together.wait()
        return index.update_set("s", add=str(number))

    index = Index.open(shop, sets=f"{redis.url}?socket_timeout=600&socket_connect_timeout=600")
    index.update_set("s")
    count = 150
    # Paused, so that no call ends before the others have begun.
    together = threading.Barrier(count, lambda: redis.client.client_pause(500, all=False))
    with ThreadPoolExecutor(count) as pool:
        assert sorted(pool.map(call, range(count))) == list(range(1, count + 1))


def test_the_stored_layout_still_opens(shop, redis):
    """Never change these entries: they stand for those that users have."""
    redis.client.hset("tonari:{shop}:sets", mapping={"s": "1 0123456789abcdef 7 2", "later": "9 ?"})
    redis.client.sadd("tonari:{shop}:keys:s", "k1", "k2")
    index = Index.open(without_identity(shop), sets=redis.url)
    assert members(index, "s") == {"k1", "k2"}
    assert index.update_set("s", add="k3") == 3
    for use in (lambda: members(index, "later"), lambda: index.replace_set("later", "k1")):
        with pytest.raises(NewerFormatError):
            use()


def test_a_wrong_password_is_named_but_not_shown(shop, redis):
    with pytest.raises(SetStoreError, match="refused the user name or password") as caught:
        Index.open(shop, sets=redis.url.replace(PASSWORD, "mistyped")).list_sets()
    assert "mistyped" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://me:8642/sesame@127.0.0.1",
        "redis://me:8642#sesame@127.0.0.1",
        "redis://:8642sesame@127.0.0.1:port",
        "redis://:8642sesame@127.0.0.1/shop",
        "redis://127.0.0.1?pasword=8642sesame",
        "postgres://me:8642sesame@127.0.0.1",
        "redis://",
    ],
)
def test_a_malformed_location_is_refused_unquoted(shop, url):
    with pytest.raises(SettingsError, match="--sets") as caught:
        Index.open(shop, sets=url)
    assert "8642" not in str(caught.value)


def test_a_missing_extra_gets_its_install_command(shop, redis, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    for name in ("redis", "redis_link"):
        monkeypatch.delitem(sys.modules, f"tonari_index.sets.{name}", raising=False)
    with pytest.raises(SettingsError, match=r'pip install "\.\[redis\]"'):
        Index.open(shop, sets=redis.url)
