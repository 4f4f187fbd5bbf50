"""Attributes for the keys: those that the source had, and the user's table of items."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari._core.attribute_types import NUMERIC, is_long_integer
from tonari._core.items import DECLARABLE, LARGEST_INTEGER
from tonari.errors import quote, quote_some
from tonari_index.format.attributes.columns import Column
from tonari_index.format.keys import KeyLookup
from tonari_index.native.kernel import Rows
from tonari_sources.errors import NoColumnError, SourceError, naming_items_encoding
from tonari_sources.reader import ItemOptions
from tonari_sources.tables.columns import (
    DECLARED_MARK,
    TYPE_MARK,
    UNNAMED,
    find_column,
    is_list,
    loose_name,
    marked,
    with_role,
)
from tonari_sources.tables.csv.values import spell_tags
from tonari_sources.tables.declared_types import FALSE, TRUE, as_declared, in_full, read_types
from tonari_sources.tables.reading import Table, open_table, read_table
from tonari_sources.tables.text_batches import json_rows

_PANDAS_INDEX = "__index_level_0__"
_SAMPLE_LABELS = 1_000
# As Python strings, keys take several times the memory that they do in the table.
_KEYS_PER_STEP = 65_536
# Text that may be meant as another type, how much of a column must be so, and that type.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOOK_ALIKES = (
    (r"(?s)\[.*\]|\{[^:]*\}", 0, "tags"),
    (r"(?s).*\S\|\S.*", 0.05, "tags:|"),
    (r"(?s)[^;]*\w;[^\W\d].*", 0.2, "tags:;"),
    (r"(?s)[^,]*\w,[^\W\d].*", 0.2, "tags:,"),
    (f"(?i){'|'.join(map(re.escape, TRUE + FALSE))}", 1, "boolean"),
    (r"(\d\d?[-./]\d\d?[-./]\d{2,4}|\d{4}[./]\d\d?[./]\d\d?)( .*)?", 0.9, "date"),
    (rf"(?i)(\d\d?[- ]{_MONTH}|{_MONTH} \d\d?,?)[- ]\d{{4}}( .*)?", 0.9, "date"),
)


def source_columns(attributes: Mapping[str, NDArray[Any]]) -> dict[str, Column]:
    return {name: it for name, values in attributes.items() if (it := _column(pa.array(values)))}


class Items:
    """A table of items. It is read before the vectors, so that a mistake in it costs no wait."""

    _takes_all_types = True

    def __init__(
        self,
        source: object,
        options: ItemOptions,
        known: Mapping[str, str] | None = None,
        undeclared: Mapping[str, str] | None = None,
        full_rows: bool = False,
    ) -> None:
        """`known` has the attributes of the index that it is for, each with its type or none.

        Their columns are found under loosely the same names. `options` may give other types.
        `undeclared` has the index's types that only its values have given it. `full_rows` refuses a
        short row of CSV, which may be cut off, or mean to keep or to clear the rest.
        """
        types, self._notes, known = read_types(options.types), list[str](), known or {}
        with naming_items_encoding():
            self._source = table = open_table(source, options.items_encoding, options.items_columns)
        self.name, apart = table.name, _read_apart(known, types, table.format)
        self._table = self._read(table, options, *apart, full_rows=full_rows)
        if not len(self._table):
            raise SourceError(f"{self.name} holds no items.")
        if self._table[self._key].type != "string":
            raise SourceError(
                f"The column {quote(self._key)} of {self.name} holds lists, not keys."
            )
        if (vectors := with_role(table.schema, "vector")) and len(self._table.column_names) > 1:
            self._table = self._table.drop_columns(vectors)
        self.declared: dict[str, str] = {}
        """The types that `options` or an export gave, for a live index to remember."""
        self._integers: set[str] = set()
        self._long: dict[str, Any] = {}
        self._names = _index_names(self._table.column_names, self._key, known, self.name)
        own = {it.casefold() for it in self._names}
        self.spare_types = {name: it for name, it in types.items() if name.casefold() not in own}
        if not self._takes_all_types:
            types = {name: it for name, it in types.items() if name not in self.spare_types}
        self._known, self._typed = known, self._declare(types, known)
        if table.format == "csv":
            self._check_tags(undeclared or {})
            self._check_codes()

    def _read(self, table: Table, options: ItemOptions, *apart: Any, full_rows: bool) -> Any:
        self._key, note = options.items_key or usual_key(table), self._notes.append
        try:
            with naming_items_encoding():
                return read_table(table, [self._key], *apart, full_rows=full_rows, note=note)
        except NoColumnError as error:
            advice = " For CSV with no header, --items-columns names them all."
            raise SourceError(f"{error} --items-key names another key column.{advice}") from None

    def _check_tags(self, undeclared: Mapping[str, str]) -> None:
        """Tags that were kept as text would pass a filter that rules one of them out."""
        settled = {self._key, *self.declared, *(self._typed - undeclared.keys())}
        for name in self._table.column_names:
            cells, held = self._table[name], undeclared.get(name)
            if name in settled or UNNAMED.fullmatch(name) or is_list(cells.type):
                continue
            as_tags, as_text = (f"--types {quote(f'{name}={it}')}" for it in ("tags", "text"))
            if held == "tags":
                odd = cells.is_valid()
                fault = f"is no list, but the index has tags there. Pass {as_tags}."
            elif cells.type == pa.string():
                odd = spell_tags(cells)
                fault = (
                    f"is a list, but the index has text there. To make it tags, give every item's "
                    f"value in one write or in a build, with {as_tags}."
                    if held
                    else f"is a list, but other cells are not. To read all as tags, pass {as_tags}."
                ) + f" To keep it as text, pass {as_text}."
            else:
                continue
            if (row := pc.index(odd, True).as_py()) >= 0:
                place = self._place(name, self._table[self._key][row].as_py())
                raise SourceError(f"{place}: {quote(cells[row].as_py())} {fault}")

    def _check_codes(self) -> None:
        """pandas saves the code 12 as 12.0 once its column has a gap, and no filter finds that."""
        for name in self._typed - self.declared.keys():
            if self._known[name] != "text" or not (cells := self._table[name]).null_count:
                continue
            if pc.all(pc.match_substring_regex(cells, r"^-?\d+\.0$")).as_py():
                raise SourceError(
                    f"{self.name}, column {quote(name)}: the index has text there, and "
                    f"{quote(cells.drop_null()[0].as_py())} looks like a whole number saved as a "
                    f"float. In pandas, save the column after astype('Int64'). To keep it as it "
                    f"is written, pass --types {quote(f'{name}=text')}."
                )

    def _place(self, column: str, key: str) -> str:
        return f"{self.name}, column {quote(column)}, key {quote(key)}"

    def _declare(self, types: Mapping[str, str], known: Mapping[str, str]) -> set[str]:
        try:
            given = {
                self._names[find_column(list(self._names), name, self.name)]: it
                for name, it in types.items()
            }
        except NoColumnError as error:
            raise SourceError(f"--types: {error}") from None
        if given.pop(self._key, "text") != "text":
            raise SourceError(f"--types: {quote(self._key)} holds the keys, which are always text.")
        delimiter = (self._table.schema.metadata or {}).get(b"delimiter", b",").decode()
        self._table = self._table.rename_columns(names := list(self._names.values()))
        typed = {it: known[it] for it in names if known.get(it) and it != self._key} | given
        # An export's values are already as an index keeps them, but for numbers that are digits.
        for column, kind in marked(self._source.schema, DECLARED_MARK).items():
            if self._names.get(column) == column not in typed and DECLARABLE.fullmatch(kind):
                self.declared[column] = kind
        for column, kind in marked(self._source.schema, TYPE_MARK).items():
            if self._names.get(column) == column not in typed and kind in NUMERIC:
                typed[column] = "number"
                self._integers |= {column} if kind == "integer" else set()
        for name, kind in typed.items():
            cells = self._table[name].combine_chunks()
            values = as_declared(cells, kind, name, self.name, delimiter)
            self._table = self._table.set_column(names.index(name), name, values)
            if name in given:
                self.declared[name] = in_full(cells, kind, name, self.name)
            if kind == "number" and (np.abs(_numbers(values)) >= LARGEST_INTEGER).any():
                digits = (it and it.strip() for it in cells.cast("string").to_pylist())
                if any(long := [it if is_long_integer(it) else None for it in digits]):
                    self._long[name] = pa.array(long)
        return set(typed)

    def fields(self) -> list[set[str]] | None:
        """The attributes that each row names, if rows may differ in that, as those of JSON do."""
        if self._source.format != "jsonl":
            return None
        rows = json_rows(self._source.source, self._source.encoding)
        return [{self._names.get(it, it) for it in row} for _, row, _ in rows]

    def rows_for(self, keys: KeyLookup) -> NDArray[np.int64]:
        """The row that `join` uses for each key, or -1."""
        return _matched(self._key_column(), keys)[1]

    def keys(self) -> list[str]:
        return list(self._key_column().to_pylist())

    def respell_keys(self, spelt: Callable[[Any], Any]) -> None:
        """`spelt` gives the new column of keys for the old."""
        at = self._table.column_names.index(self._key)
        self._table = self._table.set_column(at, self._key, spelt(self._table[self._key]))

    @property
    def attributes(self) -> list[str]:
        return [it for it in self._table.column_names if it != self._key]

    def _key_column(self) -> Any:
        return self._table[self._key].fill_null("")

    @property
    def nbytes(self) -> int:
        return int(self._table.nbytes)

    def close(self) -> None:
        """Frees the table's memory. Only `declared` is of use afterwards."""
        self._table, self._long = self._table.schema.empty_table(), {}
        pa.default_memory_pool().release_unused()

    def join(self, keys: KeyLookup) -> tuple[dict[str, Column], list[str]]:
        """Returns the table's columns in the order of `keys`, and notes on what was left out."""
        rows, item_of = _matched(names := self._key_column(), keys)
        if (item_of < 0).all():
            raise SourceError(
                f"No key of {self.name} ({quote_some(self.keys(), 3)}) is among the vectors' "
                f"({quote_some(keys.keys_of(np.arange(min(keys.count, 3), dtype=np.int32)))}). "
                f"{' '.join(['Name the key column with --items-key.', *self._notes])}"
            )
        repeated = np.flatnonzero((rows >= 0) & (item_of[rows] != np.arange(len(rows))))
        notes = [*dict.fromkeys(self._notes)] + [
            f"{what} ({len(some):,}): {quote_some(some, 3)}."
            for what, some in (
                ("Items with no vector", names.filter(rows < 0).to_pylist()),
                (
                    "Vectors with no item",
                    keys.keys_of(np.flatnonzero(item_of < 0).astype(np.int32)),
                ),
                ("Items listed again, whose first row was kept", names.take(repeated).to_pylist()),
            )
            if some
        ]
        own = self.attributes
        if not with_role(self._source.schema, "key"):
            own = [it for it in own if not UNNAMED.fullmatch(it)]
        table = self._table.select(own).take(taken := pa.array(item_of, mask=item_of < 0))
        columns = {name: _column(table[name].combine_chunks()) for name in table.column_names}
        kept = {name: column for name, column in columns.items() if name and column}
        for name, column in kept.items():
            # No query can name an infinity, and JSON cannot show one.
            if (infinite := np.isinf(column.values)).any():
                place = self._place(name, names[int(item_of[infinite.argmax()])].as_py())
                raise SourceError(
                    f"{place}: a number must be finite. Give a large number instead, or no value."
                )
        for name in kept.keys() & self._long.keys():
            kept[name] = replace(kept[name], long=_column(self._long[name].take(taken)))
        for name in kept.keys() & self._integers:
            kept[name] = replace(kept[name], type="integer")
        left = [name for name in columns if name not in kept]
        if stale := [name for name in left if name in self._known]:
            raise SourceError(
                f"{self.name} holds neither text, numbers, booleans nor tags in "
                f"{quote_some(stale)}. Correct the values, or remove the column."
            )
        if left:
            notes.append(
                f"Left out columns that have no name, or hold neither text, numbers, booleans "
                f"nor tags: {quote_some(left)}."
            )
        doubted = (pair for pair in kept.items() if pair[0] not in {*self._typed, *self.declared})
        return kept, notes + [note for pair in doubted for note in _doubts(*pair)]


