"""Checks of single values, each of which turns what a user may write into one plain form."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari.errors import InvalidQueryError, LimitError, quote

Floats: TypeAlias = NDArray[np.float32]
Term: TypeAlias = tuple[str | Floats, float]
"""A key or a raw vector, and its weight."""
Pins: TypeAlias = tuple[tuple[int, str], ...]
"""Ranks from 1, ascending, each with its key."""

MAX_ROWS = 2**31 - 1
MAX_PINS = 1_000
MAX_TYPED = 10_000
# Elsewhere a pair's number may be meant as a weight, which must not be dropped in silence.
_TAKE_PAGES = ("exclude", "allow", "add", "remove")
_SCORES = (float, np.floating)
# Asking an abstract class takes ten times as long.
_INTEGERS = (int, np.integer, Integral)


def as_key(value: object, field: str) -> str:
    if isinstance(value, str):
        return _encodable(str.__str__(value), field)
    if isinstance(value, _INTEGERS) and not isinstance(value, bool):
        return str(int(value))
    remedy = "Pass keys as strings or ints"
    if isinstance(value, float | np.floating):
        remedy += " (pandas makes floats of a column of ids that has a gap)"
        if field in ("positive", "negative"):
            remedy += ", or a vector as a list of its own"
    kind = type(value).__name__
    raise InvalidQueryError(f"{field} holds the {kind} {quote(value)}, which is no key. {remedy}.")


def _join_as_keys(values: list[Any]) -> bool:
    # One join checks a long list of strings ten times as fast as a loop.
    try:
        "".join(values).encode()
    except (TypeError, UnicodeEncodeError):
        return False
    return True


are_keys: Callable[[list[Any]], bool] = _join_as_keys
"""Says whether a list needs no conversion. An index puts in its binding's test, which is faster."""


def _test_as_vector(value: NDArray[Any]) -> bool:
    is_laid_out = value.dtype == np.float32 and value.ndim == 1 and value.flags.c_contiguous
    return is_laid_out and bool(np.isfinite(value).all())


is_plain_vector: Callable[[NDArray[Any]], bool] = _test_as_vector
"""Says whether an array is one run of finite float32 values. An index puts in a faster test."""


def as_keys(value: Any, field: str) -> list[str]:
    keys = value if type(value) is list else _as_list(value, field)
    if are_keys(keys):
        return keys
    if field in _TAKE_PAGES and any(issubclass(it, tuple | list) for it in {*map(type, keys)}):
        keys = [key for item in keys for key in _keys_in(item)]
    return [as_key(key, field) for key in keys]


def as_terms(value: Any, field: str) -> list[Term]:
    if type(value) is str:
        return [(value if value.isascii() else _encodable(value, field), 1.0)]
    if value is None:
        return []
    if type(value) is np.ndarray and is_plain_vector(value):
        return [(value, 1.0)]
    if type(value) is list and are_keys(value):
        return [(str.__str__(key), 1.0) for key in value]
    # These come before the abstract types, which are slow to test for.
    if type(value) in (list, tuple) and _are_floats(value):
        return [(_from_floats(value, field), 1.0)]
    if type(value) is list:
        return [as_term(item, field) for item in value]
    if isinstance(value, Mapping):
        raise InvalidQueryError(f"{field} is a mapping. Pass list({field}.items()) for weights.")
    if _is_vector(value):
        return [as_term(row, field) for row in (value if value.ndim == 2 else [value])]
    return [as_term(item, field) for item in _as_list(value, field)]


def as_term(value: Any, field: str) -> Term:
    if type(value) is str:
        return value if value.isascii() else _encodable(value, field), 1.0
    if type(value) is np.ndarray and _is_vector(value):
        return as_vector(value, field), 1.0
    weight = 1.0
    # JSON gives pairs as lists, but a list of two ints is far more likely two ids.
    two_ids = isinstance(value, list) and all(isinstance(it, Integral) for it in value)
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and not two_ids
    if is_pair and not isinstance(value[0], _SCORES):
        value, weight = value[0], as_number(value[1], f"A weight in {field}")
        if weight < 0 and field == "negative":
            raise InvalidQueryError(
                f"A weight in negative is a strength, and already pushes away. "
                f"Pass {-weight:g}, not {weight:g}."
            )
    if isinstance(value, tuple | list) and _are_floats(value):
        return _from_floats(value, field), weight
    return (as_vector(value, field) if _is_vector(value) else as_key(value, field)), weight


def as_vector(value: NDArray[Any], field: str) -> Floats:
    if value.ndim != 1:
        raise InvalidQueryError(f"{field} holds an array of shape {value.shape}, not a vector.")
    if value.dtype == np.float32:
        vector = np.ascontiguousarray(value)
    else:
        with np.errstate(over="ignore"):
            vector = np.ascontiguousarray(value, np.float32)
    if not is_plain_vector(vector):
        raise InvalidQueryError(f"A vector in {field} holds NaN, or a value too large for float32.")
    return vector


