"""LangChain's own suite for vector stores, and what it leaves out."""

import pytest
from langchain_core.documents import Document
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from langchain_tests.integration_tests.vectorstores import EMBEDDING_SIZE

from langchain_tonari import TonariVectorStore
from tonari import AsyncClient, InvalidQueryError, SettingsError
from tonari_builder import compact, create
from tonari_index import Index

EMBEDDING = VectorStoreIntegrationTests.get_embeddings()


@pytest.fixture
def store(tmp_path):
    create(tmp_path / "documents", EMBEDDING_SIZE)
    return TonariVectorStore(Index.open(tmp_path / "documents"), EMBEDDING)


class TestStandard(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, store):
        return store


def test_metadata_comes_back_whole_and_its_plain_values_filter(store, tmp_path):
    documents = [
        Document("one", id="1", metadata={"page": 1, "by": {"name": "A"}, "page_content": None}),
        Document("", id="2", metadata={"page": "ii", "tags": [1.5], "": 0}),
        Document("three", id="3", metadata={"page": 3}),
    ]
    store.add_documents(documents)
    compact(tmp_path / "documents")
    assert store.get_by_ids(["1", "absent", "2", "3"]) == documents
    assert store.similarity_search("one", filter={"page": {"gt": 1}}) == documents[2:]
    assert store.similarity_search("one", exclude=["1", "3"]) == documents[1:2]
    assert store.similarity_search_with_relevance_scores("three", 1) == [
        (documents[2], pytest.approx(1))
    ]


def test_a_varied_page_passes_over_a_copy(store):
    store.add_texts(["same", "same", "other"], ids=["a", "b", "c"])
    found = store.max_marginal_relevance_search("same", 2, lambda_mult=0.1)
    assert [it.id for it in found] == ["a", "c"]


def test_what_it_cannot_do_is_refused(store):
    with pytest.raises(InvalidQueryError, match="by their ids"):
        store.delete()
    with pytest.raises(InvalidQueryError, match="'b' is not JSON"):
        store.add_texts(["x", "y"], [{}, {"f": object()}], ids=["a", "b"])
    assert store.get_by_ids(["a"]) == []
    with pytest.raises(SettingsError, match="an Index or a Client"):
        TonariVectorStore(AsyncClient(), EMBEDDING)
