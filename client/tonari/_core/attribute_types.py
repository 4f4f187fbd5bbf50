"""The rules of attributes' types, which know nothing of how values are stored.

A type widens where nothing is lost. An attribute with no value is *vacant*: its type is only a
leftover, which the next write of another type replaces, unless that type was declared.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from tonari._core.items import LARGEST_INTEGER, ItemChange
from tonari._core.where import instant
from tonari.errors import InvalidQueryError, LimitError, quote

MAX_ATTRIBUTES = 1_000
NUMERIC = ("integer", "number")

_KINDS = {str: "text", list: "tags", bool: "boolean", int: "number", float: "number"}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,307}")


class AttributeType(NamedTuple):
    """What an attribute holds, and so which values may join it."""

    kind: str
    """The type's name, as `IndexInfo.attributes` shows it."""
    declared: str = ""
    """The declaration, as `--types` spells it, if there is one."""
    has_long_integers: bool = False
    """Text that holds them is a column of ids, which shorter integers may join."""

    @property
    def is_date(self) -> bool:
        return self.declared.startswith("date")


AttributeTypes: TypeAlias = Mapping[str, AttributeType]


def spells_integer(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text))


def is_long_integer(value: Any) -> bool:
    """Says whether it is the text that an integer travels as when no float holds it exactly."""
    return type(value) is str and spells_integer(value) and abs(int(value)) >= LARGEST_INTEGER


def is_short_integer(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < LARGEST_INTEGER and value == int(value)


def joined(known: AttributeType, value: Any) -> AttributeType | None:
    """Gives the type once it also holds this value, or `None` if it cannot."""
    if known.kind in NUMERIC and is_long_integer(value):
        return known
    if known.is_date:
        return known if type(value) is str and not math.isnan(instant(value)) else None
    if known.kind == "integer" and type(value) in (int, float):
        return known if is_short_integer(value) else known._replace(kind="number")
    if known.kind == "text" and is_long_integer(value):
        return known._replace(has_long_integers=True)
    if known.kind == "text" and is_short_integer(value):
        return known if known.has_long_integers else None
    return known if known.kind == _KINDS[type(value)] else None


def as_stored(known: AttributeType, value: Any) -> Any:
    """Gives a value that has joined this type in the form that the type keeps."""
    return str(int(value)) if known.kind == "text" and is_short_integer(value) else value


def values_in(change: ItemChange) -> Iterator[tuple[str, str, Any]]:
    """Yields the key, attribute and value of all that a write sets."""
    for key, values in zip(change.keys, change.attributes or (), strict=False):
        yield from ((key, name, it) for name, it in (values or {}).items() if it is not None)


def needing_vacancy(kinds: Mapping[str, str], change: ItemChange) -> dict[str, tuple[str, ...]]:
    """Finds the attributes that a write would have forgotten, were they vacant.

    Each comes with the keys whose values the write replaces, since those do not count.
    """
    given = {(name, _KINDS[type(value)]) for _, name, value in values_in(change)}
    given |= {(name, _declared(it).kind) for name, it in change.declared.items()}
    replaced: dict[str, tuple[str, ...]] = {}
    if len({name for name, _ in given} - kinds.keys()) > max(MAX_ATTRIBUTES - len(kinds), 0):
        replaced = dict.fromkeys(kinds, ())
    items = list(zip(change.keys, change.attributes or (), strict=False))
    for name, kind in sorted(given):
        if not _are_alike(kinds.get(name, kind), kind):
            replaced[name] = tuple(
                key
                for key, values in items
                if values is not None and (change.action == "upsert" or name in values)
            )
    return replaced


def forgettable(types: AttributeTypes, change: ItemChange) -> dict[str, tuple[str, ...]]:
    """Works like `needing_vacancy`, but a declared type yields only to another declaration."""
    needed = needing_vacancy({name: it.kind for name, it in types.items()}, change)
    return {
        name: keys
        for name, keys in needed.items()
        if not types[name].declared or name in change.declared
    }


def types_after(types: AttributeTypes, change: ItemChange) -> dict[str, AttributeType]:
    """Gives the type of each attribute that a write sets or declares. Values may not fit it."""
    given: dict[str, list[Any]] = defaultdict(list, {name: [] for name in change.declared})
    for _, name, value in values_in(change):
        given[name].append(value)
    after = {}
    for name, values in sorted(given.items()):
        known = None if name in change.forgotten else types.get(name)
        if name in change.declared:
            known = _with_declaration(known, _declared(change.declared[name]))
        known = known or _first_type(values)
        for value in values:
            known = joined(known, value) or known
        after[name] = known
    return after


def check_types(types: AttributeTypes, change: ItemChange) -> dict[str, AttributeType]:
    """Returns `types_after`, having refused a write that some value does not fit."""
    after, names = types_after(types, change), types.keys() - set(change.forgotten)
    for key, name, value in values_in(change):
        if not joined(after[name], value):
            raise _misfit(after[name], key, name, value)
        names.add(name)
        if len(names) > max(MAX_ATTRIBUTES, len(types)):
            raise _too_many(quote(key))
    for name, spelling in change.declared.items():
        if not _are_alike(after[name].kind, _declared(spelling).kind):
            raise InvalidQueryError(
                f"{quote(name)} is of type {after[name].kind}, so it cannot be declared "
                f"{quote(spelling)}. First clear all its values."
            )
    if len(names | after.keys()) > max(MAX_ATTRIBUTES, len(types)):
        raise _too_many("The declared types")
    return after


def from_parts(
    kinds: Mapping[str, str], declared: Mapping[str, str], with_long_integers: Collection[str] = ()
) -> dict[str, AttributeType]:
    return {
        name: AttributeType(kind, declared.get(name, ""), name in with_long_integers)
        for name, kind in kinds.items()
    }


def _declared(spelling: str) -> AttributeType:
    kind = spelling.partition(":")[0]
    return AttributeType("text" if kind == "date" else kind, spelling)


def _with_declaration(known: AttributeType | None, new: AttributeType) -> AttributeType:
    """One file in another format must not change how the usual ones are read."""
    if not known:
        return new
    is_repeated = known.declared.partition(":")[0] == new.declared.partition(":")[0]
    if is_repeated or not _are_alike(known.kind, new.kind):
        return known
    return known._replace(kind=new.kind, declared=new.declared)


def _first_type(values: list[Any]) -> AttributeType:
    """Long integers may be text or numbers, so the other values decide."""
    telling = next((it for it in values if not is_long_integer(it)), "")
    return AttributeType(_KINDS[type(telling)])


def _are_alike(kind: str, other: str) -> bool:
    return kind == other or (kind in NUMERIC and other in NUMERIC)


def _misfit(known: AttributeType, key: str, name: str, value: Any) -> InvalidQueryError:
    if known.is_date:
        kind, cure = "date", "Give a date, or ISO text such as 2026-02-28."
    elif known.declared:
        kind, cure = known.kind, "Give a value of that type, or None for no value."
    else:
        kind, cure = known.kind, "Give a value of that type, or first clear all its other values."
    return InvalidQueryError(
        f"{quote(name)} is of type {kind}, so {quote(key)} cannot have the value {quote(value)}. "
        f"{cure}"
    )


def _too_many(culprit: str) -> LimitError:
    return LimitError(f"{culprit} would give the index more than {MAX_ATTRIBUTES:,} attributes.")
