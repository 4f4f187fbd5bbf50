"""A client's connections: one to each worker of each server that its addresses lead to."""

import asyncio
import itertools
import json
import math
import threading
import time
from collections.abc import Container, Sequence
from typing import Any

import grpc

from tonari._core.steps import Steps
from tonari._wire.addresses import Destination, Endpoint, Endpoints
from tonari._wire.forks import ForkGuard
from tonari._wire.rpc import RPCS, C, R, Rpc
from tonari._wire.rpcs.lookups import GET_INFO
from tonari.errors import TonariError, UnavailableError
from tonari.tls import Tls, channel_credentials, check_token

# A call that has no connection yet waits this long for a look-up, and checks on it this often.
LOOK_UP_WAIT, LOOK_UP_PAUSE = 0.25, 0.002

SPREAD_EVERY, SPREAD_TIMEOUT = 30.0, 1.0
# After a failure, or a search that missed a worker: about as long as a replacement takes to start.
SPREAD_AGAIN = 2.0
# The kernel picks a connection's worker at random: this many tries each seldom miss one.
CONNECTIONS_PER_WORKER = 8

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


class Connection:
    """A channel to one worker of one server."""

    def __init__(self, endpoint: Endpoint, channel: Any) -> None:
        self.endpoint = endpoint
        # An entry for each call in flight: a list, because threads can change that atomically.
        self.calls: list[None] = []
        self.use(channel)

    def use(self, channel: Any) -> None:
        self.channel = channel
        self.stubs = {
            rpc: channel.unary_unary(rpc.path, None, rpc.response.FromString, True)
            for rpc in RPCS.values()
        }


