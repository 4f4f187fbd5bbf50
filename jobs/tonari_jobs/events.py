"""The events in a table of histories: who had which key, and with what weight."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from tonari._core.values import as_key
from tonari.errors import InvalidQueryError, quote
from tonari_sources.errors import NoColumnError, Note, SourceError, check_encoding, silently
from tonari_sources.reader import batched, note_float_ids
from tonari_sources.tables.columnar import columnar_batches
from tonari_sources.tables.columns import as_text, check_distinct, find_column
from tonari_sources.tables.csv_files import Layout, data_rows
from tonari_sources.tables.csv_values import convert, settle_kinds
from tonari_sources.tables.reading import Table, open_table
from tonari_sources.tables.text_batches import json_rows

Skip: TypeAlias = Callable[[str], None]
"""A function that is told of a row that has no user or no key, and so is nobody's event."""

Event: TypeAlias = tuple[int, str, str, float | None]
"""A row's number, its user, one of its keys, and any weight."""

_Row: TypeAlias = tuple[int, Any, Any, Any]
"""A row's number, its user, its key or list of keys, and likewise its weight."""

CELLS_PER_BATCH = 65_536
SAMPLE_ROWS = 100
JSON_SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class HistoryTable:
    """A file of histories, and how to read it."""

    path: Path
    user_column: str = "user"
    key_column: str = "key"
    encoding: str | None = None
    weight_column: str | None = None
    columns: str | None = None
    """The names of its columns, where it has no header."""
    note: Note = silently

    @cached_property
    def file(self) -> Table:
        check_encoding(self.encoding)
        return open_table(self.path, self.encoding, self.columns)

    def place(self, number: int) -> str:
        return f"{self.path.name}, {self.file.unit} {number}"


def read_events(table: HistoryTable, skip: Skip) -> Iterator[Event]:
    """A row that cannot be read is refused: skipping it would let its key be recommended."""
    read = {"csv": _csv_rows, "jsonl": _jsonl_rows}.get(table.file.format, _columnar_rows)
    sample: list[tuple[Any, Any]] = []
    for number, user, keys, weights in read(table):
        if len(sample) < SAMPLE_ROWS:
            sample.append((user, keys))
        try:
            user = _name(user, table.user_column)
            several = keys if isinstance(keys, list) else [keys]
            named = [_name(key, table.key_column) for key in several]
        except InvalidQueryError as error:
            raise SourceError(f"{table.place(number)}: {error}") from None
        if not (user and any(named)):
            empty = table.key_column if user else table.user_column
            skip(f"{table.place(number)}: {quote(empty)} is empty.")
        elif table.weight_column is None:
            yield from ((number, user, key, None) for key in named if key)
        else:
            weights = weights if isinstance(weights, list) else [weights] * len(named)
            if fault := _fault(weights, len(named)):
                raise SourceError(f"{table.place(number)}: {quote(table.weight_column)} {fault}")
            weighed = zip(named, weights, strict=True)
            yield from ((number, user, key, float(weight)) for key, weight in weighed if key)
    for column in zip(*sample, strict=True):
        note_float_ids(column, table.path.name, table.note)


def _name(value: object, column: str) -> str:
    return "" if value is None or value == "" else as_key(value, column)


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
    """Finds the columns of the user, the key and any weight, in that order."""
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


def _csv_rows(table: HistoryTable) -> Iterator[_Row]:
    layout = table.file.layout([table.user_column, table.key_column])
    if (named := table.file.columns) and (width := len(layout.columns)) > len(named):
        table.note(
            f"Read only the first {len(named)} of the {width} columns of {table.path.name}. "
            f"If the others are keys too, write one row for each."
        )
    user, key, *weight = map(layout.columns.index, _columns(table, layout.columns))
    layout = replace(layout, even=named is not None)
    weights = _csv_weights(layout, *weight) if weight else repeat(None)
    for line, cells in data_rows(replace(layout, min_cells=max(user, key) + 1)):
        yield line, cells[user].strip(" \t"), cells[key].strip(" \t"), next(weights)


def _csv_weights(layout: Layout, at: int) -> Iterator[Any]:
    """Weights are read as an attribute is: only the whole column shows what 1,250 means."""
    name, column = layout.path.name, layout.columns[at]

    def batches() -> Iterator[Any]:
        for cells in batched((row[at] for _, row in data_rows(layout)), CELLS_PER_BATCH):
            yield pa.record_batch({column: cells})

    notes: list[str] = []
    kinds = settle_kinds(batches(), (), layout.delimiter, name, notes.append)
    if kinds.get(column, "tags") == "tags":
        raise SourceError(" ".join([f"{name}: {quote(column)} is not all numbers.", *notes]))
    for batch in batches():
        yield from convert(batch[column], kinds[column], name).to_pylist()


def _jsonl_rows(table: HistoryTable) -> Iterator[_Row]:
    rows = ((number, row) for number, row, _ in json_rows(table.path, table.encoding))
    if not (sample := list(islice(rows, JSON_SAMPLE_ROWS))):
        return
    user, key, *weight = _columns(table, list({name: None for _, it in sample for name in it}))
    # Spark leaves out a field that is null. But where another stands in its place, it is misnamed.
    usual, beside_gaps = {user, key}, dict[str, int]()
    for number, row in chain(sample, rows):
        if user in row and key in row:
            usual.update(row)
        else:
            beside_gaps = dict.fromkeys(row, number) | beside_gaps
        yield number, row.get(user), row.get(key), row.get(*weight) if weight else None
    if odd := [(number, name) for name, number in beside_gaps.items() if name not in usual]:
        number, name = min(odd)
        raise SourceError(
            f"{table.place(number)}: the row lacks {quote(user)} or {quote(key)}, and has "
            f"{quote(name)} instead. Rename that field, or add the missing one as null."
        )


def _columnar_rows(table: HistoryTable) -> Iterator[_Row]:
    first, names = 1, (table.user_column, table.key_column)
    for batch in columnar_batches(table.path, table.file.format, None, names):
        user, key, *weight = _columns(table, batch.column_names)
        users, keys = (as_text(batch[it], it, table.path.name).to_pylist() for it in (user, key))
        weights = batch[weight[0]].to_pylist() if weight else repeat(None)
        yield from zip(range(first, first + len(batch)), users, keys, weights, strict=False)
        first += len(batch)
