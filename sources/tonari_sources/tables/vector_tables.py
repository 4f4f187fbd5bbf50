"""Vectors in a table: a key column, and one list column or one column for each dimension."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari_sources.errors import Note, SourceError, Tally, quoted
from tonari_sources.reader import (
    Chunk,
    Chunks,
    Findings,
    ReadOptions,
    check_shape,
    note_float_ids,
    spans,
)
from tonari_sources.row_keys import with_keys
from tonari_sources.tables.columnar import columnar_batches
from tonari_sources.tables.columns import (
    Batches,
    as_text,
    find_column,
    is_list,
    is_numeric,
    is_text,
    listed,
)
from tonari_sources.tables.reading import Table
from tonari_sources.tables.text_batches import csv_batches, jsonl_batches
from tonari_sources.tables.vector_cells import from_spark, from_text, is_spark_vector
from tonari_sources.tables.vector_columns import VectorColumns, choose_columns

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
# A sparse vector takes far more room once it is filled in.
_SPARSE_ROWS = 256
_TOTALS = {"total", "totals", "grand total", "sum"}
# A spreadsheet saves rounded values, and a row of means may follow the totals.
_TOLERANCE = 0.05
# In a small table, (1, 1) may well follow (1, 0) and (0, 1).
_MIN_ROWS_IF_UNNAMED = 10


@dataclass(frozen=True)
class _TableRows:
    """One batch's rows, for messages that name the one at fault."""

    source: str
    before: int
    keys: list[str]
    drop_invalid: bool

    def error(self, row: int, problem: str, otherwise: str = "") -> SourceError:
        place = f"{self.source}, row {self.before + row + 1} (key {quoted(self.keys[row])})"
        return SourceError(f"{place}: {problem}. Correct or remove the row{otherwise}.")


def table_chunks(table: Table, options: ReadOptions, findings: Findings) -> Chunks:
    with closing(_batches(table, options, findings.notes.append)) as batches:
        filled = filter(len, batches)
        if (first := next(filled, None)) is None:
            return
        columns = choose_columns(first, options, table.name, findings.notes.append)
        chunks = _chunks(chain([first], filled), columns, table.name, options, findings)
        chunks = _refusing_totals(chunks, table.name)
        if columns.key is None:
            chunks = with_keys(table.name, (it.vectors for it in chunks), options, findings)
        yield from chunks


def _chunks(
    batches: Iterator[Any], columns: VectorColumns, name: str, options: ReadOptions, found: Findings
) -> Chunks:
    before = dimensions = 0
    padded, waiting = Tally(), list[str]()
    names = [*columns.vector, *([] if columns.key is None else [columns.key])]
    for batch in chain.from_iterable(map(_in_small_pieces, batches)):
        present = dict(zip(batch.column_names, batch.columns, strict=True))
        values = [
            present[c if c in present else find_column(list(present), c, name)] for c in names
        ]
        if columns.key is None:
            keys = list(map(str, range(before, before + len(batch))))
        else:
            keys = _keys(values.pop(), columns.key, before, name)
        if not before:
            note_float_ids(keys, name, found.notes.append)
        rows, before = _TableRows(name, before, keys, options.drop_invalid), before + len(batch)
        padded.add([key for key in keys if key != key.strip(" ")])
        if columns.is_list:
            vectors = _from_lists(values[0], dimensions, rows)
        else:
            check_shape(name, 0, len(values))
            vectors = _from_columns(values, rows)
        # Rows with no vector wait until another shows the dimension.
        if dimensions := vectors.shape[1]:
            yield from _without_vectors(waiting, dimensions)
            yield Chunk(keys, vectors)
        waiting = [] if dimensions else waiting + keys
    yield from _without_vectors(waiting, 1)
    found.notes += padded.notes("Kept the spaces around the key of {}")


def _in_small_pieces(batch: Any) -> list[Any]:
    step = _SPARSE_ROWS if any(map(is_spark_vector, batch.schema.types)) else len(batch)
    return [batch.slice(start, step) for start in range(0, len(batch), step)]


def _without_vectors(keys: list[str], dimensions: int) -> Chunks:
    for span in spans(len(keys), dimensions):
        yield Chunk(keys[span], np.full((len(keys[span]), dimensions), np.nan))


def _batches(table: Table, options: ReadOptions, note: Note) -> Batches:
    if table.format == "jsonl":
        return jsonl_batches(table.source, table.encoding, options.limit)
    required = [] if options.key_column is None else [options.key_column]
    if table.format != "csv":
        return columnar_batches(table.source, table.format, options.limit, required)
    # That is how a message names a column of a file with no header.
    required = [it for it in required if not re.fullmatch(r"column \d+", it)]
    layout = table.layout(required, header_optional=not required)
    if layout.titles:
        note(f"Skipped the lines above the table: {listed(layout.titles)}.")
    return csv_batches(layout, options.limit)


