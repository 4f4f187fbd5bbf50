"""What a condition of a `where` means for an attribute of each type."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tonari._core.attribute_types import NUMERIC, is_long_integer, is_short_integer, spells_integer
from tonari._core.callers import stop_if_gone
from tonari._core.items import LARGEST_INTEGER
from tonari._core.where import ORDERINGS, Condition, Scalar, instant
from tonari.errors import InvalidQueryError, quote
from tonari_index.format import bitmaps
from tonari_index.format.keys import KeyLookup
from tonari_index.native.kernel import Bitmap, Rows
from tonari_index.text.documents import KEY, Documents, Wording
from tonari_index.text.splitting import splitter_for

T = TypeVar("T", NDArray[np.bool_], Bitmap)

LISTED_ATTRIBUTES = 20
# Labels are split so many at a time, so that a call that ends early has still done its part.
LABELS_PER_STEP = 1 << 15
OPERAND = {"text": str, "tags": str, "integer": float, "number": float, "boolean": bool}

# Words such as "unknown" stand for no date, and so does MySQL's 0000-00-00.
_MAY_BE_DATE = re.compile(r"[^\D0]")


class Tested(Protocol):
    """What a condition is checked against: one column of an attribute's values."""

    @property
    def has_long_integers(self) -> bool: ...
    def has_dates(self) -> bool: ...
    def first_labels(self) -> list[str]: ...


class LabelCache:
    """What each of an attribute's labels stands for, worked out on first use.

    A later call may have more labels.
    """

    def __init__(self) -> None:
        self._known: dict[Callable[[str], Any], NDArray[Any]] = {
            _instant_of: np.empty(0),
            hash: np.empty(0, np.int64),
        }
        self._documents: Documents | None = None

    def instants(self, labels: KeyLookup) -> NDArray[np.float64]:
        """NaN for a label that is no date, and infinity for one that may be, but is not ISO."""
        return self._each(_instant_of, labels)

    def hashes(self, labels: KeyLookup) -> NDArray[np.int64]:
        return self._each(hash, labels)

    def holders(self, labels: KeyLookup, language: str, word: bytes) -> NDArray[np.bool_]:
        """Marks the labels that hold the word. An index has only one language."""

        def read(name: str, places: Rows) -> list[str]:
            return [""] * len(places) if name == KEY else labels.keys_of(places)

        known = self._documents or Documents(Wording(["label"], language))
        while known.items < labels.count:
            stop_if_gone()
            end = min(known.items + LABELS_PER_STEP, labels.count)
            new = np.arange(known.items, end, dtype=np.int32)
            known = self._documents = known.rewritten(new[:0], new, read)
        return bitmaps.to_mask(known.holders("label", known.items, word), labels.count)

    def _each(self, read: Callable[[str], Any], labels: KeyLookup) -> NDArray[Any]:
        if len(known := self._known[read]) < labels.count:
            new = labels.keys_of(np.arange(len(known), labels.count, dtype=np.int32))
            known = np.concatenate([known, np.fromiter(map(read, new), known.dtype, len(new))])
            self._known[read] = known
        return known[: labels.count]


def _instant_of(label: str) -> float:
    found = instant(label)
    return math.inf if math.isnan(found) and _MAY_BE_DATE.search(label) else found


def unreadable_date(name: str, value: str) -> InvalidQueryError:
    return InvalidQueryError(
        f"{quote(name)} holds {quote(value)}, which is no ISO date, so its time is unknown. "
        f"Correct or clear such values, or read their table with --types {quote(f'{name}=date')}, "
        f"in a build or in `tonari items update`."
    )


def digest_of(condition: Condition) -> bytes:
    # A digest, since the values may outweigh the bitmap; of the text, since True equals 1.
    return hashlib.blake2b(repr(tuple(condition)).encode()).digest()


