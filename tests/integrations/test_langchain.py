"""LangChain's own suite for vector stores, and what it leaves out."""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.indexing import InMemoryRecordManager
from langchain_core.indexing import index as synchronise
from langchain_core.vectorstores.utils import maximal_marginal_relevance
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from langchain_tests.integration_tests.vectorstores import EMBEDDING_SIZE

from langchain_tonari import TonariVectorStore
from tonari import AsyncClient, InvalidQueryError, LimitError, SettingsError
from tonari_builder import compact, create
from tonari_index import Index

ID = UUID(int=7)
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
TOKYO = timezone(timedelta(hours=9))


class TestStandard(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        create(tmp_path / "documents", EMBEDDING_SIZE)
        return TonariVectorStore(Index.open(tmp_path / "documents"), self.get_embeddings())


def add(store, **metadatas):
    store.add_texts(list(metadatas), list(metadatas.values()), ids=list(metadatas))


def passing(store, filter, **options):
    found = store.similarity_search("any", 100, filter=filter, **options)
    return "".join(sorted(it.id for it in found))


def spelt(metadata):
    """Equality alone would take 1 for 1.0, and for True."""
    return {name: repr(it) for name, it in metadata.items()}


async def test_a_bare_string_is_one_id_or_one_text(store, index):
    store.add_texts(["a", "b", "c", "d"], ids=["1", "2", "12", "21"])
    store.delete("12")
    await store.adelete("21")
    assert index.list_keys() == ["1", "2"]
    assert store.add_texts("whole", {"page": 1}, ids="34") == ["34"]
    assert store.get_by_ids("34") == [Document("whole", id="34", metadata={"page": 1})]
    with pytest.raises(InvalidQueryError, match="2 texts but 1 ids"):
        store.add_texts(["x", "y"], ids="56")


async def test_zero_is_an_id(store, index):
    documents = [Document("zero"), Document("one")]
    assert store.add_texts(["zero", "one"], ids=[0, 1]) == ["0", "1"]
    assert store.add_texts(["zero", "one"], ids=np.arange(2)) == ["0", "1"]
    assert store.add_documents(documents, ids=[0, 1]) == ["0", "1"]
    assert await store.aadd_documents(documents[:1], ids=[0]) == ["0"]
    assert store.add_texts(["seven"], ids=[ID]) == [str(ID)]
    assert index.list_keys() == ["0", "1", str(ID)]
    assert [it.page_content for it in store.get_by_ids([0, ID])] == ["zero", "seven"]
    store.delete([0, "0", ID])
    assert index.list_keys() == ["1"]


@pytest.mark.parametrize(
    ("first", "second"), [("public", ["secret", "hr"]), (["public"], "secret"), (1, True)]
)
async def test_a_value_of_another_type_is_refused(store, index, first, second):
    with pytest.raises(InvalidQueryError, match=r"'acl' is of type .* 'b' cannot"):
        add(store, a={"acl": first}, b={"acl": second})
    add(store, a={"acl": first})
    with pytest.raises(InvalidQueryError, match="'acl' is of type"):
        await store.aadd_texts(["b"], [{"acl": second}], ids=["b"])
    assert index.list_keys() == ["a"]


def test_a_filter_on_a_nested_value_is_refused(store, index):
    add(store, a={"acl": ["public"], "page": 1}, b={"acl": [["secret"]], "by": {"name": "A"}})
    add(store, c={"page_content": "secret"})
    for filter in (
        {"acl": {"not": ["secret"]}},
        {"acl": "secret"},
        {"$not": {"$or": [{"page": 2}, {"by": "A"}]}},
        {"by.name": {"$ne": "A"}},
        {"page_content": {"$ne": "secret"}},
    ):
        with pytest.raises(InvalidQueryError, match=r"cannot test .* Add that document again"):
            passing(store, filter, allow=["a"])
    assert passing(store, {"page": 1}) == "a"
    index.update_attributes(["b"], [{"acl": ["secret"], "by": None}])
    assert passing(store, {"acl": {"not": ["secret"]}, "by": {"$ne": "A"}}) == "ac"


@pytest.mark.parametrize("acl", ["secret", {"level": "secret"}])
def test_a_write_just_before_the_search_does_not_leak(store, index, embedding, monkeypatch, acl):
    add(store, a={})

    def search_after_a_write(*arguments, **options):
        monkeypatch.undo()
        add(TonariVectorStore(index, embedding), b={"acl": acl})
        return index.most_similar(*arguments, **options)

    monkeypatch.setattr(index, "most_similar", search_after_a_write)
    if acl == "secret":
        assert passing(store, {"acl": {"$ne": "secret"}}) == "a"
    else:
        with pytest.raises(InvalidQueryError, match="cannot test 'acl'"):
            passing(store, {"acl": {"$ne": "secret"}})


async def test_an_update_changes_both_filters_and_metadata(store, index):
    old = {"page": 1, "price": 5, "at": NOON, "tags": [1, 1], "by": {"a": 1}, "note": "", "x": "y"}
    add(store, a=old)
    new = {
        "page": 2,
        "price": 4.5,
        "at": NOON + timedelta(1),
        "tags": ["z"],
        "note": "n",
        "n": True,
    }
    index.update_attributes(["a"], [new | {"by": None, "x": None}])
    found = await store.asimilarity_search("a", filter={"price": {"lt": 5}})
    for [document] in found, await store.aget_by_ids(["a"]):
        assert spelt(document.metadata) == spelt(new)


WHOLE = {
    "at": NOON.astimezone(TOKYO),
    "day": date(2026, 3, 1),
    "uuid": ID,
    "path": Path("a/b.txt"),
    "price": Decimal("19.90"),
    "long": Decimal("0.1234567890123456789012"),
    "whole": 3,
    "round": 3.0,
    "huge": 346218760129241550,
    "zero": 0,
    "no": False,
    "none": None,
    "blank": "",
    "empty": [],
    "nan": math.nan,
    "inf": -math.inf,
    "like_json": '{"a": 1}',
    "tags": ["b", "", "a", "b", 7, ID],
    "box": [1.5, 2, True],
    "by": {"name": "名", "seen": [NOON, {"id": ID}], "no": {}},
    "": 1,
    "$or": 2,
    "page_content": "other",
    "metadata_json": None,
    "metadata_forms": "[",
}


def test_metadata_comes_back_whole(store):
    add(store, a=WHOLE, b={})
    found = store.similarity_search("a", 2)
    for first, second in found, store.get_by_ids(["a", "absent", "b"]):
        assert (first.page_content, spelt(first.metadata)) == ("a", spelt(WHOLE))
        assert second == Document("b", id="b")
    for name in "at", "day", "uuid", "path", "price", "whole", "huge", "zero", "no", "inf":
        assert passing(store, {name: WHOLE[name]}) == "a"
        assert passing(store, {name: {"$ne": WHOLE[name]}}) == "b"
    assert passing(store, {"tags": {"$all": [7, ID, "b"]}}) == "a"


def test_metadata_outlives_a_compaction(tmp_path, embedding):
    create(tmp_path / "documents", 6)
    store = TonariVectorStore(Index.open(tmp_path / "documents"), embedding)
    store.add_texts(["", "b"], [WHOLE, {}], ids=["a", "b"])
    compact(tmp_path / "documents")
    [(document, relevance)] = store.similarity_search_with_relevance_scores("", 1)
    assert (document.page_content, spelt(document.metadata)) == ("", spelt(WHOLE))
    assert relevance == pytest.approx(1)


def test_numpy_values_come_back_as_pythons(store):
    given = {
        "n": np.int64(3),
        "x": np.float32(19.99),
        "ok": np.True_,
        "word": np.str_("w"),
        "tags": np.array(["a", "b"]),
        "box": np.eye(2, dtype=np.float32),
        "at": np.datetime64("2026-03-01T12:00", "ns"),
    }
    add(store, a=given, b={})
    plain = [3, 19.99, True, "w", ["a", "b"], [[1.0, 0.0], [0.0, 1.0]], datetime(2026, 3, 1, 12)]
    assert spelt(store.get_by_ids(["a"])[0].metadata) == spelt(dict(zip(given, plain, strict=True)))
    del given["box"]
    assert passing(store, given) == "a"


async def test_operators(store):
    add(
        store,
        a={"n": 0, "kind": "x", "tags": ["p", "q"], "at": NOON},
        b={"n": 2.5, "kind": "y", "tags": ["q"], "at": NOON + timedelta(1)},
        c={"n": Decimal(5), "kind": "xy"},
        d={},
    )
    for filter, expected in [
        ({}, "abcd"),
        ({"n": {"$eq": 0}}, "a"),
        ({"n": {"$ne": 0}}, "bcd"),
        ({"n": {"$gt": 0, "$lte": Decimal("2.5")}}, "b"),
        ({"n": {"$gte": 2.5, "lt": 5}}, "b"),
        ({"n": {"$between": [0, 2.5], "$gte": 1}}, "b"),
        ({"n": {"$in": range(6)}}, "ac"),
        ({"kind": {"$in": "xy"}}, "c"),
        ({"kind": {"$in": []}}, ""),
        ({"kind": {"$in": ["x", "y"], "$eq": "y"}}, "b"),
        ({"kind": {"$nin": ["x"], "$ne": "y", "not": ["xy"]}}, "d"),
        ({"kind": {"$exists": False}}, "d"),
        ({"tags": {"$all": ["p", "q"]}}, "a"),
        ({"tags": {"$nin": ["p"]}}, "bcd"),
        ({"at": NOON.astimezone(TOKYO)}, "a"),
        ({"at": {"$ne": NOON.astimezone(TOKYO)}}, "bcd"),
        ({"at": {"$lt": date(2026, 3, 2)}}, "a"),
        ({"$or": [{"n": {"$lt": 1}}, {"$and": [{"kind": "xy"}, {"n": 5}]}]}, "ac"),
        ({"$not": {"kind": {"$eq": "x"}}}, "bcd"),
        ({"$not": [{"kind": "x"}, {"kind": "y"}]}, "cd"),
    ]:
        assert passing(store, filter) == expected, filter
    retriever = store.as_retriever(search_kwargs={"filter": {"n": {"$gt": 3}}})
    assert [it.id for it in await retriever.ainvoke("any")] == ["c"]


def test_a_filter_does_not_replace_a_where(store):
    add(store, a={"tenant": 1, "n": 1}, b={"tenant": 2, "n": 1}, c={"tenant": 1, "n": 2})
    assert passing(store, {"n": 1}, where={"tenant": 1}) == "a"
    assert passing(store, {"n": 1}, where={"n": 2}) == ""


async def test_a_field_that_no_document_has_is_missing_from_each(store):
    assert await store.asimilarity_search("any", filter={"new": "x"}) == []
    assert store.max_marginal_relevance_search("any", filter={"new": {"gt": 1}}) == []
    add(store, a={"n": 1}, b={"n": 2})
    for filter, expected in [
        ({"new": "x"}, ""),
        ({"new": {"$between": [1, 2]}}, ""),
        ({"new": {"exists": True}}, ""),
        ({"new": {"exists": False}}, "ab"),
        ({"new": {"not": ["x"]}, "n": 2}, "b"),
        ({"new": "x", "$or": [{"n": 1}]}, ""),
        ({"$or": [{"new": NOON}, {"n": 1}]}, "a"),
        ({"$not": {"new": "x"}}, "ab"),
    ]:
        assert passing(store, filter) == expected, filter


def test_a_filter_that_cannot_be_followed_is_refused(store):
    add(store, a={"n": 1, "kind": ""})
    for filter, message in [
        ([], "is a dict"),
        (lambda document: False, "is a dict"),
        ({"kind": {"$like": "x%"}}, "The operators are"),
        ({"$nor": [{"n": 1}]}, "combine by"),
        ({"kind": {}}, "no test"),
        ({"kind": {"$ne": ""}}, "counts as missing"),
        ({"kind": None}, "counts as missing"),
        ({"kind": {"$eq": ["x"]}}, "one value"),
        ({"kind": {"$gt": "x"}}, "finite number"),
        ({"n": {"$between": "12"}}, "lowest, highest"),
        ({"n": {"$ne": "one"}}, "is of type"),
        ({"n": {"$nin": iter([1])}}, "cannot be read"),
    ]:
        with pytest.raises(InvalidQueryError, match=message):
            passing(store, filter)


def langchains_picks(embedding, texts, k, fetch_k, lambda_mult):
    query, vectors = (
        np.array(embedding.embed_query("q")),
        np.array(embedding.embed_documents(texts)),
    )
    pool = np.argsort(-vectors @ query / np.linalg.norm(vectors, axis=1))[:fetch_k]
    return [
        texts[pool[at]] for at in maximal_marginal_relevance(query, vectors[pool], lambda_mult, k)
    ]


async def test_varied_picks_are_langchains(store, embedding):
    texts = store.add_texts(texts := [f"t{n}" for n in range(150)], ids=texts)
    for case in (6, 100, 0.2), (6, 100, 0), (4, 20, 0.5), (5, 200, 1), (0, 20, 0.5):
        expected = langchains_picks(embedding, texts, *case)
        assert [it.id for it in store.max_marginal_relevance_search("q", *case)] == expected
        assert [it.id for it in await store.amax_marginal_relevance_search("q", *case)] == expected


def test_relevance_falls_with_the_distance(tmp_path, embedding):
    create(tmp_path / "documents", 6, "euclidean")
    store = TonariVectorStore(Index.open(tmp_path / "documents"), embedding)
    store.add_texts(["a", "b"])
    square = np.square(np.subtract(*embedding.embed_documents(["a", "b"]))).sum()
    scores = [it for _, it in store.similarity_search_with_relevance_scores("a")]
    assert scores == pytest.approx([1, 1 / (1 + square)])


@pytest.mark.parametrize("metric", ["dot", "euclidean"])
def test_varied_picks_are_by_cosine_under_any_metric(tmp_path, embedding, metric):
    create(tmp_path / "documents", 6, metric)
    store = TonariVectorStore(Index.open(tmp_path / "documents"), embedding)
    texts = store.add_texts(texts := [f"t{n}" for n in range(40)], ids=texts)
    found = store.max_marginal_relevance_search("q", 6, 40)
    assert [it.id for it in found] == langchains_picks(embedding, texts, 6, 40, 0.5)


def test_a_boost_counts_in_varied_picks(store, embedding):
    texts, stars = [f"t{n}" for n in range(40)], np.arange(40) % 5
    store.add_texts(texts, [{"stars": int(it)} for it in stars], ids=texts)
    vectors = np.array(embedding.embed_documents(["q", *texts]))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = vectors[1:] @ vectors[0] + 0.3 * stars
    pool, picks = np.argsort(-scores)[:20].tolist(), [int(scores.argmax())]
    while len(picks) < 5:
        worth = 0.6 * scores - 0.4 * (vectors[1:] @ vectors[1:][picks].T).max(axis=1)
        picks.append(max((it for it in pool if it not in picks), key=worth.__getitem__))
    found = store.max_marginal_relevance_search("q", 5, 20, 0.6, boost={"stars": 0.3})
    assert [it.id for it in found] == [texts[at] for at in picks]


def test_a_fault_in_the_last_document_writes_none(store, index, embedding, monkeypatch):
    def embed(texts):
        return [[math.nan if it == "nan" else 1.0] * 6 for it in texts]

    monkeypatch.setattr(embedding, "embed_documents", embed)
    for text, metadata, key in [
        ("nan", {}, "last"),
        ("t", {"n": "one"}, "last"),
        ("t", {"f": object()}, "last"),
        ("t", {f"f{n}": 1 for n in range(1_000)}, "last"),
        ("\ud800", {}, "last"),
        ("t", {}, "last" * 2_000),
    ]:
        with pytest.raises((InvalidQueryError, LimitError), match="'last"):
            store.add_texts(
                ["t"] * 500 + [text], [{"n": 1}] * 500 + [metadata], ids=[*range(1, 501), key]
            )
        assert len(index) == 0


def test_langchains_indexing_keeps_it_in_step(store, index):
    records = InMemoryRecordManager("documents")
    for texts in "ab", "bc":
        documents = [Document(it, metadata={"source": it}) for it in texts]
        synchronise(documents, records, store, cleanup="full", key_encoder="sha256")
    assert sorted(it.page_content for it in store.get_by_ids(index.list_keys())) == ["b", "c"]


def test_documents_are_deleted_by_a_filter(tmp_path, embedding):
    create(tmp_path / "documents", len(embedding.embed_query("")))
    store = TonariVectorStore(index := Index.open(tmp_path / "documents"), embedding)
    metadata = [{"page": 1}, {"page": 2}, {"page": 3, "source": {"a": 1}}, {}]
    store.add_texts(list("abcd"), metadata, ids=list("abcd"))
    for given, cause in (
        ({"filter": {}}, "is empty"),
        ({"filter": {"pgae": {"$ne": 1}}}, "passes every item"),
        ({"filter": {"source": {"$ne": "x"}}}, "cannot test 'source'"),
        ({"filter": {"page": 1}, "ids": ["a"]}, "either by their ids or by a filter"),
        ({"filter": {"page": 1}, "namespace": "x"}, "nothing else"),
    ):
        with pytest.raises(InvalidQueryError, match=cause):
            store.delete(**given)
    assert store.delete(filter={"author": "nobody"})
    assert len(index) == 4
    assert store.delete(filter={"page": {"$gte": 2}})
    assert index.list_keys() == ["a", "d"]


def test_what_it_cannot_do_is_refused(store, embedding):
    with pytest.raises(InvalidQueryError, match="by their ids"):
        store.delete()
    with pytest.raises(SettingsError, match="an Index or a Client"):
        TonariVectorStore(AsyncClient(), embedding)