def _keys(values: Any, column: str, before: int, name: str) -> list[str]:
    if is_list(values.type):
        raise SourceError(f"{name}: {quoted(column)} holds lists, not keys. Check --key-column.")
    keys = as_text(values, column, name).to_pylist()
    if None in keys:
        raise SourceError(
            f"{name}, row {before + keys.index(None) + 1}: there is no key in the column "
            f"{quoted(column)}. Correct or remove the row."
        )
    return list(keys)


def _from_lists(lists: Any, dimensions: int, rows: _TableRows) -> NDArray[Any]:
    """A row with no vector is NaN."""
    if is_spark_vector(lists.type):
        lists = from_spark(lists, rows.source)
    elif is_text(lists.type) or pa.types.is_null(lists.type):
        lists = from_text(as_text(lists, "vector", rows.source))
    if not is_list(lists.type):
        raise rows.error(0, "the vector is not a list of numbers")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if not (lengths.all() or rows.drop_invalid):
        remedy = ", or pass --drop-invalid to drop such rows"
        raise rows.error(int(lengths.argmin()), "there is no vector", remedy)
    if not len(filled := np.flatnonzero(lengths)):
        return np.broadcast_to(np.nan, (len(lists), dimensions))
    check_shape(rows.source, 0, dimensions := dimensions or int(lengths[filled[0]]))
    if (odd := lengths[filled] != dimensions).any():
        row = int(filled[odd.argmax()])
        raise rows.error(row, f"{lengths[row]} numbers, where the first row has {dimensions}")
    vectors = _numbers(lists.flatten(), dimensions, rows, filled).reshape(-1, dimensions)
    if len(filled) == len(lists):
        return vectors
    with_gaps = np.full((len(lists), dimensions), np.nan, vectors.dtype)
    with_gaps[filled] = vectors
    return with_gaps


def _from_columns(columns: list[Any], rows: _TableRows) -> NDArray[Any]:
    if all(values.type == pa.string() for values in columns):
        # One conversion for the whole batch: a call for each column would cost more than the work.
        order = np.arange(len(columns) * len(rows.keys)).reshape(len(columns), -1).T.ravel()
        cells = pa.concat_arrays(columns).take(order)
        return _numbers(cells, len(columns), rows).reshape(-1, len(columns))
    return np.column_stack([_numbers(values, 1, rows) for values in columns])


def _numbers(values: Any, per_row: int, rows: _TableRows, owners: Any = None) -> NDArray[Any]:
    """A missing value becomes NaN, which is how pandas saves a NaN. `owners` skips rows."""
    if is_text(values.type):
        cells = pc.utf8_trim_whitespace(as_text(values, "vector", rows.source))
        # No vector has thousands separators, so a comma is a decimal comma.
        values = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")
    elif not (is_numeric(values.type) or pa.types.is_null(values.type)):
        raise rows.error(0, f"the vector holds {quoted(str(values.type))} values, not numbers")
    try:
        numbers = values if values.type == pa.float32() else values.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid as error:
        first = pc.index(pc.match_substring_regex(values, _NUMBER), False).as_py()
        problem = f"{quoted(cells[first].as_py())} is not a number"
        row = first // per_row
        raise rows.error(row if owners is None else int(owners[row]), problem) from error
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _refusing_totals(chunks: Chunks, name: str) -> Chunks:
    """A spreadsheet's row of totals is no item. It is named like one, or else comes last."""
    count, sums, suspects, last = 0, np.zeros(1), dict[str, Any](), dict[str, Any]()
    for chunk in chunks:
        keys, vectors = chunk.keys, chunk.vectors
        with np.errstate(all="ignore"):
            sums = sums + vectors.sum(axis=0, dtype=np.float64, where=np.isfinite(vectors))
        named = (at for at, key in enumerate(keys) if key.strip().casefold() in _TOTALS)
        suspects |= {keys[at]: vectors[at].astype(np.float64) for at in named}
        count, last = count + len(keys), {keys[-1]: vectors[-1].astype(np.float64)}
        yield chunk
    for key, row in (suspects | last if count >= _MIN_ROWS_IF_UNNAMED else suspects).items():
        with np.errstate(all="ignore"):
            is_sum = np.linalg.norm(sums - 2 * row) < _TOLERANCE * np.linalg.norm(row) < np.inf
        if is_sum and count > 2:
            raise SourceError(
                f"{name}: the row {quoted(key)} holds the sums of the other rows. Remove it. If "
                f"it is an item after all, save the vectors as a .npy file, and pass --keys."
            )
