"""What a store of key sets and histories offers."""

import math
import secrets
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tonari._wire.rpcs.sets import SetChange, SetListing
from tonari.errors import UnknownSetError, quote
from tonari_index.sets.binding import Binding, Marked
from tonari_index.sets.histories.recorded import LongReadError as LongReadError
from tonari_index.sets.histories.recorded import Recorded

LOGGED_CHANGES = 20_000
"""A reader that is further behind than this many keys reads the whole set again."""
SMALL_SET = 256
"""A set of up to this many keys is always read whole, so it keeps no log."""
AT_ONCE = -math.inf
"""A limit on keys that allows only what the store can tell without waiting for anything."""
SWEPT_PER_CHANGE = 2
"""Each change also clears the expired keys out of this many other sets."""


class Revision(NamedTuple):
    """One state of one set."""

    stamp: str
    """It is new with each change. A count alone would repeat after a backup was restored."""
    changes: int
    """How many keys have joined or left the set since it was created or replaced."""


class Delta(NamedTuple):
    """What brings a reader's copy of a set up to date."""

    revision: Revision
    whole: bool
    """Whether `added` is the whole set, and not what joined it."""
    added: Sequence[str] = ()
    removed: Sequence[str] = ()
    expired: Sequence[str] = ()
    """Keys that this revision still holds, though their time is up."""


class SetStore(Marked, Protocol):
    """Each method raises `SetStoreError` if the store cannot be used. Threads may share one."""

    binding: Binding

    def check_durable(self) -> None:
        """Refuses a store that a crash would rob of acknowledged writes."""

    def change(self, change: SetChange) -> int:
        """Changes a set atomically and durably, and returns its new size."""

    def sizes(self, listing: SetListing) -> dict[str, int]: ...

    def keys(self, name: str) -> list[str]:
        """Gives a set's keys, oldest first. Those stored in format 1 may have no age, and lead."""

    def since(self, name: str, known: Revision | None, max_keys: float = math.inf) -> Delta:
        """Gives each key that really joined or left after `known`, as often as it did.

        Raises `LongReadError` instead of reading a whole set of more than `max_keys` keys, or
        of waiting where that is `AT_ONCE`.
        """

    # `HistoryStore` describes the rest.

    def record(self, events: Sequence[tuple[str, Sequence[str]]]) -> None: ...

    def recorded(self, user: str, may_wait: bool = True) -> Recorded: ...

    def forget(self, user: str) -> None: ...

    def forgotten(self, users: Sequence[str]) -> list[bool]: ...

    def marks(self, among: list[str] | None = None) -> dict[str, int]: ...

    def check_forgets(self) -> int: ...

    def refuse_lost_forgets(self, forgets: int, needed: int) -> None: ...

    def accept_losses(self) -> int: ...


def new_stamp() -> str:
    return secrets.token_hex(8)


def may_create(change: SetChange) -> bool:
    """Says whether a change may create its set. Removing under a misspelt name must fail."""
    return change.action != "delete" and bool(
        change.add or not (change.remove or change.keep_last is not None)
    )


def unknown_set(name: str) -> UnknownSetError:
    """Names no other set: there may be one for each user, and they are not this caller's."""
    return UnknownSetError(
        f"There is no key set {quote(name)}. Check the name, or create the set by adding to it."
    )
