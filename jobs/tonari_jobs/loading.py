"""Writes to a live index, from the files that a build reads."""

import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tonari._core.attribute_types import check_types, from_parts
from tonari._core.items import ItemChange, Values, as_value, check_distinct
from tonari.errors import TonariError, quote_some, unknown_keys
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.result import IndexInfo
from tonari_index.format.attributes.columns import Column, read_attribute, write_attribute
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys, write_key_table
from tonari_index.search.metrics import METRICS
from tonari_index.search.vectors import read_vectors
from tonari_index.text.documents import KEY
from tonari_index.text.embedding import item_text
from tonari_sources.errors import SourceError
from tonari_sources.events.table import column_names
from tonari_sources.formats import without_unused_encoding
from tonari_sources.ingest import ingest
from tonari_sources.items import Items, source_columns
from tonari_sources.reader import ItemOptions, ReadOptions, batched
from tonari_sources.tables.reading import is_table, open_table
from tonari_sources.texts.table import TextTable

T = TypeVar("T")

# Well inside a server's default limit on a request.
BYTES_PER_CALL, ITEMS_PER_CALL = 8 << 20, 10_000
# A server embeds so much within a call's deadline. A model reads little of a text past the longest.
CHARACTERS_PER_CALL, SHORTEST_TEXT, LONGEST_TEXT = 20_000, 80, 2_000
# The types that are read as another. Tags that were not declared have no known separator, so they
# must be written as lists.
_READ_AS = {"integer": "number", "tags": ""}


def upsert_files(
    target: BlockingKeyedVectors,
    source: Path,
    options: ReadOptions,
    items: Path | None,
    about_items: ItemOptions,
    version: str | None,
) -> tuple[int, list[str]]:
    """Returns how many items there were, and notes. All is read and checked before any is sent."""
    info = target.info()
    if info.model and not items and _holds_only_text(source, options, info):
        return _upsert_text(target, info, source, options, about_items, version)
    about_items = about_items.checked(options.encoding, items is not None)
    known = _known(target, info)
    table = items and Items(items, about_items, known, _undeclared(info))
    options = without_unused_encoding(source, options) if table else options
    with tempfile.TemporaryDirectory() as name:
        as_given = METRICS[info.metric].is_distance
        read = ingest(source, options, folder := Path(name), as_given=as_given)
        write_key_table(folder, "keys", read.keys)
        keys = ItemKeys(Files(folder), "keys")
        joined, notes = table.join(keys) if table else ({}, [])
        columns = source_columns(read.attributes) | joined
        values = _values(folder, columns, len(read.keys), with_missing=False)
        # An item that the table lacks keeps its attributes.
        listed = table.rows_for(keys) >= 0 if table else np.full(len(values), bool(columns))
        attributes = [it if has else None for it, has in zip(values, listed, strict=True)]
        declared = _declared(table, columns) if table else {}
        parts = _in_parts(attributes, 4 * read.dimensions)
        notes += _new_attributes(known, attributes)
        notes += _look_alikes(target, _check_keys(target, read.keys))
        whole = ItemChange("upsert", read.keys, None, attributes, declared=declared)
        _check_parts(target, whole, parts)
        vectors = read_vectors(Files(folder))

        def write(part: slice) -> None:
            own = vectors.matrix[part] * (1 if as_given else vectors.norms[part, None])
            # The later parts keep to the space of the first.
            build = version or (None if part.start else info.version)
            target.upsert(read.keys[part], own, attributes[part], build, types=declared)

        _send(parts, write)
    return len(read.keys), [*read.notes, *notes]


def _holds_only_text(source: Path, options: ReadOptions, info: IndexInfo) -> bool:
    """Says whether it is a table with no vectors. A few numbers, such as a price, are none."""
    if options.keys or options.vector_columns or not is_table(source, options.encoding):
        return False
    try:
        with tempfile.TemporaryDirectory() as name:
            dimensions = ingest(source, replace(options, limit=1), Path(name)).dimensions
    except SourceError:
        return True
    columns = column_names(open_table(source, options.encoding), [])
    return dimensions != info.dimensions and dimensions < len(columns)


