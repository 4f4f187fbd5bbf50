"""A filter, with LangChain's `$` operators or Tonari's own, as a `where`."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import Any

from langchain_tonari import values
from tonari import InvalidQueryError
from tonari._core.values import as_name
from tonari._core.where import COMBINATIONS, OPERATORS, ORDERINGS, as_conditions, conditions_in
from tonari.errors import quote

_RENAMED = {"$eq": "in", "$ne": "not", "$nin": "not"} | {
    f"${it}": it for it in OPERATORS if it != "not"
}


class FilterReader:
    """Reads filters for an index whose attributes have these types."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = types
        self.names: set[str] = set()
        """The fields that the filters so far have named."""

    def read(self, given: object) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            example = '{"page": {"$gte": 2}}'
            raise InvalidQueryError(f"A filter is a dict such as {example}, not {quote(given)}.")
        parts = []
        for name, test in given.items():
            if as_name(name, "A filter").startswith("$"):
                parts.append(self._combination(name, test))
            elif not isinstance(test, Mapping):
                parts.append(self._field(name, "in", test))
            elif test:
                parts += [self._field(name, *it) for it in test.items()]
            else:
                raise InvalidQueryError(f"The filter names {quote(name)}, but has no test for it.")
        return all_of(parts)

    def _combination(self, operator: str, test: object) -> dict[str, Any]:
        if operator == "$not" and isinstance(test, Mapping):
            return {operator: self.read(test)}
        if operator not in COMBINATIONS or not isinstance(test, list | tuple):
            raise InvalidQueryError(
                f"Filters combine by $and, $or or $not and a list, not by {quote(operator)} and "
                f"{quote(test)}."
            )
        each = list(map(self.read, test))
        return {operator: {"$or": each} if operator == "$not" else each}

    def _field(self, name: str, operator: str, operand: Any) -> dict[str, Any]:
        self.names.add(name)
        where = _condition(name, operator, operand, self._types.get(name))
        if name in self._types:
            return where
        # Tonari refuses an unknown name, so this answers as a missing value would.
        [test, *_] = conditions_in(as_conditions(where, "filter"))
        passes = test.operator == "not" or test[1:] in (("exists", (False,)), ("all", ()))
        return {"$and" if passes else "$or": []}


def _condition(name: str, operator: str, operand: Any, kind: str | None) -> dict[str, Any]:
    field = f"{quote(operator)} in filter[{quote(name)}]"
    is_list = isinstance(operand, Collection) and not isinstance(operand, str | bytes | Mapping)
    if operator == "$between":
        if not isinstance(operand, list | tuple) or len(operand) != 2:
            raise InvalidQueryError(f"{field} takes [lowest, highest], not {quote(operand)}.")
        low, high = (values.to_attribute(_plain(it, field)) for it in operand)
        return {name: {"gte": low, "lte": high}}
    if operator in ("$eq", "$ne") and is_list:
        raise InvalidQueryError(f"{field} takes one value. For a list, use $in, $nin or $all.")
    if (operator := _RENAMED.get(operator, operator)) not in OPERATORS:
        raise InvalidQueryError(
            f"{field} is unknown. The operators are {', '.join(_RENAMED)} and $between."
        )
    if operator in (*ORDERINGS, "exists", "match"):
        return {name: {operator: values.to_attribute(_plain(operand, field))}}
    each = [_plain(it, field) for it in (operand if is_list else [operand])]
    stored = list(map(values.to_attribute, each))
    if operator == "all" or kind != "text" or not any(isinstance(it, date) for it in each):
        return {name: {operator: stored}}
    # One instant has many spellings, and only bounds read them all.
    times = [{name: {"gte": it, "lte": it}} for it in each if isinstance(it, date)]
    some = {"$or": [{name: {"in": stored}}, *times]}
    return some if operator == "in" else {"$not": some}


def _plain(operand: Any, field: str) -> Any:
    """The operand as it would be read if it were metadata."""
    try:
        value = values.from_json(values.to_json(operand))
    except (TypeError, ValueError) as error:
        raise InvalidQueryError(f"{field} cannot be read: {error}.") from None
    if isinstance(value, list | dict):
        raise InvalidQueryError(f"{field} holds {quote(operand)}, which is not a single value.")
    if values.to_attribute(value) is None:
        raise InvalidQueryError(
            f"{field} holds {quote(operand)}, which counts as missing. Test that with $exists."
        )
    return value


def all_of(filters: list[dict[str, Any]]) -> dict[str, Any]:
    """Filters are merged where they can be, since a `where` may nest only so deep."""
    merged = {name: it for part in filters for name, it in part.items()}
    return merged if len(merged) == sum(map(len, filters)) else {"$and": filters}
