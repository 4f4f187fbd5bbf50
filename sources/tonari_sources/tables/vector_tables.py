"""Vectors in a table: a key column, and one list column or one column for each dimension."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari_sources.errors import SourceError, Tally, listed, quoted
from tonari_sources.reader import Chunk, Chunks, ReadJob, check_shape, note_float_ids
from tonari_sources.row_keys import with_keys
from tonari_sources.tables.columnar import columnar_batches
from tonari_sources.tables.columns import (
    Batches,
    as_text,
    find_column,
    is_list,
    is_numeric,
    is_text,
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


def table_chunks(table: Table, reading: ReadJob) -> Chunks:
    with closing(_batches(table, reading)) as batches:
        filled = filter(len, batches)
        if (first := next(filled, None)) is None:
            return
        columns = choose_columns(first, reading)
        chunks = _refusing_totals(_chunks(chain([first], filled), columns, reading), table.name)
        if columns.key is None:
            chunks = with_keys((it.vectors for it in chunks), reading)
        yield from chunks


def _batches(table: Table, reading: ReadJob) -> Batches:
    if table.format == "jsonl":
        return jsonl_batches(table.source, table.encoding, reading.limit)
    required = [] if reading.key_column is None else [reading.key_column]
    if table.format != "csv":
        return columnar_batches(table.source, table.format, reading.limit, required)
    # That is how a message names a column of a file with no header.
    required = [it for it in required if not re.fullmatch(r"column \d+", it)]
    layout = table.layout(required, header_optional=not required)
    if layout.titles:
        reading.note(f"Skipped the lines above the table: {listed(layout.titles)}.")
    return csv_batches(layout, reading.limit)


def _chunks(batches: Iterator[Any], columns: VectorColumns, reading: ReadJob) -> Chunks:
    name, rows, padded = reading.name, VectorRows(reading), Tally()
    for batch in chain.from_iterable(map(_in_small_pieces, batches)):
        present = dict(zip(batch.column_names, batch.columns, strict=True))
        found = (c if c in present else find_column(list(present), c, name) for c in columns.vector)
        values = [present[column] for column in found]
        keys = _keys(batch, columns.key, rows.count, name)
        if not rows.count:
            note_float_ids(keys, name, reading.note)
        padded.add([key for key in keys if key != key.strip(" ")])
        yield rows.of_lists(keys, values[0]) if columns.is_list else rows.of_columns(keys, values)
    reading.note(*padded.notes("Kept the spaces around the key of {}"))


def _in_small_pieces(batch: Any) -> list[Any]:
    step = _SPARSE_ROWS if any(map(is_spark_vector, batch.schema.types)) else len(batch)
    return [batch.slice(start, step) for start in range(0, len(batch), step)]


def _keys(batch: Any, column: str | None, before: int, name: str) -> list[str]:
    if column is None:
        return list(map(str, range(before, before + len(batch))))
    values = batch[batch.column_names.index(find_column(batch.column_names, column, name))]
    if is_list(values.type):
        raise SourceError(f"{name}: {quoted(column)} holds lists, not keys. Check --key-column.")
    keys = as_text(values, column, name).to_pylist()
    if None in keys:
        raise SourceError(
            f"{name}, row {before + keys.index(None) + 1}: there is no key in the column "
            f"{quoted(column)}. Correct or remove the row."
        )
    return list(keys)


class VectorRows:
    """Makes a chunk of each batch's vectors in turn, and names any row that is at fault."""

    def __init__(self, reading: ReadJob, place: str = "row {row} (key {key})") -> None:
        self._name, self._place, self._drop_invalid = reading.name, place, reading.drop_invalid
        self._keys: Sequence[str] = ()
        self.count = self._dimensions = 0

    def of_lists(self, keys: Sequence[str], lists: Any) -> Chunk:
        """A row with no vector is NaN."""
        self._keys, self.count = keys, self.count + len(keys)
        if is_spark_vector(lists.type):
            lists = from_spark(lists, self._name)
        elif is_text(lists.type) or pa.types.is_null(lists.type):
            lists = from_text(as_text(lists, "vector", self._name))
        if not is_list(lists.type):
            raise self._error(0, "the vector is not a list of numbers")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if not (lengths.all() or self._drop_invalid):
            remedy = ", or pass --drop-invalid to drop such rows"
            raise self._error(lengths.argmin(), "there is no vector", remedy)
        if not len(filled := np.flatnonzero(lengths)):
            return Chunk(keys, np.broadcast_to(np.nan, (len(keys), self._dimensions or 1)))
        dimensions = self._dimensions = self._dimensions or int(lengths[filled[0]])
        check_shape(self._name, 0, dimensions)
        if len(odd := filled[lengths[filled] != dimensions]):
            problem = f"{lengths[odd[0]]} numbers, where the first row has {dimensions}"
            raise self._error(odd[0], problem)
        vectors = self._numbers(lists.flatten(), filled)
        if len(filled) == len(keys):
            return Chunk(keys, vectors)
        with_gaps = np.full((len(keys), dimensions), np.nan, vectors.dtype)
        with_gaps[filled] = vectors
        return Chunk(keys, with_gaps)

    def of_columns(self, keys: Sequence[str], columns: list[Any]) -> Chunk:
        self._keys, self.count, rows = keys, self.count + len(keys), range(len(keys))
        check_shape(self._name, 0, len(columns))
        if all(values.type == pa.string() for values in columns):
            # One conversion for the batch: a call for each column would cost more than the work.
            order = np.arange(len(columns) * len(keys)).reshape(len(columns), -1).T.ravel()
            return Chunk(keys, self._numbers(pa.concat_arrays(columns).take(order), rows))
        return Chunk(keys, np.hstack([self._numbers(values, rows) for values in columns]))

    def _numbers(self, values: Any, rows: Any) -> NDArray[Any]:
        """Each of `rows` has as many `values`. A missing one is NaN, as pandas saves a NaN."""
        if is_text(values.type):
            cells = pc.utf8_trim_whitespace(as_text(values, "vector", self._name))
            # No vector has thousands separators, so a comma is a decimal comma.
            values = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")
        elif not (is_numeric(values.type) or pa.types.is_null(values.type)):
            raise self._error(0, f"the vector holds {quoted(str(values.type))} values, not numbers")
        try:
            numbers = values if values.type == pa.float32() else values.cast("float64", safe=False)
        except pa.ArrowInvalid as error:
            first = pc.index(pc.match_substring_regex(values, _NUMBER), False).as_py()
            problem = f"{quoted(cells[first].as_py())} is not a number"
            raise self._error(rows[first * len(rows) // len(values)], problem) from error
        return np.asarray(numbers.to_numpy(zero_copy_only=False)).reshape(len(rows), -1)

    def _error(self, row: Any, problem: str, more: str = "") -> SourceError:
        number = self.count - len(self._keys) + row + 1
        place = self._place.format(row=number, key=quoted(self._keys[row]))
        return SourceError(f"{self._name}, {place}: {problem}. Correct or remove the row{more}.")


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
