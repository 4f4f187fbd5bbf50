"""Users' histories, from a table with a row for each event or a list for each user."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tonari._core.values import as_key
from tonari.errors import InvalidQueryError, quote
from tonari_builder.errors import NoColumnError, SourceError
from tonari_builder.sources.recognition import table_format
from tonari_builder.sources.streams import check_encoding, read_head, read_lines
from tonari_builder.sources.tables.batches import json_object, parquet_batches
from tonari_builder.sources.tables.columns import as_text, check_distinct, find_column
from tonari_builder.sources.tables.csv_files import data_rows, find_layout

Skip: TypeAlias = Callable[[str], None]
"""Is told why a row is left out."""

_Event: TypeAlias = tuple[int, Any, Any]
"""A row's number, its user, and its key or list of keys."""


class History(NamedTuple):
    """The distinct keys that one user has had."""

    user: str
    keys: Sequence[str]


@dataclass(frozen=True)
class HistoryTable:
    """A file of histories, and how to read it."""

    path: Path
    user_column: str = "user"
    key_column: str = "key"
    encoding: str | None = None


@contextmanager
def read_histories(table: HistoryTable, skip: Skip) -> Iterator[tuple[int, Iterator[History]]]:
    """How many users there are, and each one's distinct keys, in the order of the users' names."""
    # A user's events may lie anywhere in a table larger than memory. A nameless database is a
    # temporary file, which SQLite sorts on disk.
    try:
        with closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE events (user TEXT, key TEXT)")
            db.executemany("INSERT INTO events VALUES (?, ?)", _events(table, skip))
            db.execute("CREATE INDEX by_user ON events (user, key)")
            [(users,)] = db.execute("SELECT count(DISTINCT user) FROM events")
            events = db.execute("SELECT DISTINCT user, key FROM events ORDER BY user, key")
            grouped = groupby(events, itemgetter(0))
            yield users, (History(user, [key for _, key in some]) for user, some in grouped)
    except sqlite3.OperationalError as error:
        raise SourceError(
            f"Cannot sort the histories in a temporary file: {error}. "
            f"Set TMPDIR to a folder with room for them."
        ) from None


def _events(table: HistoryTable, skip: Skip) -> Iterator[tuple[str, str]]:
    path = table.path
    check_encoding(table.encoding)
    format = "parquet" if path.is_dir() else table_format(path, read_head(path), table.encoding)
    read = {"parquet": _parquet_rows, "jsonl": _jsonl_rows}.get(format or "", _csv_rows)
    place = f"{path.name}, {'row' if format == 'parquet' else 'line'}"
    for number, user, keys in read(table, skip):
        try:
            user = _name(user, table.user_column)
            several = keys if isinstance(keys, list) and keys else [keys]
            yield from [(user, _name(key, table.key_column)) for key in several]
        except InvalidQueryError as error:
            skip(f"{place} {number}: {error}")


def _name(value: object, column: str) -> str:
    if value is None or value == "" or value == []:
        raise InvalidQueryError(f"{quote(column)} is empty.")
    return as_key(value, column)


def _columns(table: HistoryTable, names: list[str]) -> tuple[str, str]:
    source = table.path.name
    try:
        user, key = (find_column(names, it, source) for it in (table.user_column, table.key_column))
    except NoColumnError as error:
        raise SourceError(f"{error} --user-column and --key-column name others.") from None
    check_distinct([name for name in names if name in (user, key)], source)
    return user, key


def _csv_rows(table: HistoryTable, skip: Skip) -> Iterator[_Event]:
    wanted = table.user_column, table.key_column
    layout = find_layout(table.path, table.encoding, wanted, header_optional=False)
    user, key = map(layout.columns.index, _columns(table, layout.columns))
    for line, cells in data_rows(table.path, table.encoding, layout, skip):
        yield line, cells[user].strip(" \t"), cells[key].strip(" \t")


def _jsonl_rows(table: HistoryTable, skip: Skip) -> Iterator[_Event]:
    """Line by line, so that one bad value spoils only its own row."""
    columns = None
    for number, line in read_lines(table.path, table.encoding):
        try:
            row = None if line.isspace() else json_object(line, f"{table.path.name}, line {number}")
            if row is not None:
                user, key = columns = columns or _columns(table, list(row))
                yield number, row.get(user), row.get(key)
        except SourceError as error:
            skip(str(error))


def _parquet_rows(table: HistoryTable, skip: Skip) -> Iterator[_Event]:
    first = 1
    for batch in parquet_batches(table.path, None):
        names = _columns(table, batch.column_names)
        users, keys = (as_text(batch[it], it, table.path.name).to_pylist() for it in names)
        yield from zip(range(first, first + len(batch)), users, keys, strict=True)
        first += len(batch)
