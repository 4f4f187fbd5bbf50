"""One metadata value: as JSON that keeps its type, and as the attribute that filters test."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from tonari._core.items import as_value
from tonari.errors import quote

# A datetime is also a date, so it comes first.
_PARSERS: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    UUID: UUID,
    Path: Path,
    Decimal: Decimal,
    int: lambda text: int(text.removesuffix(".0")),
}
_PARSERS_BY_NAME = {kind.__name__: parse for kind, parse in _PARSERS.items()}
_NESTED, _TYPED = "nested", "$tonari"


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_encode)


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=_decode)


def type_name(value: Any) -> str | None:
    """The name of the value's type, if its attribute does not tell that type."""
    if is_nested(value):
        return _NESTED
    names = (kind.__name__ for kind in _PARSERS if isinstance(value, kind))
    return None if isinstance(value, bool) else next(names, None)


def with_type(name: str, attribute: Any) -> Any:
    """The attribute as a value of the named type, or as it is if that would change it."""
    with suppress(ValueError, ArithmeticError):
        if name == _NESTED:
            value = from_json(attribute[0] if isinstance(attribute, list) else str(attribute))
        else:
            value = _PARSERS_BY_NAME[name](str(attribute))
        if type_name(value) == name and is_stored_as(value, attribute):
            return value
    return attribute


def is_nested(value: Any) -> bool:
    """Whether no filter could test the value: a dict, or a list of anything but tags."""
    if isinstance(value, list):
        return not all(isinstance(it, str | date | UUID | Path) or type(it) is int for it in value)
    return isinstance(value, dict)


def to_attribute(value: Any) -> Any:
    """What is stored for the value, which is `None` if Tonari counts it as missing."""
    if is_nested(value):
        return [to_json(value)] if isinstance(value, list) else to_json(value)
    if isinstance(value, list):
        return as_value(list(map(str, value))) or None
    if isinstance(value, float | Decimal) and math.isinf(value):
        # No attribute is infinite, but the largest number passes the same bounds.
        return math.copysign(sys.float_info.max, value)
    if type(value) is int:
        return value
    return as_value(str(value) if isinstance(value, UUID | Path) else value)


def is_stored_as(value: Any, attribute: Any) -> bool:
    # An index may hold a long integer as text.
    return to_attribute(value) == attribute or (type(value) is int and str(value) == attribute)


def _encode(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return (value if value.dtype == "datetime64[D]" else value.astype("datetime64[us]")).item()
    if isinstance(value, np.floating):
        # Through text, as Tonari reads it, so that a float32 of 19.99 equals 19.99.
        return float(str(value))
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else value[()]
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if name := type_name(value):
        return {_TYPED: [name, str(value)]}
    raise TypeError(f"{quote(value)} is a {type(value).__name__}. Convert it to text or a number")


def _decode(fields: dict[str, Any]) -> Any:
    if _TYPED not in fields:
        return fields
    name, text = fields[_TYPED]
    return _PARSERS_BY_NAME[name](text)