def _upsert_text(
    target: BlockingKeyedVectors,
    info: IndexInfo,
    source: Path,
    options: ReadOptions,
    about_items: ItemOptions,
    version: str | None,
) -> tuple[int, list[str]]:
    """The table's columns are the attributes, from which the index makes the vectors."""
    replace(about_items, types=None, items_key=None).checked(None, has_items=False)
    options = replace(options, key_column=options.key_column or about_items.items_key)
    known = _known(target, info)
    table = TextTable(source, options, about_items.types, False, (known, _undeclared(info)))
    keys = list(dict.fromkeys(table.keys()))
    with tempfile.TemporaryDirectory() as name:
        write_key_table(folder := Path(name), "keys", keys)
        columns, notes = table.join(ItemKeys(Files(folder), "keys"))
        attributes = _values(folder, columns, len(keys), with_missing=False)
    given = [it for it in info.text_columns if it in columns]
    if lacking := [it for it in info.text_columns if it not in (KEY, *given)]:
        if not given and KEY not in info.text_columns:
            raise SourceError(
                f"{source.name} has no vectors, and no column {quote_some(lacking)} to make them "
                f"from. Add the text, or name the vectors with --vector-columns."
            )
        notes.append(f"Text columns that {source.name} lacks: {quote_some(lacking)}.")
    each = zip(keys, attributes, strict=True)
    if blank := [key for key, it in each if not item_text(key, it, info.text_columns)]:
        such = f"({len(blank):,}): {quote_some(blank, 3)}"
        notes.append(f"Items with no text, whose keys were embedded {such}.")
    attributes = [dict.fromkeys(given) | it for it in attributes]
    declared, parts = _declared(table, columns), _in_parts(attributes, embedded=info.text_columns)
    notes += _new_attributes(known, attributes) + _look_alikes(target, _check_keys(target, keys))
    _check_parts(target, ItemChange("upsert", keys, None, attributes, declared=declared), parts)
    _send(parts, lambda it: target.upsert(keys[it], None, attributes[it], version, types=declared))
    return len(keys), notes


def update_from_table(
    target: BlockingKeyedVectors, path: Path, options: ItemOptions
) -> tuple[int, list[str]]:
    """Each column is set for each item, and an empty cell clears it.

    A field that a JSON object lacks stays as it is. Of several rows for an item, one counts.
    """
    info = target.info()
    table = Items(path, options, known := _known(target, info), _undeclared(info), full_rows=True)
    if "" in (given := table.keys()):
        raise SourceError(f"{path.name}, row {given.index('') + 1}: there is no key. Add one.")
    found = dict(zip(given, target.resolve(given), strict=True))
    if unknown := [key for key, own in found.items() if own is None]:
        raise unknown_keys(unknown, " Nothing was changed.")
    keys = [it for it in dict.fromkeys(found.values()) if it]
    row_of = {key: row for row, key in enumerate(keys)}
    aliases = {key: row_of[own] for key, own in found.items() if own and own != key}
    with tempfile.TemporaryDirectory() as name:
        write_key_table(folder := Path(name), "keys", keys, aliases)
        columns, notes = table.join(lookup := ItemKeys(Files(folder), "keys"))
        if not columns:
            raise SourceError(f"{path.name} has no column but its keys, so nothing is to change.")
        fields = table.fields()
        values = _values(folder, columns, len(keys), with_missing=fields is None)
        for own, row in zip(values, table.rows_for(lookup), strict=True):
            own |= dict.fromkeys((fields[row] & columns.keys()) - own.keys() if fields else ())
    declared, parts = _declared(table, columns), _in_parts(values, embedded=info.text_columns)
    _check_parts(target, ItemChange("update", keys, None, values, declared=declared), parts)
    _send(parts, lambda it: target.update_attributes(keys[it], values[it], types=declared))
    return len(keys), notes + _new_attributes(known, values)


def delete_keys(target: BlockingKeyedVectors, keys: list[str]) -> int:
    _check_keys(target, keys)
    return sum(_send(_in_parts(keys), lambda it: target.delete(keys[it])))


