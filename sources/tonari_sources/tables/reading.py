"""The way in to a table of any format, with all its batches brought to one schema."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from tonari_sources.errors import SourceError
from tonari_sources.reader import Note, note_float_ids, quoted, silently
from tonari_sources.recognition import table_format
from tonari_sources.streams import read_head
from tonari_sources.tables.columnar import as_arrow, columnar_batches, is_frame
from tonari_sources.tables.columns import as_text, check_distinct, find_column, loose_name
from tonari_sources.tables.csv_files import Layout, data_rows, find_layout, named_layout
from tonari_sources.tables.csv_values import convert, settle_kinds, trimmed
from tonari_sources.tables.folders import folder_format
from tonari_sources.tables.text_batches import csv_batches, is_json_list, jsonl_batches


@dataclass(frozen=True)
class Table:
    """A table whose format is known."""

    source: Any
    """A path, or an Arrow table."""
    name: str
    format: str
    encoding: str | None = None
    columns: Sequence[str] | None = None
    """The names of a CSV file's columns, where it has no header."""


def open_table(
    source: object, encoding: str | None = None, columns: str | Sequence[str] | None = None
) -> Table:
    if is_frame(source):
        name = f"the {type(source).__name__}"
        table = Table(as_arrow(source, name), name, "table")
    elif isinstance(source, str | PathLike):
        path = Path(source)
        format = (
            folder_format(path) if path.is_dir() else table_format(path, read_head(path), encoding)
        )
        format = "jsonl" if path.is_file() and is_json_list(path, encoding) else format
        names = columns.split(",") if isinstance(columns, str) else columns
        names = None if names is None else [str(name).strip() for name in names]
        table = Table(path, path.name, format or "csv", encoding, names)
    else:
        raise SourceError(
            f"Cannot read a table from a {type(source).__name__}. "
            "Pass a path, a DataFrame or an Arrow table."
        )
    if columns is not None and table.format != "csv":
        raise SourceError(f"{table.name} names its own columns. Leave out the names for them.")
    return table


def read_table(
    table: Table,
    *,
    text_columns: Sequence[str],
    untyped: Sequence[str] = (),
    numeric: Sequence[str] = (),
    header_optional: bool = False,
    note: Note = silently,
) -> Iterator[Any]:
    """Yield `pyarrow.RecordBatch`es. A file is read twice: first to settle the columns' types.

    `text_columns` must exist, in any capitals, and come back under the names given, as strings
    or lists of them. Any of `untyped` stays text, in a format that has no types. A missing value
    is null. With `header_optional`, a CSV file of exactly the `text_columns` needs no header.
    Those of `numeric` are typed like any in CSV, where the whole file shows the decimal mark, and
    are otherwise `untyped`. Batches of CSV give their `delimiter` in their metadata.
    """
    keys, raw, numbers = (list(map(loose_name, it)) for it in (text_columns, untyped, numeric))

    def batches(note: Note) -> Iterator[Any]:
        if table.format == "jsonl":
            return jsonl_batches(table.source, table.encoding, None, note, keys, raw + numbers)
        texts = [*text_columns, *untyped, *numeric]
        return columnar_batches(table.source, table.format, None, texts)

    if table.format == "csv":
        typed = _typed_csv(table, text_columns, raw, numbers, header_optional, note)
    else:
        typed = _unified(batches, text_columns, table.name, note)
    for number, batch in enumerate(typed):
        for column in () if number else text_columns:
            note_float_ids(batch[column].to_pylist(), table.name, note)
        yield batch


def check_full_rows(table: Table, text_columns: Sequence[str]) -> None:
    """Refuses a row of CSV that ends before the last named column."""
    layout = _layout(table, text_columns, header_optional=False)
    cells = max(number for number, name in enumerate(layout.columns, 1) if name)
    deque(data_rows(table.source, table.encoding, layout, cells), maxlen=0)


def _layout(table: Table, text_columns: Sequence[str], header_optional: bool) -> Layout:
    if table.columns is None:
        return find_layout(table.source, table.encoding, text_columns, header_optional)
    return named_layout(table.source, table.encoding, table.columns)


def _typed_csv(
    table: Table,
    text_columns: Sequence[str],
    raw: list[str],
    numbers: list[str],
    header_optional: bool,
    note: Note,
) -> Iterator[Any]:
    path, encoding = table.source, table.encoding
    layout = _layout(table, text_columns, header_optional)
    named = [number for number, name in enumerate(layout.columns) if name]
    for column in text_columns:
        find_column([layout.columns[number] for number in named], column, path.name)

    def batches() -> Iterator[Any]:
        for batch in csv_batches(path, encoding, layout, None):
            yield _with_text_columns(batch.select(named), text_columns, path.name)

    texts = [*text_columns, *(name for name in layout.columns if loose_name(name) in raw)]
    unnoted = [name for name in layout.columns if loose_name(name) in numbers]
    kinds = settle_kinds(batches(), texts, layout.delimiter, path.name, note, unnoted)
    for batch in batches():
        columns = {name: trimmed(batch[name]) for name in batch.column_names}
        columns |= {name: convert(batch[name], kind, path.name) for name, kind in kinds.items()}
        yield pa.RecordBatch.from_pydict(columns, metadata={"delimiter": layout.delimiter})


def _unified(
    batches: Callable[[Note], Iterator[Any]], text_columns: Sequence[str], name: str, note: Note
) -> Iterator[Any]:
    """A field may be absent from some rows or parts, or an int here and a float there."""
    schema, batch = pa.schema([]), None
    try:
        for batch in batches(note):
            found = _with_text_columns(batch, text_columns, name).schema
            schema = pa.unify_schemas([schema, found], promote_options="permissive")
        for batch in batches(silently):
            own = _with_text_columns(batch, text_columns, name)
            present = set(own.column_names)
            columns = [
                own[f.name].cast(f.type) if f.name in present else pa.nulls(len(own), f.type)
                for f in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)
    except pa.ArrowException as error:
        place = (batch.schema.metadata or {}).get(b"place") if batch is not None else None
        raise SourceError(
            f"A column of {name} changes its type{f' in {place.decode()}' if place else ''}: "
            f"{quoted(str(error))}. Give it one type."
        ) from error


def _with_text_columns(batch: Any, text_columns: Sequence[str], name: str) -> Any:
    check_distinct(batch.column_names, name)
    wanted = {find_column(batch.column_names, column, name): column for column in text_columns}
    columns = {}
    for column, values in zip(batch.column_names, batch.columns, strict=True):
        # One part may hold as a dictionary what another holds as plain text.
        plain = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        columns[wanted.get(column, column)] = (
            as_text(plain, column, name) if column in wanted else plain
        )
    return pa.RecordBatch.from_pydict(columns)
