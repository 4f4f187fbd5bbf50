"""A backend at the other end of gRPC: connections, deadlines and failover."""

import asyncio
import itertools
import json
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

import grpc

from tonari._core.steps import Steps
from tonari._wire.fields import ALL_FIELDS, newer_field
from tonari._wire.rpc import RPCS, C, R, Rpc
from tonari._wire.rpcs.lookups import GET_INFO
from tonari._wire.status import ALL_FIELDS_KNOWN, error_info, from_status
from tonari.errors import InvalidQueryError, SettingsError, TonariError, UnavailableError, quote
from tonari.tls import Tls, channel_credentials, check_token

DEFAULT_TIMEOUT = 30.0
# Long enough for a server to restart. A client that never got through gives up at once instead.
PATIENCE = 5.0
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.25

# A short-lived client is spared the search for a server's other workers.
CALLS_BEFORE_SPREADING = 4
SPREAD_EVERY, SPREAD_TIMEOUT = 30.0, 1.0
# After a failure, or a search that missed a worker: about as long as a replacement takes to start.
SPREAD_AGAIN = 2.0
# The kernel picks a connection's worker at random: this many tries each seldom miss one.
CONNECTIONS_PER_WORKER = 8
# One name may stand for several replicas, of which some are too old for a call.
TRIES_PER_CONNECTION = 4

