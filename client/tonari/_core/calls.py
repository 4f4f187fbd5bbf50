"""The few calls that every method is built from. An index answers them; the wire carries them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.request import Request
from tonari._core.values import Floats, Term, as_keys, as_name
from tonari.errors import InvalidQueryError, TonariError, quote, quote_some
from tonari.result import Result

Answer: TypeAlias = Result | TonariError

LONGEST_SET_NAME = 200


class LookUp(NamedTuple):
    keys: Sequence[str]
    keys_only: bool = False
    version: str = ""


class Found(NamedTuple):
    """`rows` has an entry for each key asked, -1 if unknown; the rest, for each known key."""

    rows: NDArray[np.integer[Any]]
    keys: list[str]
    unit: Floats
    norms: NDArray[np.float64]
    version: str

    def unknown(self, asked: Sequence[str]) -> list[str]:
        return [asked[at] for at in np.flatnonzero(self.rows < 0).tolist()]

    def vectors(self, norm: bool) -> Floats:
        return self.unit.copy() if norm else (self.unit * self.norms[:, None]).astype(np.float32)


class Average(NamedTuple):
    lists: Sequence[Sequence[str]]
    original_lengths: bool = False
    version: str = ""


class Means(NamedTuple):
    vectors: Floats
    counts: NDArray[np.int32]
    version: str


class Score(NamedTuple):
    term: Term
    keys: Sequence[str] | None
    version: str = ""


class Scored(NamedTuple):
    scores: Floats
    rows: NDArray[np.int64] | None = None
    """From a shard that was asked for every row: which source rows it holds."""


class FindCloser(NamedTuple):
    term: Term
    than: str | float
    count_only: bool
    version: str = ""


class Closer(NamedTuple):
    total: int
    keys: list[str]


class ListKeys(NamedTuple):
    start: int
    limit: int
    version: str = ""


class Listed(NamedTuple):
    keys: list[str]
    version: str


class SetChange(NamedTuple):
    name: str
    action: str
    """"update", "replace" (with `add`) or "delete"."""
    add: Sequence[str] = ()
    remove: Sequence[str] = ()


def check_set_change(name: object, action: str, add: object = (), remove: object = ()) -> SetChange:
    change = SetChange(
        as_name(name, "A set"), action, as_keys(add, "add"), as_keys(remove, "remove")
    )
    if len(change.name) > LONGEST_SET_NAME or not change.name.isprintable():
        raise InvalidQueryError(
            f"A set's name is at most {LONGEST_SET_NAME} printable characters, not {quote(name)}."
        )
    if (change.remove and action != "update") or (change.add and action == "delete"):
        raise InvalidQueryError(f"The keys given mean nothing when the action is {action}.")
    if change.remove and (both := set(change.add).intersection(change.remove)):
        raise InvalidQueryError(f"Both add and remove hold {quote_some(sorted(both))}.")
    return change


class Backend(Protocol):
    """Each method returns what its comment names or, if the backend awaits, an awaitable of it."""

    def search(self, request: Request, /) -> Any: ...  # Result
    def search_batch(self, requests: Sequence[Request], /) -> Any: ...  # list[Answer]
    def info(self, nothing: None = None, /) -> Any: ...  # IndexInfo
    def look_up(self, call: LookUp, /) -> Any: ...  # Found
    def average(self, call: Average, /) -> Any: ...  # Means
    def score(self, call: Score, /) -> Any: ...  # Scored
    def find_closer(self, call: FindCloser, /) -> Any: ...  # Closer
    def list_keys(self, call: ListKeys, /) -> Any: ...  # Listed
    def change_set(self, change: SetChange, /) -> Any: ...  # int, the set's size
    def list_sets(self, nothing: None = None, /) -> Any: ...  # dict[str, int]
