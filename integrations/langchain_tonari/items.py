"""Writing documents to a live index, and finding them so that no filter passes over a value."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from langchain_core.documents import Document

from langchain_tonari import documents, values
from langchain_tonari.documents import JSON_COPY, TEXT, UNFILTERABLE
from langchain_tonari.filters import FilterReader, all_of
from tonari import IndexInfo, InvalidQueryError, Result, SettingsError, UnknownKeyError
from tonari._core.items import LARGEST_INTEGER, Values, check_change
from tonari._core.values import MAX_TYPED
from tonari._core.where import as_conditions, verdict
from tonari.errors import quote, quote_some
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_index.text.embedding import item_text

DOCUMENTS_PER_CALL = 500
# A server embeds so many well within a call's deadline.
EMBEDDED_PER_CALL = 64
# At 4 bytes a character, that is half of a server's default limit on a message.
CHARACTERS_PER_CALL = 8 << 20


class DocumentQuery(NamedTuple):
    """What a search is for. With no vector, the index embeds the text."""

    text: str | None
    vector: Sequence[float] | None


def _no_embedding() -> SettingsError:
    return SettingsError(
        f"This index has no model of its own. Pass an Embeddings object, or create the index with "
        f"--embed MODEL --text-columns {TEXT}."
    )


class DocumentItems:
    """The items of one index, as documents."""

    def __init__(self, index: BlockingKeyedVectors) -> None:
        self._index = index
        self._never_left_out: set[str] = set()
        """Names that need no second look, since nothing writes `JSON_COPY` any more."""

    def write(self, items: Mapping[str, Values], embed: Callable[[list[str]], Any] | None) -> None:
        """Checks every item before it writes the first. With no `embed`, the index embeds."""
        if not embed and items:
            _check_embeds(self._index.info())
        changes = []
        for keys in _in_calls(items, DOCUMENTS_PER_CALL if embed else EMBEDDED_PER_CALL):
            attributes = [items[key] for key in keys]
            vectors = embed([it[TEXT] for it in attributes]) if embed else None
            changes.append(check_change("upsert", keys, vectors, attributes))
        rescued = self._coming_to_fit(items)
        for change in changes:
            self._index.upsert(change.keys, change.vectors, change.attributes)
            while rescued:
                key, value = rescued.pop()
                with suppress(UnknownKeyError):
                    self._index.update_attributes([key], [value])

    def get(self, keys: list[str]) -> list[Document]:
        found = self._attributes(keys)
        if any(it.get(JSON_COPY) or not it.get(TEXT) for _, it in found):
            return _as_documents(found, self._index.info())
        return [documents.to_document(key, it, {}) for key, it in found]

    def search(
        self, query: DocumentQuery, k: int, /, filter: Any = None, where: Any = None, **options: Any
    ) -> tuple[list[Document], Result]:
        """The documents that pass both `filter` and `where`, and their page."""
        vector = None if query.vector is None else np.array(query.vector, np.float32)
        # A chain may pass a whole document, of which a model reads only the start anyway.
        text = query.text[:MAX_TYPED] if isinstance(query.text, str) else query.text
        while True:
            tests, named, info = self._read([it for it in (filter, where) if it is not None])
            types = info.attributes
            asked: dict[str, Any] = {**options, "with_attributes": True}
            if vector is None and not info.model:
                raise _no_embedding()
            if vector is None and "keywords" not in asked:
                asked["search"] = text
            else:
                asked.setdefault("keywords", text if info.keywords else None)
                asked |= {"text": text} if vector is None else {}
            page = self._index.most_similar(vector, topn=k, where=tests or None, **asked)
            rows = page.attributes or [{}] * len(page)
            found = [(key, it) for (key, _), it in zip(page, rows, strict=True)]
            # A write since the checks may have added a field, or a value that no filter can test.
            new = named - types.keys()
            if not any(it.get(name) not in (None, []) for it in rows for name in new):
                _check_filterable(found, _with_parents(named), types)
                return _as_documents(found, info), page

    def delete(self, filters: list[Any]) -> None:
        tests, named, info = self._read(filters)
        # A field that no document has yet is no error, but must not make the filter pass them all.
        unknown = sorted(named - info.attributes.keys())
        if not unknown or (passes_all := verdict(as_conditions(tests))) is None:
            self._index.delete(where=tests)
        elif passes_all:
            raise InvalidQueryError(
                f"No document has the field {quote(unknown[0])}, so the filter passes every item. "
                f"Check its spelling. Nothing was deleted."
            )

    def _read(self, filters: list[Any]) -> tuple[dict[str, Any], set[str], IndexInfo]:
        """Gives the filters as one `where`, the fields that they name, and the index's info."""
        info = self._index.info()
        reader = FilterReader(info.attributes)
        tests, names = all_of(list(map(reader.read, filters))), _with_parents(reader.names)
        _check_filterable(self._doubtful(names, info), names, info.attributes)
        return tests, reader.names, info

    def _doubtful(self, names: set[str], info: IndexInfo) -> Iterator[tuple[str, Values]]:
        """The items whose value under one of these names a filter may pass over."""
        if names and UNFILTERABLE in info.attributes:
            yield from self._matching({UNFILTERABLE: sorted(names)})
        for name in sorted(names):
            yield from self._leaving_out(name, info)

    def _leaving_out(self, name: str, info: IndexInfo) -> list[tuple[str, Values]]:
        """The items whose value under this name is only in `JSON_COPY`."""
        if JSON_COPY not in info.attributes or name in self._never_left_out:
            return []
        lacking = {name: {"exists": False}} if name in info.attributes else {}
        each = self._matching(lacking | {JSON_COPY: {"exists": True}})
        found = [(key, it) for key, it in each if name in documents.left_out(it, info.attributes)]
        if not found:
            self._never_left_out.add(name)
        return found

    def _coming_to_fit(self, items: Mapping[str, Values]) -> list[tuple[str, Values]]:
        """Left-out values that fit the types which these items bring, so would pass for cleared."""
        info = self._index.info()
        kinds = {name: documents.kind_of(it) for row in items.values() for name, it in row.items()}
        return [
            (key, {name: values.to_attribute(documents.left_out(it, info.attributes)[name])})
            for name, _ in kinds.items() - info.attributes.items()
            for key, it in self._leaving_out(name, info)
            if key not in items and name not in documents.left_out(it, kinds)
        ]

    def _matching(self, where: dict[str, Any]) -> Iterator[tuple[str, Values]]:
        cursor = None
        while True:
            page = self._index.list_items(where, cursor=cursor, limit=DOCUMENTS_PER_CALL)
            yield from page.items()
            if not (cursor := page.cursor):
                return

    def _attributes(self, keys: list[str]) -> list[tuple[str, Values]]:
        while True:
            known = [it for it in self._index.resolve(keys) if it is not None]
            # One may be deleted between the two calls.
            with suppress(UnknownKeyError):
                return list(zip(known, self._index.get_attributes(known), strict=True))


