"""Keys that were saved as floats, as `2.0` for `2`, and so would match nothing."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import TypeAlias

from tonari_sources.errors import SourceError, quoted

Known: TypeAlias = Callable[[list[str]], Sequence[bool]]
"""A function that says of each key whether it exists."""

_FLOAT = re.compile(r"-?[0-9]{1,30}\.0+|-?[0-9](\.[0-9]+)?[eE]\+[0-9]{2}")
_KEYS_PER_STEP = 1_000


def misspelt(keys: Iterable[str], known: Known) -> Iterator[tuple[str, str]]:
    """Yields each key that is known only as a whole number, and that number."""
    floats = (it for it in keys if _FLOAT.fullmatch(it) and (n := Decimal(it)) == int(n))
    while step := list(islice(floats, _KEYS_PER_STEP)):
        wholes = [str(int(Decimal(key))) for key in step]
        found = known(step + wholes)
        for at, key in enumerate(step):
            if found[len(step) + at] and not found[at]:
                yield key, wholes[at]


def refuse_floats(
    keys: Iterable[str], known: Known, owner: str, place: Callable[[str], str]
) -> None:
    """Refuse a key that `owner` has only as a whole number. `place` says where a key stands."""
    for key, whole in misspelt(keys, known):
        raise SourceError(
            f"{place(key)}: {quoted(key)} is written as a float, so it would not match "
            f"{quoted(whole)} in {owner}. Write whole numbers: in pandas, save the "
            f"column after astype('Int64')."
        )
