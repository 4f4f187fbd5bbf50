import pytest

from tests.redis_server import RedisServer


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The default cache, which is not the developer's own."""
    monkeypatch.setenv("TONARI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def redis_url():
    with RedisServer(password="hush") as server:
        yield server.url
