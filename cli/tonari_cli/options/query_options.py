"""The options that say what a page may hold, which `query`, `bulk` and `evaluate` share."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tonari import InvalidQueryError, Query
from tonari.errors import quote, quote_some
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import with_flag
from tonari_cli.options.boosts import BOOST_FORMS, one_boost
from tonari_cli.options.targets import known_to, read_key_file

Several = list[str] | None
EXPLAIN = with_flag(False, "Name the input that each result is most similar to.")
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
        }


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
