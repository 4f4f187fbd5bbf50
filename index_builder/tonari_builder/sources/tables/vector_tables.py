"""Vectors in a table: a key column, and one list column or one column for each dimension."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari_builder.errors import SourceError
from tonari_builder.sources.reader import (
    Chunk,
    Chunks,
    Findings,
    ReadOptions,
    Tally,
    check_shape,
    quoted,
)
from tonari_builder.sources.tables.batches import (
    Batches,
    csv_batches,
    jsonl_batches,
    parquet_batches,
)
from tonari_builder.sources.tables.columns import as_text, find_column, is_list, is_text, listed
from tonari_builder.sources.tables.csv_files import find_layout
from tonari_builder.sources.tables.vector_columns import VectorColumns, choose_columns, is_numeric

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"


@dataclass(frozen=True)
class _TableRows:
    """One batch's rows, for messages that name the one at fault."""

    source: str
    before: int
    keys: list[str]

    def error(self, row: int, problem: str) -> SourceError:
        place = f"{self.source}, row {self.before + row + 1} (key {quoted(self.keys[row])})"
        return SourceError(f"{place}: {problem}. Correct or remove the row.")


def table_chunks(format: str, path: Path, options: ReadOptions, findings: Findings) -> Chunks:
    columns: VectorColumns | None = None
    before = dimensions = 0
    padded = Tally()
    with closing(_batches(format, path, options, findings)) as batches:
        for batch in filter(len, batches):
            if columns is None:
                columns = choose_columns(batch, options, path.name)
                if columns.ignored:
                    findings.notes.append(f"Did not read the columns {listed(columns.ignored)}.")
            present = dict(zip(batch.column_names, batch.columns, strict=True))
            names = [*columns.vector, *([] if columns.key is None else [columns.key])]
            values = [
                present[c if c in present else find_column(list(present), c, path.name)]
                for c in names
            ]
            if columns.key is None:
                keys = list(map(str, range(before, before + len(batch))))
            else:
                keys = _keys(values.pop(), columns.key, before, path.name)
            rows = _TableRows(path.name, before, keys)
            if columns.is_list:
                vectors = _from_lists(values[0], dimensions, rows)
            else:
                check_shape(path.name, 0, len(values))
                vectors = _from_columns(values, rows)
            before, dimensions = before + len(batch), vectors.shape[1]
            padded.add([key for key in rows.keys if key != key.strip(" ")])
            yield Chunk(rows.keys, vectors)
    findings.notes += padded.notes("Kept the spaces around the key of {}")


def _batches(format: str, path: Path, options: ReadOptions, findings: Findings) -> Batches:
    if format == "parquet":
        return parquet_batches(path, options.limit)
    if format == "jsonl":
        return jsonl_batches(path, options.encoding, options.limit)
    required = [] if options.key_column is None else [options.key_column]
    layout = find_layout(path, options.encoding, required, header_optional=not required)
    if layout.titles:
        findings.notes.append(f"Skipped the lines above the table: {listed(layout.titles)}.")
    return csv_batches(path, options.encoding, layout, options.limit)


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
    if is_text(lists.type):
        lists = _split(as_text(lists, "vector", rows.source))
    if not is_list(lists.type):
        raise rows.error(0, "the vector is not a list of numbers")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if not lengths.all():
        raise rows.error(int(lengths.argmin()), "there is no vector")
    dimensions = dimensions or int(lengths[0])
    check_shape(rows.source, 0, dimensions)
    if (odd := lengths != dimensions).any():
        row = int(odd.argmax())
        raise rows.error(row, f"{lengths[row]} numbers, where the first row has {dimensions}")
    return _numbers(lists.flatten(), dimensions, rows).reshape(-1, dimensions)


def _split(cells: Any) -> Any:
    """Lists as JSON, Python, NumPy and PostgreSQL print them, or bare numbers and spaces."""
    bare = pc.utf8_trim(cells, "[](){} \t\r\n")
    # Never on both at once: decimal commas between spaces would double the dimensions.
    commas = pc.any(pc.match_substring(bare, ",")).as_py()
    return pc.split_pattern(bare, ",") if commas else pc.ascii_split_whitespace(bare)


def _from_columns(columns: list[Any], rows: _TableRows) -> NDArray[Any]:
    if all(values.type == pa.string() for values in columns):
        # One conversion for the whole batch: a call for each column would cost more than the work.
        order = np.arange(len(columns) * len(rows.keys)).reshape(len(columns), -1).T.ravel()
        cells = pa.concat_arrays(columns).take(order)
        return _numbers(cells, len(columns), rows).reshape(-1, len(columns))
    return np.column_stack([_numbers(values, 1, rows) for values in columns])


def _numbers(values: Any, per_row: int, rows: _TableRows) -> NDArray[Any]:
    """A missing value becomes NaN, which is how pandas saves a NaN."""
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
        raise rows.error(first // per_row, problem) from error
    return np.asarray(numbers.to_numpy(zero_copy_only=False))
