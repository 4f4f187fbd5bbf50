"""The options that say what a page may hold, which `query`, `bulk` and `evaluate` share."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tonari import InvalidQueryError, Query
from tonari.errors import quote, quote_some
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_cli.options.boosts import BOOST_FORMS, one_boost
from tonari_cli.options.sharing import flags_of, sharing
from tonari_cli.options.targets import known_to, read_key_file

Several = list[str] | None
Explain = Annotated[
    bool, Option("--explain", help="Name the input that each result is most similar to.")
]
WHERE_EXAMPLE = '{"kind": "entity", "price": {"lt": 20}}'


@dataclass(frozen=True)
class QueryOptions(flags_of(Query)):  # type: ignore[misc]
    """The flags that `Query` declares, and those that need a syntax or a file of their own."""

    exclude: Annotated[Several, Option(help="A key never to return.", metavar="KEY")] = None
    exclude_file: Annotated[
        list[Path] | None, Option(help="Keys never to return: one a line, or a JSON list.")
    ] = None
    allow_file: Annotated[Path | None, Option(help="The only keys to return, likewise.")] = None
    encoding: Annotated[str | None, Option(help="Of the files read, if not UTF-8.")] = None
    exclude_set: Annotated[Several, Option(help="A key set never to return from.")] = None
    optional_exclude_set: Annotated[Several, Option(help="The same, if the set exists.")] = None
    allow_set: Annotated[Several, Option(help="A key set that results must be in.")] = None
    where: Annotated[Several, Option(help=f"NAME=VALUE, or JSON such as '{WHERE_EXAMPLE}'.")] = None
    boost: Annotated[Several, Option(help=f"Adds an attribute to the score: {BOOST_FORMS}.")] = None

    def keywords(self, index: Callable[[], BlockingKeyedVectors]) -> dict[str, Any]:
        """Gives `most_similar`'s keywords. `index` is called only to check keys or types."""
        keywords = dict(vars(self))
        del keywords["encoding"], keywords["exclude_file"], keywords["allow_file"]
        for name in ("exclude_set", "optional_exclude_set", "allow_set"):
            keywords[f"{name}s"] = keywords.pop(name)

        def read(file: Path) -> list[str]:
            return read_key_file(file, self.encoding, lambda keys: known_to(index())(keys))

        filed = [key for file in self.exclude_file or () for key in read(file)]
        return keywords | {
            "exclude": [*(self.exclude or ()), *filed],
            "allow": read(self.allow_file) if self.allow_file else None,
            "where": parse_where(self.where, index().info().attributes) if self.where else None,
            "boost": one_boost(self.boost or ()),
        }


with_query_options = sharing(QueryOptions)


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
