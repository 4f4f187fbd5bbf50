"""The way in to CSV, Parquet and JSON Lines tables.

pyarrow is an extra, so the modules that need it are imported only once it is known to be there.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from tonari_builder.sources.reader import Chunks, Findings, ReadOptions, require
from tonari_builder.sources.recognition import table_format
from tonari_builder.sources.streams import read_head


def read_table(
    path: str | PathLike[str],
    *,
    text_columns: Sequence[str],
    encoding: str | None = None,
    header_optional: bool = False,
    note: Callable[[str], None] = lambda sentence: None,
) -> Iterator[Any]:
    """Yield `pyarrow.RecordBatch`es. The file is read twice: first to settle the columns' types.

    `text_columns` must exist, in any capitals, and come back under the names given, as strings
    (or as lists of strings, where Parquet or JSON holds lists). A missing value is null. With
    `header_optional`, a CSV file of exactly those columns needs no header. `note` is told of each
    CSV column that holds numbers but stays text. Parquet has no `encoding`.
    """
    require("pyarrow", "tables")
    from tonari_builder.sources.tables.batches import jsonl_batches, parquet_batches
    from tonari_builder.sources.tables.schemas import typed_csv, unified

    path = Path(path)
    format = "parquet" if path.is_dir() else table_format(path, read_head(path), encoding)
    if format == "parquet":
        return unified(partial(parquet_batches, path, None), text_columns, path.name)
    if format == "jsonl":
        return unified(partial(jsonl_batches, path, encoding, None), text_columns, path.name)
    return typed_csv(path, text_columns, encoding, header_optional, note)


def read_vector_table(format: str, path: Path, options: ReadOptions, findings: Findings) -> Chunks:
    require("pyarrow", "tables")
    from tonari_builder.sources.tables.vector_tables import table_chunks

    return table_chunks(format, path, options, findings)
