"""Key sets in Redis, which replicas on many machines may share."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tonari._wire.rpcs.sets import SetChange
from tonari.errors import NewerFormatError, SetStoreError, SettingsError, TonariError, quote
from tonari_index.sets.store import (
    LOGGED_CHANGES,
    Delta,
    LongReadError,
    Revision,
    may_create,
    new_stamp,
    unknown_set,
)

T = TypeVar("T")

FORMAT = "1"
# A query waits only briefly. A change may be a million keys.
QUICK_SECONDS, PATIENT_SECONDS = 1.0, 10.0
# After a timeout, calls fail at once for this long, or each one in a queue would wait in turn.
REST_SECONDS = 1.0
# A piece keeps Redis, and then the GIL, for a few milliseconds.
KEYS_PER_PIECE = 5_000
# A set that changes wholesale during this many readings in pieces is then read in one.
MOST_SCANS = 3
# The pieces of a replacement that was never finished are dropped after this long.
STAGED_SECONDS = 120
# Further callers wait for one of them.
MOST_CONNECTIONS = 64
# Redis may hold any number of other programs' keys, so a search for ours ends after these.
MOST_PIECES_SEARCHED = 200

_SCRIPT = Path(__file__).with_name("redis.lua").read_text()
_EVICTION = "run Redis with maxmemory-policy noeviction"


class _Clients(NamedTuple):
    """One process's ways to Redis."""

    process: int
    quick: Any
    script: Any


class _Read(NamedTuple):
    """The script's answer to a reader."""

    kind: str
    """What `found` is: entries of the "log", the "whole" set, or nothing of a "large" one."""
    revision: Revision
    size: int
    found: list[str]

    def events(self) -> list[tuple[str, bool]]:
        """Each key in the log's order, and whether it joined."""
        at = len(self.revision.stamp)
        return [(it[at + 1 :], it[at] == "+") for it in self.found]

    def delta(self) -> Delta:
        if self.kind == "whole":
            return Delta(self.revision, True, self.found)
        events = self.events()
        added = [key for key, joined in events if joined]
        return Delta(self.revision, False, added, [key for key, joined in events if not joined])