def _send(parts: Iterable[slice], write: Callable[[slice], T]) -> list[T]:
    """If a call fails, it says how far it had come."""
    replies = []
    for part in parts:
        try:
            replies.append(write(part))
        except TonariError as error:
            done = f" The first {part.start:,} items were written, and it is safe to repeat them."
            raise type(error)(f"{error}{done * bool(part.start)}") from None
    return replies


def _known(target: BlockingKeyedVectors, info: IndexInfo) -> dict[str, str]:
    """How to read each attribute: a few rows of text, for one, may all look like numbers."""
    # An attribute with no value has no type, but an item still shows its name.
    names = [name for it in target.get_attributes(target.list_keys(0, 1)) for name in it]
    held = {name: _READ_AS.get(kind, kind) for name, kind in info.attributes.items()}
    return dict.fromkeys(names, "") | held | info.declared_types


def _undeclared(info: IndexInfo) -> dict[str, str]:
    return {name: it for name, it in info.attributes.items() if name not in info.declared_types}


def _declared(table: Items, columns: dict[str, Column]) -> dict[str, str]:
    return {name: it for name, it in table.declared.items() if name in columns}


def _values(
    folder: Path, columns: dict[str, Column], count: int, with_missing: bool
) -> list[Values]:
    rows, found = np.arange(count, dtype=np.int32), [Values() for _ in range(count)]
    for number, (name, column) in enumerate(columns.items()):
        write_attribute(folder, number, column)
        values = read_attribute(Files(folder), number, column.type).of_rows(rows)
        for own, value in zip(found, values, strict=True):
            if with_missing or value not in (None, []):
                own[name] = as_value(value) if column.long else value
    return found


def _new_attributes(known: dict[str, str], attributes: Sequence[Values | None]) -> list[str]:
    """Notes new attributes, since a misspelt header leaves the one that it meant as it was."""
    given = {name for own in attributes for name, it in (own or {}).items() if it is not None}
    new = sorted(given - known.keys())
    return [f"Attributes that are new to the index: {quote_some(new)}."] if new else []


def _look_alikes(target: BlockingKeyedVectors, new_keys: list[str]) -> list[str]:
    """Notes keys in another Unicode form, which add a second item and seem to replace one."""
    forms = (
        unicodedata.normalize(form, key)
        for key in new_keys
        for form in ("NFC", "NFD")
        if not unicodedata.is_normalized(form, key)
    )
    if not (held := [it for it in target.resolve(list(forms)) if it]):
        return []
    return [
        f"Added keys that differ from the index's own only in their Unicode form ({len(held):,}): "
        f"{quote_some(held, 3)}. If they are the same items, delete them and convert the file."
    ]


def _check_keys(target: BlockingKeyedVectors, keys: list[str]) -> list[str]:
    """Refuses two names for one item, and returns the keys that the index lacks."""
    found = list(zip(keys, target.resolve(keys), strict=True))
    check_distinct(keys, [own or key for key, own in found])
    return [key for key, own in found if own is None]


def _check_parts(target: BlockingKeyedVectors, whole: ItemChange, parts: list[slice]) -> None:
    """Makes sure that no later call is refused for a type. A single call is refused whole."""
    if len(parts) > 1:
        info = target.info()
        check_types(from_parts(info.attributes, info.declared_types), whole)


def _in_parts(
    attributes: Sequence[Any], bytes_each: int = 0, embedded: Sequence[str] = ()
) -> list[slice]:
    sizes = [bytes_each + len(str(it).encode()) for it in attributes]
    for at, values in enumerate(attributes if embedded else ()):
        if any(it in values for it in embedded) or KEY in embedded:
            length = min(max(len(item_text("", values, embedded)), SHORTEST_TEXT), LONGEST_TEXT)
            sizes[at] += length * BYTES_PER_CALL // CHARACTERS_PER_CALL
    calls = batched(range(len(sizes)), BYTES_PER_CALL, sizes.__getitem__, ITEMS_PER_CALL)
    return [slice(rows[0], rows[-1] + 1) for rows in calls]
