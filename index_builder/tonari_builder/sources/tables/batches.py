"""Record batches from Parquet, JSON Lines and CSV, with the types that the file itself gives."""

import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tonari_builder.errors import SourceError
from tonari_builder.sources.reader import CHUNK_VALUES, MAX_DIMENSIONS, MAX_LINE, quoted
from tonari_builder.sources.streams import is_compressed, read_lines
from tonari_builder.sources.tables.csv_files import Layout, data_rows

Batches = Generator[Any, None, None]

# A column for each dimension, with room for keys and notes beside them.
MAX_COLUMNS = MAX_DIMENSIONS + 1_024
_BATCH_CHARACTERS = 4 * MAX_LINE


def csv_batches(path: Path, encoding: str | None, layout: Layout, limit: int | None) -> Batches:
    """Every column as text, and an empty cell as missing. A column with no name is `Unnamed: n`."""
    width = len(layout.columns)
    _check_width(width, path.name)
    names = [name or f"Unnamed: {n}" for n, name in enumerate(layout.columns)]
    with closing(data_rows(path, encoding, layout)) as all_rows:
        rows = (cells for _, cells in islice(all_rows, limit))
        while batch := list(_take_cells(rows)):
            cells = pa.array(list(chain.from_iterable(batch)), pa.string())
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
            starts = pa.array(range(0, len(cells), width))
            columns = [cells.slice(n).take(starts) for n in range(width)]
            yield pa.RecordBatch.from_arrays(columns, names)


def jsonl_batches(path: Path, encoding: str | None, limit: int | None) -> Batches:
    """Columns and their types are those of the rows in each batch."""
    rows: list[dict[str, Any]] = []
    names: dict[str, None] = {}
    size = first = 0
    with closing(read_lines(path, encoding)) as lines:
        for number, line in islice((pair for pair in lines if not pair[1].isspace()), limit):
            first = first if rows else number
            rows.append(json_object(line, f"{path.name}, line {number}"))
            names |= dict.fromkeys(rows[-1])
            _check_width(len(names), path.name)
            size += len(line)
            if size >= _BATCH_CHARACTERS or len(rows) * max(len(names), 8) >= CHUNK_VALUES:
                yield _json_batch(rows, names, f"{path.name}, lines {first} to {number}")
                rows, size = [], 0
    if rows:
        yield _json_batch(rows, names, f"{path.name}, lines {first} to {number}")


def parquet_batches(path: Path, limit: int | None) -> Batches:
    for part in parquet_parts(path):
        if is_compressed(part):
            raise SourceError(f"{part.name} is Parquet inside an archive. Unpack it first.")
        try:
            # These settings stream a row group, which can be the whole file, a page at a time.
            with pq.ParquetFile(part, buffer_size=2**16, pre_buffer=False) as file:
                for batch in file.iter_batches(_batch_rows(file.metadata, part), use_threads=False):
                    yield batch.slice(0, limit)
                    if limit is not None and (limit := limit - len(batch)) <= 0:
                        return
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise SourceError(
                f"{part.name} is truncated or damaged, or not Parquet: {quoted(str(error))}. "
                "Copy it again, or check --format."
            ) from error


def parquet_parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Spark and Dask leave markers and checksums beside the parts, under names like _SUCCESS.
    parts = [
        part
        for part in path.rglob("*")
        if part.suffix.lower() in (".parquet", ".parq", ".pq")
        and part.is_file()
        and not any(name.startswith(("_", ".")) for name in part.relative_to(path).parts)
    ]
    if not parts:
        raise SourceError(f"{path} is a folder with no .parquet files. Pass the file to read.")
    # Part 2 comes before part 10.
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def have_same_columns(parts: Sequence[Path]) -> bool:
    try:
        return len({tuple(pq.read_schema(part).names) for part in parts}) == 1
    except (pa.ArrowException, OSError, UnicodeError):
        # Reading the parts in turn then says which is at fault.
        return False


def _batch_rows(metadata: Any, part: Path) -> int:
    _check_width(metadata.num_columns, part.name)
    widest = 1
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        values = sum(group.column(n).num_values for n in range(group.num_columns))
        widest = max(widest, values // max(group.num_rows, 1))
    if widest > MAX_LINE:
        raise SourceError(
            f"{part.name} has {widest:,} values in a row, and the limit is {MAX_LINE:,}. "
            "Check that it holds one item in each row."
        )
    return max(1, CHUNK_VALUES // max(widest, 8))


def _take_cells(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    size = 0
    for row in rows:
        yield row
        # A short cell costs more as an object than in characters.
        size += sum(map(len, row)) + 8 * len(row) + 64
        if size >= _BATCH_CHARACTERS:
            return


def json_object(line: str, place: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "too large or too deep"
        raise SourceError(
            f"{place}: not valid JSON ({cause}). JSON Lines has one whole object on each line."
        ) from error
    if not isinstance(row, dict):
        raise SourceError(f"{place}: not a JSON object. JSON Lines has one object on each line.")
    return row


def _json_batch(rows: Sequence[dict[str, Any]], names: dict[str, None], place: str) -> Any:
    columns = {}
    for name in names:
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        # Ids are written now as numbers and now as strings, and may not fit 64 bits.
        if kinds == {int, str} or (kinds == {int} and any(abs(v or 0) >= 2**63 for v in values)):
            values = [None if value is None else str(value) for value in values]
        try:
            columns[name.encode().decode()] = pa.array(values)
        except (pa.ArrowException, ValueError, OverflowError, RecursionError) as error:
            raise SourceError(
                f"{place}: the values of {quoted(name)} do not make one column: "
                f"{quoted(str(error))}. Give them all one type."
            ) from error
    return pa.RecordBatch.from_pydict(columns)


def _check_width(columns: int, name: str) -> None:
    if columns > MAX_COLUMNS:
        raise SourceError(
            f"{name} has more than the limit of {MAX_COLUMNS:,} columns. "
            "Check that it holds one item in each row."
        )
