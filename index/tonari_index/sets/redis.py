"""Key sets in Redis, which replicas on many machines may share."""

import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tonari._wire.rpcs.sets import SetChange, SetListing
from tonari.errors import NewerFormatError, SetStoreError, TonariError, UnknownSetError, quote
from tonari_index.sets.histories.redis import EVICTION, RedisHistories
from tonari_index.sets.redis_link import RedisLink
from tonari_index.sets.store import (
    AT_ONCE,
    LOGGED_CHANGES,
    SMALL_SET,
    SWEPT_PER_CHANGE,
    Delta,
    LongReadError,
    Revision,
    may_create,
    new_stamp,
    unknown_set,
)

FORMAT, EXPIRING = "1", "2"
"""The formats of a set: the second is for one with keys that expire."""
# A piece keeps Redis, and then the GIL, for a few milliseconds.
KEYS_PER_PIECE = 5_000
# A set that changes wholesale during this many readings in pieces is then read in one.
MAX_SCANS = 3
# The pieces of a replacement that was never finished are dropped after this long.
STAGED_SECONDS = 120
# Redis may hold any number of other programs' keys, so a search for ours ends after these.
MAX_PIECES_SEARCHED = 200

_SCRIPT = Path(__file__).with_name("redis.lua").read_text()


class _Read(NamedTuple):
    """The script's answer to a reader."""

    kind: str
    """What `found` is: entries of the "log", the "whole" set, or nothing of a "large" one."""
    revision: Revision
    size: int
    found: list[str]

    def events(self) -> list[tuple[str, bool]]:
        """Lists each key in the log's order, and whether it joined."""
        at = len(self.revision.stamp)
        return [(it[at + 1 :], it[at] == "+") for it in self.found]

    def delta(self) -> Delta:
        if self.kind == "whole":
            return Delta(self.revision, True, self.found)
        events = self.events()
        added = [key for key, joined in events if joined]
        return Delta(self.revision, False, added, [key for key, joined in events if not joined])


