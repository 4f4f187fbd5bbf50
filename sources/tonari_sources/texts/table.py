"""The table whose text is embedded. It is also a table of items, for the attributes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tonari.errors import quote, quote_some
from tonari_index.format.attributes.columns import Column
from tonari_index.text.documents import KEY
from tonari_index.text.embedding import item_text
from tonari_sources.errors import NoColumnError, SourceError, counted, listed
from tonari_sources.events.table import column_names
from tonari_sources.formats import check_values
from tonari_sources.items import Items, usual_key
from tonari_sources.reader import ItemOptions, Names, ReadOptions, Types
from tonari_sources.tables.columns import UNNAMED, find_column, loose_name
from tonari_sources.tables.reading import Table, open_table, read_table
from tonari_sources.tables.text_batches import jsonl_batches

_APPLICABLE = ("row_keys", "format", "encoding", "limit", "drop_invalid", "key_column")
_TABLE_FORMATS = ("csv", "jsonl", "parquet", "arrow")
_USUAL_KEYS = ("id", "itemid", "sku")
_KEY_ENDING = re.compile(r"(?:[\s_-](?i:id|key|code|sku)|[a-z](?:Id|ID|Key|Code))$")
_ROW_KEYS = "__row_keys__"
_NAME_THE_KEYS = "Name the keys' column with --key-column, or number the rows with --row-keys."


class TextTable(Items):
    """Its columns are typed as those of `--items` are, but it is named by the source's options."""

    def __init__(
        self,
        source: object,
        options: ReadOptions,
        types: Types,
        has_items: bool,
        known: tuple[Mapping[str, str] | None, Mapping[str, str] | None] = (None, None),
    ) -> None:
        """With `has_items`, the `types` that name none of its columns are left as `spare_types`.

        For an upsert, `known` has the index's types, as `Items` takes them.
        """
        _check_options(options)
        table = open_table(source, options.encoding)
        table = replace(table, format=options.format or table.format)
        self._options, self.format, self._takes_all_types = options, table.format, not has_items
        self._is_guess = False
        super().__init__(table, ItemOptions(items_encoding=options.encoding, types=types), *known)
        self.key_column = self._key
        self._check_keys()

    def _read(self, table: Table, options: ItemOptions, *apart: Any, full_rows: bool) -> Any:
        self._key = _ROW_KEYS if self._options.row_keys else self._key_name(table)
        keys = [] if self._options.row_keys else [self._key]
        try:
            whole = read_table(table, keys, *apart, note=self._notes.append)
        except NoColumnError as error:
            raise SourceError(f"--key-column: {error}") from None
        whole = whole.slice(0, self._options.limit)
        if len(whole) == self._options.limit:
            self._notes.append(f"Stopped at --limit {len(whole)}.")
        numbers = pa.array(np.arange(len(whole))).cast("string")
        return whole if keys or not len(whole) else whole.append_column(_ROW_KEYS, numbers)

    def _key_name(self, table: Table) -> str:
        if named := self._options.key_column:
            return named
        names, usual = _column_names(table), usual_key(table)
        if not names or usual.casefold() in map(str.casefold, names):
            return usual
        guesses = [it for known in _USUAL_KEYS for it in names if loose_name(it) == known]
        first = next((it for it in names if it and not UNNAMED.fullmatch(it)), "")
        if not guesses and not _KEY_ENDING.search(first):
            raise SourceError(
                f"{table.name} has no column 'key' or 'id', but {listed(names)}. {_NAME_THE_KEYS}"
            )
        self._is_guess, guess = True, [*guesses, first][0]
        self._notes.append(f"Took the keys from the column {quote(guess)}.")
        return guess

    def _check_keys(self) -> None:
        """A row with no key is dropped if it is blank, as a spreadsheet's last ones may be."""
        keyless = np.flatnonzero([not it for it in self.keys()])
        rows = self._table.take(keyless).to_pylist()
        lost = [
            at for at, row in zip(keyless, rows, strict=True) if any(map(_is_set, row.values()))
        ]
        if lost and not self._options.drop_invalid:
            raise SourceError(
                f"{self.name}, row {lost[0] + 1}: there is no key in {quote(self._key)}. Give it "
                f"one, or pass --drop-invalid to drop such rows."
            )
        if lost:
            self._notes.append(f"Dropped {counted(len(lost), 'row')} with no key.")
        if len(keyless):
            self._table = self._table.take(kept := np.delete(np.arange(len(self._table)), keyless))
            self._long = {name: it.take(kept) for name, it in self._long.items()}
        if not (counts := Counter(self.keys())):
            raise SourceError(f"No row of {self.name} has a key. {_NAME_THE_KEYS}")
        if self._is_guess and 2 * len(counts) <= len(self._table):
            raise SourceError(
                f"The column {quote(self._key)} of {self.name} has only {len(counts):,} values in "
                f"{len(self._table):,} rows, so it may not hold their keys. {_NAME_THE_KEYS}"
            )


