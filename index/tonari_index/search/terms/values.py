"""What a score term reads of an attribute, and which attributes it can read."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.where import Condition
from tonari.errors import InvalidQueryError, quote
from tonari_index.format.attributes.columns import Mask
from tonari_index.format.attributes.conditions import listing, type_of
from tonari_index.format.attributes.table import Attributes, Part
from tonari_index.native.kernel import Rows
from tonari_index.search.terms.labels import Labelled

Numbers: TypeAlias = NDArray[np.float64]
Values: TypeAlias = Numbers | Labelled
Source: TypeAlias = tuple[str, str]
"""This is a `Boost.source`: an attribute's name, and what is made of its values."""

_NUMERIC = ("integer", "number", "boolean")
_TYPES = {"numbers": _NUMERIC, "logs": _NUMERIC, "dates": ("text",), "labels": ("text", "tags")}
_BY_WEIGHT = (
    'A weight in boost takes a number or a boolean ("values" takes text or tags, and "recent" a '
    "date)"
)
_NEEDS = {
    "numbers": _BY_WEIGHT,
    "logs": _BY_WEIGHT,
    "dates": '"recent" in boost takes a date, which --types NAME=date makes of other spellings',
    "labels": '"values" in boost takes text or tags, which --types NAME=text makes of numbers',
}


def check_source(attributes: Attributes, source: Source) -> None:
    """Refuses an attribute of the wrong type. A vacant one may be boosted whatever it once held."""
    name, form = source
    if (kind := type_of(attributes.types, name)) not in _TYPES[form]:
        if not attributes.is_vacant(name):
            raise InvalidQueryError(
                f"{_NEEDS[form]}, and {quote(name)} is of type {kind}. {listing(attributes.types)}"
            )
    elif form == "dates":
        attributes.check(Condition(name, "gte", ("1970-01-01",)))


def can_read(attributes: Attributes, source: Source) -> bool:
    return attributes.types.get(source[0]) in _TYPES[source[1]]


def read_values(
    attributes: Attributes, rows: Rows, source: Source, counted: Mask | None = None
) -> Values:
    """Gives the rows' values. Those that are not `counted` have none."""
    parts = []
    if can_read(attributes, source):
        places = np.arange(len(rows)) if counted is None else np.flatnonzero(counted)
        found = attributes.parts(source[0], rows[places])
        parts = [it._replace(places=places[it.places]) for it in found]
    return _of_parts(parts, len(rows), source[1])


def no_values(count: int, source: Source) -> Values:
    return _of_parts([], count, source[1])


def _of_parts(parts: list[Part], count: int, form: str) -> Values:
    if form == "labels":
        return _labelled(parts, count)
    numbers = np.full(count, np.nan)
    for column, places, entries in parts:
        numbers[places] = column.dates(entries) if form == "dates" else column.values[entries]
    if form == "dates":
        return np.where(np.isfinite(numbers), numbers, -np.inf)
    numbers[np.isnan(numbers)] = 0
    return np.log1p(numbers.clip(0)) if form == "logs" else numbers


def _labelled(parts: list[Part], count: int) -> Labelled:
    owners, hashes = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
    for column, places, entries in parts:
        own, labels = column.hashed_labels(entries)
        owners.append(places[own].astype(np.int32))
        hashes.append(labels)
    order = np.argsort(joined := np.concatenate(owners), kind="stable")
    return Labelled(joined[order], np.concatenate(hashes)[order], count)
