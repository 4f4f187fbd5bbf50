"""A client's connections: one to each worker of each server that its addresses lead to."""

import asyncio
import itertools
import math
import threading
import time
from collections.abc import Container, Sequence
from typing import Any

from tonari._core.steps import Steps
from tonari._wire.addresses import Destination, Endpoint, Endpoints
from tonari._wire.channels import Channel
from tonari._wire.channels.grpc_channel import FORKS, GrpcChannel
from tonari._wire.channels.http_channel import HttpChannel
from tonari._wire.rpcs.lookups import GET_INFO
from tonari._wire.status import CallError
from tonari.errors import SettingsError, TonariError, UnavailableError
from tonari.tls import Tls, channel_credentials, check_token, client_context

# A call that has no connection yet waits this long for a look-up, and checks on it this often.
LOOK_UP_WAIT, LOOK_UP_PAUSE = 0.25, 0.002

SPREAD_EVERY, SPREAD_TIMEOUT = 30.0, 1.0
# After a failure, or a search that missed a worker: about as long as a replacement takes to start.
SPREAD_AGAIN = 2.0
# The kernel picks a connection's worker at random: this many tries each seldom miss one.
CONNECTIONS_PER_WORKER = 8


class ConnectionPool:
    """Follows names and spreads over workers, in the time of the calls that use it.

    A caller runs `tend` once it is `due`, picks from `in_use` (or, if that is empty, from what
    `open` returns), calls on it, and tells `doubt` of a server that was unavailable.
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
        self._bearer = None if token is None else f"Bearer {check_token(token)}"
        self._credentials = channel_credentials(tls)
        self._destinations = [Destination(it) for it in addresses]
        secure = {it.text: it.url.is_secure for it in self._destinations if it.url}
        if tls and (plain := [text for text, it in secure.items() if not it]):
            raise SettingsError(f"{plain[0]} would not use TLS. Write https://, or leave TLS out.")
        self._context = client_context(tls) if any(secure.values()) else None
        self._opened: set[Channel] = set()
        self._closed = False
        self._reset()
        FORKS.holders[id(self)] = self

    def _reset(self) -> None:
        # Opened at the first call, since an asyncio channel belongs to the loop that is running.
        self.in_use: list[Channel] = []
        self.spare: list[Channel] = []
        """Tried when those have failed, since a server that was down may be back."""
        self.turns, self.due = itertools.count(), math.inf
        # Kept open though they reach no known worker, so that they know which servers are down.
        self._standing: dict[Endpoint, Channel] = {}
        # In use since the last spread. A thread may be about to call on one, so it waits a turn.
        self._recent: set[Channel] = set()
        self._followed: list[Endpoints | None] = []
        self._lock = threading.Lock()
        self._next_spread, self._spread_again = 0.0, SPREAD_AGAIN
        # Stuck: a name that only a new channel looks up has failed, so a spread cannot be put off.
        self._spreading = self._stuck = False

    def open(self, deadline: float) -> Steps[list[Channel]]:
        """Opens the first connections, once the names are looked up."""
        self.check_open()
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
        self.check_open()
        raise self.none_reached(each[-1].unresolved())

    def tend(self, may_spread: bool, timeout: float) -> Steps[None]:
        """Takes at most a quarter of the `timeout` of the call that runs it."""
        self._follow()
        if may_spread or self._stuck:
            yield from self._spread(min(SPREAD_TIMEOUT, timeout / 4))

    def doubt(self, connection: Channel) -> None:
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
        for connection in list(self._opened):
            connection.interrupt()

    def forked(self) -> None:
        """In the child, whose first call opens connections of its own."""
        self._reset()
        self._opened = {it for it in self._opened if it.may_close_in_child()}

    def check_open(self) -> None:
        if self._closed:
            raise TonariError("This client is closed.")

    def _connect(self, endpoint: Endpoint) -> Channel:
        self.check_open()
        connection: Channel
        if endpoint.url:
            connection = HttpChannel(
                endpoint, self._bearer, self._context, self._awaits, self.doubt
            )
        else:
            connection = GrpcChannel(endpoint, self._bearer, self._credentials, self._awaits)
        self._opened.add(connection)
        return connection

    def _stand_by(self, endpoint: Endpoint) -> Channel:
        known = self._standing.get(endpoint)
        return known or self._standing.setdefault(endpoint, self._connect(endpoint))

    def _drop(self, connection: Channel) -> Steps[None]:
        self._opened.discard(connection)
        return connection.close()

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

    def _arrange(self, workers: list[Channel], slow: Container[str] = ()) -> None:
        """Puts to use those that the addresses still lead to. The caller holds the lock.

        A channel picks among the servers of an address that has no such worker, or is in `slow`.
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

    def _workers_of(self, endpoint: Endpoint, deadline: float) -> Steps[tuple[list[Channel], bool]]:
        """Also returns whether they are all that it has."""
        known = [it for it in self.in_use if it.endpoint == endpoint]
        if not endpoint.has_own_resolver:
            return (yield from self._find_workers(endpoint, known, deadline))
        # Only new channels look that name up again. The old ones stay if they fail.
        self._standing.pop(endpoint, None)
        found, all_found = yield from self._find_workers(endpoint, [], deadline)
        return found or known, all_found

    def _find_workers(
        self, endpoint: Endpoint, known: list[Channel], deadline: float
    ) -> Steps[tuple[list[Channel], bool]]:
        fresh = map(self._connect, itertools.repeat(endpoint))
        candidates = itertools.chain(known or [self._stand_by(endpoint)], fresh)
        reached: dict[int, Channel] = {}
        data = GET_INFO.request(index=self._index).SerializeToString()
        for tries, connection in enumerate(candidates, 1):
            try:
                reply = yield from connection.call(GET_INFO, data, deadline)
            except CallError as failure:
                if not reached and failure.code == "UNAVAILABLE":
                    self._standing[endpoint] = connection
                    return [], False
                # Those not yet asked may well be sound.
                return [*reached.values(), *known[tries - 1 :]], False
            self._standing.pop(endpoint, None)
            reached.setdefault(reply.worker, connection)
            if len(reached) >= reply.workers or tries >= CONNECTIONS_PER_WORKER * reply.workers:
                break
        return list(reached.values()), len(reached) >= reply.workers