class RedisStore(RedisHistories):
    """A `SetStore` in Redis, for replicas on several machines."""

    is_remote = True

    def __init__(self, url: str, owner: str) -> None:
        self.url, self._link = url, RedisLink(url, _SCRIPT, "the key sets")
        self.prefix = f"tonari:{{{owner}}}"
        self._heads = f"{self.prefix}:sets"
        self.place, self.argument = self._link.place, self._link.argument
        super().__init__(url, self.prefix)

    def mark(self, new: str | None = None) -> str:
        if new is None:
            return self._link.ask("get", f"{self.prefix}:store") or ""
        self._link.ask("set", f"{self.prefix}:store", new)
        return new

    def check_durable(self) -> None:
        self._link.check_durable()

    def change(self, change: SetChange) -> int:
        self.binding.check_write()
        stamp = new_stamp()
        if change.action != "replace" or len(change.add) <= KEYS_PER_PIECE:
            return self._commit(change, stamp)
        try:
            staged = 0
            for at in range(0, len(change.add), KEYS_PER_PIECE):
                piece = _as_json(change.add[at : at + KEYS_PER_PIECE])
                stage = "stage", change.name, piece, STAGED_SECONDS, at
                staged += self._run(*stage, stamp=stamp)[1]
            return self._commit(change._replace(add=()), stamp, staged)
        except TonariError:
            with suppress(SetStoreError):
                self._link.ask("unlink", *self._staged(stamp))
            raise

    def has_sets(self) -> bool:
        """Says whether there is any set, and raises an error if the list of them is lost."""
        if self._link.ask("exists", self._heads):
            return True
        # Asked again, since the keys that were found may be those of a first set just made.
        if self._has_keys() and not self._link.ask("exists", self._heads):
            raise SetStoreError(
                f"The list of the sets in {self._link.place} was evicted, or deleted by "
                f"another program. Replace each set, and {EVICTION}."
            )
        return False

    def check_whole(self, name: str, head: str, size: int, expires: bool) -> None:
        """Compares a set's head with how many keys it was found to have, and whether any expire."""
        if (self._parse(head)[1], head.startswith(EXPIRING)) != (size, expires):
            raise self._lost(name)

    def sizes(self, listing: SetListing) -> dict[str, int]:
        self.binding.check_read()
        if not self.has_sets():
            return {}
        sizes: dict[str, int] = {}
        for piece in self._pieces("scan heads", starting(listing.prefix)):
            for name, head in zip(piece[::2], piece[1::2], strict=True):
                if len(sizes) == listing.limit:
                    return sizes
                with suppress(UnknownSetError):
                    # The script has emptied the head of a set whose size is out of date.
                    sizes[name] = self._parse(head)[1] if head else self._read(name, None, 0).size
        return sizes

    def keys(self, name: str) -> list[str]:
        keys, ages = self.since(name, None).added, dict[str, float]()
        for piece in self._pieces("scan ages", name):
            ages.update(zip(piece[::2], map(float, piece[1::2]), strict=True))
        return sorted(keys, key=lambda key: (ages.get(key, 0), key))

    def since(self, name: str, known: Revision | None, max_keys: float = math.inf) -> Delta:
        if max_keys == AT_ONCE:
            raise LongReadError
        self.binding.check_read()
        head = self._link.ask("hget", self._heads, name)
        # Only the script can tell by the store's clock whether a key has expired.
        if known and head and self._parse(head)[0] == known and head.startswith(FORMAT):
            return Delta(known, whole=False)
        for _ in range(MAX_SCANS):
            read = self._read(name, known, int(min(max_keys, KEYS_PER_PIECE)))
            if read.kind != "large":
                return read.delta()
            if read.size > max_keys:
                raise LongReadError
            if delta := self._scan(name, read.revision):
                return delta
        return self._read(name, known, sys.maxsize).delta()

    def _commit(self, change: SetChange, stamp: str, staged: int = 0) -> int:
        bounds = change.ttl or 0, -1 if change.keep_last is None else change.keep_last
        settings = int(may_create(change)), staged, *bounds, SWEPT_PER_CHANGE
        keys = _as_json(change.add), _as_json(change.remove)
        _, size, due = self._run(change.action, change.name, *settings, *keys, stamp=stamp)
        for name in due:
            with suppress(TonariError):
                self._read(name, None, 0)
        return int(size)

    def _read(self, name: str, known: Revision | None, max_keys: int) -> _Read:
        kind, stamp, changes, size, found = self._run("read", name, *(known or ("", 0)), max_keys)
        return _Read(kind, Revision(stamp, changes), size, _from_json(found))

    def _scan(self, name: str, start: Revision) -> Delta | None:
        """Reads a set in pieces, and corrects from the log the keys that changed meanwhile.

        `None` if the log does not reach back to `start`.
        """
        keys: set[str] = set()
        for piece in self._pieces("scan keys", name):
            keys.update(piece)
        read = self._read(name, start, 0)
        for key, joined in read.events():
            (keys.add if joined else keys.discard)(key)
        # A scan that spans a restart of Redis can miss keys.
        is_whole = read.kind == "log" and len(keys) == read.size
        return Delta(read.revision, True, list(keys)) if is_whole else None

    def _pieces(self, action: str, name: str) -> Iterator[list[str]]:
        cursor = None
        while cursor != "0":
            _, cursor, found = self._run(action, name, cursor or "0", KEYS_PER_PIECE)
            yield _from_json(found)

    def _has_keys(self) -> bool:
        pattern, cursor = starting(f"{self.prefix}:keys:"), 0
        for _ in range(MAX_PIECES_SEARCHED):
            cursor, found = self._link.ask("scan", cursor, pattern, KEYS_PER_PIECE)
            if found or not cursor:
                break
        return bool(found)

    def _parse(self, head: str) -> tuple[Revision, int]:
        if head.partition(" ")[0] not in (FORMAT, EXPIRING):
            raise self._newer()
        _, stamp, changes, size, *_ = head.split()
        return Revision(stamp, int(changes)), int(size)

    def _staged(self, stamp: str) -> list[str]:
        return [f"{self.prefix}:{it}:{stamp}" for it in ("staged", "staged-ages")]

    def _run(self, action: str, name: str, *arguments: str | float, stamp: str = "") -> Any:
        """Runs the script. `stamp` is that of the change being made, if any."""
        own = [f"{self.prefix}:{it}:{name}" for it in ("keys", "log", "ages", "expiries")]
        keys = [self._heads, f"{self.prefix}:due", *own, *self._staged(stamp)]
        keys += [f"{self.prefix}:dumps", f"{self.prefix}:store"]
        given = [action, name, stamp or new_stamp(), LOGGED_CHANGES, SMALL_SET, *arguments]
        writes = bool(stamp) and action != "stage"
        reply = self._link.run(keys, given, writes)
        if reply[0] == "unknown":
            raise unknown_set(name)
        if reply[0] == "moved":
            self.binding.refuse_mark(reply[1])
        if reply[0] == "newer":
            raise self._newer()
        if reply[0] == "lost":
            raise self._lost(name)
        if reply[0] == "interrupted":
            raise SetStoreError(
                f"{self._link.place} lost some new keys of the set {quote(name)} before all were "
                f"sent, so the set is unchanged. Try again, and {EVICTION}."
            )
        return reply

    def _lost(self, name: str) -> SetStoreError:
        return SetStoreError(
            f"Part of the set {quote(name)} in {self._link.place} was evicted, or changed by "
            f"another program. Replace the set, and {EVICTION}."
        )

    def _newer(self) -> NewerFormatError:
        return NewerFormatError(
            f"A later Tonari wrote the sets in {self._link.place}. Upgrade Tonari."
        )


def starting(prefix: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "*"


def _as_json(keys: Sequence[str]) -> str:
    return json.dumps(list(keys), ensure_ascii=False)


def _from_json(text: str) -> list[str]:
    # Lua cannot tell an empty list from an empty object.
    return json.loads(text) or []
