"""A client's connections: one to each worker of each server that its addresses lead to."""

import asyncio
import itertools
import math
import threading
import time
from collections.abc import Container, Iterable, Sequence
from typing import Any

from tonari._core.steps import Steps
from tonari._wire.addresses import Destination, Endpoint, parse_url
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

    A caller runs `maintain` once it is `due`, picks from `in_use` (or, if that is empty, from what
    `open` returns), calls on it, and tells `note_failure` of a server that was unavailable.
    """

    def __init__(
        self,
        addresses: Sequence[str],
        get_info: bytes,
        token: str | None,
        tls: Tls | bool | None,
        awaits: bool,
    ) -> None:
        self.sleep: Any = asyncio.sleep if awaits else time.sleep
        self._get_info, self._awaits = get_info, awaits
        self._bearer = None if token is None else f"Bearer {check_token(token)}"
        self._credentials = channel_credentials(tls)
        self._destinations = [Destination(it) for it in addresses]
        secure = {it.address: it.url.is_secure for it in self._destinations if it.url}
        if tls and (plain := [address for address, it in secure.items() if not it]):
            raise SettingsError(f"{plain[0]} would not use TLS. Write https://, or leave TLS out.")
        self._context = client_context(tls) if any(secure.values()) else None
        self._opened: set[Channel] = set()
        self._closed = False
        self._reset()
        FORKS.pools[id(self)] = self

    def _reset(self) -> None:
        # Opened at the first call, since an asyncio channel belongs to the loop that is running.
        self.in_use: list[Channel] = []
        self.spare: list[Channel] = []
        """These are tried when the others have failed, since a server that was down may be back."""
        self.turns, self.due = itertools.count(), math.inf
        # Kept open though they reach no known worker, so that they know which servers are down.
        self._standby: dict[Endpoint, Channel] = {}
        self._followed: list[Endpoint | None] = []
        self._lock, self._spreading = threading.Lock(), False
        self._next_spread, self._spread_again = 0.0, SPREAD_AGAIN

    def open(self, deadline: float) -> Steps[list[Channel]]:
        """Opens the first connections, once the names are looked up."""
        self.check_open()
        each, soon = self._destinations, time.monotonic() + LOOK_UP_WAIT
        first = not any(it.failure for it in each)
        with self._lock:
            for destination in each:
                destination.refresh(urgent=not destination.endpoint)
        while any(it.is_pending for it in each) and (now := time.monotonic()) < deadline:
            # Longer only until the resolver first answers, and if there is nowhere else to go.
            if now > soon and (not first or any(it.endpoint for it in each)):
                break
            yield self.sleep(LOOK_UP_PAUSE)
        self._follow_names()
        if connections := self.in_use:
            return connections
        self.check_open()
        raise self.none_reached(
            f"Cannot reach a Tonari server at {each[-1].address}, since its name did not resolve "
            f"({each[-1].failure or 'the resolver has not answered'}). Check the name."
        )

    def maintain(self, may_spread: bool, timeout: float) -> Steps[None]:
        """Does what is due, in at most a quarter of the `timeout` of the call that runs it."""
        self._follow_names()
        with self._lock:
            if not may_spread or self._spreading or time.monotonic() < self._next_spread:
                return
            self._next_spread, self._spreading = time.monotonic() + SPREAD_EVERY, True
        try:
            found_all = yield from self._spread(min(SPREAD_TIMEOUT, timeout / 4))
        finally:
            self._spreading = False
        if found_all:
            self._spread_again = SPREAD_AGAIN
        else:
            self._spread_soon()
            self._spread_again = min(2 * self._spread_again, SPREAD_EVERY)

    def note_failure(self, connection: Channel) -> None:
        """Has its name and its workers looked for again soon."""
        # A lost worker is news, however long another server has been sought in vain.
        if self._standby.get(connection.endpoint) is not connection:
            self._spread_again = SPREAD_AGAIN
        for destination in self._destinations:
            if destination.address == connection.endpoint.address:
                destination.note_failure()
        self._spread_soon()

    def expects_more(self) -> bool:
        """Tells whether a name has no connection only because its first look-up is slow."""
        each = zip(self._destinations, self._followed, strict=False)
        return any(not (endpoint or it.failure) for it, endpoint in each)

    def none_reached(self, last_failure: str) -> UnavailableError:
        addresses = [it.address for it in self._destinations]
        preface = f"None of {', '.join(addresses)} answered. " if len(addresses) > 1 else ""
        return UnavailableError(preface + last_failure)

    def close(self) -> Steps[None]:
        self._closed = True
        yield from self._drop(list(self._opened))
        # grpc.aio's thread, which a fork cannot carry, ends only once its channels are freed.
        self._reset()

    def forked(self) -> None:
        """Runs in the child, whose first call opens connections of its own."""
        self._reset()
        self._opened = {it for it in self._opened if it.may_close_in_child()}

    def check_open(self) -> None:
        if self._closed:
            raise TonariError("This client is closed.")

    def _connect(self, endpoint: Endpoint) -> Channel:
        self.check_open()
        connection: Channel
        if parse_url(endpoint.address):
            lost = self.note_failure
            connection = HttpChannel(endpoint, self._bearer, self._context, self._awaits, lost)
        else:
            connection = GrpcChannel(endpoint, self._bearer, self._credentials, self._awaits)
        self._opened.add(connection)
        return connection

    def _stand_by(self, endpoint: Endpoint) -> Channel:
        known = self._standby.get(endpoint)
        return known or self._standby.setdefault(endpoint, self._connect(endpoint))

    def _drop(self, connections: Iterable[Channel]) -> Steps[None]:
        for connection in connections:
            self._opened.discard(connection)
            yield from connection.close()

    def _spread_soon(self) -> None:
        self._next_spread = min(self._next_spread, time.monotonic() + self._spread_again)
        self._follow_names()

    def _follow_names(self) -> None:
        """Starts the look-ups that are due, and takes in those that have ended."""
        with self._lock:
            for destination in self._destinations:
                destination.refresh()
            soon = time.monotonic() + LOOK_UP_PAUSE
            look_up = min(soon if it.is_pending else it.due for it in self._destinations)
            if self._followed != [it.endpoint for it in self._destinations]:
                self._arrange(self.in_use)
                self._next_spread, self._spread_again = 0.0, SPREAD_AGAIN
            self.due = min(look_up, self._next_spread)

    def _arrange(self, workers: list[Channel], slow: Container[str] = ()) -> None:
        """Puts to use those workers that the addresses still lead to. The caller holds the lock.

        A channel picks among the servers of an address that has no such worker, or is in `slow`.
        """
        followed = [it.endpoint for it in self._destinations]
        in_use, spare, wanted = [], [], set()
        for endpoint in filter(None, followed):
            wanted |= {endpoint, *(each := endpoint.each())}
            in_use += (own := [it for it in workers if it.endpoint in each])
            if not own or (len(each) > 1 and endpoint.address in slow):
                in_use.append(self._stand_by(endpoint))
            elif len(each) > 1:
                spare.append(self._stand_by(endpoint))
        for endpoint in self._standby.keys() - wanted:
            self._standby.pop(endpoint, None)
        self.in_use, self.spare, self._followed = in_use, spare, followed

    def _spread(self, seconds: float) -> Steps[bool]:
        """Looks for one connection to each worker of each server, and tells if it found all."""
        servers = [one for it in filter(None, self._followed) for one in it.each()]
        workers, slow, complete, end = [], set(), True, time.monotonic() + seconds
        for done, server in enumerate(servers):
            deadline = (now := time.monotonic()) + (end - now) / (len(servers) - done)
            found, found_all = yield from self._find_workers(server, deadline)
            workers += found
            complete &= found_all
            if not found and time.monotonic() >= deadline:
                slow.add(server.address)
        with self._lock:
            self._arrange(workers, slow)
            unused = self._opened - {*self.in_use, *self._standby.values()}
        # A thread that is just about to call on one of these finds it closed, and tries the next.
        yield from self._drop(it for it in unused if not it.calls)
        return complete

    def _find_workers(self, server: Endpoint, deadline: float) -> Steps[tuple[list[Channel], bool]]:
        """Returns a connection to each worker that it finds, and whether those are all."""
        known = [it for it in self.in_use if it.endpoint == server]
        fresh = map(self._connect, itertools.repeat(server))
        reached: dict[int, Channel] = {}
        for tries, connection in enumerate(
            itertools.chain(known or [self._stand_by(server)], fresh)
        ):
            try:
                reply = yield from connection.identify(GET_INFO, self._get_info, deadline)
            except CallError as failure:
                if not reached and failure.code == "UNAVAILABLE":
                    self._standby[server] = connection
                    return [], False
                # Those not yet asked may well be sound.
                return [*reached.values(), *known[tries:]], False
            self._standby.pop(server, None)
            reached.setdefault(reply.worker, connection)
            if len(reached) >= reply.workers or tries + 1 >= CONNECTIONS_PER_WORKER * reply.workers:
                break
        return list(reached.values()), len(reached) >= reply.workers
