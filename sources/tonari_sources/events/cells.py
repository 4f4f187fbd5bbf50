"""The cells of a table of events as Arrow arrays, with an entry for each key, in any format."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari._core.values import as_key
from tonari.errors import InvalidQueryError
from tonari_sources.errors import SourceError, quoted
from tonari_sources.events.table import EventTable
from tonari_sources.reader import batched
from tonari_sources.tables.columnar import columnar_batches
from tonari_sources.tables.columns import as_text, find_column, is_list
from tonari_sources.tables.csv.blocks import ROWS_PER_BLOCK, csv_blocks
from tonari_sources.tables.csv.files import Layout
from tonari_sources.tables.csv.values import list_of_tags, spell_tags, trimmed
from tonari_sources.tables.text_batches import json_rows


class Cells(NamedTuple):
    """Some rows of a table."""

    rows: NDArray[np.int64]
    """Each entry's line, or its row in a format that has no lines."""
    columns: dict[str, Any]
    """An array for each field of `Columns` that the table has. Users and keys are text."""

    def take(self, at: NDArray[Any]) -> "Cells":
        return Cells(self.rows[at], {role: it.take(at) for role, it in self.columns.items()})


def read_cells(table: EventTable) -> Iterator[Cells]:
    if table.names:
        names = {role: name for role, name in table.columns._asdict().items() if name}
        read = {"csv": _csv_cells, "jsonl": _json_cells}.get(table.file.format, _columnar_cells)
        yield from (_flattened(it, table) for it in read(table, names) if len(it.rows))


def csv_layout(table: EventTable) -> Layout:
    return table.file.layout(table.columns[:2])


def marks(flags: Any) -> NDArray[np.bool_]:
    """Turns Arrow's booleans into NumPy's. A null is false."""
    return np.asarray(flags.fill_null(False))


def _csv_cells(table: EventTable, names: dict[str, str]) -> Iterator[Cells]:
    layout = csv_layout(table)
    places = [layout.columns.index(it) for it in names.values()]
    layout = replace(layout, even=table.header is not None, min_cells=max(places[:2]) + 1)
    header = pa.array(table.names)
    for lines, columns in csv_blocks(layout, places):
        cells = Cells(lines, dict(zip(names, map(trimmed, columns), strict=True)))
        user, key = cells.columns["user"], cells.columns["key"]
        # Files that were joined end to end repeat their header.
        is_header = marks(pc.is_in(key, header))
        for at in np.flatnonzero(is_header).tolist():
            found = user[at].as_py(), key[at].as_py()
            is_header[at] = found[0] in table.names
            if is_header[at] and found != table.columns[:2]:
                raise SourceError(
                    f"{table.place(lines[at])}: a second header has the columns in another order. "
                    f"Give the files the same columns before you join them."
                )
        is_blank = np.logical_and.reduce([marks(it.is_null()) for it in cells.columns.values()])
        if (is_left_out := is_header | is_blank).any():
            cells = cells.take(np.flatnonzero(~is_left_out))
        cells.columns["key"] = _with_lists(cells.columns["key"], table.file.name)
        yield cells


def _with_lists(keys: Any, name: str) -> Any:
    """Reads the lists that pandas saves in a cell, as in `['a', 'b']`."""
    if not pc.any(pc.starts_with(keys, "[")).as_py():
        return keys
    cells = zip(keys.to_pylist(), marks(spell_tags(keys)), strict=True)
    lists = [list_of_tags(it, name) if spelt else [] if it == "[]" else [it] for it, spelt in cells]
    return pa.array(lists, pa.list_(pa.string()))


