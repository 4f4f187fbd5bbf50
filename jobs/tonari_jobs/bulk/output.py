"""The file of recommendations, which appears under its name only once it is whole."""

import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tonari.errors import SettingsError, TonariError

Write: TypeAlias = Callable[[Any], None]

ROWS_PER_GROUP = 250_000
# What a spreadsheet takes for the start of a formula; and the apostrophe that prevents it, so that
# a program can always undo the change.
_NEEDS_APOSTROPHE = r"^([\s\p{Z}]*[-=+@－＝＋＠]|['\t\r\n])"


@contextmanager
def open_output(path: Path, schema: Any) -> Iterator[Write]:
    """Yields a function that writes a record batch. After an error, `path` is as it was."""
    if path.suffix.lower() not in _WRITERS:
        raise SettingsError(f"The output's name must end in .parquet, .csv or .jsonl: {path}.")
    if path.is_dir():
        raise SettingsError(f"{path} is a folder. Name a file for the output.")
    # Readers of a folder of Parquet files pass over names that start with a dot.
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            try:
                with _WRITERS[path.suffix.lower()](file, schema) as write:
                    yield write
                file.flush()
                os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        if isinstance(error, TonariError):
            raise
        raise TonariError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def _parquet(file: IO[bytes], schema: Any) -> Iterator[Write]:
    waiting: list[Any] = []

    def flush() -> None:
        writer.write_table(pa.Table.from_batches(waiting, schema))
        waiting.clear()

    def write(batch: Any) -> None:
        if sum(map(len, waiting)) >= ROWS_PER_GROUP:
            flush()
        waiting.append(batch)

    with pq.ParquetWriter(file, schema, use_dictionary=["query", "rank"]) as writer:
        yield write
        flush()


@contextmanager
def _csv(file: IO[bytes], schema: Any) -> Iterator[Write]:
    def write(batch: Any) -> None:
        columns = [
            pc.replace_substring_regex(it, _NEEDS_APOSTROPHE, r"'\1") if it.type == "string" else it
            for it in batch.columns
        ]
        writer.write_batch(pa.record_batch(columns, schema=schema))

    with pyarrow.csv.CSVWriter(file, schema) as writer:
        yield write


@contextmanager
def _jsonl(file: IO[bytes], schema: Any) -> Iterator[Write]:
    line = "{" + ", ".join(f'"{name}": %s' for name in schema.names) + "}\n"
    text = json.encoder.encode_basestring_ascii

    def spelt(column: Any) -> list[str]:
        # Arrow spells a float32 with the digits that it has, and no more.
        values: list[str] = column.cast("string").to_pylist()
        if column.type != "string":
            return values
        return ["null" if it is None else text(it) for it in values]

    def write(batch: Any) -> None:
        rows = zip(*map(spelt, batch.columns), strict=True)
        file.write("".join(map(line.__mod__, rows)).encode())

    yield write


_WRITERS = {".parquet": _parquet, ".csv": _csv, ".jsonl": _jsonl}
