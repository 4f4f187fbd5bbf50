"""An attribute's commonest values, over all the columns that hold some of them."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tonari._core.attribute_types import NUMERIC, is_long_integer
from tonari._core.items import LARGEST_INTEGER
from tonari._wire.rpcs.filters import Faceting, Value
from tonari_index.format.attributes.columns import Mask
from tonari_index.format.attributes.conditions import OPERAND, type_of
from tonari_index.format.attributes.table import Attributes
from tonari_index.search.by_filter.distinct import counts_in


def facets(attributes: Attributes, call: Faceting, rows: Mask) -> list[tuple[Value, int]]:
    """Counts the values of those rows. The column with the most gathers the others' counts."""
    kind, end = type_of(attributes.types, call.name), call.offset + call.limit
    each = [it for held in attributes.holding(call.name, rows) for it in counts_in(*held)]
    if not each:
        return []
    (distinct, counts), *others = sorted(each, key=lambda it: -len(it[1]))
    found = Counter[Value]()
    for other, own in others:
        places = other.places_in(distinct)
        counts[places[places >= 0]] += own[places >= 0]
        apart = np.flatnonzero((places < 0) & (own > 0)).astype(np.int32)
        found.update(dict(zip(other.values(apart), own[apart].tolist(), strict=True)))
    if call.among:
        asked = {comparable(kind, it) for it in call.among if _may_hold(kind, it)}
        found = Counter({it: found[it] for it in asked if it in found})
        places = distinct.find(list(asked))
        places = places[(places >= 0) & (counts[places] > 0)] if len(counts) else places[:0]
    else:
        places = distinct.order[_highest(counts[distinct.order], end)]
    found.update(dict(zip(distinct.values(places), counts[places].tolist(), strict=True)))
    return as_shown(kind, ranked(found.items())[call.offset : end])


def _highest(counts: NDArray[np.int32], limit: int) -> NDArray[np.intp]:
    """Finds the places of the `limit` highest counts above 0. Of equal ones it takes the first."""
    if limit >= np.count_nonzero(counts):
        return np.flatnonzero(counts)
    lowest = np.partition(counts, -limit - 1)[-limit - 1]
    above = np.flatnonzero(counts > lowest)
    return np.concatenate([above, np.flatnonzero(counts == lowest)[: limit - len(above)]])


def ranked(counts: Iterable[tuple[Value, int]]) -> list[tuple[Value, int]]:
    """Puts the commonest first, and then the lowest, which no compaction or sharding changes."""
    return sorted(counts, key=lambda it: (-it[1], it[0]))


def _may_hold(kind: str, value: Value) -> bool:
    if kind in NUMERIC:
        return type(value) in (int, float) or is_long_integer(value)
    return type(value) is OPERAND[kind]


def comparable(kind: str, value: Value) -> Value:
    """Turns the digits that a very long integer is shown as back into a number."""
    return int(value) if kind in NUMERIC and type(value) is str else value


def as_shown(kind: str, counts: Sequence[tuple[Value, int]]) -> list[tuple[Value, int]]:
    """Gives each value the type that `get_attributes` gives it."""
    if OPERAND[kind] is str:
        return list(counts)
    return [(_number(kind, value), count) for value, count in counts]


def _number(kind: str, value: Value) -> Value:
    assert not isinstance(value, str)
    if type(value) is int and abs(value) >= LARGEST_INTEGER:
        return value if abs(value) < 2**63 else str(value)
    return bool(value) if kind == "boolean" else int(value) if kind == "integer" else float(value)
