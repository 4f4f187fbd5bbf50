"""A backend at the other end of gRPC: connections, deadlines and failover."""

import asyncio
import itertools
import json
import threading
import time
from collections.abc import Container, Iterable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import grpc

from tonari._core.steps import Steps
from tonari._wire.addresses import Destination, Endpoint, Endpoints
from tonari._wire.fields import ALL_FIELDS, newer_field
from tonari._wire.forks import ForkGuard
from tonari._wire.rpc import RPCS, C, R, Rpc
from tonari._wire.rpcs.lookups import GET_INFO
from tonari._wire.status import from_status, ignored_error, too_old_error
from tonari.errors import SettingsError, TonariError, UnavailableError, quote
from tonari.tls import Tls, channel_credentials, check_token

DEFAULT_TIMEOUT = 30.0
# Long enough for a server to restart. A client that never got through gives up at once instead.
PATIENCE = 5.0
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.25
# A call that has no connection yet waits this long for a look-up, and checks on it this often.
LOOK_UP_WAIT, LOOK_UP_PAUSE = 0.25, 0.002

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

# Earlier releases leave a child the poller of a parent that used grpc.aio, and its calls time out.
_FORKS = ForkGuard(outlives_poller=[*map(int, grpc.__version__.split(".")[:2])] >= [1, 80])


class _Connection:
    """A channel to one worker of one server."""

    def __init__(self, endpoint: Endpoint, channel: Any) -> None:
        self.endpoint, self.address = endpoint, endpoint.address
        # An entry for each call in flight: a list, because threads can change that atomically.
        self.calls: list[None] = []
        self.use(channel)

    def use(self, channel: Any) -> None:
        self.channel = channel
        self.stubs = {
            rpc: channel.unary_unary(rpc.path, None, rpc.response.FromString, True)
            for rpc in RPCS.values()
        }