class ConnectionPool:
    """Follows names and spreads over workers, in the time of the calls that use it.

    A caller runs `tend` once it is `due`, picks from `in_use` (or, if that is empty, from what
    `open` returns), sends with `call`, and tells `doubt` of a server that was unavailable.
    """

    def __init__(
        self,
        addresses: Sequence[str],
        index: str,
        token: str | None,
        tls: Tls | bool | None,
        awaits: bool,
    ) -> None:
        self.sleep: Any = asyncio.sleep if awaits else time.sleep
        self._index, self._awaits = index, awaits
        bearer = None if token is None else f"Bearer {check_token(token)}"
        self._metadata = bearer and (("authorization", bearer),)
        self._credentials = channel_credentials(tls)
        self._destinations = [Destination(it) for it in addresses]
        self._opened: set[Connection] = set()
        self._closed = False
        self._reset()
        _FORKS.holders[id(self)] = self

    def _reset(self) -> None:
        # Opened at the first call, since an asyncio channel belongs to the loop that is running.
        self.in_use: list[Connection] = []
        self.spare: list[Connection] = []
        """Tried when those have failed, since a server that was down may be back."""
        self.turns, self.due = itertools.count(), math.inf
        # Kept open though they reach no known worker, so that gRPC knows which servers are down.
        self._standing: dict[Endpoint, Connection] = {}
        # In use since the last spread. A thread may be about to call on one, so it waits a turn.
        self._recent: set[Connection] = set()
        self._followed: list[Endpoints | None] = []
        self._lock = threading.Lock()
        self._next_spread, self._spread_again = 0.0, SPREAD_AGAIN
        # Stuck: a name that only a new channel looks up has failed, so a spread cannot be put off.
        self._spreading = self._stuck = False

    def open(self, deadline: float) -> Steps[list[Connection]]:
        """Opens the first connections, once the names are looked up."""
        self._check_open()
        _FORKS.check(self._awaits)
        each, soon = self._destinations, time.monotonic() + LOOK_UP_WAIT
        first = not any(it.failure for it in each)
        with self._lock:
            for destination in each:
                destination.refresh(urgent=not destination.endpoints)
        while any(it.is_pending for it in each) and (now := time.monotonic()) < deadline:
            # Longer only until the resolver first answers, and if there is nowhere else to go.
            if now > soon and (not first or any(it.endpoints for it in each)):
                break
            yield self.sleep(LOOK_UP_PAUSE)
        self._follow()
        if connections := self.in_use:
            return connections
        self._check_open()
        raise self.none_reached(each[-1].unresolved())

    def tend(self, may_spread: bool, timeout: float) -> Steps[None]:
        """Takes at most a quarter of the `timeout` of the call that runs it."""
        self._follow()
        if may_spread or self._stuck:
            yield from self._spread(min(SPREAD_TIMEOUT, timeout / 4))

    def call(
        self, connection: Connection, rpc: Rpc[C, R], data: bytes, deadline: float
    ) -> Steps[Any]:
        while True:
            if self._closed:
                self._check_open()
            uses = _FORKS.enter(self._awaits, thread := threading.get_ident())
            connection.calls.append(None)
            try:
                stubs, left = connection.stubs, deadline - time.monotonic()
                return (yield stubs[rpc](data, timeout=left, metadata=self._metadata))
            except (grpc.RpcError, ValueError):
                # Unless a fork or `close` closed the channel, during the call or just before it.
                if stubs is connection.stubs and not self._closed:
                    raise
            finally:
                connection.calls.pop()
                uses.remove(thread)

    def doubt(self, connection: Connection) -> None:
        """After a failure there, its name and its workers are soon looked for again."""
        self._stuck |= connection.endpoint.has_own_resolver
        # A lost worker is news, however long another server has been sought in vain.
        if self._standing.get(connection.endpoint) is not connection:
            self._spread_again = SPREAD_AGAIN
        self._spread_within(SPREAD_AGAIN if self._stuck else self._spread_again)
        for destination in self._destinations:
            if destination.text == connection.endpoint.address:
                destination.doubt()
        self._follow()

    def expects_more(self) -> bool:
        """Whether a name has no connection only because its first look-up is slow."""
        return any(
            not (known or it.failure)
            for it, known in zip(self._destinations, self._followed, strict=False)
        )

    def none_reached(self, last: UnavailableError) -> UnavailableError:
        if len(self._destinations) == 1:
            return last
        addresses = ", ".join(it.text for it in self._destinations)
        return UnavailableError(f"None of {addresses} answered. {last}")

    def close(self) -> Steps[None]:
        self._closed = True
        for connection in list(self._opened):
            yield from self._drop(connection)
        # grpc.aio's thread, which a fork cannot carry, ends only once its channels are freed.
        self._reset()

    def interrupt(self) -> None:
        """Before a fork: gets other threads out of gRPC. `call` then sends their calls again."""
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

    def _check_open(self) -> None:
        if self._closed:
            raise TonariError("This client is closed.")

    def _connect(self, endpoint: Endpoint) -> Connection:
        self._check_open()
        uses = _FORKS.enter(self._awaits, thread := threading.get_ident())
        try:
            self._opened.add(connection := Connection(endpoint, self._channel(endpoint)))
            _FORKS.connections.add(connection)
        finally:
            uses.remove(thread)
        return connection

    def _channel(self, endpoint: Endpoint) -> Any:
        module: Any = grpc.aio if self._awaits else grpc
        options = _OPTIONS + endpoint.options
        if self._credentials:
            return module.secure_channel(endpoint.target, self._credentials, options)
        return module.insecure_channel(endpoint.target, options)

    def _stand_by(self, endpoint: Endpoint) -> Connection:
        known = self._standing.get(endpoint)
        return known or self._standing.setdefault(endpoint, self._connect(endpoint))

    def _drop(self, connection: Connection) -> Steps[None]:
        self._opened.discard(connection)
        uses = _FORKS.enter(self._awaits, thread := threading.get_ident())
        try:
            yield connection.channel.close()
        finally:
            uses.remove(thread)

    def _follow(self) -> None:
        """Starts the look-ups that are due, and takes in those that have ended."""
        with self._lock:
            for destination in self._destinations:
                destination.refresh()
            soon = time.monotonic() + LOOK_UP_PAUSE
            look_up = min(soon if it.is_pending else it.due for it in self._destinations)
            if self._followed != [it.endpoints for it in self._destinations]:
                self._arrange(self.in_use)
                self._next_spread, self._spread_again = 0.0, SPREAD_AGAIN
            self.due = min(look_up, self._next_spread)

    def _arrange(self, workers: list[Connection], slow: Container[str] = ()) -> None:
        """Puts to use those that the addresses still lead to. The caller holds the lock.

        gRPC picks among the servers of an address that has no such worker, or is in `slow`.
        """
        followed = [it.endpoints for it in self._destinations]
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
        self._recent.update(self.in_use, self.spare)
        self.in_use, self.spare, self._followed = in_use, spare, followed

    def _spread_within(self, seconds: float) -> None:
        with self._lock:
            self._next_spread = min(self._next_spread, time.monotonic() + seconds)
            self.due = min(self.due, self._next_spread)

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
                kept = {*self.in_use, *self._recent, *self._standing.values()}
                unused, self._recent, self._stuck = self._opened - kept, set(), False
            for connection in unused:
                if not connection.calls:
                    yield from self._drop(connection)
        finally:
            self._spreading = False
        if complete:
            self._spread_again = SPREAD_AGAIN
        else:
            self._spread_within(self._spread_again)
            self._spread_again = min(2 * self._spread_again, SPREAD_EVERY)

    def _workers_of(
        self, endpoint: Endpoint, deadline: float
    ) -> Steps[tuple[list[Connection], bool]]:
        """Also returns whether they are all that it has."""
        known = [it for it in self.in_use if it.endpoint == endpoint]
        if not endpoint.has_own_resolver:
            return (yield from self._find_workers(endpoint, known, deadline))
        # Only new channels look that name up again. The old ones stay if they fail.
        self._standing.pop(endpoint, None)
        found, all_found = yield from self._find_workers(endpoint, [], deadline)
        return found or known, all_found

    def _find_workers(
        self, endpoint: Endpoint, known: list[Connection], deadline: float
    ) -> Steps[tuple[list[Connection], bool]]:
        fresh = map(self._connect, itertools.repeat(endpoint))
        candidates = itertools.chain(known or [self._stand_by(endpoint)], fresh)
        reached: dict[int, Connection] = {}
        data = GET_INFO.request(index=self._index).SerializeToString()
        for tries, connection in enumerate(candidates, 1):
            try:
                reply = yield from self.call(connection, GET_INFO, data, deadline)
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
