"""A write matches keys to rows by position, so inputs that suggest another order are refused."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tonari.errors import InvalidQueryError


def are_rows(labels: Iterable[object], firsts: Sequence[int] = (0,)) -> bool:
    """Says whether the labels count up from one of `firsts`, in any order, as ints or as text."""
    spelt = list(map(str, labels))
    return any({*spelt} == {*map(str, range(it, it + len(spelt)))} for it in firsts)


def maps_to_rows(keys: Any) -> bool:
    """Says whether it is a pandas Series that gives a row's number for each label."""
    is_labelled = hasattr(keys, "iloc") and keys.ndim == 1 and _is_labelled(keys)
    return is_labelled and keys.dtype.kind in "iu" and are_rows(keys, (0, 1))


def check_ordered(keys: Any) -> None:
    if isinstance(keys, set | frozenset):
        raise InvalidQueryError("keys is a set, which has no order to match. Pass a list.")
    if isinstance(keys, Mapping) or maps_to_rows(keys):
        raise InvalidQueryError(
            "keys is a mapping, whose order need not be its rows'. Pass a list, in row order."
        )


def check_labels(rows: Any, keys: list[str], name: str) -> None:
    """Refuses rows that carry these distinct keys in another order, as an index or as a field."""
    if hasattr(rows, "iloc") and (rows.index.name or _is_labelled(rows)):
        labels = list(map(str, rows.index))
    elif isinstance(rows, list | tuple) and all(isinstance(it, dict) for it in rows):
        labels = [str(it.get("key")) for it in rows]
    else:
        return
    if labels != keys and len(labels) == len(keys) and set(labels) == set(keys):
        raise InvalidQueryError(
            f"The {name} are labelled with the keys, but in another order. Give them in the order "
            f"of keys: in pandas, pass their .loc[keys]."
        )


def _is_labelled(table: Any) -> bool:
    # pandas numbers rows by itself, and keeps those numbers through a sort.
    return table.index.dtype.kind not in "iu"
