"""`tonari query` and `tonari info`."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from tonari import Result
from tonari.errors import quote_some
from tonari_cli.options.query_options import QueryOptions, Several, with_query_options
from tonari_cli.options.targets import EngineOption, Target, with_target
from tonari_cli.output.printing import AsJson, print_info, print_json, print_table, remark


@with_target
@with_query_options
def query(
    options: QueryOptions,
    target: Target,
    keys: Annotated[Several, Argument(metavar="KEY...", help="What to be similar to.")] = None,
    negative: Annotated[Several, Option(help="A key to be unlike.", metavar="KEY")] = None,
    offset: Annotated[int, Option(help="How many results to skip.")] = 0,
    ignore_unknown: Annotated[
        bool, Option("--ignore-unknown", help="Skip input keys that the index lacks.")
    ] = False,
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="Through a router, accept missing shards.")
    ] = False,
    engine: EngineOption = None,
    as_json: AsJson = False,
) -> None:
    """Print the most similar keys, minus those excluded. Options that name things may repeat."""
    index = target.open(engine)
    result = index.most_similar(
        keys,
        negative,
        **options.keywords(index.info),
        offset=offset,
        ignore_unknown=ignore_unknown,
        allow_partial=allow_partial,
        with_attributes=True,
    )
    (_print_as_json if as_json else _print_as_table)(result)


@with_target
def info(target: Target, as_json: AsJson = False) -> None:
    """Describe an index: its version, size, attributes and measured recall."""
    described = target.open().info()
    print_json(asdict(described)) if as_json else print_info(described)


def _print_as_json(result: Result) -> None:
    rows: list[dict[str, Any]] = [{"key": key, "score": score} for key, score in result]
    for row, attributes in zip(rows, result.attributes, strict=False):
        row["attributes"] = attributes
    facts = ("exact", "plan", "version", "unknown", "unknown_filtered", "missing_shards")
    print_json({"results": rows} | {name: getattr(result, name) for name in facts})


def _print_as_table(result: Result) -> None:
    rows = [[key, f"{score:.6f}"] for key, score in result]
    for row, attributes in zip(rows, result.attributes, strict=False):
        row += [f"{name}={_shown(value)}" for name, value in attributes.items()]
    print_table(rows)
    if result.missing_shards:
        remark(f"These shards did not answer: {quote_some(result.missing_shards, 20)}.")
    if result.unknown:
        remark(f"Skipped unknown inputs: {quote_some(result.unknown)}.")
    if result.unknown_filtered:
        remark(f"Excluded or allowed keys that the index lacks: {result.unknown_filtered:,}.")


def _shown(value: object) -> object:
    return ",".join(value) if isinstance(value, list) else "" if value is None else value
