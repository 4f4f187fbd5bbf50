"""The same indexes, reached in every way that there is."""

import asyncio
import functools
import inspect
from contextlib import ExitStack

import numpy as np
import pytest
from gensim.models import Word2Vec
from gensim.test.utils import datapath
from gensim.utils import simple_preprocess

from harness.programs import HTTP, Server
from tests.index.search import shop as catalogue
from tests.json_client import JsonClient
from tests.samples import build_uncalibrated, open_by
from tonari import AsyncClient, Client
from tonari_builder import build
from tonari_index import Index

WAYS = ["Index", "Client", "AsyncClient", "shards", "router", "faiss", "faiss-shards"]
WAYS += ["Client/native", "Client/http", "AsyncClient/http", "JSON/http", "router/http"]
SHARDS = 3


class Awaited:
    """An AsyncClient whose calls are awaited for the test."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        method = getattr(self._client, name)
        assert inspect.iscoroutinefunction(method)
        return lambda *args, **options: self._runner.run(method(*args, **options))


@pytest.fixture(scope="session")
def model():
    with open(datapath("lee_background.cor"), encoding="utf-8") as corpus:  # noqa: PTH123
        articles = [simple_preprocess(line) for line in corpus]
    return Word2Vec(articles, vector_size=32, min_count=4, epochs=25, workers=1, seed=1)


def build_all(folder, model, **options):
    shop_options = catalogue.build_options(folder) | options
    build_uncalibrated(catalogue.VECTORS, folder / "shop", **shop_options)
    dot_options = shop_options | catalogue.DOT_OPTIONS
    if options:
        # Calibrating is most of the time, and `shop` covers the approximate search.
        build(model, folder / "words", **options)
        build(catalogue.FACTORS, folder / "dot", **dot_options)
    else:
        build_uncalibrated(catalogue.VECTORS, folder / "table", precompute=40, **shop_options)
        build_uncalibrated(model, folder / "words")
        build_uncalibrated(catalogue.FACTORS, folder / "dot", precompute=40, **dot_options)
    ten = np.random.default_rng(0).normal(size=(10, 4))
    build(ten, folder / "ten", keys=list("abcdefghij"), **options)
    for path in (*folder.glob("shop"), *folder.glob("table"), folder / "dot"):
        for name, keys in catalogue.SETS.items():
            Index.open(path).replace_set(name, keys)
    return folder


def directories(folder):
    return [path for path in folder.iterdir() if path.is_dir()]


@pytest.fixture(scope="session")
def indexes(tmp_path_factory, model):
    return build_all(tmp_path_factory.mktemp("indexes"), model)


@pytest.fixture(scope="session")
def sharded(tmp_path_factory, model):
    return build_all(tmp_path_factory.mktemp("sharded"), model, shards=SHARDS)


@pytest.fixture(scope="session")
def server(indexes):
    with Server(*directories(indexes), *HTTP) as running:
        yield running


@pytest.fixture(scope="session")
def native(indexes):
    with Server(*directories(indexes), transport="native") as running:
        yield running


@pytest.fixture(scope="session")
def router(sharded):
    """Gives the address of an index's router."""
    with ExitStack() as stack:
        servers = [Server(*directories(sharded), "--shard", it, *HTTP) for it in range(SHARDS)]
        for it in servers:
            stack.enter_context(it)

        @functools.cache
        def address(name, transport=""):
            shards = [it.url if transport else it.grpc for it in servers]
            options = {"command": "route", "transport": transport or "grpcio"}
            return stack.enter_context(Server(*shards, "--index", name, **options)).address

        yield address


@pytest.fixture(scope="module", params=WAYS)
def reach(request):
    """Opens an index by name."""
    (way, _, transport), fixture = request.param.partition("/"), request.getfixturevalue

    def open_index(name):
        is_sharded = way in ("shards", "router", "faiss-shards")
        if is_sharded and name == "table":
            pytest.skip("a sharded index has no precomputed table")
        if way in ("Index", "shards", "faiss", "faiss-shards"):
            engine = "faiss" if "faiss" in way else "kernel"
            path = fixture("sharded" if is_sharded else "indexes") / name
            return open_by(path, engine)
        if way == "router":
            address = fixture("router")(name, transport)
        else:
            running = fixture("native" if transport == "native" else "server")
            address = running.url if transport == "http" else running.grpc
        if way == "JSON":
            return JsonClient(address, name)
        if way != "AsyncClient":
            return stack.enter_context(Client(address, name))
        client = Awaited(AsyncClient(address, name), stack.enter_context(asyncio.Runner()))
        stack.callback(client.close)
        return client

    with ExitStack() as stack:
        yield open_index


@pytest.fixture(scope="module")
def shop(reach):
    return reach("shop")


@pytest.fixture(scope="module")
def dot(reach):
    return reach("dot")


@pytest.fixture(scope="module")
def words(reach):
    return reach("words")


@pytest.fixture(scope="module")
def ten(reach):
    return reach("ten")
