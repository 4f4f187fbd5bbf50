"""The `where` of a query, checked for form. The index checks names and types."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonari._core.values import as_key, as_name, as_number
from tonari.errors import InvalidQueryError, quote

Scalar: TypeAlias = str | float | bool

ORDERINGS = ("gt", "gte", "lt", "lte")
OPERATORS = ("in", "not", *ORDERINGS)


class Condition(NamedTuple):
    """One test of one attribute."""

    attribute: str
    operator: str
    values: tuple[Scalar, ...]


def as_conditions(where: object, field: str = "where") -> tuple[Condition, ...]:
    if not isinstance(where, Mapping):
        example = '{"kind": "entity"}'
        raise InvalidQueryError(f"{field} must be a mapping such as {example}, not {quote(where)}.")
    conditions = []
    for name, test in where.items():
        attribute = as_name(name, field)
        tests = test if isinstance(test, Mapping) else {"in": test}
        if not tests or not all(operator in OPERATORS for operator in tests):
            raise InvalidQueryError(
                f"{field} tests {quote(name)} with {quote(list(tests))}. "
                f"The operators are {', '.join(OPERATORS)}."
            )
        conditions += [_condition(attribute, *pair) for pair in tests.items()]
    # In one order, so that equal filters are cached as one and refused with one message.
    return tuple(sorted(conditions, key=lambda condition: condition[:2]))


def as_mapping(conditions: Iterable[Condition]) -> dict[str, dict[str, Any]]:
    where: dict[str, dict[str, Any]] = {}
    for attribute, operator, values in conditions:
        tests = where.setdefault(attribute, {})
        # Grouping adds a second "not" to the user's own.
        tests[operator] = (
            values[0] if operator in ORDERINGS else [*tests.get(operator, ()), *values]
        )
    return where


def _condition(attribute: str, operator: str, operand: Any) -> Condition:
    field = f"where[{quote(attribute)}]"
    if operator in ORDERINGS:
        return Condition(attribute, operator, (as_number(operand, f"{operator} in {field}"),))
    if isinstance(operand, Iterator):
        # The next query to use this `where` would find it empty, and rule nothing out.
        raise InvalidQueryError(f"{field} holds a generator. Pass a list.")
    several = isinstance(operand, Iterable) and not isinstance(operand, str | bytes | Mapping)
    values = operand if several else [operand]
    return Condition(attribute, operator, tuple(_scalar(value, field) for value in values))


def _scalar(value: object, field: str) -> Scalar:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return as_key(value, field)
    return as_number(value, f"A value in {field} that is not text, True or False")
