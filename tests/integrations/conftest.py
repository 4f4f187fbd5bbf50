import zlib

import numpy as np
import pytest
from langchain_core.embeddings import Embeddings

from harness.programs import Server
from langchain_tonari import TonariVectorStore
from tonari import Client
from tonari_builder import create
from tonari_index import Index

DIMENSIONS = 6
SERVED_INDEXES = 24


class Seeded(Embeddings):
    def embed_query(self, text):
        return np.random.default_rng(zlib.crc32(text.encode())).normal(size=DIMENSIONS).tolist()

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


@pytest.fixture
def embedding():
    return Seeded()


@pytest.fixture(scope="module")
def unused_clients(tmp_path_factory):
    """One server has an empty index for each test, since a start costs more than the tests."""
    folder = tmp_path_factory.mktemp("served")
    paths = [folder / f"documents{n}" for n in range(SERVED_INDEXES)]
    for path in paths:
        create(path, DIMENSIONS)
    with Server(*paths) as server:
        yield (Client(server.address, path.name) for path in paths)


@pytest.fixture(params=["Index", "Client"])
def index(request, tmp_path):
    if request.param == "Index":
        create(tmp_path / "documents", DIMENSIONS)
        opened = Index.open(tmp_path / "documents")
    else:
        opened = next(request.getfixturevalue("unused_clients"))
    with opened:
        yield opened


@pytest.fixture
def store(index, embedding):
    return TonariVectorStore(index, embedding)
