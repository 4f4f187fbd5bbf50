import pytest

from tests.redis_server import RedisServer


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """A store that is not beside any index."""
    if request.param == "sqlite":
        return str(tmp_path / "the store" / "sets.sqlite")
    return request.getfixturevalue("redis").url
