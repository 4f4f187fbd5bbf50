"""`tonari query`, `tonari search` and `tonari info`."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Annotated, Any

from rich.cells import cell_len, set_cell_size
from typer import Argument

from tonari import IndexInfo, InvalidQueryError, Result
from tonari.errors import quote, quote_some
from tonari.query import with_flag
from tonari_cli.options.query_options import EXPLAIN, KEYWORDS, TEXT, QueryOptions, Several
from tonari_cli.options.targets import AsJson, EngineOption, Target
from tonari_cli.output.printing import print_info, print_json, print_table, remark

USUAL_NAMES = ("name", "title", "label")
WIDEST_NAME = 72


def query(
    options: QueryOptions,
    target: Target,
    keys: Annotated[Several, Argument(metavar="KEY...", help="What to be similar to.")] = None,
    negative: Several = with_flag(None, "A key to be unlike.", "KEY"),
    weight: Several = with_flag(None, "An input key's strength, if not 1.", "KEY=WEIGHT"),
    user: str | None = with_flag(None, "One of the index's users, to ask for."),
    user_weight: float | None = with_flag(None, "That user's strength, if not 1."),
    text: str | None = TEXT,
    keywords: str | None = KEYWORDS,
    explain: bool = EXPLAIN,
    offset: int = with_flag(0, "How many results to skip."),
    ignore_unknown: bool = with_flag(False, "Skip input keys that the index lacks."),
    allow_partial: bool = with_flag(False, "Through a router, accept missing shards."),
    engine: EngineOption = None,
    as_json: AsJson = False,
) -> None:
    """Print the most similar keys, minus those excluded. Options that name things may repeat."""
    weights = _weights(weight or (), [*(keys or ()), *(negative or ())])
    if user is None and user_weight is not None:
        raise InvalidQueryError("--user-weight needs --user.")
    index = target.open(engine)
    result = index.most_similar(
        [(key, weights.get(key, 1.0)) for key in keys or ()],
        [(key, weights.get(key, 1.0)) for key in negative or ()],
        **options.keywords(lambda: index),
        user=user if user is None or user_weight is None else (user, user_weight),
        text=text,
        keywords=keywords,
        explain=explain,
        offset=offset,
        ignore_unknown=ignore_unknown,
        allow_partial=allow_partial,
        with_attributes=True,
    )
    print_page(result, bool(options.boost) or keywords is not None, as_json)


def search(
    options: QueryOptions,
    target: Target,
    words: Annotated[list[str], Argument(metavar="WORDS...", help="What a user might type.")],
    attribute: Several = with_flag(None, "One to print, in place of the item's name.", "NAME"),
    offset: int = with_flag(0, "How many results to skip."),
    allow_partial: bool = with_flag(False, "Through a router, accept missing shards."),
    engine: EngineOption = None,
    as_json: AsJson = False,
) -> None:
    """Print the best items for some words, by their meaning and as keywords."""
    index = target.open(engine)
    name = None if attribute or as_json else _name_in(index.info())
    result = index.search(
        " ".join(words),
        **options.keywords(lambda: index),
        offset=offset,
        allow_partial=allow_partial,
        with_attributes=attribute or name or as_json,
    )
    if as_json or attribute:
        print_page(result, as_json and bool(result._similarities), as_json)
    else:
        names = [_on_one_line(it[name]) for it in result.attributes if name] or [""] * len(result)
        print_table(
            [key, f"{score:.6f}", it] for (key, score), it in zip(result, names, strict=True)
        )
        _remark_on(result)
    if not (result or as_json):
        remark("No item was found.")


def info(target: Target, as_json: AsJson = False) -> None:
    """Describe an index: its version, size, attributes and measured recall."""
    described = target.open().info()
    print_json(asdict(described)) if as_json else print_info(described)


def print_page(result: Result, boosted: bool, as_json: bool) -> None:
    (_print_as_json if as_json else _print_as_table)(result, boosted)


def _name_in(info: IndexInfo) -> str | None:
    """Finds the attribute that best says what an item is."""
    usual = [it for name in USUAL_NAMES for it in info.attributes if it.casefold() == name]
    likely = (*usual, *info.text_columns, *info.keywords)
    return next((it for it in likely if it in info.attributes), None)


def _on_one_line(value: object) -> str:
    text = " ".join(str(_shown(value)).split())
    return text if cell_len(text) <= WIDEST_NAME else set_cell_size(text, WIDEST_NAME - 3) + "..."


def _weights(texts: Iterable[str], keys: list[str]) -> dict[str, float]:
    weights = {}
    for text in texts:
        key, _, weight = text.rpartition("=")
        if key not in keys or key in weights:
            raise InvalidQueryError(
                f"--weight takes KEY=WEIGHT, once for any of the query's keys, not {quote(text)}."
            )
        try:
            weights[key] = float(weight)
        except ValueError:
            raise InvalidQueryError(f"--weight {quote(text)} does not end in a number.") from None
    return weights


def _print_as_json(result: Result, boosted: bool) -> None:
    rows: list[dict[str, Any]] = [{"key": key, "score": score} for key, score in result]
    for row, similarity in zip(rows, result.similarities if boosted else (), strict=False):
        row["similarity"] = similarity
    for row, reason in zip(rows, result.because, strict=False):
        row["because"] = reason
    for row, attributes in zip(rows, result.attributes, strict=False):
        row["attributes"] = attributes
    facts = ("exact", "plan", "version", "unknown", "unknown_filtered", "missing_shards")
    print_json({"results": rows} | {name: getattr(result, name) for name in facts})


def _print_as_table(result: Result, boosted: bool) -> None:
    rows = [[key, f"{score:.6f}"] for key, score in result]
    for row, similarity in zip(rows, result.similarities if boosted else (), strict=False):
        row.append(f"similarity {similarity:.6f}")
    for row, reason in zip(rows, result.because, strict=False):
        row.append("" if reason is None else f"because {reason}")
    for row, attributes in zip(rows, result.attributes, strict=False):
        row += [f"{name}={_shown(value)}" for name, value in attributes.items()]
    print_table(rows)
    _remark_on(result)


def _remark_on(result: Result) -> None:
    if result.missing_shards:
        remark(f"These shards did not answer: {quote_some(result.missing_shards, 20)}.")
    if result.unknown:
        remark(f"Skipped unknown inputs: {quote_some(result.unknown)}.")
    if result.unknown_filtered:
        remark(f"Excluded or allowed keys that the index lacks: {result.unknown_filtered:,}.")


def _shown(value: object) -> object:
    return ",".join(value) if isinstance(value, list) else "" if value is None else value
