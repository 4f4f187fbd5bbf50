"""Matrices whose keys come separately: `.npy` files and arrays in memory."""

import mmap
import tokenize
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tonari_builder.errors import SourceError
from tonari_builder.sources.key_files import as_keys, read_keys
from tonari_builder.sources.reader import (
    ROW_NUMBERS,
    Chunk,
    Chunks,
    Findings,
    ReadOptions,
    check_shape,
    counted,
    rows_to_read,
    spans,
)
from tonari_builder.sources.streams import is_compressed, open_bytes, unpacked


def read_npy(path: Path, options: ReadOptions, findings: Findings) -> Chunks:
    with open_bytes(path) as stream:
        shape, fortran_order, dtype = _npy_header(stream, path.name)
        check_matrix(path.name, shape, dtype)
        rows, dimensions = shape
        start, row_bytes = stream.tell(), dimensions * dtype.itemsize
        if not is_compressed(path):
            check_size(path, start + rows * row_bytes)
        keys = _row_keys(path.name, rows, options)
        if fortran_order and rows:
            with unpacked(path) as plain:
                check_size(plain, start + rows * row_bytes)
                matrix = np.memmap(plain, dtype, "r", start, shape, order="F")
                yield from matrix_chunks(keys, matrix, options)
            return
        for span in spans(rows_to_read(rows, options), dimensions):
            size = (span.stop - span.start) * row_bytes
            data = stream.read(size)
            if len(data) < size:
                raise SourceError(f"{path.name} is truncated. Copy or export it again.")
            yield Chunk(keys[span], np.frombuffer(data, dtype).reshape(-1, dimensions))


def read_array(array: NDArray[Any], options: ReadOptions, name: str = "The array") -> Chunks:
    check_matrix(name, array.shape, array.dtype)
    yield from matrix_chunks(_row_keys(name, len(array), options), array, options)


def matrix_chunks(
    keys: Sequence[str],
    matrix: NDArray[Any],
    options: ReadOptions,
    attributes: Mapping[str, NDArray[Any]] | None = None,
) -> Chunks:
    for span in spans(rows_to_read(len(keys), options), matrix.shape[1]):
        values = {name: column[span] for name, column in (attributes or {}).items()}
        yield Chunk(keys[span], np.asarray(matrix[span]), values)
        _release_pages(matrix)


def check_matrix(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2:
        raise SourceError(f"{name} has the shape {shape}. Pass a 2-D array, one vector a row.")
    if dtype.kind not in "fiu":
        raise SourceError(f"{name} holds {dtype} values. Pass an array of floats or ints.")
    check_shape(name, *shape)


def check_size(path: Path, needed: int) -> None:
    size = path.stat().st_size
    if size < needed:
        raise SourceError(
            f"{path.name} is truncated: its header calls for {needed:,} bytes, and it has "
            f"{size:,}. Copy or export it again."
        )


def _release_pages(matrix: NDArray[Any]) -> None:
    """Keep a mapped file from piling up in the resident set. A writable one may hold changes."""
    mapped = isinstance(matrix, np.memmap) and matrix.mode == "r"
    if mapped and isinstance(matrix.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        matrix.base.madvise(mmap.MADV_DONTNEED)


def _npy_header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        # NumPy evaluates the header as a Python literal, and lets that parser's complaints through.
        with warnings.catch_warnings(action="ignore"):
            if np.lib.format.read_magic(stream) == (1, 0):
                return np.lib.format.read_array_header_1_0(stream)
            return np.lib.format.read_array_header_2_0(stream)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise SourceError(
            f"{name} is truncated, or not a .npy file: its header cannot be read. "
            "Save it again with numpy.save."
        ) from error


def _row_keys(name: str, rows: int, options: ReadOptions) -> list[str]:
    if options.keys is ROW_NUMBERS:
        return list(map(str, range(rows)))
    if options.keys is None:
        raise SourceError(
            f"{name} holds no keys. Pass them with --keys: one key a line, or a JSON list."
        )
    if isinstance(options.keys, str | PathLike):
        keys = read_keys(options.keys, options.encoding)
    elif options.encoding is not None:
        raise SourceError("--encoding applies only where --keys is a file. Leave it out.")
    elif isinstance(options.keys, set | frozenset):
        raise SourceError("--keys is a set, which has no order. Pass a list, in row order.")
    else:
        keys = as_keys(options.keys, "--keys")
    if len(keys) != rows:
        hint = " If the first key is a heading, remove it." if len(keys) == rows + 1 else ""
        raise SourceError(
            f"{name} has {counted(rows, 'row')}, but --keys gives {counted(len(keys), 'key')}. "
            f"Give one key for each row, in row order.{hint}"
        )
    return keys
