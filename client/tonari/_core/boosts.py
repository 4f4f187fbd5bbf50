"""The `boost` of a query, checked for form. The index checks names and types."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tonari._core.values import as_name, as_number
from tonari.errors import InvalidQueryError, quote

MAX_BOOSTS = 32
BOOST_EXAMPLE = '{"count": {"log": 0.05}, "new": 0.1}'


class Boost(NamedTuple):
    """What one attribute adds to a score: `weight` times its value, or times ln(1 + value)."""

    attribute: str
    log: bool
    weight: float


def as_boosts(boost: object, field: str = "boost") -> tuple[Boost, ...]:
    if not isinstance(boost, Mapping):
        raise InvalidQueryError(
            f"{field} must be a mapping such as {BOOST_EXAMPLE}, not {quote(boost)}."
        )
    if len(boost) > MAX_BOOSTS:
        raise InvalidQueryError(
            f"{field} names {len(boost):,} attributes, and the limit is {MAX_BOOSTS}."
        )
    # In one order, since a sum's last digit depends on it.
    return tuple(sorted(_boost(as_name(name, field), it) for name, it in boost.items()))


def boosts_as_mapping(boosts: Iterable[Boost]) -> dict[str, Any]:
    return {name: {"log": weight} if log else weight for name, log, weight in boosts}


def _boost(attribute: str, weight: Any) -> Boost:
    if log := type(weight) is not float and isinstance(weight, Mapping):
        if list(weight) != ["log"]:
            raise InvalidQueryError(
                f"boost gives {quote(attribute)} {quote(weight)}. It takes a weight, such as 0.1, "
                f'or {{"log": 0.1}}.'
            )
        weight = weight["log"]
    if type(weight) is not float or not math.isfinite(weight):
        weight = as_number(weight, f"The weight of {quote(attribute)} in boost")
    return Boost(attribute, log, weight)
