"""Decide which column of a table holds the keys, and which hold the vectors."""

import re
from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from tonari_sources.errors import SourceError, listed, quoted
from tonari_sources.reader import KEY_NAMES, ROW_NUMBERS, WHOLE_NUMBER, ReadJob, note_float_ids
from tonari_sources.row_keys import NO_KEYS
from tonari_sources.tables.columns import (
    FROM_FOLDER,
    FROM_INDEX,
    UNNAMED,
    check_distinct,
    find_column,
    is_binary,
    is_list,
    is_numeric,
    is_text,
    with_role,
)
from tonari_sources.tables.vector_cells import cell_kind, is_spark_vector

FIRST_COLUMN, SECOND_COLUMN = "column 1", "column 2"
"""The names that the first columns get in a CSV file with no header."""

# What pandas, Polars, R and Spark call a column of row numbers.
_ROW_NUMBERS = re.compile(r"(?i)index|idx|level_\d|row_?(n|nr|num|number|id|idx)?|\.\.\.1")
_SAMPLE_ROWS = 9
# Fewer rows may be distinct whole numbers by chance.
_MIN_COUNTED, _MAX_COUNTED = 5, 100


@dataclass(frozen=True)
class VectorColumns:
    """Which of a table's columns hold the keys and the vectors."""

    key: str | None
    """It is `None` where the options give the keys."""
    vector: list[str]
    is_list: bool


def choose_columns(batch: Any, reading: ReadJob) -> VectorColumns:
    """Judges by the first rows. Where two readings are plausible, the user is asked."""
    check_distinct(names := batch.column_names, name := reading.name)
    key, vectors = (with_role(batch.schema, it) for it in ("key", "vector"))
    if key and vectors and not (reading.key_column or reading.vector_columns or reading.gives_keys):
        return VectorColumns(key, [vectors], True)
    kinds = _kinds(batch)
    chosen = _named_columns(names, reading.vector_columns, name)
    if reading.key_column is not None:
        key = find_column(names, reading.key_column, name)
    else:
        taken = set(chosen)
        key = _key_column(batch, {c: it for c, it in kinds.items() if c not in taken}, reading)
    others = {c: kind for c, kind in kinds.items() if c != key and not UNNAMED.fullmatch(c)}
    if not (vector := [column for column in chosen if column != key]):
        counts = _row_numbers(batch, others, key, reading)
        vector = _vector_columns({c: it for c, it in others.items() if c not in counts}, name)
    used = {*vector, key := None if reading.gives_keys else key}
    if ignored := [c for c in names if c not in used and not UNNAMED.fullmatch(c)]:
        reading.note(f"Did not read the columns {listed(ignored)}.")
    kind, first = kinds.get(vector[0], "number"), batch[vector[0]].type
    are_lists = kind == "list" or (kind != "number" and is_text(first)) or pa.types.is_null(first)
    return VectorColumns(key, vector, len(vector) == 1 and are_lists)


def _kinds(batch: Any) -> dict[str, str]:
    """Gives the kind of each column that the file itself holds."""
    kinds = {
        field.name: _kind(values)
        for field, values in zip(batch.schema, batch.columns, strict=True)
        if field.metadata not in (FROM_FOLDER, FROM_INDEX)
    }
    has_vectors = "list" in kinds.values() or _families(kinds)
    for column in (c for c, kind in kinds.items() if kind == "packed"):
        kinds[column] = "text" if has_vectors or column.casefold() in KEY_NAMES else "list"
    return kinds


def _kind(values: Any) -> str:
    if is_list(values.type):
        return "list" if _kind(values.flatten()) == "number" else "other"
    if is_spark_vector(values.type):
        return "list"
    if not is_text(values.type):
        return "number" if is_numeric(values.type) else "other"
    kinds = list(map(cell_kind, _cells(values.drop_null()[:_SAMPLE_ROWS])))
    return max(("text", "list", "number", "packed"), key=kinds.count) if kinds else "other"


def _cells(values: Any) -> list[str]:
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    text = values if is_binary(values.type) else values.cast(pa.string()).cast(pa.binary())
    return [(cell or b"").decode(errors="replace").strip() for cell in text.to_pylist()]


def _named_columns(columns: list[str], patterns: Any, name: str) -> list[str]:
    if isinstance(patterns, str):
        patterns = [patterns] if patterns in columns else patterns.split(",")
    chosen: list[str] = []
    for pattern in (str(pattern).strip() for pattern in patterns or ()):
        matching = [c for c in columns if c == pattern or fnmatchcase(c, pattern)]
        chosen += matching or [find_column(columns, pattern, name)]
    return list(dict.fromkeys(chosen))