class RedisStore:
    """A `SetStore` in Redis, for replicas on several machines."""

    def __init__(self, url: str, owner: str) -> None:
        self._url, self._place = url, _without_secrets(url)
        self._prefix = f"tonari:{{{owner}}}"
        self._heads = f"{self._prefix}:sets"
        self._clients = _clients(url)
        self._resting_until = 0.0

    def change(self, change: SetChange) -> int:
        stamp = new_stamp()
        if change.action != "replace" or len(change.add) <= KEYS_PER_PIECE:
            return self._commit(change, stamp)
        try:
            staged = 0
            for at in range(0, len(change.add), KEYS_PER_PIECE):
                piece = _as_json(change.add[at : at + KEYS_PER_PIECE])
                staged += self._run("stage", change.name, piece, STAGED_SECONDS, stamp=stamp)[1]
            return self._commit(change._replace(add=()), stamp, staged)
        except TonariError:
            with suppress(SetStoreError):
                self._use(lambda it: it.quick.unlink(self._staged(stamp)))
            raise

    def sizes(self) -> dict[str, int]:
        if not self._use(lambda it: it.quick.exists(self._heads)):
            # Asked again, since the keys that were found may be those of a first set just made.
            if self._has_keys() and not self._use(lambda it: it.quick.exists(self._heads)):
                raise SetStoreError(
                    f"The list of the sets in {self._place} was evicted, or deleted by another "
                    f"program. Replace each set, and {_EVICTION}."
                )
            return {}
        pieces = self._pieces("scan heads", "")
        heads = (head for it in pieces for head in zip(it[::2], it[1::2], strict=True))
        return {name: self._parse(head)[1] for name, head in heads}

    def since(self, name: str, known: Revision | None, most: float = math.inf) -> Delta:
        head = self._use(lambda it: it.quick.hget(self._heads, name))
        if known and head and self._parse(head)[0] == known:
            return Delta(known, whole=False)
        for _ in range(MOST_SCANS):
            read = self._read(name, known, int(min(most, KEYS_PER_PIECE)))
            if read.kind != "large":
                return read.delta()
            if read.size > most:
                raise LongReadError
            if delta := self._scan(name, read.revision):
                return delta
        return self._read(name, known, sys.maxsize).delta()

    def _commit(self, change: SetChange, stamp: str, staged: int = 0) -> int:
        settings = int(may_create(change)), stamp, LOGGED_CHANGES, staged
        keys = _as_json(change.add), _as_json(change.remove)
        size: int = self._run(change.action, change.name, *settings, *keys, stamp=stamp)[1]
        return size

    def _read(self, name: str, known: Revision | None, most: int) -> _Read:
        kind, stamp, changes, size, found = self._run("read", name, *(known or ("", 0)), most)
        return _Read(kind, Revision(stamp, changes), size, _from_json(found))

    def _scan(self, name: str, start: Revision) -> Delta | None:
        """A scan is right about each key that did not change meanwhile, and the log has the rest.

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
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", self._prefix) + ":keys:*"

        def search(clients: _Clients) -> bool:
            cursor = 0
            for _ in range(MOST_PIECES_SEARCHED):
                cursor, found = clients.quick.scan(cursor, pattern, KEYS_PER_PIECE)
                if found or not cursor:
                    break
            return bool(found)

        return self._use(search)

    def _parse(self, head: str) -> tuple[Revision, int]:
        if head.partition(" ")[0] != FORMAT:
            raise self._newer()
        _, stamp, changes, size = head.split()
        return Revision(stamp, int(changes)), int(size)

    def _staged(self, stamp: str) -> str:
        return f"{self._prefix}:staged:{stamp}"

    def _run(self, action: str, name: str, *arguments: str | int, stamp: str = "") -> Any:
        """`stamp` is that of the change being made, if any."""
        own = f"{self._prefix}:keys:{name}", f"{self._prefix}:log:{name}"
        keys = [self._heads, *own, self._staged(stamp)]
        writes = bool(stamp) and action != "stage"
        reply = self._use(lambda it: it.script(keys, [action, name, *arguments]), writes)
        if reply[0] == "unknown":
            raise unknown_set(name)
        if reply[0] == "newer":
            raise self._newer()
        if reply[0] == "lost":
            raise SetStoreError(
                f"Part of the set {quote(name)} in {self._place} was evicted, or changed by "
                f"another program. Replace the set, and {_EVICTION}."
            )
        if reply[0] == "interrupted":
            raise SetStoreError(
                f"{self._place} lost some new keys of the set {quote(name)} before all were sent, "
                f"so the set is unchanged. Try again, and {_EVICTION}."
            )
        return reply

    def _use(self, work: Callable[[_Clients], T], writes: bool = False) -> T:
        if self._clients.process != os.getpid():
            # A pool's locks may have been held at the fork, and not every redis-py renews them.
            self._clients = _clients(self._url)
        cause = "it does not answer."
        if time.monotonic() >= self._resting_until:
            try:
                return work(self._clients)
            except redis.TimeoutError:
                self._resting_until = time.monotonic() + REST_SECONDS
                cause += " The change may yet be made, and is safe to repeat." * writes
            except redis.AuthenticationError:
                cause = "it refused the user name or password in --sets."
            except redis.RedisError as error:
                cause = f"{str(error).rstrip('.')}. Check Redis, and --sets."
        raise SetStoreError(f"Cannot use the key sets in {self._place}: {cause}")

    def _newer(self) -> NewerFormatError:
        return NewerFormatError(f"A later Tonari wrote the sets in {self._place}. Upgrade Tonari.")


def _as_json(keys: Sequence[str]) -> str:
    return json.dumps(list(keys), ensure_ascii=False)


def _from_json(text: str) -> list[str]:
    # Lua cannot tell an empty list from an empty object.
    return json.loads(text) or []


def _without_secrets(url: str) -> str:
    """Also checks the form: in a malformed URL, part of a password can pass for the host."""
    try:
        parts = urlsplit(url)
        whole = url.count("@") == parts.netloc.count("@") and re.fullmatch(r"/?\d*", parts.path)
        if whole and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    raise _malformed()


def _clients(url: str) -> _Clients:
    script = _client(url, PATIENT_SECONDS).register_script(_SCRIPT)
    return _Clients(os.getpid(), _client(url, QUICK_SECONDS), script)


def _client(url: str, timeout: float) -> Any:
    try:
        pool = redis.BlockingConnectionPool.from_url(
            url,
            max_connections=MOST_CONNECTIONS,
            # Each call that holds a connection has its own timeout.
            timeout=None,
            decode_responses=True,
            socket_connect_timeout=QUICK_SECONDS,
            socket_timeout=timeout,
            # A change sent twice could undo one that came between. The pool reconnects by itself.
            retry=Retry(NoBackoff(), 0),
        )
        # Nothing connects yet, but an option that redis-py lacks shows now.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError):
        raise _malformed() from None
    return redis.Redis(connection_pool=pool)


def _malformed() -> SettingsError:
    return SettingsError(
        "--sets is not of the form redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE][?OPTIONS], with "
        "options that redis-py knows. Percent-encode any of / ? # @ in a password."
    )
