import sys

import pytest

from harness import probes
from harness.programs import Server
from tests.samples import clustered, names
from tonari import Client
from tonari_builder import build

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


@pytest.fixture
def index(tmp_path):
    build(clustered(100, 8), tmp_path / "shop", keys=names(100))
    return tmp_path / "shop"


@pytest.fixture(scope="session")
def indexes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    build(clustered(100, 8), folder / "shop", keys=["king", "kings", *names(98)])
    build(clustered(20_000, 64), folder / "large", keys=names(20_000), recall=1)
    return folder


@pytest.fixture(scope="session")
def server(indexes):
    """Two indexes, with metrics and otherwise the default settings."""
    with Server(indexes / "shop", indexes / "large", *probes.METRICS) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.address, "shop") as client:
        yield client


@pytest.fixture
def connection(server):
    with probes.channel(server.address) as connection:
        yield connection
