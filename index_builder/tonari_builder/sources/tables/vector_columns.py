"""Decide which column of a table holds the keys, and which hold the vectors."""

import re
from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from tonari_builder.errors import SourceError
from tonari_builder.sources.reader import ROW_NUMBERS, ReadOptions
from tonari_builder.sources.tables.columns import (
    check_distinct,
    find_column,
    is_list,
    is_text,
    listed,
)
from tonari_builder.sources.tables.csv_files import KEY_NAMES
from tonari_builder.sources.vectors.vector_text import NUMBER

# pandas' index, and the empty columns that a spreadsheet saves beside a table.
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
_LIST_CELL = re.compile(r"[\[({]\s*[-+.\d]|[-+.\d][-+.\deE]*+(\s++|,\s*+)[-+.\d][-+.,\deE\s]*+$")
_SAMPLE_ROWS = 9


@dataclass(frozen=True)
class VectorColumns:
    """Which of a table's columns hold the keys and the vectors."""

    key: str | None
    """`None` where row numbers serve."""
    vector: list[str]
    is_list: bool
    ignored: list[str]


def choose_columns(batch: Any, options: ReadOptions, name: str) -> VectorColumns:
    """Judged on the first rows. Where two readings are plausible, the user is asked."""
    check_distinct(batch.column_names, name)
    kinds = dict(zip(batch.column_names, map(_kind, batch.columns), strict=True))
    chosen = _named_columns(list(kinds), options.vector_columns, name)
    key: str | None
    if options.key_column is not None:
        key = find_column(list(kinds), options.key_column, name)
    else:
        taken = set(chosen)
        left = {c: kind for c, kind in kinds.items() if c not in taken}
        key = _key_column(left, name, optional=options.keys is ROW_NUMBERS)
    others = {c: kind for c, kind in kinds.items() if c != key and not _UNNAMED.fullmatch(c)}
    vector = [column for column in chosen if column != key] or _vector_columns(others, name)
    used = set(vector)
    ignored = [column for column in others if column not in used]
    return VectorColumns(key, vector, len(vector) == 1 and kinds[vector[0]] == "list", ignored)


def is_numeric(kind: Any) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def _kind(values: Any) -> str:
    if is_list(values.type):
        return "list" if _kind(values.flatten()) == "number" else "other"
    if not is_text(values.type):
        return "number" if is_numeric(values.type) else "other"
    sample = values.drop_null()[:_SAMPLE_ROWS].cast(pa.binary()).to_pylist()
    kinds = [_cell_kind(cell.decode(errors="replace").strip()) for cell in sample]
    return max(("text", "list", "number"), key=kinds.count) if kinds else "other"


def _cell_kind(cell: str) -> str:
    if NUMBER.fullmatch(cell.replace(",", ".").replace("\u2212", "-")):
        return "number"
    return "list" if _LIST_CELL.match(cell) else "text"


def _named_columns(columns: list[str], patterns: Any, name: str) -> list[str]:
    if isinstance(patterns, str):
        patterns = [patterns] if patterns in columns else patterns.split(",")
    chosen: list[str] = []
    for pattern in (str(pattern).strip() for pattern in patterns or ()):
        matching = [c for c in columns if c == pattern or fnmatchcase(c, pattern)]
        chosen += matching or [find_column(columns, pattern, name)]
    return list(dict.fromkeys(chosen))


def _key_column(kinds: dict[str, str], name: str, optional: bool) -> str | None:
    scalars = [column for column, kind in kinds.items() if kind != "list"]
    texts = [column for column in scalars if kinds[column] == "text"]
    usual = [column for column in scalars if column.casefold() in KEY_NAMES]
    numbers = [column for column in scalars if kinds[column] == "number"]
    named = [column for column in numbers if not _UNNAMED.fullmatch(column)]
    has_list = len(scalars) < len(kinds)
    # The first rule that finds anything decides. The later ones are for ids that are numbers.
    rules = (
        [column for column in scalars if column.casefold() == "key"],
        list(dict.fromkeys(usual + texts)),
        [column for column in named if re.search(r"(?i)id$|^column 1$", column)],
        [column for column in named if has_list or not column[-1:].isdigit()],
        [column for column in numbers if _UNNAMED.fullmatch(column)],
    )
    candidates = next(filter(None, rules), [])
    if len(candidates) == 1:
        return candidates[0]
    if optional:
        return None
    raise SourceError(
        f"Cannot tell which column of {name} holds the keys. Name it with --key-column. "
        f"The columns are {listed(list(kinds))}."
    )


def _vector_columns(kinds: dict[str, str], name: str) -> list[str]:
    lists = [column for column, kind in kinds.items() if kind == "list"]
    families: dict[str, list[str]] = defaultdict(list)
    for column in kinds:
        if column[-1:].isdigit():
            families[column.rstrip("0123456789")].append(column)
    numbers = {column for column, kind in kinds.items() if kind == "number"}
    numbered = [group for group in families.values() if len(group) > 1 and numbers & set(group)]
    if len(lists) == 1 and not numbered:
        return lists
    # A price beside dim_0 ... dim_99 must not become a dimension, nor a damaged column vanish.
    if not lists and len(numbered) == 1 and numbers <= set(numbered[0]):
        return sorted(numbered[0], key=lambda column: (len(column), column))
    if numbers and not numbered and len(numbers) == len(kinds):
        return list(kinds)
    raise SourceError(
        f"Cannot tell which columns of {name} hold the vectors. Name them with --vector-columns, "
        f"such as 'embedding', 'x,y,z' or 'dim_*'. Beside the key there are {listed(list(kinds))}."
    )