class Remote:
    """A `Backend` that sends each call to one of a server's replicas."""

    _grpc: Any
    _sleep: Any
    _awaits: bool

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
        if isinstance(tls, Tls):
            # Whoever unpickles this may be in another folder.
            tls = Tls(*(it and Path(it).absolute() for it in astuple(tls)))
        self._settings = self.addresses, index, timeout, token, tls, patience
        self._addresses = [Destination(it) for it in self.addresses]
        self._opened: set[_Connection] = set()
        self._reached = self._closed = False
        self._reset()
        _FORKS.holders[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._settings

    def _reset(self) -> None:
        # Opened at the first call, since an asyncio channel belongs to the loop that is running.
        self._in_use: list[_Connection] = []
        # Tried when those have failed, since a server that was down may be back.
        self._spare: list[_Connection] = []
        self._standing: dict[Endpoint, _Connection] = {}
        self._recent: set[_Connection] = set()
        self._followed: list[Endpoints | None] = []
        self._turns, self._lock = itertools.count(), threading.Lock()
        self._next_follow, self._next_spread, self._spread_again = 0.0, 0.0, SPREAD_AGAIN
        self._spreading = self._stuck = False

    def interrupt(self) -> None:
        """Before a fork: gets other threads out of gRPC. `_call` then sends their calls again."""
        for connection in list(self._opened):
            if connection.calls and not self._awaits:
                busy = connection.channel
                connection.use(self._channel(connection.endpoint))
                busy.close()

    def forked(self) -> None:
        """In the child, whose first call opens connections of its own."""
        self._reset()
        if _FORKS.refusal(self._awaits):
            self._opened = set()

    def close(self) -> Steps[None]:
        self._closed = True
        for connection in list(self._opened):
            yield from self._drop(connection)
        # grpc.aio's thread, which a fork cannot carry, ends only once its channels are freed.
        self._reset()

    def answer(self, rpc: Rpc[C, R], call: C, /, timeout: float | None = None) -> Steps[R]:
        timeout = self._timeout if timeout is None else timeout
        message = rpc.request(index=self._index)
        rpc.write_call(call, message)
        if rpc.writes and newer_field(message):
            message.index += ALL_FIELDS
        data, turn, start = message.SerializeToString(), next(self._turns), time.monotonic()
        if self._in_use:
            if start >= self._next_follow:
                self._follow()
            if start >= self._next_spread and (
                (turn >= CALLS_BEFORE_SPREADING and self._reached) or self._stuck
            ):
                yield from self._spread(min(SPREAD_TIMEOUT, timeout / 4))
        pause, dropped = FIRST_PAUSE, False
        for attempt in itertools.count():
            connections = self._in_use or (yield from self._start(start + timeout))
            choices = len(connections) + len(spare := self._spare)
            if (tried := attempt % choices) < len(connections):
                connection = connections[(turn + tried) % len(connections)]
            else:
                connection = spare[tried - len(connections)]
            try:
                reply = yield from self._call(connection, rpc, data, start + timeout)
            except grpc.RpcError as failure:
                lacks_rpc = failure.code() is grpc.StatusCode.UNIMPLEMENTED
                if lacks_rpc and attempt + 1 < choices:
                    continue
                error = from_status(failure, connection.address, timeout)
                too_old = too_old_error(failure, error, message, connection.address)
                cancelled = failure.code() is grpc.StatusCode.CANCELLED
            else:
                known = reply.all_fields_known
                too_old = None if known else ignored_error(message, connection.address)
                if not too_old:
                    self._reached = True
                    return rpc.read_reply(reply)
            if too_old:
                if attempt + 1 >= TRIES_PER_CONNECTION * choices:
                    raise too_old
                continue
            if cancelled and not dropped:
                # gRPC drops unread calls in a flood, and when a server stops. A second try tells.
                dropped = True
                yield self._sleep(FIRST_PAUSE)
                continue
            if not isinstance(error, UnavailableError):
                break
            self._doubt(connection.endpoint)
            if tried + 1 == choices:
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
        while True:
            if self._closed:
                self._check_open()
            uses = _FORKS.enter(self._awaits)
            connection.calls.append(None)
            try:
                stubs, left = connection.stubs, deadline - time.monotonic()
                return (yield stubs[rpc](data, timeout=left, metadata=self._metadata))
            except (grpc.RpcError, ValueError):
                # Unless a fork closed the channel, during the call or just before it.
                if stubs is connection.stubs:
                    raise
            finally:
                connection.calls.pop()
                uses.pop()

    def _check_open(self) -> None:
        if self._closed:
            raise TonariError("This client is closed.")

    def _none_reached(self, last: UnavailableError) -> UnavailableError:
        if len(self.addresses) == 1:
            return last
        return UnavailableError(f"None of {', '.join(self.addresses)} answered. {last}")

    def _connect(self, endpoint: Endpoint) -> _Connection:
        self._check_open()
        uses = _FORKS.enter(self._awaits)
        try:
            self._opened.add(connection := _Connection(endpoint, self._channel(endpoint)))
            _FORKS.connections.add(connection)
        finally:
            uses.pop()
        return connection

    def _channel(self, endpoint: Endpoint) -> Any:
        options = _OPTIONS + endpoint.options
        if self._credentials:
            return self._grpc.secure_channel(endpoint.target, self._credentials, options)
        return self._grpc.insecure_channel(endpoint.target, options)

    def _stand_by(self, endpoint: Endpoint) -> _Connection:
        """A connection that is kept, so that gRPC goes on trying it and knows if it is down."""
        known = self._standing.get(endpoint)
        return known or self._standing.setdefault(endpoint, self._connect(endpoint))

    def _drop(self, connection: _Connection) -> Steps[None]:
        self._opened.discard(connection)
        uses = _FORKS.enter(self._awaits)
        try:
            yield connection.channel.close()
        finally:
            uses.pop()

    def _start(self, deadline: float) -> Steps[list[_Connection]]:
        """Opens the first connections, once the names are looked up."""
        self._check_open()
        _FORKS.check(self._awaits)
        addresses, soon = self._addresses, time.monotonic() + LOOK_UP_WAIT
        first = not any(it.failure for it in addresses)
        with self._lock:
            for address in addresses:
                address.refresh(urgent=not address.endpoints)
        while any(it.is_pending for it in addresses) and (now := time.monotonic()) < deadline:
            # Longer only until the resolver first answers, and if there is nowhere else to go.
            if now > soon and (not first or any(it.endpoints for it in addresses)):
                break
            yield self._sleep(LOOK_UP_PAUSE)
        self._follow()
        if connections := self._in_use:
            return connections
        self._check_open()
        raise self._none_reached(addresses[-1].unresolved())

    def _follow(self) -> None:
        """Starts the look-ups that are due, and takes in those that have ended."""
        with self._lock:
            for address in self._addresses:
                address.refresh()
            soon = time.monotonic() + LOOK_UP_PAUSE
            self._next_follow = min(soon if it.is_pending else it.due for it in self._addresses)
            if self._followed != [it.endpoints for it in self._addresses]:
                self._arrange(self._in_use)
                self._next_spread, self._spread_again = 0.0, SPREAD_AGAIN

    def _arrange(self, workers: list[_Connection], slow: Container[str] = ()) -> None:
        """Puts to use those that the addresses still lead to. The caller holds the lock.

        gRPC picks among the servers of an address that has no such worker, or is in `slow`.
        """
        followed = [it.endpoints for it in self._addresses]
        in_use, spare, wanted = [], [], set()
        for each, whichever in filter(None, followed):
            wanted |= {*each, whichever}
            in_use += (own := [it for it in workers if it.endpoint in each])
            if not own or (len(each) > 1 and whichever.address in slow):
                in_use.append(self._stand_by(whichever))
            elif len(each) > 1:
                spare.append(self._stand_by(whichever))
        for endpoint in self._standing.keys() - wanted:
            self._standing.pop(endpoint, None)
        self._recent.update(self._in_use, self._spare)
        self._in_use, self._spare, self._followed = in_use, spare, followed

    def _doubt(self, endpoint: Endpoint) -> None:
        """After a failure there, its name and its workers are soon looked for again."""
        self._stuck |= endpoint.has_own_resolver
        again = SPREAD_AGAIN if self._stuck else self._spread_again
        self._next_spread = min(self._next_spread, time.monotonic() + again)
        self._addresses[self.addresses.index(endpoint.address)].doubt()
        self._follow()

    def _spread(self, seconds: float) -> Steps[None]:
        """Finds one connection to each worker of each server."""
        with self._lock:
            if self._spreading or time.monotonic() < self._next_spread:
                return
            self._next_spread, self._spreading = time.monotonic() + SPREAD_EVERY, True
        try:
            endpoints = [one for it in filter(None, self._followed) for one in it.each]
            chosen, slow, complete, end = [], set(), True, time.monotonic() + seconds
            for done, endpoint in enumerate(endpoints):
                share = (end - time.monotonic()) / (len(endpoints) - done)
                deadline = time.monotonic() + share
                found, all_found = yield from self._workers_of(endpoint, deadline)
                chosen += found
                complete &= all_found
                if not found and time.monotonic() >= deadline:
                    slow.add(endpoint.address)
            with self._lock:
                self._arrange(chosen, slow)
                # A thread may be about to call on one that was in use, so that waits a turn.
                kept = {*self._in_use, *self._recent, *self._standing.values()}
                unused, self._recent, self._stuck = self._opened - kept, set(), False
            for connection in unused:
                if not connection.calls:
                    yield from self._drop(connection)
        finally:
            self._spreading = False
        if complete:
            self._spread_again = SPREAD_AGAIN
        else:
            self._next_spread = min(self._next_spread, time.monotonic() + self._spread_again)
            self._spread_again = min(2 * self._spread_again, SPREAD_EVERY)

    def _workers_of(
        self, endpoint: Endpoint, deadline: float
    ) -> Steps[tuple[list[_Connection], bool]]:
        """Also returns whether they are all that it has."""
        known = [it for it in self._in_use if it.endpoint == endpoint]
        if not endpoint.has_own_resolver:
            return (yield from self._find_workers(endpoint, known, deadline))
        # Only new channels look that name up again. The old ones stay if they fail.
        self._standing.pop(endpoint, None)
        found, all_found = yield from self._find_workers(endpoint, [], deadline)
        return found or known, all_found

    def _find_workers(
        self, endpoint: Endpoint, known: list[_Connection], deadline: float
    ) -> Steps[tuple[list[_Connection], bool]]:
        fresh = map(self._connect, itertools.repeat(endpoint))
        candidates = itertools.chain(known or [self._stand_by(endpoint)], fresh)
        reached: dict[int, _Connection] = {}
        data = GET_INFO.request(index=self._index).SerializeToString()
        for tries, connection in enumerate(candidates, 1):
            try:
                reply = yield from self._call(connection, GET_INFO, data, deadline)
            except grpc.RpcError as failure:
                if not reached and failure.code() is grpc.StatusCode.UNAVAILABLE:
                    self._standing[endpoint] = connection
                    return [], False
                # Those not yet asked may well be sound.
                return [*reached.values(), *known[tries - 1 :]], False
            self._standing.pop(endpoint, None)
            reached.setdefault(reply.worker, connection)
            if len(reached) >= reply.workers or tries >= CONNECTIONS_PER_WORKER * reply.workers:
                break
        return list(reached.values()), len(reached) >= reply.workers


class BlockingRemote(Remote):
    """Its steps are for `steps.run`."""

    _grpc, _sleep, _awaits = grpc, staticmethod(time.sleep), False


class AwaitingRemote(Remote):
    """Its steps are for `steps.run_async`."""

    _grpc, _sleep, _awaits = grpc.aio, staticmethod(asyncio.sleep), True
