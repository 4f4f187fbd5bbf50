"""A document as an item's attributes, and back.

Each metadata value is the attribute of its name. `FORMS` adds what that attribute cannot tell: the
name of the value's type or, failing that, a list of just the value as it was written. A form counts
only while it agrees with the attribute, so an update of the attribute always wins.
"""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document

from langchain_tonari import values
from tonari import InvalidQueryError
from tonari._core.items import LARGEST_INTEGER, Values
from tonari._core.where import COMBINATIONS
from tonari.errors import quote

TEXT, FORMS = "page_content", "metadata_forms"
UNFILTERABLE = "metadata_unfilterable"
"""The names of the document's values that no filter could test."""
JSON_COPY = "metadata_json"
"""An earlier stored form has all the metadata here, and attributes only for values that fitted."""

_RESERVED = (TEXT, FORMS, UNFILTERABLE, JSON_COPY, "", *COMBINATIONS)
_KINDS = {str: "text", list: "tags", bool: "boolean", int: "number", float: "number"}


def to_attributes(key: str, text: str, metadata: Mapping[str, Any]) -> Values:
    if not isinstance(text, str) or not isinstance(metadata, Mapping):
        raise InvalidQueryError(
            f"The document {quote(key)} needs a string of text and a dict of metadata, not "
            f"{quote(text)} and {quote(metadata)}."
        )
    try:
        # This leaves only Python's own types, and text for every name.
        metadata = values.from_json(values.to_json(metadata))
        stored = {name: values.to_attribute(it) for name, it in metadata.items()}
    except (TypeError, ValueError) as error:
        raise InvalidQueryError(
            f"The metadata of {quote(key)} is not JSON: {str(error).rstrip('.')}."
        ) from None
    forms = {
        name: [value] if name in _RESERVED else _form(value, stored[name])
        for name, value in metadata.items()
    }
    forms = {name: it for name, it in forms.items() if it}
    attributes = {name: it for name, it in stored.items() if name not in _RESERVED} | {
        TEXT: text,
        FORMS: values.to_json(forms) if forms else None,
        UNFILTERABLE: [name for name, it in metadata.items() if _is_unfilterable(name, it)] or None,
    }
    return {name: it for name, it in attributes.items() if it is not None}


def to_document(key: str, attributes: Values, types: Mapping[str, str]) -> Document:
    """The item as a document. `types` are those of the index's attributes."""
    metadata = {
        name: it
        for name, it in attributes.items()
        if it not in (None, []) and name not in _RESERVED
    }
    copy = json.loads(attributes.get(JSON_COPY) or "{}")
    forms = values.from_json(attributes.get(FORMS) or "{}")
    for name, form in (forms | {name: [it] for name, it in copy.items()}).items():
        if isinstance(form, str):
            if name in metadata:
                metadata[name] = values.with_type(form, metadata[name])
        elif name in _RESERVED or values.is_stored_as(form[0], metadata.get(name)):
            metadata[name] = form[0]
    metadata |= left_out(attributes, types)
    return Document(attributes.get(TEXT) or "", id=key, metadata=metadata)


def left_out(attributes: Values, types: Mapping[str, str]) -> dict[str, Any]:
    """The values that only `JSON_COPY` holds. Any other that lacks an attribute was cleared."""
    return {
        name: value
        for name, value in json.loads(attributes.get(JSON_COPY) or "{}").items()
        if attributes.get(name) in (None, [])
        and values.to_attribute(value) is not None
        and not _fitted(value, types.get(name))
    }


def unfilterable(key: str, attributes: Values, types: Mapping[str, str]) -> dict[str, Any]:
    """The document's values that a filter would pass over."""
    metadata, absent = to_document(key, attributes, types).metadata, left_out(attributes, types)
    return {
        name: it for name, it in metadata.items() if name in absent or _is_unfilterable(name, it)
    }


def kind_of(attribute: Any) -> str:
    """The type of an attribute that holds this, as `IndexInfo.attributes` names it."""
    return _KINDS[type(attribute)]


def _form(value: Any, attribute: Any) -> str | list[Any] | None:
    name = values.type_name(value)
    read = values.with_type(name, attribute) if name else attribute
    is_whole = attribute is not None and values.to_json(read) == values.to_json(value)
    return name if is_whole else [value]


def _is_unfilterable(name: str, value: Any) -> bool:
    return values.is_nested(value) or (name in _RESERVED and values.to_attribute(value) is not None)


def _fitted(value: Any, kind: str | None) -> bool:
    """Whether a document with `JSON_COPY` got an attribute of this type for the value."""
    if values.is_nested(value) or value in (float("inf"), float("-inf")):
        return False
    if type(value) is int and abs(value) >= LARGEST_INTEGER:
        return kind == "text"
    if kind == "integer":
        return kind_of(value) == "number" and value == int(value)
    return kind == kind_of(value)
