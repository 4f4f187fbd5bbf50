"""Sets that go to and from Redis in pieces, while others use it."""

import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from harness.programs import Server
from tests.index.sets.shop import KEYS, build_shop, members
from tests.redis_server import RedisServer
from tonari import Client, Query, SetStoreError
from tonari_index import Index

FILLER = [f"filler-{number}" for number in range(30_000)]
HALF = sum(map(len, FILLER)) // 2


@pytest.fixture
def shop(tmp_path):
    return build_shop(tmp_path / "shop")


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@contextmanager
def stalling(redis, call):
    """Gives a URL of Redis. Halfway through the filler, it holds that connection during `call`."""
    once = threading.Lock()

    def copy(source, target):
        passed = 0
        with suppress(OSError):
            while data := source.recv(4096):
                passed += len(data)
                if passed > HALF and once.acquire(blocking=False):
                    calls.append(pool.submit(call))
                    calls[0].exception()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", redis.port)) as far:
                for end in (far, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                threading.Thread(target=copy, args=(far, self.request), daemon=True).start()
                copy(self.request, far)

    calls, proxy = [], socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    proxy.daemon_threads = True
    with proxy, ThreadPoolExecutor(2) as pool:
        pool.submit(proxy.serve_forever, 0.01)
        try:
            yield f"redis://127.0.0.1:{proxy.server_address[1]}?socket_timeout=600"
        finally:
            proxy.shutdown()
    [called] = calls
    called.result()


def test_the_first_use_of_a_large_set_holds_up_no_other_query(shop, redis):
    def others():
        assert members(client, "small") == {"k2"}
        queries = [Query("k0", allow_sets="small"), Query("k0")] * 20
        assert [len(it) for it in client.most_similar_batch(queries)] == [1, 10] * 20
        assert len(client.most_similar("k0", exclude=FILLER[:5_000])) == 10
        assert client.list_sets() == {"large": len(FILLER) + 1, "small": 1}

    index = Index.open(shop, sets=redis.url)
    index.replace_set("large", ["k1", *FILLER])
    index.replace_set("small", "k2")
    with (
        stalling(redis, others) as url,
        Server(shop, "--workers", 1, "--sets", url) as server,
        Client(server.address, timeout=120) as client,
    ):
        assert members(client, "large") == {"k1"}


@pytest.mark.parametrize("action", ["update", "replace"])
def test_a_set_that_changes_while_it_is_read_is_seen_whole(shop, redis, action):
    def change():
        if action == "update":
            writer.update_set("s", add=KEYS[30:], remove=KEYS[:30])
        else:
            writer.replace_set("s", [*KEYS[30:], *FILLER])

    writer = Index.open(shop, sets=redis.url)
    writer.replace_set("s", [*KEYS[:30], *FILLER])
    with stalling(redis, change) as url:
        reader = Index.open(shop, sets=url)
        assert members(reader, "s") in (set(KEYS[:30]), set(KEYS[30:]))
        assert members(reader, "s") == set(KEYS[30:])


def test_a_replacement_is_unseen_until_it_is_whole_and_then_stays(shop, redis):
    def look():
        assert members(reader, "s") == {"k1"}

    reader = Index.open(shop, sets=redis.url)
    reader.replace_set("s", "k1")
    with stalling(redis, look) as url:
        assert Index.open(shop, sets=url).replace_set("s", ["k2", *FILLER, "k2"]) == len(FILLER) + 1
    assert members(reader, "s") == {"k2"}
    assert [redis.client.ttl(key) for key in redis.client.scan_iter()] == [-1] * 4


def test_a_replacement_whose_first_pieces_expire_changes_nothing(shop, redis):
    def expire():
        redis.client.delete(*(key for key in redis.client.scan_iter() if redis.client.ttl(key) > 0))

    index = Index.open(shop, sets=redis.url)
    index.replace_set("s", "k1")
    with stalling(redis, expire) as url, pytest.raises(SetStoreError, match="unchanged"):
        Index.open(shop, sets=url).replace_set("s", FILLER)
    assert members(index, "s") == {"k1"}


def test_a_replacement_that_does_not_fit_is_refused_and_leaves_nothing(shop, redis):
    index = Index.open(shop, sets=redis.url)
    index.replace_set("s", "k1")
    before = set(redis.client.scan_iter())
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 3_000_000)
    with pytest.raises(SetStoreError, match="maxmemory"):
        index.replace_set("s", [f"{number}-of-many" for number in range(120_000)])
    assert members(index, "s") == {"k1"}
    assert set(redis.client.scan_iter()) == before
