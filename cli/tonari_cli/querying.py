"""`tonari query` and `tonari info`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tonari import InvalidQueryError, Result
from tonari.errors import quote, quote_some
from tonari_cli.printing import AsJson, print_info, print_json, print_table, remark
from tonari_cli.targets import Target, read_key_file, with_target

Several = list[str] | None
WHERE_EXAMPLE = '{"kind": "entity", "price": {"lt": 20}}'


@with_target
def query(
    target: Target,
    keys: Annotated[Several, Argument(metavar="KEY...", help="What to be similar to.")] = None,
    negative: Annotated[Several, Option(help="A key to be unlike.", metavar="KEY")] = None,
    topn: Annotated[int, Option(help="How many results.")] = 10,
    exclude: Annotated[Several, Option(help="A key never to return.", metavar="KEY")] = None,
    exclude_file: Annotated[
        list[Path] | None, Option(help="Keys never to return: one a line, or a JSON list.")
    ] = None,
    allow_file: Annotated[Path | None, Option(help="The only keys to return, likewise.")] = None,
    encoding: Annotated[str | None, Option(help="Of those files, if not UTF-8.")] = None,
    exclude_set: Annotated[Several, Option(help="A key set never to return from.")] = None,
    allow_set: Annotated[Several, Option(help="A key set that results must be in.")] = None,
    where: Annotated[
        Several, Option(help=f"NAME=VALUE, or JSON such as '{WHERE_EXAMPLE}'.")
    ] = None,
    restrict_vocab: Annotated[int, Option(help="Search only this many first rows.")] = 0,
    min_score: Annotated[float | None, Option(help="The lowest score to return.")] = None,
    exact: Annotated[bool, Option("--exact", help="Give the true answer, by a scan.")] = False,
    ignore_unknown: Annotated[
        bool, Option("--ignore-unknown", help="Skip input keys that the index lacks.")
    ] = False,
    strategy: Annotated[
        Literal["mean", "best"], Option(help="With best, score by the closest KEY.")
    ] = "mean",
    group_by: Annotated[str | None, Option(help="An attribute to limit results by.")] = None,
    group_size: Annotated[int | None, Option(help="The most results for one value of it.")] = None,
    diversity: Annotated[float, Option(help="From 0 to 1: the weight of variety.")] = 0,
    offset: Annotated[int, Option(help="How many results to skip.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Print the most similar keys, minus those excluded. Options that name things may repeat."""
    index = target.open()
    filed = [key for file in exclude_file or () for key in read_key_file(file, encoding)]
    result = index.most_similar(
        keys,
        negative,
        topn,
        exclude=[*(exclude or ()), *filed],
        allow=read_key_file(allow_file, encoding) if allow_file else None,
        exclude_sets=exclude_set,
        allow_sets=allow_set,
        where=parse_where(where, index.info().attributes) if where else None,
        restrict_vocab=restrict_vocab,
        min_score=min_score,
        exact=exact,
        ignore_unknown=ignore_unknown,
        strategy=strategy,
        group_by=group_by,
        group_size=group_size,
        diversity=diversity,
        offset=offset,
        with_attributes=True,
    )
    (_print_as_json if as_json else _print_as_table)(result)


@with_target
def info(target: Target, as_json: AsJson = False) -> None:
    """Describe an index: its version, size, attributes and measured recall."""
    described = target.open().info()
    print_json(asdict(described)) if as_json else print_info(described)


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


def _print_as_json(result: Result) -> None:
    rows: list[dict[str, Any]] = [{"key": key, "score": score} for key, score in result]
    for row, attributes in zip(rows, result.attributes, strict=False):
        row["attributes"] = attributes
    facts = ("exact", "plan", "version", "unknown", "unknown_filtered")
    print_json({"results": rows} | {name: getattr(result, name) for name in facts})


def _print_as_table(result: Result) -> None:
    rows = [[key, f"{score:.6f}"] for key, score in result]
    for row, attributes in zip(rows, result.attributes, strict=False):
        row += [f"{name}={_shown(value)}" for name, value in attributes.items()]
    print_table(rows)
    if result.unknown:
        remark(f"Skipped unknown inputs: {quote_some(result.unknown)}.")
    if result.unknown_filtered:
        remark(f"Excluded or allowed keys that the index lacks: {result.unknown_filtered:,}.")


def _shown(value: object) -> object:
    return ",".join(value) if isinstance(value, list) else "" if value is None else value
