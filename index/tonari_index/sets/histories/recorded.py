"""Recorded events and forgotten users: what every store does with them, and their stored form.

A stored history is its number of keys (uint32), their times (float64), and then the keys in UTF-8,
with the byte 0xFF before, between and after them. Numbers are little-endian.
"""

import struct
import time
from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from hashlib import blake2s
from typing import NamedTuple

from tonari.errors import SetStoreError
from tonari_index.sets.binding import TRUSTED_SECONDS, Binding
from tonari_index.sets.identity import read_forgets, shut_out_earlier_releases, write_forgets

MAX_RECORDED = 1_000
"""A user's recorded history keeps this many of the latest keys."""
# For more users than this, it is quicker to read every mark than to ask about each.
MAX_ASKED_ABOUT = 1_000

KEY_END = b"\xff"
_COUNT, _TIME = struct.Struct("<I"), struct.Struct("<d")
_NO_EVENTS = _COUNT.pack(0) + KEY_END


class LongReadError(Exception):
    """A read would take longer than the reader has just now. No caller ever sees this."""


class Recorded(NamedTuple):
    """What a store holds of one user."""

    keys: list[str]
    """Distinct keys, oldest first. One that is recorded again moves to the end."""
    times: Sequence[float]
    """Seconds since the epoch, which never fall."""
    is_forgotten: bool
    """Whether the user's built history and stored vector are to be hidden."""


class HistoryStore(ABC):
    """The histories in a store, filed under the digests of the users' names.

    A store counts its forgets, and so does the directory. If the store has the fewer, it has lost
    some, and is refused, since a forgotten user would be back.
    """

    binding: Binding
    place: str
    _noted_forgets, _seen_forgets, _is_checked_until = 0, 0, 0.0
    _has_written = False

    def record(self, events: Sequence[tuple[str, Sequence[str]]]) -> None:
        """Adds keys to users' histories, in one durable step. A user may come more than once."""
        self._check_write(is_shut=self._has_written)
        by_user: dict[str, list[str]] = {}
        for user, keys in events:
            by_user.setdefault(user, []).extend(keys)
        if added := {digest_of(user): _latest(keys) for user, keys in by_user.items() if keys}:
            self._extend(added)

    def recorded(self, user: str, may_wait: bool = True) -> Recorded:
        """Without `may_wait`, raises `LongReadError` instead of waiting for anything."""
        self._check_read(may_wait)
        needed = self._seen_forgets
        history, is_forgotten, forgets = self._history(digest_of(user), may_wait)
        if forgets != needed:
            self.refuse_lost_forgets(forgets, needed)
        return decoded(history, is_forgotten) if history else Recorded([], (), is_forgotten)

    def forget(self, user: str) -> None:
        """Erases a user's events, and marks the user for good. Later events begin a new history."""
        self._check_write(is_shut=False)
        # Otherwise later forgets would make up the count of lost ones.
        self.check_forgets()
        forgets = self._forget(digest_of(user))
        self._seen_forgets = max(self._seen_forgets, forgets)
        if forgets > read_forgets(self.binding.directory):
            write_forgets(self.binding.directory, forgets)

    def forgotten(self, users: Sequence[str]) -> list[bool]:
        """Says of each user whether they have ever been forgotten."""
        if not self.check_forgets():
            return [False] * len(users)
        marked = self.marks([*map(digest_of, users)] if len(users) <= MAX_ASKED_ABOUT else None)
        # Redis may have lost some while they were being read.
        self.check_forgets()
        return [digest_of(it) in marked for it in users]

    def check_forgets(self) -> int:
        """Refuses a store that has lost forgets, and says how many it has."""
        self._is_checked_until = 0.0
        self._check_read(may_wait=True)
        needed = self._seen_forgets
        self.refuse_lost_forgets(forgets := self._history("", may_wait=True)[2], needed)
        return forgets

    def refuse_lost_forgets(self, forgets: int, needed: int) -> None:
        """Compares the store's count with one that it was known to have before that was read."""
        if forgets < needed:
            self._is_checked_until = 0.0
            raise SetStoreError(
                f"{self.place} has lost {needed - forgets:,} of the {needed:,} requests to forget "
                f"a user of {self.binding.directory.name}, so a forgotten user could be shown. "
                f"Put that store back, or run `{self.binding.command('recover')}`, restart the "
                f"servers and forget those users again."
            )
        self._seen_forgets = max(self._seen_forgets, forgets)

    def accept_losses(self) -> int:
        """Goes on with what the store has now, and says how many forgets are known to be lost."""
        self._mend()
        forgets = self._history("", may_wait=True)[2]
        if (noted := read_forgets(self.binding.directory)) != forgets:
            write_forgets(self.binding.directory, forgets)
        return max(noted - forgets, 0)

    @abstractmethod
    def check_durable(self) -> None:
        """Refuses a store that a crash would rob of acknowledged writes."""

    @abstractmethod
    def marks(self, among: list[str] | None = None) -> dict[str, int]:
        """Says how often each forgotten user has been forgotten, by digest."""

    @abstractmethod
    def _extend(self, added: dict[str, list[bytes]]) -> None:
        """Adds distinct keys to the history under each digest."""

    @abstractmethod
    def _history(self, digest: str, may_wait: bool) -> tuple[bytes | None, bool, int]:
        """Gives the stored history, whether its user is marked, and the count of all forgets."""

    @abstractmethod
    def _forget(self, digest: str) -> int:
        """Returns the new count of all forgets."""

    def _mend(self) -> None:  # noqa: B027
        """Makes usable what is left, in a store that can lose a part."""

    def _check_write(self, is_shut: bool) -> None:
        self.binding.check_write()
        self.check_durable()
        if not is_shut:
            shut_out_earlier_releases(self.binding.directory)
            self._has_written = True

    def _check_read(self, may_wait: bool) -> None:
        if time.monotonic() < self._is_checked_until:
            return
        binding = self.binding
        if binding.is_beside and binding.directory.is_remote:
            # An index in a bucket may have no store, and then nothing was ever recorded.
            binding.check()
        elif not binding.check_read(may_wait):
            raise LongReadError
        noted = read_forgets(binding.directory)
        # The count starts again after a recovery, and in a directory that was made anew.
        is_reset = binding.is_beside or noted < self._noted_forgets
        self._seen_forgets = noted if is_reset else max(noted, self._seen_forgets)
        self._noted_forgets, self._is_checked_until = noted, time.monotonic() + TRUSTED_SECONDS


