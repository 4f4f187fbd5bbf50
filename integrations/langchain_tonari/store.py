"""Documents as the items of a live index."""

import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore

from tonari import InvalidQueryError, SettingsError, UnknownKeyError
from tonari._core.items import Values, as_value, fits, kind_of
from tonari.keyed_vectors import BlockingKeyedVectors

TEXT, METADATA = "page_content", "metadata_json"
DOCUMENTS_PER_CALL = 500


class TonariVectorStore(VectorStore):
    """Keeps each document's text and metadata as attributes, under its id.

    A search takes `most_similar`'s options, such as `exclude`, and `filter` is its `where`.
    """

    def __init__(self, index_or_client: BlockingKeyedVectors, embedding: Embeddings) -> None:
        if not isinstance(index_or_client, BlockingKeyedVectors):
            raise SettingsError("Pass an Index or a Client. The async methods run it in a thread.")
        self._index, self._embedding = index_or_client, embedding

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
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
        texts, types = list(texts), dict(self._index.info().attributes)
        keys = [it or str(uuid.uuid4()) for it in ids or [""] * len(texts)]
        each = zip(keys, texts, metadatas or [{}] * len(texts), strict=True)
        items = {key: (text, _attributes(key, text, it, types)) for key, text, it in each}
        distinct = list(items)
        for start in range(0, len(distinct), DOCUMENTS_PER_CALL):
            some = distinct[start : start + DOCUMENTS_PER_CALL]
            vectors = self._embedding.embed_documents([items[key][0] for key in some])
            self._index.upsert(some, vectors, [items[key][1] for key in some])
        return keys

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        if ids is None or kwargs:
            raise InvalidQueryError("Name the documents to delete by their ids, and nothing else.")
        self._index.delete(list(dict.fromkeys(ids)))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        while True:
            known = [it for it in self._index.resolve(ids) if it is not None]
            # One may be deleted between the two calls.
            with suppress(UnknownKeyError):
                return list(map(_document, known, self._index.get_attributes(known)))

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return [it for it, _ in self.similarity_search_with_score(query, k, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """A score is the similarity, so higher is closer."""
        return self._search(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return [it for it, _ in self._search(embedding, k, **kwargs)]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, **kwargs
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        """Picks among the `fetch_k` nearest, by Tonari's `diversity`."""
        pool = [it.id for it, _ in self._search(embedding, max(k, fetch_k), **kwargs)]
        return self.similarity_search_by_vector(embedding, k, allow=pool, diversity=1 - lambda_mult)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if self._index.info().metric == "dot":
            raise InvalidQueryError("An inner product has no bounds, so it gives no relevance.")
        return lambda cosine: min(max((1 + cosine) / 2, 0), 1)

    def _search(
        self, vector: list[float], k: int, filter: dict[str, Any] | None = None, **options: Any
    ) -> list[tuple[Document, float]]:
        options |= {"with_attributes": True} | ({"where": filter} if filter else {})
        page = self._index.most_similar(np.array(vector, np.float32), topn=k, **options)
        each = zip(page, page.attributes or [{}] * len(page), strict=True)
        return [(_document(key, values), score) for (key, score), values in each]


def _attributes(key: str, text: str, metadata: dict[str, Any], types: dict[str, str]) -> Values:
    """The metadata is kept whole, and each value that can be an attribute is one too."""
    try:
        values = {TEXT: text, METADATA: json.dumps(metadata, ensure_ascii=False)}
    except (TypeError, ValueError) as error:
        raise InvalidQueryError(f"The metadata of {key!r} is not JSON: {error}.") from None
    for name, given in metadata.items():
        with suppress(InvalidQueryError):
            value, is_free = as_value(given), name and isinstance(name, str) and name not in values
            if (
                is_free
                and value is not None
                and fits(types.setdefault(name, kind_of(value)), value)
            ):
                values[name] = value
    return values


def _document(key: str, values: Values) -> Document:
    """An item that was written by other means has its attributes for metadata."""
    others = {name: it for name, it in values.items() if it not in (None, []) and name != TEXT}
    metadata = json.loads(values[METADATA]) if values.get(METADATA) else others
    return Document(values.get(TEXT) or "", id=key, metadata=metadata)
