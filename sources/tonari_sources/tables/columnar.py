"""Record batches from tables that have types of their own: Parquet, Arrow and DataFrames."""

import mmap
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tonari_index.storage.address import is_address
from tonari_index.storage.bucket import Bucket
from tonari_index.storage.object_file import ObjectFile
from tonari_sources.errors import SourceError, quoted
from tonari_sources.npy import release
from tonari_sources.reader import CHUNK_VALUES
from tonari_sources.streams import is_compressed, refusing_damage, unpacked
from tonari_sources.tables.columns import (
    FROM_FOLDER,
    FROM_INDEX,
    Batches,
    check_width,
    with_plain_types,
)
from tonari_sources.tables.folders import TablePart, is_folder, parts_in

MAX_ROW_BYTES = 2**26
# What is read of each column at once, from a disk and from a bucket.
BUFFER, BUCKET_BUFFER = 2**16, 2**22
# A wider object would take too many requests, or too much memory.
MAX_STREAMED_COLUMNS = 16
SCHEMAS_AT_ONCE = 8


def is_frame(source: object) -> bool:
    """Whether the source is a DataFrame of pandas or Polars, or an Arrow table."""
    return hasattr(source, "columns") and (
        hasattr(source, "__arrow_c_stream__") or hasattr(source, "iloc")
    )


def as_arrow(frame: Any, name: str) -> Any:
    try:
        return pa.table(frame.to_arrow() if hasattr(frame, "to_arrow") else frame)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise SourceError(
            f"Cannot read {name}: {', '.join(map(quoted, error.args))}. Give each column a name "
            "of its own, and values of one type."
        ) from error


def columnar_batches(
    source: Any, format: str, limit: int | None, texts: Sequence[str] = ()
) -> Batches:
    """`source` is a path or an Arrow table. Partitions that `texts` name stay text."""
    is_file = isinstance(source, Path)
    with closing(_in_files(source, format, texts) if is_file else _in_memory(source)) as batches:
        for batch in batches:
            yield batch.slice(0, limit)
            if limit is not None and (limit := limit - len(batch)) <= 0:
                return


def parquet_schema(path: Path) -> Any:
    """Gives an empty schema for a folder or a damaged file. Reading that says what is wrong."""
    try:
        schema = pa.schema([]) if is_folder(path) else _schema(path)
        # A damaged name fails only once it is read.
        return schema if schema.names else pa.schema([])
    except (pa.ArrowException, OSError, ValueError):
        return pa.schema([])


def separable_parts(folder: Path, key_column: str | None) -> list[Path]:
    """Lists the parts, unless each would choose its own columns, or order them differently."""
    parts = parts_in(folder, "parquet")
    if key_column and any(part.values for part in parts):
        return []
    try:
        with ThreadPoolExecutor(SCHEMAS_AT_ONCE) as pool:
            is_uniform = len(set(pool.map(lambda it: tuple(_schema(it.path).names), parts))) == 1
    except (pa.ArrowException, OSError, ValueError):
        # Reading the parts in turn then says which is at fault.
        return []
    return [part.path for part in parts] if is_uniform else []


def _schema(path: Path) -> Any:
    if not is_address(path):
        return pq.read_schema(path)
    with ObjectFile(path) as file:
        return pq.read_schema(file)


def _in_memory(table: Any) -> Batches:
    check_width(table.num_columns, "The table")
    pieces = (it for batch in table.to_batches() for it in _in_pieces(batch))
    yield from _completed(pieces, _range_index(table.schema, len(table)), {})


def _in_files(path: Path, format: str, texts: Sequence[str]) -> Batches:
    for part in parts_in(path, format, texts):
        with refusing_damage(part.path, format.title(), pa.ArrowException):
            yield from (_parquet if format == "parquet" else _arrow)(part)


def _parquet(part: TablePart) -> Batches:
    # These settings stream a row group, which can be the whole file, a page at a time.
    with (
        _readable(part.path) as (source, buffer),
        pq.ParquetFile(source, buffer_size=buffer, pre_buffer=False) as file,
    ):
        batches = file.iter_batches(_batch_rows(file, part.path), use_threads=False)
        index = _range_index(file.schema_arrow, file.metadata.num_rows)
        yield from _completed(batches, index, part.values)


