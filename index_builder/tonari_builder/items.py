"""Attributes for the keys: those that the source had, and the user's table of items."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari._core.items import LARGEST_INTEGER
from tonari.errors import quote, quote_some
from tonari_builder.errors import NoColumnError, SourceError
from tonari_builder.sources.reader import require
from tonari_builder.sources.tables.reading import read_table
from tonari_index.format.attributes import Column
from tonari_index.format.keys import KeyLookup
from tonari_index.native.kernel import Rows


def source_columns(attributes: Mapping[str, NDArray[Any]]) -> dict[str, Column]:
    columns = {}
    for name, values in attributes.items():
        if values.dtype.kind in "iu":
            columns[name] = Column("integer", values.astype(np.float64))
        else:
            place_of = {label: place for place, label in enumerate(dict.fromkeys(values))}
            places = np.fromiter(map(place_of.__getitem__, values), np.int32, len(values))
            columns[name] = Column("text", places, list(place_of))
    return columns


class Items:
    """Read before the vectors are, so that a mistake in the table costs no wait."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        key: str,
        encoding: str | None,
        texts: Sequence[str] = (),
    ) -> None:
        """The columns named in `texts`, if there are any, are text whatever they look like."""
        self._name, self._key = Path(path).name, key
        self._notes: list[str] = []
        reader = partial(read_table, path, encoding=encoding)
        try:
            first = next(reader(text_columns=[key]), None) if texts else None
            own = [it for it in texts if it != key and first and it in first.schema.names]
            batches = reader(text_columns=[key, *own], note=self._notes.append)
            read = [batch for batch in batches if batch.num_rows]
        except NoColumnError as error:
            raise SourceError(f"{error} --items-key names another key column.") from None
        if not read:
            raise SourceError(f"{self._name} holds no items.")
        self._table = require("pyarrow", "tables").Table.from_batches(read)
        if self._table[key].type != "string":
            raise SourceError(f"The column {quote(key)} of {self._name} holds lists, not keys.")

    def keys(self) -> list[str]:
        return list(self._table[self._key].fill_null("").to_pylist())

    def join(self, keys: KeyLookup) -> tuple[dict[str, Column], list[str]]:
        """A column for each of the table's, in the order of `keys`; and notes on what was left."""
        import pyarrow as pa

        names = self.keys()
        rows, _ = keys.find(names)
        item_of = _first_items(names, rows, keys)
        if (item_of < 0).all():
            raise SourceError(
                f"No key of {self._name} ({quote_some(names, 3)}) is among the vectors' "
                f"({quote_some(keys.spell(np.arange(min(keys.count, 3), dtype=np.int32)))}). "
                f"Name the key column with --items-key."
            )
        repeated = np.flatnonzero((rows >= 0) & (item_of[rows] != np.arange(len(rows))))
        notes = self._notes + [
            f"{what} ({len(some):,}): {quote_some(some, 3)}."
            for what, some in (
                ("Items with no vector", [names[at] for at in np.flatnonzero(rows < 0)]),
                ("Vectors with no item", keys.spell(np.flatnonzero(item_of < 0).astype(np.int32))),
                ("Items listed again, whose first row was kept", [names[at] for at in repeated]),
            )
            if some
        ]
        table = self._table.drop_columns(self._key).take(pa.array(item_of, mask=item_of < 0))
        columns = {name: _column(table[name].combine_chunks()) for name in table.column_names}
        kept = {name: column for name, column in columns.items() if name and column}
        if left := [name for name in columns if name not in kept]:
            notes.append(
                f"Left out columns that have no name, or hold neither text, numbers, booleans "
                f"nor tags: {quote_some(left)}."
            )
        return kept, notes + [note for pair in kept.items() for note in _doubts(*pair)]


def _first_items(names: list[str], rows: Rows, keys: KeyLookup) -> NDArray[np.int64]:
    """For each key, the first item listed under it; failing that, under an alias; or else -1."""
    items = np.flatnonzero(rows >= 0)
    by_alias = [names[at] != key for at, key in zip(items, keys.spell(rows[items]), strict=True)]
    items = items[np.argsort(by_alias, kind="stable")]
    matched, firsts = np.unique(rows[items], return_index=True)
    item_of = np.full(keys.count, -1)
    item_of[matched] = items[firsts]
    return item_of


def _doubts(name: str, column: Column) -> Iterator[str]:
    lists = (label for label in column.labels if label[0] == "[" and label[-1] == "]")
    if column.type == "text" and (example := next(lists, None)):
        yield (
            f"Read the column {quote(name)} as text, though it holds {quote(example)}. "
            f'For tags, write every value as a list: ["a", "b"] or ["a"].'
        )


def _column(values: Any) -> Column | None:
    import pyarrow as pa

    from tonari_builder.sources.tables.columns import is_list

    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    try:
        if pa.types.is_boolean(kind):
            return Column("boolean", _numbers(values))
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            # Through text, so that a float32 price of 19.99 equals the 19.99 in a query.
            numbers = _numbers(values if kind == pa.float64() else values.cast(pa.string()))
            # No query can name an infinity, and JSON cannot show one.
            return Column("number", np.where(np.isfinite(numbers), numbers, np.nan))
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
    import pyarrow.compute as pc

    text = values.cast("large_string")
    # CSV cannot tell empty text from none, and a table means the same in every format.
    encoded = pc.if_else(pc.equal(text, ""), None, text).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy().astype(np.int32), encoded.dictionary.to_pylist()
