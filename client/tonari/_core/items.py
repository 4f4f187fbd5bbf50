"""A write to a live index's items, checked for form. The index checks keys and types."""

import math
import re
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonari._core.row_order import check_labels, check_ordered
from tonari._core.values import Floats, as_key, as_keys, as_name, as_written
from tonari.errors import InvalidQueryError, LimitError, quote, quote_some

Values: TypeAlias = dict[str, Any]
"""One item's attributes. Each is `None`, text, a bool, a number or a list of tags."""

MAX_ITEMS = 100_000
MAX_BYTES = 128 << 20
MAX_KEY_BYTES = 4_096
LONGEST_WRITE_ID = 100
# Numbers are stored as float64, which holds whole numbers exactly only up to here.
LARGEST_INTEGER = 2**53

DECLARABLE = re.compile(r"(?s)text|number|boolean|(date|tags)(:.+)?")
DECLARABLE_IN_WORDS = "text, number, boolean, date, date:FORMAT, tags or tags:SEPARATOR"

_NARROW_FLOATS = ("float", "float32", "Float32")


class ItemChange(NamedTuple):
    """One atomic write."""

    action: str
    """"upsert", "update" or "delete"."""
    keys: list[str]
    vectors: Floats | None = None
    """An upsert has none until its text has been embedded."""
    attributes: Sequence[Values | None] | None = None
    version: str = ""
    write_id: str = ""
    declared: Mapping[str, str] = MappingProxyType({})
    """The types that it declares, as `--types` spells them."""
    forgotten: Sequence[str] = ()
    """The vacant attributes whose types end with it. The index fills this in."""
    vacant_at: int = 0
    """The position at which all the shards found `forgotten` vacant."""
    space: str = ""
    """The space that an upsert's vectors are in, if that is known."""
    absent: int = 0
    """How many of a deletion's keys the index lacks. The index fills this in."""
    where: tuple[Any, ...] = ()
    """The filter of a deletion. The index finds the keys, and the log holds only those."""
    matched_at: int | None = None
    """The position at which all the shards found that `keys` pass `where`."""
    hold_seconds: float = 0
    """If another write has come since then, this is how long others are to wait for a new try."""
    read_at: int | None = None
    """The position at which its items were read. If they have changed since, it is not made."""


def check_change(
    action: str,
    keys: Any,
    vectors: Any = None,
    attributes: Any = None,
    version: object = None,
    write_id: str | None = None,
    types: object = None,
) -> ItemChange:
    if action != "delete":
        check_ordered(keys)
    keys = list(as_keys(keys, "keys"))
    if len(keys) > MAX_ITEMS:
        raise LimitError(
            f"A write takes at most {MAX_ITEMS:,} items, not {len(keys):,}. Send them in parts."
        )
    check_distinct(keys, keys)
    check_labels(vectors, keys, "vectors")
    check_labels(attributes, keys, "attributes")
    if write_id and len(write_id) > LONGEST_WRITE_ID:
        raise InvalidQueryError(f"write_id is at most {LONGEST_WRITE_ID} characters.")
    if action == "upsert" and (too_long := [it for it in keys if len(it.encode()) > MAX_KEY_BYTES]):
        raise LimitError(f"The key {quote(too_long[0])} is longer than {MAX_KEY_BYTES:,} bytes.")
    if vectors is None and not keys:
        vectors = []
    return ItemChange(
        action,
        keys,
        _as_vectors(vectors, keys) if action == "upsert" and vectors is not None else None,
        None if attributes is None and action != "update" else _as_attributes(attributes, keys),
        "" if version is None else as_name(version, "version"),
        new_write_id() if write_id is None else write_id,
        {} if types is None else _as_declared(types),
    )


def new_write_id() -> str:
    return secrets.token_hex(12)


def check_distinct(given: Sequence[str], keys: Sequence[str]) -> None:
    """Refuses a write that names an item twice. `keys` are what the `given` ones stand for."""
    if len(set(keys)) < len(keys):
        twice = Counter(keys).most_common(1)[0][0]
        spellings = list(dict.fromkeys(a for a, b in zip(given, keys, strict=True) if b == twice))
        how = f", as {quote_some(spellings)}" * (spellings != [twice])
        raise InvalidQueryError(f"The call names {quote(twice)} more than once{how}.")


def past_bytes(size: int) -> LimitError:
    return LimitError(
        f"A write takes at most {MAX_BYTES >> 20} MB, not {size / 2**20:,.0f}. Send it in parts."
    )