def type_of(types: Mapping[str, str], name: str) -> str:
    if name not in types:
        raise InvalidQueryError(f"There is no attribute {quote(name)}. {listing(types)}")
    return types[name]


def checked(types: Mapping[str, str], condition: Condition, columns: Sequence[Tested]) -> Condition:
    """Gives it operands of the attribute's own type. `columns` hold the attribute's values."""
    name, test, operands = condition
    kind = type_of(types, name)
    if test == "exists":
        return condition
    if test == "all" and kind != "tags":
        raise InvalidQueryError(f"all tests tags, and {quote(name)} is of type {kind}.")
    if test == "match":
        if OPERAND[kind] is not str:
            raise InvalidQueryError(
                f"match tests text and tags, and {quote(name)} is of type {kind}."
            )
        return condition
    if test not in ORDERINGS:
        operands = _converted(condition, kind, columns)
    for operand in operands:
        is_long = kind in NUMERIC and test not in ORDERINGS and is_long_integer(operand)
        fits = is_long or type(operand) is OPERAND[kind]
        if not fits or (kind == "tags" and test in ORDERINGS):
            shown = f"{operand:g}" if isinstance(operand, float) else quote(operand)
            raise InvalidQueryError(
                f"{quote(name)} is of type {kind}, so it cannot be tested with "
                f"{'' if test == 'in' else test + ' '}{shown}. {listing(types)}"
            )
    if kind == "text" and test in ORDERINGS and not any(it.has_dates() for it in columns):
        # Dates that are spelt otherwise would all fail in silence.
        for example in (label for it in columns for label in it.first_labels()):
            raise InvalidQueryError(
                f"{quote(name)} holds text such as {quote(example)}, and no ISO dates. To convert "
                f"other spellings, build with --types NAME=date."
            )
    return Condition(name, test, operands)


def holding_all(text: str, language: str, holders: Callable[[bytes], T], none: T) -> T:
    """Gives the rows that a `match` passes, as a mask or a bitmap."""
    found = none
    for at, word in enumerate(splitter_for(language).wanted(text)):
        stop_if_gone()
        if not (found := found & holders(word) if at else holders(word)).any():
            break
    return found


def passes_missing(condition: Condition) -> bool:
    _, test, operands = condition
    return test == "not" or (test, operands) in (("exists", (False,)), ("all", ()))


def listing(types: Mapping[str, str]) -> str:
    if not types:
        return "This index has no attributes: add some with `tonari build --items FILE`."
    listed = [f"{quote(name)} ({kind})" for name, kind in sorted(types.items())]
    rest = "; `tonari info` lists the rest" if len(listed) > LISTED_ATTRIBUTES else ""
    return f"The attributes are {', '.join(listed[:LISTED_ATTRIBUTES])}{rest}."


def _converted(condition: Condition, kind: str, columns: Sequence[Tested]) -> tuple[Scalar, ...]:
    """A tag may be an int, and so may text among ids. A long int has travelled as text."""
    name, _, given = condition
    if kind in NUMERIC:
        rounded = (it for it in given if type(it) is float and abs(it) >= LARGEST_INTEGER)
        for operand in rounded if any(it.has_long_integers for it in columns) else ():
            raise InvalidQueryError(
                f"{quote(name)} holds integers past 2^53, which the float {operand:g} cannot tell "
                f"apart. Pass an int, or its digits as a string."
            )
        return tuple(float(it) if type(it) is str and _is_nearly_long(it) else it for it in given)
    if kind == "boolean" or not any(map(is_short_integer, given)):
        return given
    labels = (label for it in columns for label in it.first_labels())
    if kind == "text" and not any(map(spells_integer, labels)):
        return given
    return tuple(str(int(it)) if is_short_integer(it) else it for it in given)


def _is_nearly_long(text: str) -> bool:
    """A caller that sends long integers as text may tell them by their digits."""
    return spells_integer(text) and 10**15 <= abs(int(text)) < LARGEST_INTEGER
