"""The file of recommendations, in each of its formats."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tonari_jobs.output import whole_file
from tonari_sources.reader import batched

ROWS_PER_GROUP = 250_000
# What a spreadsheet takes for the start of a formula; and the apostrophe that prevents it, so that
# a program can always undo the change.
_NEEDS_APOSTROPHE = r"^([\s\p{Z}]*[-=+@－＝＋＠]|['\t\r\n])"


def write_output(path: Path, schema: Any, batches: Iterable[Any]) -> None:
    """Writes record batches as they come. After an error, `path` is as it was."""
    with whole_file(path) as file:
        _WRITERS[path.suffix.lower()](file, schema, batches)


def _parquet(file: IO[bytes], schema: Any, batches: Iterable[Any]) -> None:
    with pq.ParquetWriter(file, schema, use_dictionary=["query", "rank"]) as writer:
        for group in batched(batches, ROWS_PER_GROUP, len):
            writer.write_table(pa.Table.from_batches(group, schema))


def _csv(file: IO[bytes], schema: Any, batches: Iterable[Any]) -> None:
    escaped = partial(pc.replace_substring_regex, pattern=_NEEDS_APOSTROPHE, replacement=r"'\1")
    with pyarrow.csv.CSVWriter(file, schema) as writer:
        for batch in batches:
            columns = [escaped(it) if it.type == "string" else it for it in batch.columns]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _jsonl(file: IO[bytes], schema: Any, batches: Iterable[Any]) -> None:
    line = "{" + ", ".join(f'"{name}": %s' for name in schema.names) + "}\n"
    for batch in batches:
        rows = zip(*map(_as_json, batch.columns), strict=True)
        file.write("".join(map(line.__mod__, rows)).encode())


def _as_json(column: Any) -> list[str]:
    # Arrow spells a float32 with the digits that it has, and no more.
    values: list[str] = column.cast("string").to_pylist()
    if column.type != "string":
        return values
    return ["null" if it is None else json.encoder.encode_basestring_ascii(it) for it in values]


_WRITERS = {".parquet": _parquet, ".csv": _csv, ".jsonl": _jsonl}
SUFFIXES = tuple(_WRITERS)
