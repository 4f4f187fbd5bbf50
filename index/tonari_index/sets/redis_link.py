"""Connections to Redis, with their timeouts, and its errors in Tonari's words."""

import os
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tonari.errors import SetStoreError, SettingsError

T = TypeVar("T")

# A query waits only briefly. A change may be a million keys.
QUICK_SECONDS, PATIENT_SECONDS = 1.0, 10.0
# After a timeout, calls fail at once for this long, or each one in a queue would wait in turn.
REST_SECONDS = 1.0
# Further callers wait for one of them.
MAX_CONNECTIONS = 64

# A process's indexes and shards share their connections, since each is an open file.
_pools: WeakValueDictionary[tuple[int, str, float, bool], Any] = WeakValueDictionary()


class Clients(NamedTuple):
    """One process's ways to Redis."""

    process: int
    quick: Any
    script: Any


class RedisLink:
    """The way to one Redis, for one script. Threads may share it, and so may a forked child."""

    def __init__(self, url: str, script: str, holds: str, is_text: bool = True) -> None:
        self._settings, self._holds = (url, script, is_text), holds
        self.place = _without_secrets(url)
        self._clients = _clients(*self._settings)
        self._resting_until = 0.0

    def use(self, work: Callable[[Clients], T], writes: bool = False) -> T:
        if self._clients.process != os.getpid():
            # A pool's locks may have been held at the fork, and not every redis-py renews them.
            self._clients = _clients(*self._settings)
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
        raise SetStoreError(f"Cannot use {self._holds} in {self.place}: {cause}")


def _without_secrets(url: str) -> str:
    """Gives the URL for messages. A malformed one is refused, as its password may seem a host."""
    try:
        parts = urlsplit(url)
        whole = url.count("@") == parts.netloc.count("@") and re.fullmatch(r"/?\d*", parts.path)
        if whole and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    raise _malformed()


def _clients(url: str, source: str, is_text: bool) -> Clients:
    script = _client(url, PATIENT_SECONDS, is_text).register_script(source)
    return Clients(os.getpid(), _client(url, QUICK_SECONDS, is_text), script)


def _client(url: str, timeout: float, is_text: bool) -> Any:
    key = os.getpid(), url, timeout, is_text
    pool = _pools[key] = _pools.get(key) or _new_pool(url, timeout, is_text)
    return redis.Redis(connection_pool=pool)


def _new_pool(url: str, timeout: float, is_text: bool) -> Any:
    try:
        pool = redis.BlockingConnectionPool.from_url(
            url,
            max_connections=MAX_CONNECTIONS,
            # Each call that holds a connection has its own timeout.
            timeout=None,
            decode_responses=is_text,
            socket_connect_timeout=QUICK_SECONDS,
            socket_timeout=timeout,
            # A change sent twice could undo one that came between. The pool reconnects by itself.
            retry=Retry(NoBackoff(), 0),
        )
        # Nothing connects yet, but an option that redis-py lacks shows now.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError):
        raise _malformed() from None
    return pool


def _malformed() -> SettingsError:
    return SettingsError(
        "--sets is not of the form redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE][?OPTIONS], with "
        "options that redis-py knows. Percent-encode any of / ? # @ in a password."
    )