def _key_column(batch: Any, kinds: dict[str, str], reading: ReadJob) -> str | None:
    """Where the options give the keys, it finds only a column that is plainly no dimension."""
    scalars = [column for column, kind in kinds.items() if kind != "list"]
    texts = [column for column in scalars if kinds[column] == "text"]
    usual = [column for column in scalars if column.casefold() in KEY_NAMES]
    numbers = [column for column in scalars if kinds[column] == "number"]
    named = [column for column in numbers if not UNNAMED.fullmatch(column)]
    unnamed = [column for column in numbers if UNNAMED.fullmatch(column)]
    has_list = len(scalars) < len(kinds)
    first = _cells(batch[FIRST_COLUMN][:_MAX_COUNTED]) if FIRST_COLUMN in numbers else []
    are_ids = first and all(WHOLE_NUMBER.fullmatch(it) for it in first if it)
    # The first rule that finds anything decides. The later ones are for ids that are numbers.
    plain = (
        [column for column in scalars if column.casefold() == "key"],
        list(dict.fromkeys(usual + texts)),
        [column for column in named if column.casefold().endswith("id")],
    )
    doubtful = (
        [FIRST_COLUMN] if are_ids else [],
        [field.name for field in batch.schema if field.metadata == FROM_INDEX],
        [column for column in named if has_list or not column[-1:].isdigit()],
        # Each time that pandas reads and saves a file, it puts a new index before the old one.
        unnamed[-1:] if unnamed and unnamed[0].startswith("Unnamed") else unnamed,
    )
    candidates = next(filter(None, plain if reading.gives_keys else plain + doubtful), [])
    if len(candidates) == 1:
        return str(candidates[0])
    if reading.gives_keys or reading.keys is ROW_NUMBERS:
        return None
    floats: list[str] = []
    note_float_ids(first, name := reading.name, floats.append)
    raise SourceError(
        f"Cannot tell which column of {name} holds the keys. Name it with --key-column. "
        f"The columns are {listed(batch.column_names)}. If it has no keys, {NO_KEYS[0].lower()}"
        f"{' '.join([NO_KEYS[1:], *floats])}"
    )


def _row_numbers(batch: Any, kinds: dict[str, str], key: str | None, reading: ReadJob) -> set[str]:
    """The columns that number the rows, and would otherwise pass for dimensions."""
    numbers = [column for column, kind in kinds.items() if kind == "number"]
    if len(numbers) < 2 or "list" in kinds.values():
        return set()
    top = batch.slice(0, _MAX_COUNTED)
    counts = {column for column in numbers if _ROW_NUMBERS.fullmatch(column)}
    counts = {column for column in counts if _distinct_ints(top[column])}
    first, *rest = [column for column in numbers if column not in counts] or numbers
    is_named_dimension = first[-1:].isdigit() and first not in (FIRST_COLUMN, SECOND_COLUMN)
    if key is None or is_named_dimension or not rest or not (ints := _distinct_ints(top[first])):
        return counts
    stands_out = len(ints) >= _MIN_COUNTED and (
        ints == list(range(ints[0], ints[0] + len(ints)))
        or not any(_are_whole(top[column]) for column in rest[:_SAMPLE_ROWS])
    )
    is_leading = stands_out and first == batch.column_names[0]
    if is_leading or (first, key) == (FIRST_COLUMN, SECOND_COLUMN):
        reading.note(
            f"Left out {quoted(first)} as row numbers. "
            "If it is a dimension, pass --vector-columns '*'."
        )
        return {first, *counts}
    if stands_out and key == FIRST_COLUMN and _distinct_ints(top[key]):
        raise SourceError(
            f"{reading.name} starts with two columns of whole numbers. If they are row numbers and "
            f"keys, pass --key-column '{SECOND_COLUMN}'. If the second is a dimension, pass "
            f"--key-column '{FIRST_COLUMN}' --vector-columns '*'."
        )
    if stands_out:
        reading.note(
            f"Read {quoted(first)} as a dimension, though it holds whole numbers that could "
            f"count the rows. To leave it out, name the others with --vector-columns."
        )
    return counts


def _are_whole(values: Any) -> bool:
    is_float = pa.types.is_floating(values.type)
    return not is_float and all(map(WHOLE_NUMBER.fullmatch, _cells(values)))


def _distinct_ints(values: Any) -> list[int]:
    ints = [int(it[:30]) for it in _cells(values)] if _are_whole(values) else []
    return ints if len(set(ints)) == len(ints) else []


def _families(kinds: dict[str, str]) -> list[list[str]]:
    """Columns whose names differ only in a closing number."""
    families: dict[str, list[str]] = defaultdict(list)
    for column, kind in kinds.items():
        if column[-1:].isdigit() and kind != "packed":
            families[column.rstrip("0123456789")].append(column)
    return [it for it in families.values() if len(it) > 1 and any(kinds[c] == "number" for c in it)]


def _vector_columns(kinds: dict[str, str], name: str) -> list[str]:
    lists = [column for column, kind in kinds.items() if kind == "list"]
    numbers = {column for column, kind in kinds.items() if kind == "number"}
    numbered = _families(kinds)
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
