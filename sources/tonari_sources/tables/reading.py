"""The way in to a table of any format, read whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from tonari_index.storage.address import is_address
from tonari_sources.errors import Note, SourceError, quoted, silently
from tonari_sources.reader import SAMPLED_KEYS, note_float_ids
from tonari_sources.recognition import table_format
from tonari_sources.streams import read_head
from tonari_sources.tables.columnar import as_arrow, columnar_batches, is_frame, parquet_schema
from tonari_sources.tables.columns import as_text, check_distinct, find_column, loose_name
from tonari_sources.tables.csv.files import Layout, find_layout, named_layout
from tonari_sources.tables.csv.values import convert, settle_kinds, trimmed
from tonari_sources.tables.folders import folder_format, format_in_bucket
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

    @cached_property
    def unit(self) -> str:
        """What a message calls one of its rows."""
        if self.format == "jsonl" and is_json_list(self.source, self.encoding):
            return "item"
        return "line" if self.format in ("csv", "jsonl") else "row"

    @cached_property
    def schema(self) -> Any:
        """This is empty unless the table is one Parquet file, whose columns may have marks."""
        return parquet_schema(self.source) if self.format == "parquet" else pa.schema([])

    def layout(self, required: Sequence[str], header_optional: bool = False) -> Layout:
        if self.columns is None:
            return find_layout(self.source, self.encoding, required, header_optional)
        return named_layout(self.source, self.encoding, self.columns)


def open_table(
    source: object, encoding: str | None = None, columns: str | Sequence[str] | None = None
) -> Table:
    if isinstance(source, Table):
        return source
    if is_frame(source):
        name = f"the {type(source).__name__}"
        table = Table(as_arrow(source, name), name, "table")
    elif isinstance(source, str | PathLike):
        path = Path(source)
        names = columns.split(",") if isinstance(columns, str) else columns
        names = None if names is None else [str(name).strip() for name in names]
        table = Table(path, path.name, _format_of(path, encoding), encoding, names)
    else:
        raise SourceError(
            f"Cannot read a table from a {type(source).__name__}. "
            "Pass a path, a DataFrame or an Arrow table."
        )
    if columns is not None and table.format != "csv":
        raise SourceError(f"{table.name} names its own columns. Leave out the names for them.")
    return table


def is_table(path: Path, encoding: str | None) -> bool:
    """Says whether its name or its start shows it to be one."""
    if is_address(path) or path.is_dir():
        return True
    return bool(table_format(path, read_head(path), encoding)) or is_json_list(path, encoding)


def _format_of(path: Path, encoding: str | None) -> str:
    if is_address(path):
        return format_in_bucket(path)
    if path.is_dir():
        return folder_format(path)
    format = table_format(path, read_head(path), encoding)
    return "jsonl" if is_json_list(path, encoding) else format or "csv"


def read_table(
    table: Table,
    text_columns: Sequence[str],
    untyped: Sequence[str] = (),
    numeric: Sequence[str] = (),
    *,
    header_optional: bool = False,
    full_rows: bool = False,
    note: Note = silently,
) -> Any:
    """Returns a `pyarrow.Table`, in which every row has had a say in the columns' types.

    `text_columns` must exist, in any capitals, and come back under the names given, as strings
    or lists of them. Any of `untyped` stays text, in a format that has no types. A missing value
    is null. With `header_optional`, a CSV file of exactly the `text_columns` needs no header.
    Those of `numeric` are typed like any in CSV, where the whole file shows the decimal mark, and
    are otherwise `untyped`. With `full_rows`, a row of CSV may not end before its last named
    column. A table from CSV gives its `delimiter` in its metadata.
    """
    keys, raw, numbers = (list(map(loose_name, it)) for it in (text_columns, untyped, numeric))
    if table.format == "csv":
        layout = table.layout(text_columns, header_optional)
        layout = replace(layout, min_cells=layout.named_width) if full_rows else layout
        whole = _typed_csv(layout, text_columns, raw, numbers, note)
    elif table.format == "jsonl":
        batches = jsonl_batches(table.source, table.encoding, None, note, keys, raw + numbers)
        whole = _unified(batches, text_columns, table.name)
    else:
        texts = [*text_columns, *untyped, *numeric]
        batches = columnar_batches(table.source, table.format, None, texts)
        whole = _unified(batches, text_columns, table.name)
    for column in text_columns if len(whole) else ():
        note_float_ids(whole[column][:SAMPLED_KEYS].to_pylist(), table.name, note)
    return whole


def _typed_csv(
    layout: Layout, text_columns: Sequence[str], raw: list[str], numbers: list[str], note: Note
) -> Any:
    source, named = layout.path.name, [at for at, name in enumerate(layout.columns) if name]
    for column in text_columns:
        find_column([layout.columns[at] for at in named], column, source)
    batches = [
        _with_text_columns(it.select(named), text_columns, source) for it in csv_batches(layout)
    ]
    texts = [*text_columns, *(name for name in layout.columns if loose_name(name) in raw)]
    unnoted = [name for name in layout.columns if loose_name(name) in numbers]
    kinds = settle_kinds(batches, texts, layout.delimiter, source, note, unnoted)
    # Each takes the place of its text, so that the table is not in memory twice.
    for at, batch in enumerate(batches):
        columns = {name: trimmed(batch[name]) for name in batch.column_names}
        columns |= {name: convert(batch[name], kind, source) for name, kind in kinds.items()}
        batches[at] = pa.record_batch(columns, metadata={"delimiter": layout.delimiter})
    return pa.Table.from_batches(batches) if batches else pa.table({})


def _unified(batches: Iterator[Any], text_columns: Sequence[str], name: str) -> Any:
    """A field may be absent from some rows or parts, or an int here and a float there."""
    parts, place = [pa.table({})], None
    schema = parts[0].schema
    try:
        for batch in batches:
            place = (batch.schema.metadata or {}).get(b"place")
            parts.append(pa.table(_with_text_columns(batch, text_columns, name)))
            schema = pa.unify_schemas([schema, parts[-1].schema], promote_options="permissive")
        place = None
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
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