def usual_key(table: Table) -> str:
    """A DataFrame with no column `key` may have its keys in its index."""
    if exported := with_role(table.schema, "key"):
        return exported
    names = table.source.column_names if table.format == "table" else ()
    if _PANDAS_INDEX not in names or "key" in map(str.casefold, names):
        return "key"
    return "key" if pa.types.is_integer(table.source[_PANDAS_INDEX].type) else _PANDAS_INDEX


def _read_apart(
    known: Mapping[str, str], given: Mapping[str, str], format: str
) -> tuple[list[str], list[str]]:
    """The columns to leave as they are written, and those to read as numbers."""
    overruled = set(map(loose_name, given))
    # JSON has types of its own, and its list is no text.
    ignored = ("", "text") if format == "jsonl" else ("",)
    types = {
        name: it
        for name, it in known.items()
        if it not in ignored and loose_name(name) not in overruled
    } | dict(given)
    numeric = [name for name, it in types.items() if it == "number"]
    return [name for name in types if name not in numeric], numeric


def _index_names(
    columns: Sequence[str], key: str, known: Mapping[str, str], source: str
) -> dict[str, str]:
    """Each column's attribute: `Price` is the index's `price`, and no second one beside it."""
    alike = defaultdict(list)
    for name in known:
        alike[loose_name(name)].append(name)
    names: dict[str, str] = {}
    for column in columns:
        is_exact = column == key or column in known
        name, *others = [column] if is_exact else alike.get(loose_name(column), [column])
        if others or (name != column and (name in columns or name in names.values())):
            raise SourceError(
                f"{source}: the column {quote(column)} may be the attribute "
                f"{quote_some([name, *others])}. Keep one column for each attribute, under its "
                f"exact name."
            )
        names[column] = name
    return names