def _is_set(value: object) -> bool:
    return value not in (None, "", [])


def _check_options(options: ReadOptions) -> None:
    check_values(options)
    for option in fields(options):
        if option.name not in _APPLICABLE and getattr(options, option.name) is not option.default:
            flag = "--" + option.name.replace("_", "-")
            raise SourceError(f"{flag} does not apply to the table of --embed. Leave it out.")
    if options.format not in (None, *_TABLE_FORMATS):
        raise SourceError(f"--embed reads a table, so --format is one of {listed(_TABLE_FORMATS)}.")


def _column_names(table: Table) -> list[str]:
    """In JSON, only the first row's names can be the keys'."""
    if table.format != "jsonl":
        return column_names(table, [])
    with closing(jsonl_batches(table.source, table.encoding, 1)) as batches:
        return next((list(it.column_names) for it in batches), [])


def as_names(given: Names) -> list[str]:
    """Splits `--text-columns`, unless it is a list, whose names may then hold commas."""
    names = given.split(",") if isinstance(given, str) else given or []
    if not isinstance(names, Sequence) or not all(isinstance(it, str) for it in names):
        raise SourceError(f"--text-columns takes the names of columns, not {quote(given)}.")
    return list(dict.fromkeys(filter(None, map(str.strip, names))))


def find_text_columns(wanted: list[str], table: TextTable, others: Sequence[str]) -> list[str]:
    """Gives the attributes' own names, and `KEY` for the keys. `others` come from `--items`."""
    own = [it for it in (*table.attributes, *others) if not UNNAMED.fullmatch(it)]
    names = list(dict.fromkeys([*own, *([table.key_column] * (table.key_column != _ROW_KEYS))]))
    if not wanted:
        raise SourceError(
            f"--embed needs --text-columns, to say what to embed. {table.name} has {listed(names)}."
        )
    try:
        found = [it if it == KEY else find_column(names, it, table.name) for it in wanted]
    except NoColumnError as error:
        raise SourceError(f"--text-columns: {error}") from None
    if KEY in found and KEY in own:
        raise SourceError(
            f"--text-columns: {KEY!r} means the keys, and {table.name} has another column of that "
            f"name. Rename it."
        )
    return list(dict.fromkeys(KEY if it == table.key_column else it for it in found))


class ItemTexts:
    """Makes each item's text from its stored attributes, as an upsert would from its own."""

    def __init__(self, keys: list[str], columns: Mapping[str, Column], names: list[str]) -> None:
        if lacking := [it for it in names if it != KEY and it not in columns]:
            raise SourceError(
                f"--text-columns: {quote_some(lacking)} holds neither text, numbers nor tags. "
                f"Convert it to text, or leave it out."
            )
        self.keys, self._names = keys, names
        self._columns = {it: columns[it] for it in names if it != KEY}

    def own(self, row: int) -> str:
        values = {name: _value(it, row) for name, it in self._columns.items()}
        return item_text(self.keys[row], values, self._names)

    def __getitem__(self, row: int) -> str:
        """An item with no text is still to be found, by its key and by filters."""
        return self.own(row) or self.keys[row]


def _value(column: Column, row: int) -> Any:
    if column.starts is not None:
        places = column.values[column.starts[row] : column.starts[row + 1]]
        return [column.labels[it] for it in places]
    value = column.values[row].item()
    if column.type == "text":
        return column.labels[value] if value >= 0 else None
    if np.isnan(value):
        return None
    digits = column.long and _value(column.long, row)
    return digits or (bool(value) if column.type == "boolean" else value)
