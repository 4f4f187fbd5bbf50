"""Matrices whose keys come separately: in memory, in `.npy` files, and in `.fvecs` and `.bvecs`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import MAX_ROWS
from tonari_sources import npy
from tonari_sources.errors import SourceError
from tonari_sources.reader import CHUNK_VALUES, Chunk, Chunks, Matrices, ReadJob, check_shape, spans
from tonari_sources.row_keys import with_keys
from tonari_sources.streams import is_compressed, open_bytes


def read_npy(path: Path, reading: ReadJob) -> Chunks:
    with open_bytes(path) as stream:
        header = npy.read_header(stream, path.name)
        npy.check_matrix(path.name, header.shape, header.dtype)
        rows = reading.rows_to_read(header.shape[0])
        matrices = npy.stream_rows(stream, header, rows, path.name)
        if not is_compressed(path):
            npy.check_size(path.name, path.stat().st_size, stream.tell() + header.bytes)
            if header.fortran_order and rows:
                matrices = npy.mapped_rows(path, stream.tell(), header, rows, path.name)
        yield from with_keys(matrices, reading, header.shape[0])


def read_array(source: object, reading: ReadJob) -> Chunks:
    array = np.asanyarray(source)
    npy.check_matrix(reading.name, array.shape, array.dtype)
    matrices = npy.rows_of(array, reading.rows_to_read(len(array)))
    yield from with_keys(matrices, reading, len(array))


def matrix_chunks(
    keys: Sequence[str], matrix: NDArray[Any], attributes: Mapping[str, Any], reading: ReadJob
) -> Chunks:
    rows = reading.rows_to_read(len(keys))
    for span, vectors in zip(spans(rows, matrix.shape[1]), npy.rows_of(matrix, rows), strict=True):
        yield Chunk(keys[span], vectors, {name: it[span] for name, it in attributes.items()})


def read_vecs(dtype: str, path: Path, reading: ReadJob) -> Chunks:
    """Each row is its dimension, as a little-endian int32, and then its values."""
    with open_bytes(path) as stream:
        dimensions = int.from_bytes(stream.read(4), "little", signed=True)
        check_shape(path.name, 0, dimensions)
        record = np.dtype([("dimensions", "<i4"), ("vector", dtype, (dimensions,))])
        rows, rest = divmod(path.stat().st_size, record.itemsize)
        if rest and not is_compressed(path):
            raise _cut_short(path.name)
        stream.seek(0)
        matrices = _records(stream, record, reading.limit or MAX_ROWS, path.name)
        known = None if is_compressed(path) else rows
        yield from with_keys(matrices, reading, known)


def _records(stream: IO[bytes], record: np.dtype[Any], limit: int, name: str) -> Matrices:
    done, (dimensions,) = 0, record["vector"].shape
    while data := stream.read(min(CHUNK_VALUES // dimensions, limit - done) * record.itemsize):
        if len(data) % record.itemsize:
            raise _cut_short(name)
        records = np.frombuffer(data, record)
        if (odd := records["dimensions"] != dimensions).any():
            raise SourceError(
                f"{name}, row {done + odd.argmax() + 1}: the vector does not have the first row's "
                f"{dimensions:,} dimensions. The file is damaged, or needs another --format."
            )
        done += len(records)
        yield records["vector"]


def _cut_short(name: str) -> SourceError:
    return SourceError(
        f"{name} ends inside a row. It is truncated, or needs another --format: copy it again."
    )