_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
}
_OPTIONS = (
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.max_receive_message_length", 1 << 30),
    # Otherwise channels to one address share a connection, and so a worker.
    ("grpc.use_local_subchannel_pool", 1),
    # By default a server that comes back is noticed up to two minutes later.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, how long connecting may take before the next replica is tried.
    ("grpc.min_reconnect_backoff_ms", 3_000),
    ("grpc.dns_min_time_between_resolutions_ms", 2_000),
    # A host that vanishes resets no connection, so its calls would wait out their deadlines.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class _Connection:
    """A channel to one worker of one server."""

    def __init__(self, address: str, channel: Any) -> None:
        self.address, self.channel = address, channel
        # An entry for each call in flight: a list, because threads can change that atomically.
        self.calls: list[None] = []
        self.stubs = {
            rpc: channel.unary_unary(rpc.path, None, rpc.response.FromString, True)
            for rpc in RPCS.values()
        }


class Remote:
    """A `Backend` that sends each call to one of a server's replicas."""

    _grpc: Any
    _sleep: Any

    def __init__(
        self,
        address: str | Sequence[str],
        index: str | None,
        timeout: float,
        token: str | None,
        tls: Tls | bool | None,
        patience: float = PATIENCE,
    ) -> None:
        several = isinstance(address, Iterable) and not isinstance(address, str)
        self.addresses: list[Any] = list(address) if several else [address]
        if not self.addresses or not all(isinstance(it, str) and it for it in self.addresses):
            raise SettingsError(f'An address is like "127.0.0.1:50051", not {quote(address)}.')
        if not isinstance(index, str | None):
            raise SettingsError(f"index is the name of a server's index, not {quote(index)}.")
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
            raise SettingsError(f"timeout must be some seconds above 0, not {quote(timeout)}.")
        self.addresses = list(dict.fromkeys(self.addresses))
        self._index, self._timeout, self._patience = index or "", timeout, patience
        bearer = None if token is None else f"Bearer {check_token(token)}"
        self._metadata = bearer and (("authorization", bearer),)
        self._credentials = channel_credentials(tls)
        # Opened at the first call, since an asyncio channel belongs to the loop that is running.
        self._in_use: list[_Connection] = []
        self._opened: set[_Connection] = set()
        self._turns, self._lock = itertools.count(), threading.Lock()
        self._next_spread, self._spread_again = 0.0, SPREAD_AGAIN
        self._reached = self._closed = False

    def close(self) -> Steps[None]:
        self._closed = True
        for connection in list(self._opened):
            yield from self._drop(connection)

    def answer(self, rpc: Rpc[C, R], call: C, /, timeout: float | None = None) -> Steps[R]:
        timeout = self._timeout if timeout is None else timeout
        message = rpc.request(index=self._index)
        rpc.write_call(call, message)
        if rpc.writes and newer_field(message):
            message.index += ALL_FIELDS
        data, turn, start = message.SerializeToString(), next(self._turns), time.monotonic()
        if not self._in_use:
            with self._lock:
                self._in_use = self._in_use or [self._connect(it) for it in self.addresses]
        elif turn >= CALLS_BEFORE_SPREADING and start >= self._next_spread and self._reached:
            yield from self._spread(min(SPREAD_TIMEOUT, timeout / 4))
        pause, dropped = FIRST_PAUSE, False
        for attempt in itertools.count():
            connections = self._in_use
            connection = connections[(turn + attempt) % len(connections)]
            try:
                reply = yield from self._call(connection, rpc, data, start + timeout)
            except grpc.RpcError as failure:
                lacks_rpc = failure.code() is grpc.StatusCode.UNIMPLEMENTED
                if lacks_rpc and attempt + 1 < len(connections):
                    continue
                error = from_status(failure, connection.address, timeout)
                too_old = _too_old(failure, error, message, connection)
                cancelled = failure.code() is grpc.StatusCode.CANCELLED
            else:
                too_old = None if reply.all_fields_known else _ignored(message, connection)
                if not too_old:
                    self._reached = True
                    return rpc.read_reply(reply)
            if too_old:
                if attempt + 1 >= TRIES_PER_CONNECTION * len(connections):
                    raise too_old
                continue
            if cancelled and not dropped:
                # gRPC drops unread calls in a flood, and when a server stops. A second try tells.
                dropped = True
                yield self._sleep(FIRST_PAUSE)
                continue
            if not isinstance(error, UnavailableError):
                break
            self._next_spread = min(self._next_spread, time.monotonic() + self._spread_again)
            if (attempt + 1) % len(connections) == 0:
                patience = self._patience if self._reached else FIRST_PAUSE
                if time.monotonic() + LONGEST_PAUSE > start + timeout or (
                    pause > FIRST_PAUSE and time.monotonic() > start + patience
                ):
                    raise self._none_reached(error)
                yield self._sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
        raise error

    def _call(
        self, connection: _Connection, rpc: Rpc[C, R], data: bytes, deadline: float
    ) -> Steps[Any]:
        self._check_open()
        connection.calls.append(None)
        try:
            left = deadline - time.monotonic()
            return (yield connection.stubs[rpc](data, timeout=left, metadata=self._metadata))
        finally:
            connection.calls.pop()

    def _check_open(self) -> None:
        if self._closed:
            raise TonariError("This client is closed.")

    def _none_reached(self, last: UnavailableError) -> UnavailableError:
        if len(self.addresses) == 1:
            return last
        return UnavailableError(f"None of {', '.join(self.addresses)} answered. {last}")

    def _connect(self, address: str) -> _Connection:
        self._check_open()
        if self._credentials:
            channel = self._grpc.secure_channel(address, self._credentials, _OPTIONS)
        else:
            channel = self._grpc.insecure_channel(address, _OPTIONS)
        self._opened.add(connection := _Connection(address, channel))
        return connection

    def _drop(self, connection: _Connection) -> Steps[None]:
        self._opened.discard(connection)
        yield connection.channel.close()

    def _spread(self, seconds: float) -> Steps[None]:
        """Finds one connection to each worker of each server."""
        with self._lock:
            if time.monotonic() < self._next_spread:
                return
            self._next_spread = time.monotonic() + SPREAD_EVERY
        before, chosen, complete = self._in_use, [], True
        for address in self.addresses:
            known = [it for it in before if it.address == address]
            deadline = time.monotonic() + seconds / len(self.addresses)
            found, all_found = yield from self._find_workers(known, deadline)
            chosen += found
            complete &= all_found
        self._in_use = chosen
        # A thread may be about to call on one that was in use, so that one waits until next time.
        for connection in self._opened - {*chosen, *before}:
            if not connection.calls:
                yield from self._drop(connection)
        if complete:
            self._spread_again = SPREAD_AGAIN
        else:
            self._next_spread = time.monotonic() + self._spread_again
            self._spread_again = min(2 * self._spread_again, SPREAD_EVERY)

    def _find_workers(
        self, known: list[_Connection], deadline: float
    ) -> Steps[tuple[list[_Connection], bool]]:
        """Of one address. Also returns whether they are all that it has."""
        fresh = map(self._connect, itertools.repeat(known[0].address))
        reached: dict[int, _Connection] = {}
        data = GET_INFO.request(index=self._index).SerializeToString()
        for tries, connection in enumerate(itertools.chain(known, fresh), 1):
            try:
                reply = yield from self._call(connection, GET_INFO, data, deadline)
            except grpc.RpcError:
                # Those not yet asked may well be sound.
                return [*reached.values(), *known[tries - 1 :]], False
            reached.setdefault(reply.worker, connection)
            if len(reached) >= reply.workers or tries >= CONNECTIONS_PER_WORKER * reply.workers:
                break
        return list(reached.values()), len(reached) >= reply.workers


def _too_old(
    failure: Any, error: TonariError, request: Any, connection: _Connection
) -> TonariError | None:
    """The error to raise if the server does not know a field, and nor do its replicas."""
    if not (info := error_info(failure)):
        return None
    if ALL_FIELDS_KNOWN not in info.metadata:
        return _ignored(request, connection)
    return error if info.metadata[ALL_FIELDS_KNOWN] == "false" else None


def _ignored(request: Any, connection: _Connection) -> TonariError | None:
    """Of a call that the first release answered."""
    if not (field := newer_field(request)):
        return None
    return InvalidQueryError(
        f"The server at {connection.address} is an older release, which ignores {field}. "
        f"Upgrade the server, or leave that option out."
    )


class BlockingRemote(Remote):
    """Its steps are for `steps.run`."""

    _grpc, _sleep = grpc, staticmethod(time.sleep)


class AwaitingRemote(Remote):
    """Its steps are for `steps.run_async`."""

    _grpc, _sleep = grpc.aio, staticmethod(asyncio.sleep)
