"""What a store of key sets offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tonari.calls import SetChange
from tonari.errors import UnknownSetError, quote, quote_some

LOGGED_CHANGES = 20_000
"""A reader that is further behind than this many keys reads the whole set again."""


class Revision(NamedTuple):
    epoch: str
    """New each time that the set is created or replaced."""
    changes: int
    """How many keys have joined or left it since."""


class Delta(NamedTuple):
    revision: Revision
    whole: bool
    """Whether `added` is the whole set, and not what joined it."""
    added: Sequence[str] = ()
    removed: Sequence[str] = ()


class SetStore(Protocol):
    """Each method raises `SetStoreError` if the store cannot be used. Threads may share one."""

    def change(self, change: SetChange) -> int:
        """Atomic, and durable on return. Returns the set's new size."""

    def sizes(self) -> dict[str, int]: ...

    def since(self, name: str, known: Revision | None) -> Delta:
        """Each key that really joined or left after `known`, as often as it did."""


def can_catch_up(known: Revision | None, latest: Revision) -> bool:
    if known is None or known.epoch != latest.epoch:
        return False
    return 0 <= latest.changes - known.changes <= LOGGED_CHANGES


def unknown_set(name: str, existing: Sequence[str]) -> UnknownSetError:
    others = f"The sets are {quote_some(sorted(existing), 10)}." if existing else "There are none."
    return UnknownSetError(f"There is no key set {quote(name)}. {others}")
