"""Keys for rows that have none of their own: those of `--keys`, or the rows' numbers."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from os import PathLike
from typing import Any

from tonari._core.row_order import are_rows, maps_to_rows
from tonari_sources.errors import Note, SourceError, counted
from tonari_sources.key_files import as_keys, mapped_keys, read_keys
from tonari_sources.reader import ROW_NUMBERS, Chunk, Chunks, Matrices, ReadJob

NO_KEYS = "Pass them with --keys FILE, or number the rows with --row-keys."


def with_keys(
    matrices: Matrices, reading: ReadJob, rows: int | None = None, hint: str = ""
) -> Chunks:
    """`rows` is how many the source has, if that is known before they are read."""
    keys, done = _given(reading, hint), 0
    if keys is not None and rows is not None:
        _check_count(reading.name, rows, keys)
    with closing(matrices):
        for matrix in matrices:
            start, done = done, done + len(matrix)
            if keys is None:
                yield Chunk(list(map(str, range(start, done))), matrix)
            elif done <= len(keys):
                yield Chunk(keys[start:done], matrix)
    if keys is not None and (done != reading.limit or done > len(keys)):
        _check_count(reading.name, done, keys)


def _given(reading: ReadJob, hint: str) -> list[str] | None:
    if reading.row_keys or reading.keys is ROW_NUMBERS:
        return None
    if reading.keys is None:
        raise SourceError(f"{reading.name} holds no keys. {NO_KEYS}{hint}")
    if isinstance(reading.keys, str | PathLike):
        return read_keys(reading.keys, reading.encoding, reading.note, of_rows=True)
    if isinstance(reading.keys, set | frozenset):
        raise SourceError("--keys is a set, which has no order. Pass a list, in row order.")
    if isinstance(reading.keys, Mapping):
        return mapped_keys(reading.keys, "--keys")
    keys = as_keys(reading.keys, "--keys")
    if hasattr(reading.keys, "iloc"):
        _check_series(reading.keys, reading.note)
    return keys


def _check_series(series: Any, note: Note) -> None:
    """A Series is read as a column, but its index can also make it a mapping."""
    if are_rows(series.index) and series.index.dtype.kind in "iu":
        if not series.index.is_monotonic_increasing:
            note(
                "Read the Series of keys in its own order. If its index gives each key's row, "
                "pass its .to_dict()."
            )
    elif maps_to_rows(series) or (series.dtype.kind in "iu" and are_rows(series)):
        raise SourceError(
            "--keys is a Series of row numbers, so its keys could be those or its index. Pass its "
            ".to_dict() if it maps each key to its row, counting from 0, or else its .tolist()."
        )


def _check_count(name: str, rows: int, keys: Sequence[str]) -> None:
    if len(keys) != rows:
        hint = " If the first key is a heading, remove it." if len(keys) == rows + 1 else ""
        raise SourceError(
            f"{name} has {counted(rows, 'row')}, but --keys gives {counted(len(keys), 'key')}. "
            f"Give one key for each row, in row order.{hint}"
        )
