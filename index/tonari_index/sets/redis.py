"""Key sets in Redis, which replicas on many machines may share."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tonari._wire.rpcs.sets import SetChange
from tonari.errors import NewerFormatError, SetStoreError, SettingsError, quote
from tonari_index.sets.store import (
    LOGGED_CHANGES,
    Delta,
    Revision,
    may_create,
    new_stamp,
    unknown_set,
)

T = TypeVar("T")

FORMAT = "1"
# A query waits only briefly. A change or a whole set may be a million keys.
QUICK_SECONDS, PATIENT_SECONDS = 1.0, 10.0
# After a timeout, calls fail at once for this long, or each one in a queue would wait in turn.
REST_SECONDS = 1.0

_SCRIPT = Path(__file__).with_name("redis.lua").read_text()


class RedisStore:
    """A `SetStore` in Redis, for replicas on several machines."""

    def __init__(self, url: str, owner: str) -> None:
        self._place = _without_secrets(url)
        self._prefix = f"tonari:{{{owner}}}"
        self._heads = f"{self._prefix}:sets"
        self._quick = _client(url, QUICK_SECONDS)
        self._script = _client(url, PATIENT_SECONDS).register_script(_SCRIPT)
        self._resting_until = 0.0

    def change(self, change: SetChange) -> int:
        keys = (json.dumps(list(it), ensure_ascii=False) for it in (change.add, change.remove))
        settings = int(may_create(change)), new_stamp(), LOGGED_CHANGES
        size: int = self._run(change.action, change.name, *settings, *keys)[1]
        return size

    def sizes(self) -> dict[str, int]:
        heads = self._use(lambda: self._quick.hgetall(self._heads))
        return {name: self._parse(head)[1] for name, head in heads.items()}

    def since(self, name: str, known: Revision | None) -> Delta:
        head = self._use(lambda: self._quick.hget(self._heads, name))
        if known and head and self._parse(head)[0] == known:
            return Delta(known, whole=False)
        kind, stamp, changes, found = self._run("read", name, *(known or ("", 0)))
        if kind == "whole":
            return Delta(Revision(stamp, changes), True, found)
        at = len(stamp)
        added, removed = ([it[at + 1 :] for it in found if it[at] == sign] for sign in "+-")
        return Delta(Revision(stamp, changes), False, added, removed)

    def _parse(self, head: str) -> tuple[Revision, int]:
        if head.partition(" ")[0] != FORMAT:
            raise self._newer()
        _, stamp, changes, size = head.split()
        return Revision(stamp, int(changes)), int(size)

    def _run(self, action: str, name: str, *arguments: str | int) -> Any:
        keys = [self._heads, f"{self._prefix}:keys:{name}", f"{self._prefix}:log:{name}"]
        reply = self._use(lambda: self._script(keys, [action, name, *arguments]), action != "read")
        if reply[0] == "unknown":
            raise unknown_set(name, list(self.sizes()))
        if reply[0] == "newer":
            raise self._newer()
        if reply[0] == "lost":
            raise SetStoreError(
                f"The keys of the set {quote(name)} in {self._place} were evicted, or changed by "
                f"another program. Replace the set, and run Redis with maxmemory-policy noeviction."
            )
        return reply

    def _use(self, work: Callable[[], T], writes: bool = False) -> T:
        cause = "it does not answer."
        if time.monotonic() >= self._resting_until:
            try:
                return work()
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


def _client(url: str, timeout: float) -> Any:
    try:
        client = redis.Redis.from_url(
            url,
            decode_responses=True,
            socket_connect_timeout=QUICK_SECONDS,
            socket_timeout=timeout,
            # A change sent twice could undo one that came between. The pool reconnects by itself.
            retry=Retry(NoBackoff(), 0),
        )
        # Nothing connects yet, but an option that redis-py lacks shows now.
        client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError):
        raise _malformed() from None
    return client


def _malformed() -> SettingsError:
    return SettingsError(
        "--sets is not of the form redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE][?OPTIONS], with "
        "options that redis-py knows. Percent-encode any of / ? # @ in a password."
    )
