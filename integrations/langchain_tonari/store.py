"""LangChain's interface for a vector store, on a live index."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from numpy.typing import NDArray

from langchain_tonari.documents import to_attributes
from langchain_tonari.items import DocumentItems, DocumentQuery
from tonari import InvalidQueryError, SettingsError, UnknownKeyError
from tonari._core.steps import run
from tonari._core.values import MAX_TYPED, Floats, as_count, as_key, as_keys, as_number
from tonari._wire.rpcs.texts import EMBED_TEXTS, TextsToEmbed
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.methods import unit

# Each turns a metric's score, which a boost or keywords may have moved, into a number from 0 to 1.
_RELEVANCE: dict[str, Callable[[float], float]] = {
    "cosine": lambda score: min(max((1 + score) / 2, 0), 1),
    "euclidean": lambda score: 1 / (1 - min(score, 0)),
}


class TonariVectorStore(VectorStore):
    """Keeps each document's text and metadata as attributes, under its id.

    A search takes `most_similar`'s options, such as `exclude`. Its `filter` is a `where` that
    may also use LangChain's operators, such as `$in`. Where the index has keywords, a query's words
    count too, unless `keywords=None`. With no `embedding`, the index's own model embeds.
    """

    def __init__(
        self, index_or_client: BlockingKeyedVectors, embedding: Embeddings | None = None
    ) -> None:
        if not isinstance(index_or_client, BlockingKeyedVectors):
            raise SettingsError("Pass an Index or a Client. The async methods run it in a thread.")
        self._index, self._embedding = index_or_client, embedding
        self._items = DocumentItems(index_or_client)

    @property
    def embeddings(self) -> Embeddings | None:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Pass `index_or_client` too."""
        store = cls(embedding=embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Adds or replaces documents. Every one is checked before the first is written."""
        texts = [texts] if isinstance(texts, str) else list(texts)
        if isinstance(ids, set | frozenset):
            raise InvalidQueryError("ids is a set, which has no order to match. Pass a list.")
        keys = [it or str(uuid.uuid4()) for it in _as_ids(ids) or [""] * len(texts)]
        given: list[Any] = [metadatas] if isinstance(metadatas, Mapping) else list(metadatas or ())
        given = given or [{}] * len(texts)
        for name, count in ("ids", len(keys)), ("metadatas", len(given)):
            if count != len(texts):
                raise InvalidQueryError(f"There are {len(texts):,} texts but {count:,} {name}.")
        each = zip(keys, texts, given, strict=True)
        items = {key: to_attributes(key, text, it) for key, text, it in each}
        self._items.write(
            items, None if self._embedding is None else self._embedding.embed_documents
        )
        return keys

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """Deletes the documents with these ids, or all that pass a `filter`, atomically."""
        tests = [
            it for it in (kwargs.pop("filter", None), kwargs.pop("where", None)) if it is not None
        ]
        if kwargs or (ids is None) != bool(tests):
            raise InvalidQueryError(
                "Name the documents to delete either by their ids or by a filter, and nothing else."
            )
        if tests:
            self._items.delete(tests)
        else:
            self._index.delete([it for it in dict.fromkeys(_as_ids(ids)) if it])
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return self._items.get([it for it in _as_ids(ids) if it])

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return [it for it, _ in self.similarity_search_with_score(query, k, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """A score is the similarity, plus what keywords and boosts add, so higher is closer."""
        found, page = self._items.search(self._query(query), k, **kwargs)
        return [(it, score) for it, (_, score) in zip(found, page, strict=True)]

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return self._items.search(DocumentQuery(None, embedding), k, **kwargs)[0]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self._varied(self._query(query), k, fetch_k, lambda_mult, kwargs)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        return self._varied(DocumentQuery(None, embedding), k, fetch_k, lambda_mult, kwargs)

    def _query(self, text: str) -> DocumentQuery:
        own = self._embedding
        return DocumentQuery(text, None if own is None else own.embed_query(text))

    def _varied(
        self, query: DocumentQuery, k: int, fetch_k: int, lambda_mult: float, kwargs: dict[str, Any]
    ) -> list[Document]:
        """Picks among the `fetch_k` best as LangChain does. Boosts and keywords add relevance."""
        if not 0 <= as_number(lambda_mult, "lambda_mult") <= 1:
            raise InvalidQueryError(f"lambda_mult must be from 0 to 1, not {lambda_mult:g}.")
        size = max(as_count(k, "k"), as_count(fetch_k, "fetch_k"))
        while True:
            found, page = self._items.search(query, size, **kwargs)
            # One may be deleted between the two calls.
            with suppress(UnknownKeyError):
                vectors = self._index.get_vectors([key for key, _ in page], norm=True)
                break
        relevance = np.array([score for _, score in page])
        if page and (kwargs.get("metric") or self._index.info().metric) != "cosine":
            if (embedding := query.vector) is None:
                texts = TextsToEmbed([(query.text or "")[:MAX_TYPED]], version=page.version)
                embedding = run(self._index._backend.answer(EMBED_TEXTS, texts)).vectors[0].tolist()
            # LangChain weighs cosines, whatever metric found the documents.
            relevance += vectors @ unit(np.array(embedding)) - np.array(page.similarities)
        return [found[at] for at in _varied_picks(relevance, vectors, lambda_mult, k)]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if relevance := _RELEVANCE.get(self._index.info().metric):
            return relevance
        raise InvalidQueryError("An inner product has no bounds, so it gives no relevance.")


def _as_ids(ids: Any) -> list[str]:
    """A bare id is one id, and `None` in a list becomes empty text."""
    if ids is None:
        return []
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    elif getattr(ids, "ndim", 1) != 1 or hasattr(ids, "columns") or hasattr(ids, "to_pylist"):
        return as_keys(ids, "ids")
    return [
        "" if it is None else as_key(str(it) if isinstance(it, uuid.UUID) else it, "ids")
        for it in ids
    ]


def _varied_picks(relevance: NDArray[Any], vectors: Floats, weight: float, k: int) -> list[int]:
    """Maximal marginal relevance. LangChain's function is private, and could take no boost."""
    picks: list[int] = []
    worth, nearest = relevance, np.full(len(relevance), -np.inf)
    for _ in range(min(k, len(relevance))):
        picks.append(int(worth.argmax()))
        # Not BLAS, which can score equal rows differently and so break ties at random.
        nearest = np.maximum(nearest, np.einsum("ij,j->i", vectors, vectors[picks[-1]]))
        worth = weight * relevance - (1 - weight) * nearest
        worth[picks] = -np.inf
    return picks