@contextmanager
def _readable(path: Path) -> Iterator[tuple[Path | ObjectFile, int]]:
    """Yields what pyarrow is to read, and how much of a column it should ask for at once."""
    if not is_address(path):
        if is_compressed(path):
            raise SourceError(f"{path.name} is Parquet inside an archive. Unpack it first.")
        yield path, BUFFER
        return
    with ObjectFile(path) as file:
        if pq.read_metadata(file).num_columns <= MAX_STREAMED_COLUMNS:
            yield file, BUCKET_BUFFER
            return
    with tempfile.NamedTemporaryFile(prefix="tonari-") as copy:
        try:
            Bucket(path).download("", Path(copy.name))
        except OSError as error:
            raise SourceError(
                f"Cannot copy {path.name} to {tempfile.gettempdir()}: {error.strerror}. Name "
                f"another folder by TMPDIR."
            ) from None
        yield Path(copy.name), BUFFER


def _batch_rows(file: Any, part: Path) -> int:
    check_width(file.metadata.num_columns, part.name)
    # Each column's metadata counts its values, but pyarrow aborts the process on a damaged one.
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    widest = max((it.total_byte_size // max(it.num_rows, 1) for it in groups), default=0)
    # Repeated values take almost no bytes in the file.
    if widest <= MAX_ROW_BYTES and (first := next(file.iter_batches(1, use_threads=False), None)):
        # A dictionary is shared by all rows.
        own = (it for it in first.columns if not pa.types.is_dictionary(it.type))
        widest = max(widest, sum(it.get_total_buffer_size() for it in own))
    if widest > MAX_ROW_BYTES:
        raise SourceError(
            f"{part.name} has {widest:,} bytes in a row, and the limit is {MAX_ROW_BYTES:,}. "
            "Check that it holds one item in each row."
        )
    return _rows_in_chunk(widest)


def _rows_in_chunk(row_bytes: int) -> int:
    return max(4 * CHUNK_VALUES // max(row_bytes, 32), 1)


def _arrow(part: TablePart) -> Batches:
    """The file is mapped, since one batch can be all of it."""
    with unpacked(part.path) as plain, plain.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if mapping[:6] == b"ARROW1":
        reader = pa.ipc.open_file(pa.py_buffer(mapping), options=options)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        reader = batches = pa.ipc.open_stream(pa.py_buffer(mapping), options=options)
    check_width(len(reader.schema), part.path.name)

    def pieces() -> Iterator[Any]:
        for batch in batches:
            # Arrow takes a file's offsets on trust.
            batch.validate(full=True)
            if len(batch) > 8 * batch.get_total_buffer_size():
                raise pa.ArrowInvalid(f"a batch claims {len(batch):,} rows, and has no values")
            for piece in _in_pieces(batch):
                yield piece
                release(mapping)

    yield from _completed(pieces(), _range_index(reader.schema, None), part.values)


def _in_pieces(batch: Any) -> Iterator[Any]:
    # Older versions of pyarrow have no `nbytes` for views.
    step = _rows_in_chunk(batch.get_total_buffer_size() // max(len(batch), 1))
    return (batch.slice(start, step) for start in range(0, len(batch), step))


def _range_index(schema: Any, rows: int | None) -> tuple[str, range] | None:
    """pandas keeps such an index only in the metadata, which a partition copies from the whole."""
    try:
        [index] = schema.pandas_metadata["index_columns"]
        numbers = range(index["start"], index["stop"], index["step"])
        fits = rows in (None, len(numbers)) and max(abs(numbers.start), abs(numbers.stop)) < 2**63
        return (index["name"].encode().decode(), numbers) if fits else None
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        return None


def _completed(batches: Iterator[Any], index: tuple[str, range] | None, shared: Any) -> Batches:
    """Adds the columns that the file itself leaves out."""
    done = 0
    for batch in map(with_plain_types, batches):
        # A damaged name fails only once it is read, and here that is reported.
        for kind in filter(pa.types.is_struct, batch.schema.types):
            [field.name for field in kind]
        names, start, done = set(batch.column_names), done, done + len(batch)
        if index and index[0] not in names and done <= len(index[1]):
            field = pa.field(index[0], pa.int64(), metadata=FROM_INDEX)
            batch = batch.append_column(field, pa.array(index[1][start:done], pa.int64()))
        for name in (it for it in shared if it not in names):
            field = pa.field(name, shared[name].type, metadata=FROM_FOLDER)
            batch = batch.append_column(field, pa.repeat(shared[name], len(batch)))
        yield batch
