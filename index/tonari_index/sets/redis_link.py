"""Connections to Redis, with their timeouts, and its errors in Tonari's words."""

import os
import re
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tonari.errors import SetStoreError, SettingsError

# A query waits only briefly. A change may be a million keys.
QUICK_SECONDS, PATIENT_SECONDS = 1.0, 10.0
# After a timeout, calls fail at once for this long, or each one in a queue would wait in turn.
REST_SECONDS = 1.0
# Further callers wait for one of them.
MAX_CONNECTIONS = 64

# A process's indexes and shards share their connections, since each is an open file.
_pools: WeakValueDictionary[tuple[int, str, float, bool], Any] = WeakValueDictionary()


class RedisLink:
    """The way to one Redis, for one script. Threads may share it, and so may a forked child."""

    def __init__(self, url: str, script: str, holds: str, is_text: bool = True) -> None:
        self._url, self._source, self._holds, self._is_text = url, script, holds, is_text
        self.place, self._resting_until = _without_secrets(url), 0.0
        self._connect()

    def ask(self, command: str, *arguments: Any) -> Any:
        """Sends one quick command, named as redis-py's method is."""
        return self._use(lambda: getattr(self._quick, command)(*arguments))

    def run(self, keys: list[str], arguments: Sequence[Any], writes: bool) -> Any:
        """Runs the script."""
        return self._use(lambda: self._script(keys, arguments), writes)

    def _connect(self) -> None:
        self._quick = _client(self._url, QUICK_SECONDS, self._is_text)
        patient = _client(self._url, PATIENT_SECONDS, self._is_text)
        self._script, self._process = patient.register_script(self._source), os.getpid()

    def _use(self, work: Callable[[], Any], writes: bool = False) -> Any:
        if self._process != os.getpid():
            # A pool's locks may have been held at the fork, and not every redis-py renews them.
            self._connect()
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
