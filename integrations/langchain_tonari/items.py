"""Writing documents to a live index, and finding them so that no filter passes over a value."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from langchain_core.documents import Document

from langchain_tonari import documents, values
from langchain_tonari.documents import JSON_COPY, TEXT, UNFILTERABLE
from langchain_tonari.filters import FilterReader, all_of
from tonari import IndexInfo, InvalidQueryError, LimitError, Result, UnknownKeyError
from tonari._core.items import LARGEST_INTEGER, Values, check_change
from tonari.errors import quote
from tonari.keyed_vectors import BlockingKeyedVectors

DOCUMENTS_PER_CALL = 500
# At 4 bytes a character, that is half of a server's default limit on a message.
CHARACTERS_PER_CALL = 8 << 20
MAX_ATTRIBUTES = 1_000


class DocumentItems:
    """The items of one index, as documents."""

    def __init__(self, index: BlockingKeyedVectors) -> None:
        self._index = index
        self._never_left_out: set[str] = set()
        """Names that need no second look, since nothing writes `JSON_COPY` any more."""

    def write(self, items: Mapping[str, Values], embed: Callable[[list[str]], Any]) -> None:
        """Checks and embeds every item before it writes the first."""
        info = self._index.info()
        _check_types(items, info.attributes)
        longest = max((len(str(it)) for it in items.values()), default=1)
        keys, step = list(items), min(DOCUMENTS_PER_CALL, CHARACTERS_PER_CALL // longest or 1)
        changes = []
        for start in range(0, len(keys), step):
            attributes = [items[key] for key in keys[start : start + step]]
            vectors = embed([it[TEXT] for it in attributes])
            changes.append(check_change("upsert", keys[start : start + step], vectors, attributes))
        self._keep_left_out(items, info)
        for it in changes:
            self._index.upsert(it.keys, it.vectors, it.attributes)

    def get(self, keys: list[str]) -> list[Document]:
        found = self._attributes(keys)
        types = self._index.info().attributes if any(it.get(JSON_COPY) for _, it in found) else {}
        return [documents.to_document(key, it, types) for key, it in found]

    def search(
        self, vector: Sequence[float], k: int, filter: Any = None, where: Any = None, **options: Any
    ) -> tuple[list[Document], Result]:
        """The documents that pass both `filter` and `where`, and their page."""
        query, options = np.array(vector, np.float32), options | {"with_attributes": True}
        while True:
            info = self._index.info()
            reader = FilterReader(types := info.attributes)
            tests = all_of([reader.read(it) for it in (filter, where) if it is not None])
            names = {it for name in reader.names for it in _with_parents(name)}
            _check_filterable(self._doubtful(names, info), names, types)
            page = self._index.most_similar(query, topn=k, where=tests or None, **options)
            rows = page.attributes or [{}] * len(page)
            found = [(key, it) for (key, _), it in zip(page, rows, strict=True)]
            # A write since the checks may have added a field, or a value that no filter can test.
            new = reader.names - types.keys()
            if not any(it.get(name) not in (None, []) for it in rows for name in new):
                _check_filterable(found, names, types)
                return [documents.to_document(key, it, types) for key, it in found], page

    def _doubtful(self, names: set[str], info: IndexInfo) -> Iterator[tuple[str, Values]]:
        """The items whose value under one of these names a filter may pass over."""
        if names and UNFILTERABLE in info.attributes:
            yield from self._matching({UNFILTERABLE: sorted(names)}, info)
        for name in sorted(names):
            yield from self._leaving_out(name, info)

    def _leaving_out(self, name: str, info: IndexInfo) -> list[tuple[str, Values]]:
        """The items whose value under this name is only in `JSON_COPY`."""
        if JSON_COPY not in info.attributes or name in self._never_left_out:
            return []
        lacking = {name: {"exists": False}} if name in info.attributes else {}
        each = self._matching(lacking | {JSON_COPY: {"exists": True}}, info)
        found = [(key, it) for key, it in each if name in documents.left_out(it, info.attributes)]
        if not found:
            self._never_left_out.add(name)
        return found

    def _keep_left_out(self, items: Mapping[str, Values], info: IndexInfo) -> None:
        """Stores each left-out value that fits a new attribute, or it would pass for cleared."""
        kinds = {name: documents.kind_of(it) for row in items.values() for name, it in row.items()}
        types = kinds | info.attributes
        for name in kinds.keys() - info.attributes.keys():
            for key, attributes in self._leaving_out(name, info):
                if name not in documents.left_out(attributes, types):
                    value = documents.left_out(attributes, info.attributes)[name]
                    self._index.update_attributes([key], [{name: values.to_attribute(value)}])

    def _matching(self, where: dict[str, Any], info: IndexInfo) -> Iterator[tuple[str, Values]]:
        anything = np.ones(info.dimensions, np.float32)
        page = self._index.most_similar(anything, topn=info.count, where=where, exact=True)
        for start in range(0, len(page), DOCUMENTS_PER_CALL):
            yield from self._attributes(
                [key for key, _ in page[start : start + DOCUMENTS_PER_CALL]]
            )

    def _attributes(self, keys: list[str]) -> list[tuple[str, Values]]:
        while True:
            known = [it for it in self._index.resolve(keys) if it is not None]
            # One may be deleted between the two calls.
            with suppress(UnknownKeyError):
                return list(zip(known, self._index.get_attributes(known), strict=True))


def _with_parents(name: str) -> list[str]:
    """Other stores take "a.b" for a path into the dict "a"."""
    return [name, *(name[:at] for at, it in enumerate(name) if it == "." and at)]


def _check_filterable(
    items: Iterable[tuple[str, Values]], names: set[str], types: Mapping[str, str]
) -> None:
    for key, attributes in items if names else ():
        for name, value in documents.unfilterable(key, attributes, types).items():
            if name in names:
                raise InvalidQueryError(
                    f"A filter cannot test {quote(name)}, because {quote(key)} has {quote(value)} "
                    f"there. Add that document again, with text, a number, a boolean or a list of "
                    f"text, of one type in all documents and under a name that is not reserved."
                )


def _check_types(items: Mapping[str, Values], known: Mapping[str, str]) -> None:
    """The index checks this too, but one call at a time, and after the embeddings are paid for."""
    kinds = {name: "number" if it == "integer" else it for name, it in known.items()}
    for key, attributes in items.items():
        for name, value in attributes.items():
            own = documents.kind_of(value)
            kind = kinds.setdefault(name, own)
            # An attribute that was made for long integers may be text.
            is_long = type(value) is int and abs(value) >= LARGEST_INTEGER
            if kind != own and not (is_long and kind == "text"):
                raise InvalidQueryError(
                    f"{quote(name)} is of type {kind}, so {quote(key)} cannot have the value "
                    f"{quote(value)}. Give a field one type in all documents, or use another name."
                )
        if len(kinds) > max(MAX_ATTRIBUTES, len(known)):
            raise LimitError(
                f"{quote(key)} would give the index more than {MAX_ATTRIBUTES:,} attributes. Put "
                f"the fields that no filter needs in one dict."
            )
