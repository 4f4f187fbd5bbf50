"""LangChain's adapter on an index that has a model, keywords or both."""

import numpy as np
import pyarrow as pa
import pytest
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from langchain_tonari import TonariVectorStore
from tests.tiny_model import expected_vectors, tiny_model
from tonari import SettingsError
from tonari_builder import build, create
from tonari_index import Index

TEXTS = {"a": "red lantern", "b": "red lamp", "c": "blue mug 85123A", "d": "old red lantern"}


def scores(found):
    return {it.id: score for it, score in found}


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_the_model_of_the_index_needs_no_embeddings(tmp_path, metric):
    model = tiny_model(tmp_path / "model")
    create(tmp_path / "notes", metric=metric, embed=model, text_columns="page_content")
    index = Index.open(tmp_path / "notes")
    store = TonariVectorStore.from_texts([*TEXTS.values()], ids=[*TEXTS], index_or_client=index)
    query, *vectors = expected_vectors(["red lantern", *TEXTS.values()])
    assert np.allclose(index.get_vectors([*TEXTS]), vectors, atol=1e-6)
    assert scores(store.similarity_search_with_score("mug")) == dict(index.search("mug"))
    assert store.similarity_search("mug " * 5_000, 1)[0].page_content == TEXTS["c"]
    assert store.similarity_search(" ") == store.max_marginal_relevance_search("") == []
    varied = store.max_marginal_relevance_search("red lantern", 3, lambda_mult=0.3, keywords=None)
    picks = maximal_marginal_relevance(query, vectors, 0.3, 3)
    assert [it.id for it in varied] == [[*TEXTS][at] for at in picks]


def test_words_add_to_the_score_of_a_callers_vector(tmp_path, embedding):
    create(tmp_path / "notes", 6, keywords="page_content")
    store = TonariVectorStore(index := Index.open(tmp_path / "notes"), embedding)
    store.add_texts(TEXTS.values(), ids=[*TEXTS])
    alone = dict(index.most_similar(np.array(embedding.embed_query("85123a"))))
    assert scores(store.similarity_search_with_score("85123a", keywords=None)) == alone
    ((key, bonus),) = index.search("85123a")
    both = alone | {key: alone[key] + bonus}
    assert scores(store.similarity_search_with_score("85123a")) == pytest.approx(both)
    relevance = {key: min((1 + it) / 2, 1) for key, it in both.items()}
    assert scores(store.similarity_search_with_relevance_scores("85123a")) == pytest.approx(
        relevance
    )
    found = store.similarity_search("any", filter={"page_content": {"$match": "LANTERN red"}})
    assert {it.id for it in found} == {"a", "d"}
    for call in TonariVectorStore(index).similarity_search, TonariVectorStore(index).add_texts:
        with pytest.raises(SettingsError, match=r"Embeddings object.*--embed"):
            call("mug")


def test_an_index_of_a_table_can_be_searched_but_takes_no_documents(tmp_path):
    table, model = pa.table({"key": [*TEXTS], "name": [*TEXTS.values()]}), tmp_path / "model"
    build(table, tmp_path / "shop", embed=tiny_model(model), text_columns="name", live=True)
    store = TonariVectorStore(Index.open(tmp_path / "shop"))
    assert store.similarity_search("red lamp", 1) == store.get_by_ids(["b"])
    assert store.get_by_ids(["b"])[0].page_content == "red lamp"
    with pytest.raises(SettingsError, match="--text-columns page_content"):
        store.add_texts(["green cup"])