def _matched(names: Any, keys: KeyLookup) -> tuple[Rows, NDArray[np.int64]]:
    """Gives each item its row, and each key its first item, or an alias's first, or else -1."""
    count = len(names)
    rows, best = np.empty(count, np.int32), np.full(keys.count, 2 * count)
    for first in range(0, count, _KEYS_PER_STEP):
        some = names[first : first + _KEYS_PER_STEP].to_pylist()
        rows[first : first + len(some)] = own = keys.find(some)[0]
        found = np.flatnonzero(own >= 0)
        spelt = zip(found.tolist(), keys.keys_of(own[found]), strict=True)
        by_alias = np.array([some[at] != key for at, key in spelt], bool)
        np.minimum.at(best, own[found], first + found + count * by_alias)
    return rows, np.where(best < 2 * count, best % count, -1)


def _doubts(name: str, column: Column) -> Iterator[str]:
    labels = column.labels[:_SAMPLE_LABELS] if column.type == "text" else ()
    for pattern, share, kind in _LOOK_ALIKES:
        found = [label for label in labels if re.fullmatch(pattern, label)]
        if found and len(found) >= share * len(labels):
            yield (
                f"Read the column {quote(name)} as text, though it holds {quote(found[0])}. "
                f"For {kind.partition(':')[0]} values, pass --types {quote(f'{name}={kind}')}."
            )
            return


