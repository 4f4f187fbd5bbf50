"""The `where` of a query, checked for form. The index checks names and types."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonari._core.items import LARGEST_INTEGER
from tonari._core.values import as_flag, as_key, as_name, as_number, as_words, as_written
from tonari.errors import InvalidQueryError, LimitError, quote

Scalar: TypeAlias = str | float | bool

ORDERINGS = ("gt", "gte", "lt", "lte")
OPERATORS = ("in", "not", "all", "exists", "match", *ORDERINGS)
COMBINATIONS = ("$and", "$or", "$not")
# On the wire each level is five messages deep, and protobuf reads no more than 100.
MAX_DEPTH = 16
# Each may be a pass over all the rows.
MAX_COMBINED = 1_000
MAX_MARKED = 8

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Condition(NamedTuple):
    """One test of one attribute."""

    attribute: str
    operator: str
    values: tuple[Scalar, ...]


class Combination(NamedTuple):
    """A filter that passes where all, any or none of its parts do."""

    operator: str
    parts: tuple["Where", ...]


Where: TypeAlias = tuple[Condition | Combination, ...]
"""An item must pass each."""


def as_conditions(where: object, field: str = "where") -> Where:
    return _read(where, field, 0, iter(range(MAX_COMBINED)))


def as_mapping(where: Where) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for it in where:
        if isinstance(it, Combination):
            parts = list(map(as_mapping, it.parts))
            mapping[it.operator] = parts[0] if it.operator == "$not" else parts
        elif it.operator in (*ORDERINGS, "exists", "match"):
            mapping.setdefault(it.attribute, {})[it.operator] = it.values[0]
        else:
            mapping.setdefault(it.attribute, {})[it.operator] = list(it.values)
    return mapping


def conditions_in(where: Where) -> Iterator[Condition]:
    for it in where:
        if isinstance(it, Condition):
            yield it
        else:
            for part in it.parts:
                yield from conditions_in(part)


def splits_text(where: Where, keywords: Sequence[str]) -> bool:
    """Says whether it has a `match` that stored postings may not be enough for."""
    marked = marked_attributes(keywords)
    return any(
        name not in marked or not text.isascii() or any(map(str.isdigit, text))
        for name, text in _matches_in(where)
    )


def _matches_in(where: Where) -> Iterator[tuple[str, str]]:
    each = conditions_in(where)
    return ((it.attribute, str(it.values[0])) for it in each if it.operator == "match")


def marked_attributes(keywords: Sequence[str]) -> list[str]:
    """Each posting says which of these hold its word."""
    return [it for it in keywords if it != "key"][:MAX_MARKED]


def check_selective(where: Where) -> Where:
    """Refuses a deletion's filter if it is empty, as one that a program puts together may be."""
    if verdict(where) is True or not any(conditions_in(where)):
        raise InvalidQueryError(
            "where is empty, or passes every item whatever its attributes, so nothing was deleted. "
            "Give a condition that some items could fail, or delete by keys."
        )
    return where


def verdict(where: Where) -> bool | None:
    """Says whether every item passes or every item fails, where the filter alone shows that."""
    return _all(list(map(_verdict_of_part, where)))


def _verdict_of_part(part: Condition | Combination) -> bool | None:
    if isinstance(part, Condition):
        if part.operator == "match" and not any(map(_may_be_in_word, str(part.values[0]))):
            return False
        return None if part.values else part.operator != "in"
    each = list(map(verdict, part.parts))
    if part.operator == "$and":
        return _all(each)
    none = _all([it if it is None else not it for it in each])
    return none if none is None or part.operator == "$not" else not none


def _may_be_in_word(character: str) -> bool:
    """An emoji is a word."""
    return character.isalnum() or unicodedata.category(character) == "So"


def _all(verdicts: list[bool | None]) -> bool | None:
    return False if False in verdicts else None if None in verdicts else True


def instant(text: str) -> float:
    """Gives the microseconds from 1970 to an ISO date or time, and NaN for any other text."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def _read(where: object, field: str, depth: int, allowance: Iterator[int]) -> Where:
    if not isinstance(where, Mapping):
        example = '{"kind": "entity"}'
        raise InvalidQueryError(f"{field} must be a mapping such as {example}, not {quote(where)}.")
    if depth > MAX_DEPTH:
        raise LimitError(f"where may nest $and, $or and $not at most {MAX_DEPTH} deep.")
    for _ in range(max(len(where), 1) if depth else 0):
        if next(allowance, None) is None:
            raise LimitError(
                f"where may have at most {MAX_COMBINED:,} conditions under $and, $or and $not. "
                f"For many values of one attribute, list them in one condition."
            )
    conditions, combinations = [], []
    for name, test in where.items():
        if name not in COMBINATIONS:
            conditions += _conditions(as_name(name, field), test, field)
        elif name == "$not" or isinstance(test, list | tuple):
            each, label = ([test], name) if name == "$not" else (test, f"Each part of {name}")
            parts = tuple(_read(it, label, depth + 1, allowance) for it in each)
            combinations.append(Combination(name, parts))
        else:
            raise InvalidQueryError(f"{name} takes a list of filters, not {quote(test)}.")
    # In one order, so that equal filters are refused with one message.
    conditions.sort(key=lambda it: it[:2])
    return (*conditions, *sorted(combinations, key=lambda it: it.operator))


def _conditions(attribute: str, test: object, field: str) -> list[Condition]:
    tests = test if isinstance(test, Mapping) else {"in": test}
    if not tests or not all(operator in OPERATORS for operator in tests):
        raise InvalidQueryError(
            f"{field} tests {quote(attribute)} with {quote(list(tests) or tests)}. "
            f"The operators are {', '.join(OPERATORS)}."
        )
    field = f"where[{quote(attribute)}]"
    return [Condition(attribute, name, _operands(name, it, field)) for name, it in tests.items()]


def _operands(operator: str, operand: Any, field: str) -> tuple[Scalar, ...]:
    if operator in ORDERINGS:
        return (_bound(operand, f"{operator} in {field}"),)
    if operator == "exists":
        return (as_flag(operand, f"exists in {field}"),)
    if operator == "match":
        return (as_words(operand, f"match in {field}"),)
    if isinstance(operand, Mapping):
        raise InvalidQueryError(f"{operator} in {field} takes values. To negate a test, use $not.")
    if isinstance(operand, Iterator):
        # The next query to use this `where` would find it empty, and rule nothing out.
        raise InvalidQueryError(f"{field} holds a generator. Pass a list.")
    several = isinstance(operand, Iterable) and not isinstance(operand, str | bytes)
    return tuple(as_scalar(value, field) for value in (operand if several else [operand]))


def _bound(value: object, field: str) -> float | str:
    if not isinstance(value, str | date | np.datetime64):
        return as_number(as_written(value), field)
    if np.isnan(instant(text := as_key(str(value), field))):
        raise InvalidQueryError(
            f"{field} must be a finite number, or an ISO date such as 2026-01-31 or "
            f"2026-01-31T09:30:00+09:00, not {quote(value)}."
        )
    return text


def as_scalar(value: object, field: str) -> Scalar:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return as_key(value, field)
    number = as_number(as_written(value), f"A value in {field} that is not text, True or False")
    is_long = abs(number) >= LARGEST_INTEGER and isinstance(value, Integral)
    return as_key(value, field) if is_long else number
