"""Keys that all miss the index are spelt otherwise than its own, and so would exclude nothing."""

from collections.abc import Iterable
from itertools import islice

from tonari._core.steps import Steps
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.lookups import GET_VECTORS, LIST_KEYS, LookUp, RowRange
from tonari.errors import quote

# The first few nearly always settle it.
FIRST_ASKED, LATER_ASKED = 16, 2_000


def if_none_is_known(backend: Backend, keys: Iterable[str], whose: str) -> Steps[str | None]:
    """A warning, unless there is no key or the index has one of them."""
    left = iter(keys)
    some = first = list(islice(left, FIRST_ASKED))
    while some:
        if (yield from backend.answer(GET_VECTORS, LookUp(some, True))).keys:
            return None
        some = list(islice(left, LATER_ASKED))
    if not first or not (own := (yield from backend.answer(LIST_KEYS, RowRange(0, 1))).keys):
        return None
    return (
        f"No key {whose} is in the index, so they match nothing. One is {quote(first[0])}, and "
        f"one of the index's is {quote(own[0])}."
    )
