"""Attributes for the keys: those that the source had, and the user's table of items."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari.errors import quote, quote_some
from tonari_builder.errors import SourceError
from tonari_builder.sources.reader import require
from tonari_builder.sources.table_columns import is_list
from tonari_builder.sources.tables import read_table
from tonari_index.attributes import Column
from tonari_index.keys import KeyTable

# Numbers are stored as float64, which holds whole numbers exactly only up to here.
LARGEST_INTEGER = 2**53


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

    def __init__(self, path: str | os.PathLike[str], key: str, encoding: str | None) -> None:
        self._name, self._key = Path(path).name, key
        self._notes: list[str] = []
        batches = read_table(path, text_columns=[key], encoding=encoding, note=self._notes.append)
        if not (read := [batch for batch in batches if batch.num_rows]):
            raise SourceError(f"{self._name} holds no items.")
        self._table = require("pyarrow", "tables").Table.from_batches(read)
        if is_list(self._table[key].type):
            raise SourceError(f"The column {quote(key)} of {self._name} holds lists, not keys.")

    def join(self, keys: KeyTable) -> tuple[dict[str, Column], list[str]]:
        """A column for each of the table's, in the order of `keys`; and notes on what was left."""
        import pyarrow as pa

        names = self._table[self._key].fill_null("").to_pylist()
        rows, _ = keys.find(names)
        matched, firsts = np.unique(rows, return_index=True)
        item_of = np.full(keys.count, -1)
        item_of[matched[matched >= 0]] = firsts[matched >= 0]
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
        if left := [name for name, column in columns.items() if not (name and column)]:
            notes.append(f"Left out columns with no name, or no usable values: {quote_some(left)}.")
        return {name: column for name, column in columns.items() if name and column}, notes


def _column(values: Any) -> Column | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if pa.types.is_null(kind):
        return None
    if pa.types.is_boolean(kind):
        return Column("boolean", _numbers(values))
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        # Through text, so that a float32 price of 19.99 equals the 19.99 in a query.
        return Column(
            "number", _numbers(values if kind == pa.float64() else values.cast(pa.string()))
        )
    if pa.types.is_integer(kind) and not (np.abs(_numbers(values)) >= LARGEST_INTEGER).any():
        return Column("integer", _numbers(values))
    try:
        if not is_list(kind):
            return Column("text", *_labelled(values))
        tags = pc.list_flatten(values)
        owners = pc.list_parent_indices(values).filter(tags.is_valid()).to_numpy()
        starts = np.searchsorted(owners, np.arange(len(values) + 1))
        return Column("tags", *_labelled(tags.drop_null()), starts)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return None


def _numbers(values: Any) -> NDArray[np.float64]:
    return np.asarray(values.cast("float64", safe=False).to_numpy(zero_copy_only=False))


def _labelled(values: Any) -> tuple[NDArray[np.int32], list[str]]:
    encoded = values.cast("large_string").dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy().astype(np.int32), encoded.dictionary.to_pylist()