def as_count(value: object, field: str, most: int = MAX_ROWS) -> int:
    """Checks a whole number from 0 up, and caps it at `most`, past which all mean the same."""
    if type(value) is not int:
        if not isinstance(value, Integral) or isinstance(value, bool):
            raise InvalidQueryError(f"{field} must be a whole number, not {quote(value)}.")
        value = int(value)
    if value < 0:
        raise InvalidQueryError(f"{field} must be 0 or more, not {quote(value)}.")
    return value if value < most else most


def as_number(value: Any, field: str) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    real = isinstance(value, Real) and not isinstance(value, bool)
    # Compared as it is, since float() raises on a huge int. NaN fails too.
    if not real or not (abs(value) < 10**308 if isinstance(value, int) else math.isfinite(value)):
        raise InvalidQueryError(f"{field} must be a finite number, not {quote(value)}.")
    return float(value)


def as_written(value: Any) -> Any:
    """A NumPy float goes through text, so that a float32 price of 19.99 equals Python's 19.99."""
    return float(str(value)) if isinstance(value, np.floating) else value


def as_flag(value: object, field: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidQueryError(f"{field} must be True or False, not {quote(value)}.")
    return bool(value)


def as_name(value: object, field: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidQueryError(f"{field} takes a name, not {quote(value)}.")
    return value if type(value) is str and value.isascii() else as_key(value, field)


def as_words(value: object, field: str) -> str:
    if not isinstance(value, str):
        raise InvalidQueryError(f"{field} takes words in one string, not {quote(value)}.")
    if len(value) > MAX_TYPED:
        raise LimitError(
            f"{field} has {len(value):,} characters, and may have at most {MAX_TYPED:,}. "
            f"Pass its start, or its main words."
        )
    return as_key(value, field)


def as_names(value: object, field: str) -> tuple[str, ...]:
    names = value if type(value) is list else _as_list(value, field)
    return tuple({as_name(name, field): None for name in names})


def as_pins(pin: object, field: str = "pin") -> Pins:
    if not isinstance(pin, Mapping):
        raise InvalidQueryError(
            f'{field} must map keys to ranks, as in {{"85123A": 1}}, not {quote(pin)}.'
        )
    if len(pin) > MAX_PINS:
        raise LimitError(f"{field} has {len(pin):,} keys, and the limit is {MAX_PINS:,}.")
    pins = sorted((_rank(key, rank), as_key(key, field)) for key, rank in pin.items())
    for (rank, key), (next_rank, other) in pairwise(pins):
        if rank == next_rank:
            raise InvalidQueryError(
                f"{field} puts both {quote(key)} and {quote(other)} at rank {rank}. Give each key "
                f"a rank of its own."
            )
    # An int and its digits are one key, which has its first rank.
    first = {key: rank for rank, key in reversed(pins)}
    return tuple(it for it in pins if first[it[1]] == it[0])


def _rank(key: object, rank: object) -> int:
    if isinstance(rank, Integral) and not isinstance(rank, bool) and 1 <= int(rank) <= MAX_ROWS:
        return int(rank)
    raise InvalidQueryError(
        f"pin gives {quote(key)} the rank {quote(rank)}. A rank is a whole number from 1, which is "
        f"the top, to {MAX_ROWS:,}."
    )


def _keys_in(item: Any) -> list[Any]:
    """Gives the key of a `(key, score)` pair, or those of a page. Anything else is a key."""
    if _is_scored(item):
        return [item[0]]
    if isinstance(item, list) and all(map(_is_scored, item)):
        return [key for key, _ in item]
    return [item]


def _is_scored(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], _SCORES)


def _are_floats(values: Sequence[Any]) -> bool:
    """Ints alone are ids, but JSON may write the 0.0 of a vector as 0."""
    if not values or type(values[0]) in (str, np.ndarray):
        return False
    kinds = set(map(type, values))
    are_numbers = bool not in kinds and all(issubclass(it, Real) for it in kinds)
    return are_numbers and any(issubclass(it, _SCORES) for it in kinds)


def _from_floats(values: Sequence[Any], field: str) -> Floats:
    try:
        return as_vector(np.array(values, np.float64), field)
    except OverflowError:
        raise InvalidQueryError(
            f"A vector in {field} holds a value too large for float32."
        ) from None


def _is_vector(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _as_list(value: Any, field: str) -> list[Any]:
    dimensions = getattr(value, "ndim", 1)
    if dimensions > 1 or hasattr(value, "columns"):
        # Iterating a DataFrame would give its column names, which would silently match nothing.
        raise InvalidQueryError(f"{field} is a table. Pass one column of it.")
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or dimensions == 0:
        return [value[()] if isinstance(value, np.ndarray) else value]
    if hasattr(value, "to_pylist"):
        return list(value.to_pylist())
    return list(value.tolist() if hasattr(value, "tolist") else value)


def _encodable(text: str, field: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            bad = quote(text[error.start : error.end])
            raise InvalidQueryError(f"{field} holds {bad}, which is not valid Unicode.") from None
    return text
