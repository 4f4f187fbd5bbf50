"""`--boost`. `tonari evaluate` takes several weights for an attribute, and compares them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Any

from tonari import InvalidQueryError
from tonari._core.boosts import BOOST_EXAMPLE
from tonari._core.strict_json import StrictJson
from tonari.errors import quote, quote_some

BOOST_FORMS = (
    "NAME=WEIGHT, NAME=log:WEIGHT, NAME=recent:WEIGHT:HALF_LIFE, NAME=value:VALUE:WEIGHT, or JSON "
    f"such as '{BOOST_EXAMPLE}'"
)
MAX_COMPARED = 100

_VALUE = re.compile(r"(.+?)=\s*values?:(.*):(.*)", re.IGNORECASE | re.DOTALL)
_RECENT = re.compile(r"(.+)=\s*recent:([^:]*)(?::(.*))?", re.IGNORECASE | re.DOTALL)
_WEIGHT = re.compile(r"(.+)=\s*(log:)?(.*)", re.IGNORECASE | re.DOTALL)


def one_boost(texts: Iterable[str]) -> dict[str, Any] | None:
    choices = _choices(texts)
    if several := [name for name, weights in choices.items() if len(weights) > 1]:
        raise InvalidQueryError(
            f"--boost gives {quote_some(several)} several weights, which only tonari evaluate "
            f"takes. A decimal mark is a point, as in 0.05."
        )
    return {name: weights[0] for name, weights in choices.items()} or None


def every_boost(texts: Iterable[str]) -> list[dict[str, Any]]:
    """Each way to choose one weight for each attribute."""
    choices = _choices(texts)
    _check_count(choices.values())
    return [dict(zip(choices, it, strict=True)) for it in product(*choices.values())]


def as_typed(boost: dict[str, Any]) -> str:
    """Writes a boost as it would be typed after `--boost`."""
    return " ".join(f"{name}={text}" for name, it in boost.items() for text in _typed(it))


def _typed(given: Any) -> list[str]:
    if not isinstance(given, dict):
        return [f"{given:g}"]
    if "values" in given:
        return [f"value:{value}:{weight:g}" for value, weight in given["values"].items()]
    if "recent" in given:
        return [f"recent:{given['recent']:g}:{given['half_life']}"]
    return [f"log:{given['log']:g}"]


def _choices(texts: Iterable[str]) -> dict[str, list[Any]]:
    given: list[tuple[str, Any]] = []
    favoured: dict[str, dict[str, list[Any]]] = {}
    for name, it in (pair for text in texts for pair in _read(text).items()):
        if isinstance(it, dict) and list(it) == ["values"] and isinstance(it["values"], dict):
            # Each flag may name another value of one attribute.
            if name not in favoured:
                given.append((name, {"values": favoured.setdefault(name, {})}))
            for value, weights in it["values"].items():
                favoured[name].setdefault(value, []).extend(_each(weights))
        else:
            given.append((name, it))
    choices: dict[str, list[Any]] = {}
    for name, it in given:
        choices.setdefault(name, []).extend(_each(it))
    return choices


def _each(given: Any) -> list[Any]:
    """Gives each way to choose one from every list in it."""
    if not isinstance(given, dict):
        return given if isinstance(given, list) and given else [given]
    parts = list(map(_each, given.values()))
    _check_count(parts)
    return [dict(zip(given, it, strict=True)) for it in product(*parts)]


def _check_count(choices: Iterable[list[Any]]) -> None:
    if (count := math.prod(map(len, choices))) > MAX_COMPARED:
        raise InvalidQueryError(
            f"--boost has {count:,} combinations of weights, and the limit is {MAX_COMPARED}."
        )


def _read(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return {**StrictJson("--boost").read(text)}
    with suppress(ValueError):
        if parts := _VALUE.fullmatch(text):
            return {parts[1].strip(): {"values": {parts[2]: _weights(parts[3])}}}
        if parts := _RECENT.fullmatch(text):
            half_lives = [it.strip() for it in (parts[3] or "").split(",")]
            return {parts[1].strip(): {"recent": _weights(parts[2]), "half_life": half_lives}}
        if parts := _WEIGHT.fullmatch(text):
            weights = _weights(parts[3])
            return {parts[1].strip(): {"log": weights} if parts[2] else weights}
    raise InvalidQueryError(
        f"Cannot read --boost {quote(text)}. It takes {BOOST_FORMS}. A decimal mark is a point."
    )


def _weights(text: str) -> list[float]:
    parts = [it.strip() for it in text.split(",")]
    # Whoever types 0,05 means one weight, not 0 and 5.
    if any(it[:1] == "0" and it[1:2].isdigit() for it in parts):
        raise ValueError(text)
    return list(map(float, parts))