def digest_of(user: str) -> str:
    return blake2s(user.encode(), digest_size=16).hexdigest()


def extended(history: bytes | None, keys: list[bytes], now: float) -> bytes:
    """Puts distinct keys at the end of a stored history. redis.lua does the same in Redis."""
    history = history or _NO_EVENTS
    times, text = _parts(history)
    if times:
        now = max(now, _TIME.unpack_from(times, len(times) - _TIME.size)[0])
    for key in keys:
        if (at := text.find(KEY_END + key + KEY_END)) >= 0:
            place = _TIME.size * text.count(KEY_END, 0, at)
            times = times[:place] + times[place + _TIME.size :]
            text = text[:at] + text[at + len(key) + 1 :]
    count = len(times) // _TIME.size + len(keys)
    if (excess := count - MAX_RECORDED) > 0:
        count, times = MAX_RECORDED, times[_TIME.size * excess :]
        text = KEY_END + text.split(KEY_END, excess + 1)[-1]
    new_times = _TIME.pack(now) * len(keys)
    return b"".join([_COUNT.pack(count), times, new_times, text, KEY_END.join(keys), KEY_END])


def decoded(history: bytes, is_forgotten: bool) -> Recorded:
    times, text = _parts(history)
    if 0 in (text := text[1:-1]):
        keys = [it.decode() for it in text.split(KEY_END)]
    else:
        # One decoding of all the keys takes a third of the time.
        keys = text.replace(KEY_END, b"\0").decode().split("\0")
    return Recorded(keys, array("d", times), is_forgotten)


def unpadded(history: bytes) -> bytes:
    return history[: history.rfind(KEY_END) + 1]


def _parts(history: bytes) -> tuple[bytes, bytes]:
    """Gives the times, and the keys without any zeros that follow them."""
    end = _COUNT.size + _TIME.size * _COUNT.unpack_from(history)[0]
    return history[_COUNT.size : end], history[end : history.rfind(KEY_END) + 1]


def _latest(keys: list[str]) -> list[bytes]:
    if len(keys) > 1:
        keys = [*dict.fromkeys(reversed(keys))][MAX_RECORDED - 1 :: -1]
    return [it.encode() for it in keys]