def _json_cells(table: EventTable, names: dict[str, str]) -> Iterator[Cells]:
    def text(value: object, number: int, role: str) -> str | None:
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        if value is None or value != value:
            return None
        if role not in ("user", "key"):
            return str(int(value)) if isinstance(value, bool) else ascii_safe(value)
        try:
            return as_key(value, names[role])
        except InvalidQueryError as error:
            raise SourceError(f"{table.place(number)}: {error}") from None

    def ascii_safe(value: object) -> str:
        return str(value).encode(errors="replace").decode()

    def entries() -> Iterator[tuple[Any, ...]]:
        for number, row in _json_rows(table):
            keys = keys if isinstance(keys := row.get(names["key"]), list) else [keys]
            columns = []
            for role, name in names.items():
                value = keys if role == "key" else row.get(name)
                if role == "user" or not isinstance(value, list):
                    value = [value] * (len(keys) or 1)
                elif len(value) != len(keys):
                    raise _uneven(table.place(number), name, len(value), len(keys))
                columns.append([text(it, number, role) for it in value or [None]])
            yield from ((number, *it) for it in zip(*columns, strict=True))

    for some in batched(entries(), ROWS_PER_BLOCK):
        numbers, *columns = zip(*some, strict=True)
        arrays = (pa.array(it, pa.string()) for it in columns)
        yield Cells(np.array(numbers), dict(zip(names, arrays, strict=True)))


def _json_rows(table: EventTable) -> Iterator[tuple[int, dict[str, Any]]]:
    user, key = table.columns[:2]
    # Spark leaves out a field that is null. But where another stands in its place, it is misnamed.
    usual, beside_gaps = {user, key}, dict[str, int]()
    for number, row, _ in json_rows(table.file.source, table.encoding):
        if user in row and key in row:
            usual.update(row)
        else:
            beside_gaps = dict.fromkeys(row, number) | beside_gaps
        yield number, row
    if odd := [(number, name) for name, number in beside_gaps.items() if name not in usual]:
        number, name = min(odd)
        raise SourceError(
            f"{table.place(number)}: the row lacks {quoted(user)} or {quoted(key)}, and has "
            f"{quoted(name)} instead. Rename that field, or add the missing one as null."
        )


def _columnar_cells(table: EventTable, names: dict[str, str]) -> Iterator[Cells]:
    file, first = table.file, 1
    for batch in columnar_batches(file.source, file.format, None, table.columns[:2]):
        columns = {}
        for role, name in names.items():
            values = batch[find_column(batch.column_names, name, file.name)]
            values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
            is_id = role in ("user", "key")
            columns[role] = as_text(_whole(values), name, file.name) if is_id else values
        if is_list(columns["user"].type):
            raise SourceError(f"{file.name}: {quoted(names['user'])} holds lists, not users.")
        yield Cells(np.arange(first, first := first + len(batch)), columns)


def _whole(ids: Any) -> Any:
    """pandas makes floats of ids that have a gap. They stay floats if they may have lost digits."""
    if not pa.types.is_float64(ids.type):
        return ids
    numbers = ids.to_numpy(zero_copy_only=False)
    known = numbers[~(is_missing := np.isnan(numbers))]
    if not (np.abs(known) < 2**53).all() or (known % 1).any():
        return ids
    return pa.array(np.nan_to_num(numbers).astype(np.int64), mask=is_missing)


def _flattened(cells: Cells, table: EventTable) -> Cells:
    """Gives each key of a list an entry of its own, and an empty list one with no key."""
    if not is_list((keys := cells.columns["key"]).type):
        return cells
    sizes = pc.list_value_length(keys).fill_null(0).to_numpy()
    owners = np.arange(len(keys)).repeat(np.maximum(sizes, 1))
    is_key = sizes[owners] > 0
    members = pa.array(is_key.cumsum() - 1, mask=~is_key)
    columns = {}
    for role, values in cells.columns.items():
        if not is_list(values.type):
            columns[role] = values.take(owners)
            continue
        own = pc.list_value_length(values).fill_null(0).to_numpy()
        for at in np.flatnonzero(own != sizes)[:1]:
            name = getattr(table.columns, role)
            raise _uneven(table.place(cells.rows[at]), name, own[at], sizes[at])
        columns[role] = values.flatten().take(members)
    return Cells(cells.rows[owners], columns)


def _uneven(place: str, column: str, values: int, keys: int) -> SourceError:
    return SourceError(f"{place}: {quoted(column)} lists {values:,} values for {keys:,} keys.")
