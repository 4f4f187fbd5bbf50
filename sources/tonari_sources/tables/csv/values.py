"""Give a CSV file's columns their types: numbers, booleans, lists of tags, or text."""

import ast
import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tonari_sources.errors import Note, SourceError, quoted

_GROUPING = " '\u00a0\u202f"


def _number(decimal: str, thousands: str) -> str:
    # A leading zero or more than 18 digits marks an identifier, which stays text.
    whole = rf"0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}([{thousands}{_GROUPING}]\d{{3}})+"
    return rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?"


# A column takes the first kind that fits all of its values.
_KINDS = {
    "integer": r"[-+]?(0|[1-9]\d{0,17})",
    "decimal point": _number(".", ","),
    "decimal comma": _number(",", "."),
    "boolean": "true|false|yes|no",
    "tags": r"""\[\s*(["'].*["']|\d[\d,\s]*)?\s*\]""",
}
_DECIMALS = {"decimal point", "decimal comma"}
# Only among numbers, booleans or lists: in a column of text, NA is Namibia.
_MISSING = r"|n/?a|#n/a|#[a-z/0]+[!?]|<na>|nan|null|none|\\n|-"
# The codes of a country and of its language. Only another word shows that they mean false.
_NORWAY = {"NO", "no"}
CURRENCY = "[$€£¥]"


def settle_kinds(
    batches: Iterable[Any],
    text_columns: Sequence[str],
    delimiter: str,
    name: str,
    note: Note,
    unnoted: Sequence[str] = (),
) -> dict[str, str]:
    """The kind of each column that is not text, judged on the whole file.

    The caller goes on to read any of `unnoted` that stay text, so nothing is noted of those.
    """
    fitting: dict[str, set[str]] = {}
    marked: dict[str, str] = {}
    numeric: set[str] = set()
    strays: dict[str, str] = {}
    words: dict[str, set[str]] = defaultdict(set)
    currencies: dict[str, set[str]] = defaultdict(set)
    for batch in batches:
        for column in batch.column_names:
            if column in text_columns or not len(values := present(batch[column]).drop_null()):
                continue
            kinds = fitting.get(column, set(_KINDS))
            fitting[column] = {k for k in kinds if pc.all(_matches(values, _KINDS[k])).as_py()}
            if "boolean" in fitting[column]:
                words[column].update(values.unique().to_pylist())
            signs = pc.extract_regex(batch[column], f"(?P<sign>{CURRENCY})").drop_null()
            currencies[column].update(signs.field("sign").unique().to_pylist())
            numbers = _matches(values, "|".join(_KINDS[kind] for kind in _DECIMALS))
            if 2 * numbers.true_count >= len(values):
                numeric.add(column)
            if numbers.false_count:
                strays.setdefault(column, values.filter(pc.invert(numbers))[0].as_py())
            if len(examples := values.filter(_matches(values, ".*[.,].*"))):
                marked.setdefault(column, examples[0].as_py())
    for column in filter(numeric.__contains__, fitting):
        if len(currencies[column]) > 1:
            fitting[column] = set()
        if not fitting[column] and column not in unnoted:
            cause = quoted(strays[column]) if column in strays else "numbers of different forms"
            note(f"Read the column {quoted(column)} of {name} as text, because it holds {cause}.")
    for column in (it for it in words if words[it] <= _NORWAY):
        fitting[column].discard("boolean")
    _settle_decimal_marks(fitting, marked, delimiter, name)
    return {c: next(k for k in _KINDS if k in kinds) for c, kinds in fitting.items() if kinds}


def trimmed(cells: Any) -> Any:
    """Text without stray spaces around it."""
    values = pc.utf8_trim(cells, " \t")
    return pc.if_else(pc.equal(values, ""), None, values)


def spell_tags(cells: Any) -> Any:
    """Whether each cell is written as a list that holds a tag."""
    return pc.and_not(_matches(cells, _KINDS["tags"]), _matches(cells, r"\[\s*\]"))


def convert(cells: Any, kind: str, name: str) -> Any:
    values = present(cells)
    if kind == "tags":
        tags = [text and list_of_tags(text, name) for text in values.to_pylist()]
        return pa.array(tags, pa.list_(pa.string()))
    if kind == "boolean":
        return _matches(values, "true|yes")
    thousands = "." if kind == "decimal comma" else ","
    digits = pc.replace_substring_regex(values, rf"^\+|[{thousands}{_GROUPING}]", "")
    return pc.replace_substring(digits, ",", ".").cast("int64" if kind == "integer" else "float64")


def _settle_decimal_marks(
    fitting: dict[str, set[str]], marked: dict[str, str], delimiter: str, name: str
) -> None:
    """A column with 0.5 or 0,5 in it shows how the file means 1.234 and 1,234."""
    shown = {kind for kinds in fitting.values() if len(kinds) == 1 for kind in kinds} & _DECIMALS
    for column, example in marked.items():
        if fitting[column] != _DECIMALS:
            continue
        if len(shown) == 1:
            fitting[column] = shown
        elif "," in example or delimiter == ";":
            raise SourceError(
                f"{name}, column {quoted(column)}: {quoted(example)} could have a decimal mark "
                "or a thousands separator. Save the numbers without thousands separators, or "
                "with another number of decimals."
            )


def _matches(values: Any, pattern: str) -> Any:
    return pc.match_substring_regex(values, f"(?is)^({pattern})$")


def present(cells: Any) -> Any:
    """The cells as values to parse: missing ones null, and amounts without their currency."""
    values = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\u2212", "-")
    amount = rf"^(-?){CURRENCY} ?([-\d.,]+)$|^([-\d.,{_GROUPING}]*\d)[{_GROUPING}]?{CURRENCY}$"
    values = pc.replace_substring_regex(values, amount, r"\1\2\3")
    return pc.if_else(_matches(values, _MISSING), None, values)


def list_of_tags(text: str, name: str) -> list[str]:
    """A list as JSON writes it, or as Python does, which is what pandas saves."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):
                tags = parse(text)
            # Python would join the strings of ['a' 'b'], which is how NumPy prints an array.
            if "' '" not in text and all(type(tag) in (str, int) for tag in tags):
                return [str(tag).encode().decode() for tag in tags]
    raise SourceError(f'{name}: {quoted(text)} is not a list of tags. Write it as ["a", "b"].')
