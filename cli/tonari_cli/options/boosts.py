"""`--boost`. `tonari evaluate` takes several weights for an attribute, and compares them."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

from tonari import InvalidQueryError
from tonari._core.boosts import BOOST_EXAMPLE
from tonari._core.strict_json import StrictJson
from tonari.errors import quote, quote_some

BOOST_FORMS = f"NAME=WEIGHT, NAME=log:WEIGHT, or JSON such as '{BOOST_EXAMPLE}'"
MAX_COMPARED = 100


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
    if (count := math.prod(map(len, choices.values()))) > MAX_COMPARED:
        raise InvalidQueryError(
            f"--boost has {count:,} combinations of weights, and the limit is {MAX_COMPARED}."
        )
    return [dict(zip(choices, it, strict=True)) for it in product(*choices.values())]


def as_typed(boost: dict[str, Any]) -> str:
    """Writes a boost as it would be typed after `--boost`."""
    return " ".join(
        f"{name}=log:{it['log']:g}" if isinstance(it, dict) else f"{name}={it:g}"
        for name, it in boost.items()
    )


def _choices(texts: Iterable[str]) -> dict[str, list[Any]]:
    choices: dict[str, list[Any]] = {}
    for text in texts:
        for name, given in _read(text).items():
            log = isinstance(given, dict) and list(given) == ["log"]
            weights = given["log"] if log else given
            weights = weights if isinstance(weights, list) and weights else [weights]
            choices.setdefault(name, []).extend({"log": it} if log else it for it in weights)
    return choices


def _read(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return {**StrictJson("--boost").read(text)}
    name, _, given = text.rpartition("=")
    log = given.strip().lower().startswith("log:")
    parts = [it.strip() for it in given.strip()[4 * log :].split(",")]
    try:
        # Whoever types 0,05 means one weight, not 0 and 5.
        if name and not any(it[:1] == "0" and it[1:2].isdigit() for it in parts):
            weights = list(map(float, parts))
            return {name.strip(): {"log": weights} if log else weights}
    except ValueError:
        pass
    raise InvalidQueryError(
        f"Cannot read --boost {quote(text)}. It takes {BOOST_FORMS}. A decimal mark is a point."
    )
