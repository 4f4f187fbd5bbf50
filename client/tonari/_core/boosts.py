"""The `boost` and `now` of a query, checked for form. The index checks names and types."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tonari._core.values import as_key, as_name, as_number
from tonari._core.where import instant
from tonari.errors import InvalidQueryError, LimitError, quote

MAX_BOOSTS = 32
# The kernel has room for this many, as its MAX_FAVOURED.
MAX_VALUES = 1_000
BOOST_EXAMPLE = '{"count": {"log": 0.05}, "new": 0.1}'
# No duration takes more characters.
MAX_DURATION = 64
SECONDS_IN = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}

_DURATION = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([smhd])\s*", re.ASCII)
# These are the starts of the years 1 and 10000.
_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_800


class Boost(NamedTuple):
    """What one attribute adds to a score: by default, `weight` times its value."""

    attribute: str
    log: bool
    """If so, the weight multiplies ln(1 + value)."""
    weight: float
    half_life: float = 0.0
    """If it is not 0, the weight halves for every so many seconds of a date's age."""
    values: tuple[tuple[str, float], ...] | None = None
    """If any, each text or tag here adds its own weight instead. The greatest comes first."""

    @property
    def source(self) -> tuple[str, str]:
        """Names the attribute, and what is made of its values: numbers, logs, dates or labels."""
        if self.values is not None:
            return self.attribute, "labels"
        return self.attribute, "dates" if self.half_life else "logs" if self.log else "numbers"


def as_boosts(boost: object, field: str = "boost") -> tuple[Boost, ...]:
    if not _is_mapping(boost):
        raise InvalidQueryError(
            f"{field} must be a mapping such as {BOOST_EXAMPLE}, not {quote(boost)}."
        )
    given: Any = boost
    if len(given) > MAX_BOOSTS:
        raise InvalidQueryError(
            f"{field} names {len(given):,} attributes, and the limit is {MAX_BOOSTS}."
        )
    # In one order, since a sum's last digit depends on it.
    return tuple(sorted([_boost(as_name(name, field), it) for name, it in given.items()]))


def boosts_as_mapping(boosts: Iterable[Boost]) -> dict[str, Any]:
    return {it.attribute: _as_written(it) for it in boosts}


def as_now(now: object, field: str = "now") -> float:
    """Gives the seconds since 1970."""
    seconds = math.nan
    if type(now) is float or (isinstance(now, Real) and not isinstance(now, bool)):
        seconds = as_number(now, field)
    elif isinstance(now, str | date | np.datetime64):
        seconds = instant(str(now)) / 1e6
    # As seconds, a date such as 20260131 would silently be a day of 1970.
    if not _EARLIEST <= seconds <= _LATEST or (isinstance(now, Real) and 1.9e7 < seconds < 2.2e7):
        raise InvalidQueryError(
            f"{field} must be a date, ISO text such as 2026-01-31T09:30:00+09:00, or a number of "
            f"seconds (not milliseconds) since 1970, not {quote(now)}."
        )
    return seconds


def _as_written(boost: Boost) -> Any:
    if boost.values is not None:
        return {"values": dict(boost.values)}
    if boost.half_life:
        return {"recent": boost.weight, "half_life": f"{boost.half_life!r}s"}
    return {"log": boost.weight} if boost.log else boost.weight


def _is_mapping(value: object) -> bool:
    # Asking the abstract class takes ten times as long.
    return type(value) is dict or (type(value) is not float and isinstance(value, Mapping))


def _boost(attribute: str, given: Any) -> Boost:
    if not _is_mapping(given):
        return Boost(attribute, False, _weight(attribute, given))
    if len(given) == 1 and "log" in given:
        return Boost(attribute, True, _weight(attribute, given["log"]))
    if len(given) == 1 and _is_mapping(given.get("values")):
        return Boost(attribute, False, 1.0, 0.0, _values(attribute, given["values"]))
    if "recent" in given and len(given) == 1 + ("half_life" in given):
        half_life = _half_life(attribute, given.get("half_life"))
        return Boost(attribute, False, _weight(attribute, given["recent"]), half_life)
    raise InvalidQueryError(
        f"boost gives {quote(attribute)} {quote(given)}. It takes a weight, such as 0.1, or "
        f'{{"log": 0.1}}, {{"recent": 0.1, "half_life": "7d"}} or {{"values": {{"mug": 0.1}}}}.'
    )


def _weight(name: str, weight: object) -> float:
    if type(weight) is float and math.isfinite(weight):
        return weight
    return as_number(weight, f"The weight of {quote(name)} in boost")


@functools.lru_cache(MAX_BOOSTS)
def _seconds_in(duration: str) -> float:
    parts = _DURATION.fullmatch(duration)
    return float(parts[1]) * SECONDS_IN[parts[2]] if parts else 0.0


def _half_life(attribute: str, given: object) -> float:
    seconds = 0.0
    if isinstance(given, str) and len(given) <= MAX_DURATION:
        seconds = _seconds_in(given)
    elif isinstance(given, timedelta):
        seconds = given.total_seconds()
    if not 0 < seconds < math.inf:
        raise InvalidQueryError(
            f"The half_life of {quote(attribute)} in boost must be a positive number with the unit "
            f's, m, h or d, such as "7d", not {quote(given)}.'
        )
    return seconds


def _values(attribute: str, given: Mapping[Any, Any]) -> tuple[tuple[str, float], ...]:
    if len(given) > MAX_VALUES:
        raise LimitError(
            f"boost gives {quote(attribute)} {len(given):,} values. The limit is {MAX_VALUES:,}."
        )
    weights: dict[str, float] = {}
    for value, weight in given.items():
        label = value if type(value) is str and value.isascii() else as_key(value, "A boost")
        if label in weights:
            raise InvalidQueryError(f"boost gives {quote(attribute)} {quote(label)} twice.")
        weights[label] = _weight(label, weight)
    if len(weights) > 1:
        weights = dict(sorted(weights.items(), key=lambda it: (-it[1], it[0])))
    return tuple(weights.items())
