"""The options that say what a page may hold, which `query`, `bulk` and `evaluate` share."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tonari import InvalidQueryError, Query
from tonari._core.strict_json import StrictJson
from tonari.errors import quote, quote_some
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import with_flag
from tonari_cli.options.boosts import BOOST_FORMS, one_boost
from tonari_cli.options.targets import known_to, read_key_file

Several = list[str] | None
EXPLAIN = with_flag(False, "Name the input that each result is most similar to.")
TEXT = with_flag(None, "One more input, which the index's model embeds.")
KEYWORDS = with_flag(None, "Words that add to the score of the items that have them.", "WORDS")
WHERE_EXAMPLE = '{"kind": "entity", "price": {"lt": 20}}'
WHERE = with_flag(None, f"NAME=VALUE, or JSON such as '{WHERE_EXAMPLE}'.")


@dataclass(frozen=True)
class QueryOptions:
    """The flags that `Query` declares, and those that need a syntax or a file of their own."""

    query: Query
    exclude: Several = with_flag(None, "A key never to return.", "KEY")
    exclude_file: list[Path] | None = with_flag(
        None, "Keys never to return: one a line, or a JSON list."
    )
    allow_file: Path | None = with_flag(None, "The only keys to return, likewise.")
    encoding: str | None = with_flag(None, "Of the files read, if not UTF-8.")
    exclude_set: Several = with_flag(None, "A key set never to return from.")
    optional_exclude_set: Several = with_flag(None, "The same, if the set exists.")
    allow_set: Several = with_flag(None, "A key set that results must be in.")
    where: Several = WHERE
    boost: Several = with_flag(None, f"Adds an attribute to the score: {BOOST_FORMS}.")
    now: str | None = with_flag(
        None, "The present, for a recent boost: an ISO date or time, or seconds since 1970.", "TIME"
    )
    pin: Several = with_flag(None, "Puts a key at a rank, from 1.", "KEY=RANK")

    def keywords(self, index: Callable[[], BlockingKeyedVectors]) -> dict[str, Any]:
        """Gives `most_similar`'s keywords. `index` is called only to check keys or types."""
        flags = {it.name: getattr(self.query, it.name) for it in fields(Query) if it.metadata}

        def read(file: Path) -> list[str]:
            return read_key_file(file, self.encoding, lambda keys: known_to(index())(keys))

        filed = [key for file in self.exclude_file or () for key in read(file)]
        return flags | {
            "exclude": [*(self.exclude or ()), *filed],
            "allow": read(self.allow_file) if self.allow_file else None,
            "exclude_sets": self.exclude_set,
            "optional_exclude_sets": self.optional_exclude_set,
            "allow_sets": self.allow_set,
            "where": where_for(index(), self.where) if self.where else None,
            "boost": one_boost(self.boost or ()),
            "now": _read_now(self.now),
            "pin": _read_pins(self.pin or ()),
        }


def _read_now(text: str | None) -> str | float | None:
    """Eight digits are an ISO date, as 20260131 is."""
    is_number = text and re.fullmatch(r"(?![0-9]{8}$)-?[0-9]+(\.[0-9]*)?", text)
    return float(text) if text and is_number else text


def _read_pins(texts: Iterable[str]) -> dict[str, Any] | None:
    pins: dict[str, Any] = {}
    for text in texts:
        if parts := re.fullmatch(r"(.*)=\s*(-?[0-9]{1,18})\s*", text, re.DOTALL):
            own = {parts[1]: int(parts[2])}
        elif text.lstrip().startswith("{"):
            own = {**StrictJson("--pin").read(text)}
        else:
            raise InvalidQueryError(
                f"Cannot read --pin {quote(text)}. It takes KEY=RANK, such as 85123A=1."
            )
        if twice := sorted(pins.keys() & own.keys()):
            raise InvalidQueryError(f"--pin names {quote_some(twice)} twice. Give it one rank.")
        pins |= own
    return pins or None


def where_for(index: BlockingKeyedVectors, texts: Several) -> dict[str, Any] | None:
    return parse_where(texts, index.info().attributes) if texts else None


def parse_where(texts: list[str], types: dict[str, str]) -> dict[str, Any]:
    where: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        try:
            if text.lstrip().startswith("{") or not equals:
                tests = {**json.loads(text)}
            else:
                is_text = types.get(name, "text") in ("text", "tags")
                tests = {name: value if is_text else json.loads(value.lower())}
        except (ValueError, TypeError):
            raise InvalidQueryError(
                f"Cannot read --where {quote(text)}. It takes NAME=VALUE, with a value of that "
                f"attribute's type, or JSON such as '{WHERE_EXAMPLE}'."
            ) from None
        if twice := sorted(where.keys() & tests.keys()):
            raise InvalidQueryError(
                f"--where tests {quote_some(twice)} twice. Put its tests in one piece of JSON."
            )
        where |= tests
    return where
