import pytest

from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari_builder import build
from tonari_index import Index


@pytest.fixture(scope="module")
def one_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis(one_redis):
    one_redis.client.flushall()
    return one_redis


@pytest.fixture
def place(request, tmp_path):
    """Gives the `sets` for a kind of store."""

    def place(kind):
        if kind == "redis":
            return request.getfixturevalue("redis").url
        return None if kind == "beside" else tmp_path / "shared.sqlite"

    return place


@pytest.fixture
def shop(tmp_path):
    """Builds a small index that has sets and, if it is live, changes."""

    def shop(sets=None, live=True, name="shop", **options):
        build(clustered(60, 4), tmp_path / name, keys=names(60), live=live, sets=sets, **options)
        index = Index.open(tmp_path / name, sets=sets)
        index.replace_set("seen", ["k9", "k3", "k5"])
        index.update_set("seen", add=["k3", "é"], ttl=3_600)
        index.replace_set("empty", [])
        if live:
            index.upsert(["new", "k1"], clustered(2, 4, 1), [{"note": "hat"}, {"note": "cap"}])
            index.delete(["k2"])
        return tmp_path / name

    return shop
