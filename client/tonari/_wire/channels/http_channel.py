"""Calls by the Connect protocol, over HTTP/1.1."""

import math
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from google.protobuf.message import DecodeError

from tonari._core.steps import Steps, done, run
from tonari._wire import connect
from tonari._wire.addresses import Endpoint, parse_url
from tonari._wire.channels import CONNECT_SECONDS, Channel
from tonari._wire.channels.http_links import AwaitingLink, BlockingLink, Link
from tonari._wire.rpc import RPCS, Rpc
from tonari._wire.status import CallError

# Less than a server keeps an idle connection, and more than the time between spreads.
MAX_IDLE_SECONDS = 45.0
MAX_IDLE = 32
# A call that has waited this long has the server's health checked, which must answer in less.
SILENCE_SECONDS, CHECK_SECONDS = 6.0, 5.0
# A failure that took longer than this is not worth each call's finding out for itself.
SLOW_FAILURE = 0.25
DOWN_SECONDS = 10.0


class HttpChannel(Channel):
    """A connection for each call in flight. Any but the first may lead to another worker."""

    def __init__(
        self,
        endpoint: Endpoint,
        authorization: str | None,
        tls: ssl.SSLContext | None,
        awaits: bool,
        lost: Callable[[Channel], None],
    ) -> None:
        """`lost` is told of a connection that ended, even if a new one then answers the call."""
        super().__init__(endpoint)
        url = parse_url(endpoint.address)
        assert url
        self._url, self._tls, self._lost = url, tls if url.is_secure else None, lost
        self._link_type: type[Link] = AwaitingLink if awaits else BlockingLink
        self._requests = {
            rpc: connect.request_template(self._url, rpc.path, authorization)
            for rpc in RPCS.values()
        }
        self._links: set[Link] = set()
        self._idle: deque[Link] = deque()
        self._first: Link | None = None
        self._closed, self._dials = False, 0
        self._down_until, self._why_down = 0.0, ""
        self._checker: threading.Thread | None = None

    def identify(self, rpc: Rpc[Any, Any], data: bytes, deadline: float) -> Steps[Any]:
        # The first connection may be busy, and another then answers for its own worker.
        return self.call(rpc, data, deadline, becomes_first=True)

    def call(
        self, rpc: Rpc[Any, Any], data: bytes, deadline: float, becomes_first: bool = False
    ) -> Steps[Any]:
        self.calls.append(None)
        link = None
        try:
            while True:
                seconds = self._may_wait(deadline, now := time.monotonic())
                link = reused = self._take(now)
                if link is None:
                    link = yield from self._connect(deadline)
                    seconds = self._may_wait(deadline, now := time.monotonic())
                milliseconds = min(math.ceil(1e3 * (deadline - now)), connect.MAX_TIMEOUT_MS)
                try:
                    link.send(self._requests[rpc] % (milliseconds, len(data), data))
                    yield link.wait(seconds)
                    while not link.status:
                        self._check_health()
                        yield link.wait(self._may_wait(deadline, time.monotonic()))
                    break
                except OSError as error:
                    # A server may close an idle connection just as a request is on its way.
                    if not reused or link.received or self._closed:
                        raise _unavailable(error) from None
                for stale in (link, *iter(lambda: self._take(0), None)):
                    self._discard(stale)
                self._lost(self)
            status, content_type, body = link.status, link.content_type, link.take_body()
            if becomes_first:
                self._first = link
            self._put_back(link)
            link = None
        finally:
            self.calls.pop()
            if link:
                self._discard(link)
        if status != 200 or not content_type.startswith(connect.PROTO):
            raise connect.read_error(status, body)
        try:
            return rpc.response.FromString(body)
        except DecodeError:
            raise CallError("INTERNAL", f"The reply is not a {rpc.name}Response.") from None

    def close(self) -> Steps[None]:
        self._closed = True
        for link in list(self._links):
            link.close()
        return done(None)

    def may_close_in_child(self) -> bool:
        # That could end a call of the parent's, or take its socket off its event loop.
        return False

    def _may_wait(self, deadline: float, now: float) -> float:
        """Returns for how long a call may wait before it asks again, or else fails the call."""
        if self._closed:
            raise CallError("UNAVAILABLE", "The channel is closed.")
        if now >= deadline:
            raise CallError("DEADLINE_EXCEEDED", "")
        if now < self._down_until:
            self._check_health()
            raise CallError("UNAVAILABLE", self._why_down)
        return SILENCE_SECONDS if deadline - now > SILENCE_SECONDS else deadline - now

    def _take(self, now: float) -> Link | None:
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                return None
            if now < link.expires:
                return link
            self._discard(link)

    def _put_back(self, link: Link) -> None:
        if not link.stays_open or self._closed:
            self._discard(link)
            return
        link.expires = time.monotonic() + MAX_IDLE_SECONDS
        # Only the first is known to lead to this channel's worker, so it is always taken first.
        self._first = first = self._first or link
        if link is first:
            self._idle.append(link)
        elif len(self._idle) < MAX_IDLE:
            self._idle.appendleft(link)
        else:
            self._discard(link)
        if len(self._idle) > 1:
            self._drop_one_stale(link.expires - MAX_IDLE_SECONDS)

    def _drop_one_stale(self, now: float) -> None:
        """Closes a connection that a burst left, which no call would otherwise look at."""
        with suppress(IndexError):
            spare = self._idle.popleft()
            if now < spare.expires:
                self._idle.appendleft(spare)
            else:
                self._discard(spare)

    def _discard(self, link: Link) -> None:
        self._links.discard(link)
        if link is self._first:
            self._first = None
        link.close()

    def _connect(self, deadline: float) -> Steps[Link]:
        start = time.monotonic()
        try:
            link = yield from self._dial(self._link_type, deadline)
        except OSError as error:
            if time.monotonic() >= deadline - 0.002:
                self._check_health()
                raise CallError("DEADLINE_EXCEEDED", "") from None
            raise self._note_failure(error, start) from None
        self._links.add(link)
        return link

    def _dial(self, kind: type[Link], deadline: float) -> Steps[Link]:
        servers, failure = self.endpoint.servers, OSError()
        self._dials += 1
        for at in range(self._dials, self._dials + len(servers)):
            wait = min(max(deadline - time.monotonic(), 0.001), CONNECT_SECONDS)
            try:
                link: Link = yield kind.dial(
                    servers[at % len(servers)], self._tls, self._url.host, wait
                )
            except OSError as error:
                # Another of a name's addresses may say more than that nothing listens there.
                if not isinstance(failure, ssl.SSLError):
                    failure = error
            else:
                return link
        raise failure

    def _note_failure(self, error: OSError, start: float) -> CallError:
        failure, now = _unavailable(error), time.monotonic()
        self._why_down = failure.text
        self._down_until = now + DOWN_SECONDS if now > start + SLOW_FAILURE else 0.0
        return failure

    def _check_health(self) -> None:
        """Asks /healthz in a thread, since a host that hangs or vanishes resets no connection."""
        if not (self._checker and self._checker.is_alive()):
            self._checker = threading.Thread(target=self._ask_health, daemon=True)
            self._checker.start()

    def _ask_health(self) -> None:
        start = time.monotonic()
        try:
            with closing(run(self._dial(BlockingLink, math.inf))) as link:
                link.send(connect.health_request(self._url))
                link.wait(start + CHECK_SECONDS - time.monotonic())
                if not link.status:
                    raise TimeoutError
            self._down_until = 0.0
        except OSError as error:
            self._note_failure(error, start)


def _unavailable(error: OSError) -> CallError:
    said = "It is silent" if isinstance(error, TimeoutError) else error.strerror or str(error)
    return CallError("UNAVAILABLE", f"{said or 'The connection failed'}.")
