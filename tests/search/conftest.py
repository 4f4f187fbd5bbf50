"""The same indexes, reached in every way that there is."""

import asyncio
import inspect
from contextlib import ExitStack

import numpy as np
import pytest
from gensim.models import Word2Vec
from gensim.test.utils import datapath
from gensim.utils import simple_preprocess

from tests.programs import Server
from tests.samples import build_approximate
from tests.search import shop as catalogue
from tonari import AsyncClient, Client
from tonari_builder import build
from tonari_index import Index

WAYS = ["Index", "Client", "AsyncClient"]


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


@pytest.fixture(scope="session")
def indexes(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("indexes")
    options = catalogue.build_options(folder)
    build_approximate(catalogue.VECTORS, folder / "shop", **options)
    build_approximate(catalogue.VECTORS, folder / "table", precompute=40, **options)
    build_approximate(model, folder / "words")
    build(np.random.default_rng(0).normal(size=(10, 4)), folder / "ten", keys=list("abcdefghij"))
    for name in ("shop", "table"):
        for set_name, keys in catalogue.SETS.items():
            Index.open(folder / name).replace_set(set_name, keys)
    return folder


@pytest.fixture(scope="session")
def server(indexes):
    with Server(*(path for path in indexes.iterdir() if path.is_dir())) as running:
        yield running


@pytest.fixture(scope="module", params=WAYS)
def reach(request, indexes):
    """Opens an index by name."""

    def open_index(name):
        if request.param == "Index":
            return Index.open(indexes / name)
        address = request.getfixturevalue("server").address
        if request.param == "Client":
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
def words(reach):
    return reach("words")


@pytest.fixture(scope="module")
def ten(reach):
    return reach("ten")
