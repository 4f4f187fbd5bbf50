import pytest

from tests.tiny_model import tiny_model
from tonari_index.text.embedding import Embedder


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "tiny")


@pytest.fixture
def embedded(monkeypatch):
    """Lists the texts that are embedded from now on."""
    texts, embed = [], Embedder.embed

    def noting(self, some, *others):
        texts.extend(some)
        return embed(self, some, *others)

    monkeypatch.setattr(Embedder, "embed", noting)
    return texts