def _check_embeds(info: IndexInfo) -> None:
    if not info.model:
        raise _no_embedding()
    if TEXT not in info.text_columns:
        raise SettingsError(
            f"This index embeds {quote_some(info.text_columns)}, and not a document's text. "
            f"Create the index with --text-columns {TEXT}, or write with its upsert."
        )


def _as_documents(found: list[tuple[str, Values]], info: IndexInfo) -> list[Document]:
    """An item of an index that was built from a table has the text that its model embedded."""
    made = [documents.to_document(key, it, info.attributes) for key, it in found]
    for document, (key, attributes) in zip(made, found, strict=True):
        if not document.page_content and TEXT not in info.text_columns:
            document.page_content = item_text(key, attributes, info.text_columns)
    return made


def _in_calls(items: Mapping[str, Values], most: int) -> list[list[str]]:
    """The first call has each sort of value, so a refused type stops the write before it starts."""
    longest = max((len(str(it)) for it in items.values()), default=1)
    size = min(most, CHARACTERS_PER_CALL // longest or 1)
    examples: dict[tuple[object, ...], str] = {}
    for key, attributes in items.items():
        for name, it in attributes.items():
            is_long = type(it) is int and abs(it) >= LARGEST_INTEGER
            has_fraction = type(it) is float and not it.is_integer()
            examples.setdefault((name, type(it), is_long, has_fraction), key)
    first = {*list(items)[:size], *examples.values()}
    rest = [key for key in items if key not in first]
    later = [rest[start : start + size] for start in range(0, len(rest), size)]
    return [[key for key in items if key in first], *later] if items else []


def _with_parents(names: set[str]) -> set[str]:
    """Other stores take "a.b" for a path into the dict "a"."""
    return names | {name[:at] for name in names for at, it in enumerate(name) if it == "." and at}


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
