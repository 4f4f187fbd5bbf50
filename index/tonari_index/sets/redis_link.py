"""Connections to Redis, with their timeouts, and its errors in Tonari's words."""

import math
import os
import re
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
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
# An old primary may not know that it has been replaced.
CONNECTION_SECONDS = 10.0
ROLE_SECONDS = 0.5

# A process's indexes and shards share their connections, since each is an open file.
_pools: WeakValueDictionary[tuple[int, str, float, bool], Any] = WeakValueDictionary()


class RedisLink:
    """The way to one Redis, for one script. Threads may share it, and so may a forked child."""

    def __init__(self, url: str, script: str, holds: str, is_text: bool = True) -> None:
        self._source, self._holds, self._is_text = script, holds, is_text
        self.place, self._resting_until = _without_secrets(url), 0.0
        self._url, self._is_accepted = _without_durable(url)
        # A message may show no password, and an option can be one.
        self.argument = shlex.quote(url) if self._url == self.place else '"$TONARI_SETS"'
        self._look_at = time.monotonic() + ROLE_SECONDS
        self._connect()

    def ask(self, command: str, *arguments: Any) -> Any:
        """Sends one quick command, named as redis-py's method is."""
        return self._use(lambda: getattr(self._quick, command)(*arguments))

    def run(self, keys: list[str], arguments: Sequence[Any], writes: bool) -> Any:
        """Runs the script."""
        return self._use(lambda: self._script(keys, arguments), writes)

    def together(self, *commands: tuple[Any, ...]) -> Any:
        """Sends several quick commands as one transaction, and gives their replies."""

        def send() -> Any:
            pipeline = self._quick.pipeline()
            for command in commands:
                pipeline.execute_command(*command)
            return pipeline.execute()

        return self._use(send)

    def leave_replica(self) -> None:
        """Now and then looks for a failover, of which one who only reads is not told."""

        def look() -> None:
            self._look_at = time.monotonic() + ROLE_SECONDS
            try:
                if self._quick.execute_command("ROLE")[0] not in ("master", b"master"):
                    self._renew_connections()
            except redis.ResponseError:
                self._look_at = math.inf

        if time.monotonic() >= self._look_at:
            self._use(look)

    def check_durable(self) -> None:
        """Refuses a Redis that has only snapshots, from which it would return without a word."""
        if self._is_accepted or (is_durable := self._use(self._is_durable)):
            # Once only, since a new primary has no replica for a while after a failover.
            self._is_accepted = True
            return
        found = "has neither" if is_durable is False else "will not say, by INFO, whether it has"
        raise SetStoreError(
            f"{self.place} {found} an append-only file {'nor' if is_durable is False else 'or'} a "
            f"replica, so a restart could lose writes and undo deletions. Run it with "
            f"`appendonly yes`, or accept that by ending its URL in ?durable=no."
        )

    def _is_durable(self) -> bool | None:
        # A managed Redis forbids CONFIG, but seldom INFO.
        with suppress(redis.ResponseError):
            info = self._quick.info()
            is_replicated = info.get("connected_slaves") or info.get("role") == "slave"
            return bool(info.get("aof_enabled") or is_replicated)
        with suppress(redis.ResponseError):
            if self._quick.config_get("appendonly").get("appendonly") == "yes":
                return True
        return None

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
                return self._on_primary(work)
            except redis.TimeoutError:
                self._resting_until = time.monotonic() + REST_SECONDS
                cause += " The change may yet be made, and is safe to repeat." * writes
            except redis.AuthenticationError:
                cause = "it refused the user name or password in --sets."
            except redis.RedisError as error:
                cause = f"{str(error).rstrip('.')}. Check Redis, and --sets."
        raise SetStoreError(f"Cannot use {self._holds} in {self.place}: {cause}")

    def _on_primary(self, work: Callable[[], Any]) -> Any:
        """After a failover the address leads to the new primary, but open connections do not."""
        try:
            return work()
        except redis.ResponseError as error:
            # Redis 6 wraps a script's error in one of its own.
            if not isinstance(error, redis.ReadOnlyError) and "READONLY" not in str(error):
                raise
        self._renew_connections()
        # A replica refuses a script's first write, so nothing is done twice.
        return work()

    def _renew_connections(self) -> None:
        for (_, url, *_), pool in list(_pools.items()):
            if url == self._url:
                pool.renewed_at = time.monotonic()


class _RenewingPool(redis.BlockingConnectionPool):
    """Opens a connection anew once it is old, or dates from before a failover."""

    renewed_at = 0.0

    def get_connection(self, *given: Any, **named: Any) -> Any:
        connection = super().get_connection(*given, **named)  # type: ignore[no-untyped-call]
        now = time.monotonic()
        opened_at = vars(connection).setdefault("opened_at", now)
        if opened_at < max(self.renewed_at, now - CONNECTION_SECONDS):
            # It connects again as it sends.
            connection.disconnect()
            connection.opened_at = now
        return connection


def _without_durable(url: str) -> tuple[str, bool]:
    """Takes out Tonari's own option, and says whether it lets Redis forget writes."""
    start, _, query = url.partition("?")
    options = [it for it in query.split("&") if it]
    own = {it for it in options if it.partition("=")[0] == "durable"}
    if own - {"durable=no", "durable=yes"}:
        raise SettingsError("In --sets, the option durable takes only no or yes.")
    rest = "&".join(it for it in options if it not in own)
    return f"{start}?{rest}" if rest else start, own == {"durable=no"}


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
        pool = _RenewingPool.from_url(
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