def _as_declared(types: object) -> dict[str, str]:
    if not isinstance(types, Mapping):
        raise InvalidQueryError(f'types is a dict such as {{"added": "date"}}, not {quote(types)}.')
    for name, kind in types.items():
        if not (isinstance(kind, str) and DECLARABLE.fullmatch(kind)):
            raise InvalidQueryError(
                f"types gives {quote(name)} the type {quote(kind)}. It takes {DECLARABLE_IN_WORDS}."
            )
    return {as_name(name, "types"): as_key(kind, "types") for name, kind in types.items()}


def _as_vectors(given: Any, keys: list[str]) -> Floats:
    try:
        matrix = np.asarray(given)
        if matrix.dtype.kind == "O" and matrix.ndim:
            # As a DataFrame's column of vectors is.
            matrix = np.array(given := matrix.tolist())
    except ValueError:
        lengths = [np.size(it) for it in given]
        usual = Counter(lengths).most_common(1)[0][0]
        odd = [key for key, it in zip(keys, lengths, strict=False) if it != usual]
        raise InvalidQueryError(
            f"The vectors differ in their dimensions: most have {usual:,}, but not that of "
            f"{quote_some(odd)}."
        ) from None
    if matrix.ndim == 1 and len(keys) <= 1:
        matrix = matrix[None] if matrix.size else matrix.reshape(0, 0)
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise InvalidQueryError(
            f"vectors is a row of numbers for each key, not {quote(given)}. For an index's model "
            f"to make them, pass only attributes=."
        )
    if len(matrix) != len(keys):
        raise InvalidQueryError(f"There are {len(keys):,} keys but {len(matrix):,} vectors.")
    if 4 * matrix.size > MAX_BYTES:
        raise past_bytes(4 * matrix.size)
    with np.errstate(over="ignore"):
        vectors = np.array(matrix, np.float32, order="C")
    if not (finite := np.isfinite(vectors).all(axis=1)).all():
        raise InvalidQueryError(
            f"The vector of {quote(keys[finite.argmin()])} holds NaN, or a value too large for "
            f"float32."
        )
    return vectors


def _as_attributes(given: Any, keys: list[str]) -> list[Values | None]:
    if hasattr(given, "columns"):
        given = _records(given, keys)
    elif isinstance(given, Mapping) and len(keys) == 1:
        given = [given]
    if isinstance(given, Mapping | str) or not isinstance(given, Iterable):
        raise InvalidQueryError(
            f"attributes is a dict for each key, or a DataFrame, not {quote(given)}."
        )
    if len(each := list(given)) != len(keys):
        raise InvalidQueryError(f"There are {len(keys):,} keys but attributes for {len(each):,}.")
    return [None if it is None else _as_values(it, key) for key, it in zip(keys, each, strict=True)]


def _records(table: Any, keys: list[str]) -> list[Values]:
    """Reads a table of pandas, Polars or Arrow. A column "key" only confirms the rows' order."""
    names = list(getattr(table, "column_names", table.columns))
    if len(set(names)) < len(names):
        raise InvalidQueryError(f"The attributes have a column twice: {quote_some(names, 20)}.")
    columns = {name: _cells(table[name]) for name in names}
    if "key" in columns and as_keys(columns.pop("key"), "The column 'key'") != keys:
        raise InvalidQueryError("The attributes' column 'key' differs from keys, or in its order.")
    return [{name: it[at] for name, it in columns.items()} for at in range(len(table))]


def _cells(column: Any) -> list[Any]:
    if str(column.type if hasattr(column, "to_pylist") else column.dtype) in _NARROW_FLOATS:
        return list(np.asarray(column, np.float32))
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)


def _as_values(given: object, key: str) -> Values:
    if not isinstance(given, Mapping):
        raise InvalidQueryError(f"The attributes of {quote(key)} are {quote(given)}, not a dict.")
    values = {}
    for name, value in given.items():
        try:
            values[as_name(name, "An attribute")] = as_value(value)
        except InvalidQueryError as error:
            raise InvalidQueryError(f"In {quote(name)} of {quote(key)}: {error}") from None
    return values


def as_value(value: Any) -> Any:
    """Reads a value as in a table of items: empty text and NaN are missing, and a date is text."""
    if isinstance(value, str):
        return as_key(value, "The text") or None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value) if abs(int(value)) < LARGEST_INTEGER else str(value)
    if isinstance(value, Real | Decimal):
        if math.isinf(number := float(as_written(value))):
            raise InvalidQueryError("A number must be finite.")
        return None if math.isnan(number) else number
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        tags = as_keys(value, "The list of tags")
        tags = sorted(tags) if isinstance(value, set | frozenset) else tags
        return [tag for tag in dict.fromkeys(tags) if tag]
    raise InvalidQueryError(f"{quote(value)} is not text, a number, a boolean or a list of tags.")
