"""A column as the type that `--types` declares for it."""

import csv
import re
import warnings
from collections.abc import Callable, Mapping
from datetime import date, time
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tonari._core.items import DECLARABLE, DECLARABLE_IN_WORDS
from tonari_sources.errors import SourceError, quoted, silently
from tonari_sources.reader import NUMBER, Types
from tonari_sources.tables.columns import is_list, is_numeric
from tonari_sources.tables.csv.values import CURRENCY, convert, list_of_tags, present, settle_kinds
from tonari_sources.tables.dates import is_day_first, read_date

TRUE = "true", "t", "yes", "y", "on", "1", "1.0"
FALSE = "false", "f", "no", "n", "off", "0", "0.0"
_CURRENCY_CODE = r"^\s*[A-Z]{3}[\s\x{a0}]*([-\d.,].*)$|^(.*\d)[\s\x{a0}]*[A-Z]{3}\s*$"
_DATE_FORMS = "--types NAME=date:%d/%m/%Y or date:%m/%d/%y"


def read_types(types: Types) -> dict[str, str]:
    if isinstance(types, Mapping):
        pairs = list(types.items())
    else:
        each = [types] if isinstance(types, str) else types or ()
        pairs = [str(it).partition("=")[::2] for it in each]
    for name, kind in pairs:
        if not (isinstance(name, str) and isinstance(kind, str) and DECLARABLE.fullmatch(kind)):
            raise SourceError(
                f"--types gives {quoted(name)} the type {quoted(kind)}. It takes NAME=TYPE, with "
                f"{DECLARABLE_IN_WORDS}."
            )
    return dict(pairs)


def in_full(values: Any, declared: str, column: str, source: str) -> str:
    """Adds to `tags` the separator that the column shows, since a later file may not show it."""
    if declared != "tags" or values.type != pa.string():
        return declared
    labels = values.drop_null().unique().to_pylist()
    separator = _separator(labels, f"{source}, column {quoted(column)}")
    return f"tags:{separator}" if separator else declared


def as_declared(values: Any, declared: str, column: str, source: str, delimiter: str = ",") -> Any:
    """`delimiter` is that of a CSV file, which has a bearing on its decimal mark."""
    kind, _, detail = declared.partition(":")
    place = f"{source}, column {quoted(column)}"
    if kind == "tags" and is_list(values.type):
        return values
    if kind == "number" and is_numeric(values.type):
        return values if pa.types.is_floating(values.type) else values.cast("float64", safe=False)
    try:
        cells = values.cast(pa.string())
    except pa.ArrowException:
        raise SourceError(f"{place}: its {values.type} values cannot be read as {kind}.") from None
    if kind == "text":
        return cells
    if kind == "number":
        return _numbers(cells, column, source, delimiter)
    # Each spelling is read once.
    encoded = (cells if kind == "tags" else present(cells)).dictionary_encode()
    labels = encoded.dictionary.to_pylist()
    read: Callable[[str], Any]
    if kind == "boolean":
        read, wanted, target = _boolean, "true or false", pa.bool_()
    elif kind == "tags":
        read = partial(_tags, detail or _separator(labels, place) or ",", place)
        wanted, target = "a list of tags", pa.list_(pa.string())
    else:
        read = partial(_date, detail, not detail and is_day_first(labels, place, _DATE_FORMS))
        wanted = "a date, with its day, month and year. Give its form as date:FORMAT"
        target = pa.string()
    results = []
    for label in labels:
        try:
            with warnings.catch_warnings(action="error"):
                results.append(read(label))
        except (ValueError, ArithmeticError, OSError, Warning, csv.Error, re.error):
            raise SourceError(f"{place}: {quoted(label)} is not {wanted}, or correct it.") from None
    return pa.array(results, target).take(encoded.indices)


def _without_currency(cells: Any, column: str, source: str) -> Any:
    """Strips the code from `4.00 USD` or `EUR 4`. Several currencies cannot be compared."""
    is_coded = pc.match_substring_regex(cells, _CURRENCY_CODE)
    for some, pattern in ((cells.filter(is_coded), "[A-Z]{3}"), (cells, CURRENCY)):
        found = pc.extract_regex(some, f"(?P<name>{pattern})").drop_null().field("name").unique()
        if len(found) > 1:
            raise SourceError(
                f"{source}, column {quoted(column)} holds amounts in both {found[0]} and "
                f"{found[1]}. Convert them to one currency."
            )
    return pc.replace_substring_regex(cells, _CURRENCY_CODE, r"\1\2")


def _numbers(cells: Any, column: str, source: str, delimiter: str) -> Any:
    cells = _without_currency(cells, column, source)
    # A leading zero no longer marks an identifier.
    cells = pc.replace_substring_regex(cells, r"^([-+]?)0+(\d)", r"\1\2")
    kinds = settle_kinds([pa.record_batch({column: cells})], (), delimiter, source, silently)
    if kinds.get(column) in ("integer", "decimal point", "decimal comma"):
        return convert(cells, kinds[column], source).cast("float64", safe=False)
    values = present(cells)
    if odd := [it for it in values.drop_null().unique().to_pylist() if not NUMBER.fullmatch(it)]:
        example = next((it for it in odd if not re.fullmatch(r"[-+\d., ]+", it)), odd[0])
        raise SourceError(
            f"{source}, column {quoted(column)}: {quoted(example)} is not a number, or not in the "
            "form of the others. Correct it, or leave the cell empty."
        )
    return pa.array([it and float(it) for it in values.to_pylist()], pa.float64())


def _boolean(text: str) -> bool:
    return (*TRUE, *FALSE).index(text.casefold()) < len(TRUE)


def _separator(labels: list[str], place: str) -> str:
    bare = [label for label in labels if label[:1] not in "[{"]
    marks = [mark for mark in "|;," if any(mark in label for label in bare)]
    if len(marks) > 1:
        raise SourceError(
            f"{place}: both {marks[0]!r} and {marks[1]!r} could part its tags. Name one, as in "
            f"--types 'NAME=tags:{marks[0]}'."
        )
    return marks[0] if marks else ""


def _tags(separator: str, place: str, text: str) -> list[str]:
    """A list as JSON, Python, NumPy or PostgreSQL writes it, or else with separators."""
    if re.fullmatch(r"""(?s)\[\s*(["'].*["'])?\s*\]""", text):
        return list_of_tags(re.sub(r"""(['"])\s+(['"])""", r"\1,\2", text), place)
    if text[:1] + text[-1:] in ("{}", "[]"):
        [tags] = csv.reader([text[1:-1]], escapechar="\\", skipinitialspace=True)
        return [tag for tag in tags if tag != "NULL"]
    return [tag.strip() for tag in text.split(separator)]


def _date(form: str, day_first: bool, text: str) -> str:
    moment = read_date(text, form, day_first)
    is_day = moment.time() == time() and moment.tzinfo is None
    return date.isoformat(moment) if is_day else moment.isoformat(" ")
