"""NumPy's `.npy` format, from any stream, and the rows of a matrix a chunk at a time."""

import mmap
import shutil
import tempfile
import tokenize
import warnings
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari_sources.errors import SourceError
from tonari_sources.reader import Matrices, check_shape, spans

_BLOCK = 2**24


class NpyHeader(NamedTuple):
    """What comes before an array's values."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return int(np.prod(self.shape, dtype=object)) * self.dtype.itemsize


def read_header(stream: IO[bytes], name: str) -> NpyHeader:
    try:
        # NumPy evaluates the header as a Python literal, and lets that parser's complaints through.
        with warnings.catch_warnings(action="ignore"):
            if np.lib.format.read_magic(stream) == (1, 0):
                return NpyHeader(*np.lib.format.read_array_header_1_0(stream))
            return NpyHeader(*np.lib.format.read_array_header_2_0(stream))
    except (ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError) as error:
        raise SourceError(
            f"{name} is truncated, or not a .npy file: its header cannot be read. "
            "Save it again with numpy.save."
        ) from error


def read_whole(stream: IO[bytes], name: str) -> NDArray[Any]:
    """Reads an array of keys. Nothing is allocated on the word of the header."""
    header = read_header(stream, name)
    if header.dtype.hasobject:
        raise SourceError(
            f"{name} holds Python objects, which NumPy saves as a pickle, and a pickle can run "
            "code. Save numpy.asarray(keys, dtype=str) instead."
        )
    if header.dtype.kind not in "iufSU" or len(header.shape) != 1 or header.bytes <= 0:
        raise SourceError(
            f"{name} holds {header.dtype.name} in the shape {header.shape}, not a list of keys. "
            "Save a 1-D array of text or ints."
        )
    sizes = (min(_BLOCK, header.bytes - at) for at in range(0, header.bytes, _BLOCK))
    data = b"".join(_exactly(stream, size, name) for size in sizes)
    is_text, letters = header.dtype.kind == "U", np.dtype("u4").newbyteorder(header.dtype.byteorder)
    if is_text and np.frombuffer(data, letters).max() > 0x10FFFF:
        raise SourceError(f"{name} is damaged: its text is not Unicode. Save it again.")
    return np.frombuffer(data, header.dtype)


def stream_rows(stream: IO[bytes], header: NpyHeader, rows: int, name: str) -> Matrices:
    """Yields the first `rows` of the matrix whose header has just been read."""
    dimensions = header.shape[1]
    if header.fortran_order and rows:
        with tempfile.NamedTemporaryFile(prefix="tonari-") as copy:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            yield from mapped_rows(Path(copy.name), 0, header, rows, name)
        return
    for span in spans(rows, dimensions):
        size = (span.stop - span.start) * dimensions * header.dtype.itemsize
        yield np.frombuffer(_exactly(stream, size, name), header.dtype).reshape(-1, dimensions)


def mapped_rows(path: Path, start: int, header: NpyHeader, rows: int, name: str) -> Matrices:
    """Yields the first `rows` of a matrix that is stored by columns."""
    check_size(name, path.stat().st_size, start + header.bytes)
    yield from rows_of(np.memmap(path, header.dtype, "r", start, header.shape, "F"), rows)


def rows_of(matrix: NDArray[Any], rows: int) -> Matrices:
    # A mapped file must not pile up in the resident set. A writable one may hold changes.
    mapping = matrix.base if isinstance(matrix, np.memmap) and matrix.mode == "r" else None
    for span in spans(rows, matrix.shape[1]):
        yield np.asarray(matrix[span])
        if isinstance(mapping, mmap.mmap):
            release(mapping)


def release(mapping: mmap.mmap) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def check_matrix(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2:
        raise SourceError(f"{name} has the shape {shape}. Pass a 2-D array, one vector a row.")
    if dtype.kind not in "fiu":
        raise SourceError(f"{name} holds {dtype} values. Pass an array of floats or ints.")
    check_shape(name, *shape)


def check_size(name: str, size: int, needed: int) -> None:
    if size < needed:
        raise SourceError(
            f"{name} is truncated: its header calls for {needed:,} bytes, and it has "
            f"{size:,}. Copy or export it again."
        )


def _exactly(stream: IO[bytes], size: int, name: str) -> bytes:
    if len(data := stream.read(size)) < size:
        raise SourceError(f"{name} is truncated. Copy or export it again.")
    return data
