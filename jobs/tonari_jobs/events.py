"""The events in a table of histories: who had which key, and with what weight."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from tonari._core.values import as_key
from tonari.errors import InvalidQueryError, quote
from tonari_builder.errors import NoColumnError, SourceError
from tonari_builder.sources.reader import Note, note_float_ids, silently
from tonari_builder.sources.streams import check_encoding, read_lines
from tonari_builder.sources.tables.columnar import columnar_batches
from tonari_builder.sources.tables.columns import as_text, check_distinct, find_column
from tonari_builder.sources.tables.csv_files import Layout, data_rows, find_layout, named_layout
from tonari_builder.sources.tables.csv_values import convert, settle_kinds
from tonari_builder.sources.tables.reading import Table, open_table
from tonari_builder.sources.tables.text_batches import json_object

Skip: TypeAlias = Callable[[str], None]
"""Is told why a row is left out."""

_Row: TypeAlias = tuple[int, Any, Any, Any]
"""A row's number, its user, its key or list of keys, and likewise its weight."""

CELLS_PER_BATCH = 65_536
SAMPLE_ROWS = 100


@dataclass(frozen=True)
class HistoryTable:
    """A file of histories, and how to read it."""

    path: Path
    user_column: str = "user"
    key_column: str = "key"
    encoding: str | None = None
    weight_column: str | None = None
    columns: str | None = None
    """Their names, where it has no header."""
    note: Note = silently


def read_events(table: HistoryTable, skip: Skip) -> Iterator[tuple[str, str, float | None]]:
    path = table.path
    check_encoding(table.encoding)
    file = open_table(path, table.encoding, table.columns)
    read = {"csv": _csv_rows, "jsonl": _jsonl_rows}.get(file.format, _columnar_rows)
    place = f"{path.name}, {'row' if read is _columnar_rows else 'line'}"
    sample: list[tuple[Any, Any]] = []
    for number, user, keys, weights in read(table, file, skip):
        if len(sample) < SAMPLE_ROWS:
            sample.append((user, keys))
        try:
            user = _name(user, table.user_column)
            several = keys if isinstance(keys, list) and keys else [keys]
            named = [_name(key, table.key_column) for key in several]
        except InvalidQueryError as error:
            skip(f"{place} {number}: {error}")
            continue
        if table.weight_column is None:
            yield from zip(repeat(user), named, repeat(None))
            continue
        # Skipping the row would let its key be recommended.
        weights = weights if isinstance(weights, list) else [weights] * len(named)
        if fault := _fault(weights, len(named)):
            raise SourceError(f"{place} {number}: {quote(table.weight_column)} {fault}")
        yield from zip(repeat(user), named, map(float, weights))
    for column in zip(*sample, strict=True):
        note_float_ids(column, path.name, table.note)


def _name(value: object, column: str) -> str:
    if value is None or value == "" or value == []:
        raise InvalidQueryError(f"{quote(column)} is empty.")
    return as_key(value, column)


def _fault(weights: list[Any], keys: int) -> str | None:
    if len(weights) != keys:
        return f"lists {len(weights):,} weights for {keys:,} keys."
    for it in weights:
        is_number = hasattr(it, "__float__") and abs(it) < 1e300 and math.isfinite(it)
        if not (is_number and it >= 0):
            return (
                f"{'has no number' if it is None else f'holds {quote(it)}'}. A weight is a finite "
                f"number above 0, or 0 for a key that is only to be excluded."
            )
    return None


def _columns(table: HistoryTable, names: list[str]) -> list[str]:
    """The user's, the key's, and any weight's."""
    source = table.path.name
    try:
        found = [find_column(names, it, source) for it in (table.user_column, table.key_column)]
    except NoColumnError as error:
        raise SourceError(
            f"{error} --user-column and --key-column name others. For CSV with no header, "
            f"--history-columns names them all, as in user,key,rating."
        ) from None
    if table.weight_column is not None:
        found.append(find_column(names, table.weight_column, source))
    check_distinct([name for name in names if name in found], source)
    return found


def _csv_rows(table: HistoryTable, file: Table, skip: Skip) -> Iterator[_Row]:
    wanted = table.user_column, table.key_column
    if file.columns is None:
        layout = find_layout(table.path, table.encoding, wanted, header_optional=False)
    else:
        layout = replace(named_layout(table.path, table.encoding, file.columns), even=True)
        if (width := len(layout.columns)) > len(file.columns):
            table.note(
                f"Read only the first {len(file.columns)} of the {width} columns of {file.name}. "
                f"If the others are keys too, write one row for each."
            )
    user, key, *weight = map(layout.columns.index, _columns(table, layout.columns))
    weights = _csv_weights(table, layout, *weight) if weight else repeat(None)
    for line, cells in data_rows(table.path, table.encoding, layout, skip):
        yield line, cells[user].strip(" \t"), cells[key].strip(" \t"), next(weights)


def _csv_weights(table: HistoryTable, layout: Layout, at: int) -> Iterator[Any]:
    """Read as an attribute's numbers are: only the whole column shows what 1,250 means."""
    name, column = table.path.name, layout.columns[at]

    def batches() -> Iterator[Any]:
        rows = data_rows(table.path, table.encoding, layout, lambda _: None)
        while cells := [row[at] for _, row in islice(rows, CELLS_PER_BATCH)]:
            yield pa.record_batch({column: cells})

    notes: list[str] = []
    kinds = settle_kinds(batches(), (), layout.delimiter, name, notes.append)
    if kinds.get(column, "tags") == "tags":
        raise SourceError(" ".join([f"{name}: {quote(column)} is not all numbers.", *notes]))
    for batch in batches():
        yield from convert(batch[column], kinds[column], name).to_pylist()


def _jsonl_rows(table: HistoryTable, file: Table, skip: Skip) -> Iterator[_Row]:
    """Line by line, so that one bad value spoils only its own row."""
    columns = None
    for number, line in read_lines(table.path, table.encoding):
        try:
            row = None if line.isspace() else json_object(line, f"{table.path.name}, line {number}")
            if row is not None:
                user, key, *weight = columns = columns or _columns(table, list(row))
                yield number, row.get(user), row.get(key), row.get(*weight) if weight else None
        except SourceError as error:
            skip(str(error))


def _columnar_rows(table: HistoryTable, file: Table, skip: Skip) -> Iterator[_Row]:
    first, names = 1, (table.user_column, table.key_column)
    for batch in columnar_batches(table.path, file.format, None, names):
        user, key, *weight = _columns(table, batch.column_names)
        users, keys = (as_text(batch[it], it, table.path.name).to_pylist() for it in (user, key))
        weights = batch[weight[0]].to_pylist() if weight else repeat(None)
        yield from zip(range(first, first + len(batch)), users, keys, weights, strict=False)
        first += len(batch)
