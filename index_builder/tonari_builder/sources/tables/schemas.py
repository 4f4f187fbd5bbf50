"""Bring all the batches of a table to one schema, by reading it twice."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tonari_builder.errors import SourceError
from tonari_builder.sources.reader import quoted
from tonari_builder.sources.tables.batches import csv_batches
from tonari_builder.sources.tables.columns import as_text, check_distinct, find_column, is_text
from tonari_builder.sources.tables.csv_files import find_layout
from tonari_builder.sources.tables.csv_values import convert, settle_kinds, trimmed


def typed_csv(
    path: Path,
    text_columns: Sequence[str],
    encoding: str | None,
    header_optional: bool,
    note: Callable[[str], None],
) -> Iterator[Any]:
    layout = find_layout(path, encoding, text_columns, header_optional)
    named = [number for number, name in enumerate(layout.columns) if name]
    for column in text_columns:
        find_column([layout.columns[number] for number in named], column, path.name)

    def batches() -> Iterator[Any]:
        for batch in csv_batches(path, encoding, layout, None):
            yield _with_text_columns(batch.select(named), text_columns, path.name)

    kinds = settle_kinds(batches(), text_columns, layout.delimiter, path.name, note)
    for batch in batches():
        columns = {name: trimmed(batch[name]) for name in batch.column_names}
        columns |= {name: convert(batch[name], kind, path.name) for name, kind in kinds.items()}
        yield pa.RecordBatch.from_pydict(columns)


def unified(
    batches: Callable[[], Iterator[Any]], text_columns: Sequence[str], name: str
) -> Iterator[Any]:
    """A field may be absent from some rows or parts, or an int here and a float there."""
    schema = pa.schema([])
    try:
        for batch in batches():
            found = _with_text_columns(batch, text_columns, name).schema
            schema = pa.unify_schemas([schema, found], promote_options="permissive")
        for batch in batches():
            batch = _with_text_columns(batch, text_columns, name)
            present = set(batch.column_names)
            columns = [
                batch[f.name].cast(f.type) if f.name in present else pa.nulls(len(batch), f.type)
                for f in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)
    except pa.ArrowException as error:
        raise SourceError(
            f"A column of {name} changes its type: {quoted(str(error))}. Give it one type."
        ) from error


def _with_text_columns(batch: Any, text_columns: Sequence[str], name: str) -> Any:
    check_distinct(batch.column_names, name)
    wanted = {find_column(batch.column_names, column, name): column for column in text_columns}
    columns = {
        wanted.get(column, column): (
            as_text(values, column, name) if column in wanted or is_text(values.type) else values
        )
        for column, values in zip(batch.column_names, batch.columns, strict=True)
    }
    return pa.RecordBatch.from_pydict(columns)