def _column(values: Any) -> Column | None:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    try:
        if pa.types.is_boolean(kind):
            return Column("boolean", _numbers(values))
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            # Through text, so that a float32 price of 19.99 equals the 19.99 in a query.
            numbers = _numbers(values if kind == pa.float64() else values.cast(pa.string()))
            return Column("number", numbers)
        if pa.types.is_integer(kind) and not (np.abs(_numbers(values)) >= LARGEST_INTEGER).any():
            return Column("integer", _numbers(values))
        if not is_list(kind):
            return Column("text", *_labelled(values))
        # A list of floats is a vector: the table of items may be the source too.
        return None if pa.types.is_floating(kind.value_type) else _tags(values)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return None


def _tags(lists: Any) -> Column:
    places, labels = _labelled(lists.flatten())
    owners = np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0).to_numpy())
    starts = np.searchsorted(owners[places >= 0], np.arange(len(lists) + 1))
    return Column("tags", places[places >= 0], labels, starts)


def _numbers(values: Any) -> NDArray[np.float64]:
    return np.asarray(values.cast("float64", safe=False).to_numpy(zero_copy_only=False))


def _labelled(values: Any) -> tuple[NDArray[np.int32], list[str]]:
    text = values.cast("large_string")
    # CSV cannot tell empty text from none, and a table means the same in every format.
    encoded = pc.if_else(pc.equal(text, ""), None, text).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy().astype(np.int32), encoded.dictionary.to_pylist()
