"""gRPC on the event loop itself, over nghttp2: no thread stands between a call and its search."""

import asyncio
import math
from contextlib import suppress
from functools import partial
from typing import Any

import ngh2

from tonari._wire.rpc import RPCS
from tonari.errors import TonariError, quote
from tonari_server.admission.lanes import MAX_PENDING, QUEUED_MESSAGES, overloaded
from tonari_server.settings import Settings
from tonari_server.transport.calls import CallQueue, TooLargeError, UnimplementedError
from tonari_server.transport.grpc import framing
from tonari_server.transport.grpc.framing import Headers
from tonari_server.transport.grpc.native_calls import NativeCall, StandardCall
from tonari_server.transport.grpc.standard import Services
from tonari_server.transport.listener import Listener, Peer

# More than can wait, so that a flood is shed here and does not wait in its client to time out.
MAX_STREAMS = 2 * MAX_PENDING
MAX_STANDARD_CALLS = 256
MAX_METADATA = 16 << 10
# A client may send many calls' headers and only then their messages, which makes them no uploads.
STRAGGLER_SECONDS = 0.1
WINDOW_BYTES = 1 << 20
BYTES_PER_WRITE = 1 << 18
# One read can hold thousands of calls. After this many, the other connections get a turn.
CALLS_PER_TURN, BYTES_PER_STEP = 128, 1 << 13

_CONFIGURATION = ngh2.Configuration(
    # Past this the whole connection is closed, so one call's own limit is far lower.
    max_inbound_header_list_size=256 << 10,
    max_continuations=32,
    # A client resets each call that it gives up, which by default would soon end its connection.
    stream_reset_rate_limit=(100_000, 10_000),
)
_SETTINGS = {
    ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
    ngh2.Setting.INITIAL_WINDOW_SIZE: WINDOW_BYTES,
    ngh2.Setting.MAX_HEADER_LIST_SIZE: MAX_METADATA,
}


class NativeServices:
    """What all the connections of a worker serve."""

    def __init__(self, settings: Settings, queue: CallQueue, standard: Services) -> None:
        self.queue, self.max_bytes = queue, settings.limits.max_message_mb << 20
        self.rpcs = {rpc.path.encode(): rpc for rpc in RPCS.values()}
        self.unstarted: dict[NativeCall, None] = {}
        """The calls, on all the connections, that have their headers here but not their message."""
        self._timer: asyncio.TimerHandle | None = None
        self.standard = {
            f"/{service}/{name}".encode(): method
            for service, methods in standard.items()
            for name, method in methods.items()
        }

    def start(self, calls: list[NativeCall]) -> None:
        """Starts those of the calls that have been neither started nor given up."""
        for call in calls:
            if call in self.unstarted:
                del self.unstarted[call]
                self.queue.start(call)

    def await_stragglers(self) -> None:
        if self.unstarted and not self._timer:
            later = asyncio.get_running_loop().call_later
            self._timer = later(STRAGGLER_SECONDS, self._start_stragglers, list(self.unstarted))

    def _start_stragglers(self, calls: list[NativeCall]) -> None:
        self._timer = None
        self.start(calls)
        self.await_stragglers()


class NativeConnection(Peer):
    """One HTTP/2 connection, and the calls that are open on it."""

    def __init__(self, listener: Listener, services: NativeServices) -> None:
        super().__init__(listener)
        self._services, self._loop = services, asyncio.get_running_loop()
        self._http = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self._calls: dict[int, NativeCall | StandardCall] = {}
        self._standard_calls, self._left_in_turn = 0, CALLS_PER_TURN
        self._will_flush = self._is_blocked = self._is_over = False

    @property
    def is_busy(self) -> bool:
        return len(self._calls) > self._standard_calls

    def unsent(self) -> int:
        return super().unsent() + (0 if self._is_over else self._http.queued_body_size())

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._http.initiate_connection(_SETTINGS)
        self._http.set_local_window_size(4 * WINDOW_BYTES)
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._will_flush, start = True, 0
        while start < len(data) and self._left_in_turn > 0 and not self._is_over:
            try:
                self._http.receive_data(data[start : start + BYTES_PER_STEP])
            except ngh2.NGH2Error:
                self._end()
                return
            start += BYTES_PER_STEP
            # Only now, so that a call that was given up within the same step is never begun.
            self._services.start(self._take_events())
        if self._left_in_turn <= 0 and not self._is_over:
            self.transport.pause_reading()
            self._loop.call_soon(self._next_turn, data[start:])
        self._services.await_stragglers()
        self._flush()

    def _next_turn(self, rest: bytes) -> None:
        self._left_in_turn = CALLS_PER_TURN
        self.data_received(rest)
        self._read_on()

    def _read_on(self) -> None:
        if self._left_in_turn > 0 and not (self._is_blocked or self.transport.is_closing()):
            self.transport.resume_reading()

    def send(
        self, stream: int, head: Headers | None, data: bytes, trailers: Headers | None
    ) -> None:
        """Sends the parts of a reply that are not empty. `head` alone ends the stream."""
        if self._is_over:
            return
        try:
            if head:
                self._http.send_response(stream, head, end_stream=not data)
            if data:
                self._http.send_data(stream, data)
            if trailers:
                self._http.send_trailers(stream, trailers)
        except ngh2.NGH2Error:
            # Its caller has gone.
            return
        self._flush_soon()

    def pause_writing(self) -> None:
        self._is_blocked = True
        # A caller that reads nothing must not be able to pile up replies.
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self._is_blocked = False
        self._read_on()
        self._flush_soon()

    def connection_lost(self, cause: Exception | None) -> None:
        super().connection_lost(cause)
        self._is_over = True
        for stream in list(self._calls):
            self._close(stream)

    def expire(self) -> None:
        self._end()

    def drain(self) -> None:
        # Its client then calls elsewhere, and hangs up after the last reply.
        with suppress(ngh2.NGH2Error):
            self._http.send_shutdown_notice()
        self._flush_soon()

    def _take_events(self) -> list[NativeCall]:
        """Returns the calls that are now to be started."""
        ready, unstarted = [], self._services.unstarted
        event: Any
        call: Any
        for event in self._http.events():
            kind = type(event)
            if kind is ngh2.DataReceived and (call := self._calls.get(event.stream_id)):
                call.receive(event.data, event.end_stream)
                if call in unstarted and (call.is_whole or call.is_large):
                    ready.append(call)
            elif kind is ngh2.RequestReceived:
                if call := self._open(event.stream_id, dict(event.headers)):
                    self._calls[event.stream_id] = call
                    if event.end_stream:
                        call.receive(b"", True)
                # Headers alone do not count, or their messages would seem to straggle.
                if call not in unstarted:
                    self._left_in_turn -= 1
                elif call.is_whole:
                    ready.append(call)
            elif kind is ngh2.StreamClosed:
                self._close(event.stream_id)
            elif kind is ngh2.TrailersReceived and (call := self._calls.get(event.stream_id)):
                call.receive(b"", True)
            elif kind is ngh2.SettingsReceived:
                # A client keeps its connection for as long as it likes.
                self.due = math.inf
            elif kind is ngh2.ConnectionClosed:
                self._end()
        self._left_in_turn -= len(ready)
        return ready

    def _close(self, stream: int) -> None:
        if call := self._calls.pop(stream, None):
            if isinstance(call, NativeCall):
                self._services.unstarted.pop(call, None)
            else:
                self._standard_calls -= 1
            call.abandon()

    def _open(self, stream: int, headers: dict[bytes, bytes]) -> NativeCall | StandardCall | None:
        services, path = self._services, headers.get(b":path", b"")
        self.has_called, send = True, partial(self.send, stream)
        error: TonariError
        if not framing.is_grpc(headers):
            send(framing.NOT_GRPC, b"", None)
            return None
        if sum(map(len, headers.values())) > MAX_METADATA:
            error = TooLargeError(f"The call's metadata is past {MAX_METADATA >> 10} KB.")
        elif rpc := services.rpcs.get(path):
            call = NativeCall(send, rpc, headers, services.max_bytes)
            services.unstarted[call] = None
            if self._http.queued_body_size() > QUEUED_MESSAGES * services.max_bytes:
                call.refuse(overloaded("this connection's replies are not being read"))
            elif len(services.unstarted) > MAX_PENDING:
                call.refuse(overloaded(f"{MAX_PENDING:,} requests are still arriving"))
            return call
        elif not (method := services.standard.get(path)):
            name = quote(path.decode("latin-1"))
            error = UnimplementedError(f"There is no method {name}: this may be an older release.")
        elif self._standard_calls >= MAX_STANDARD_CALLS:
            error = overloaded("this connection has too many calls of health or reflection")
        else:
            self._standard_calls += 1
            return StandardCall(send, self.unsent, method, headers)
        send(framing.HEAD + framing.failure(error), b"", None)
        return None

    def _flush_soon(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        try:
            while not (self._is_blocked or self._is_over or self.transport.is_closing()):
                if data := self._http.data_to_send(BYTES_PER_WRITE):
                    self.transport.write(data)
                if len(data) < BYTES_PER_WRITE:
                    break
        except ngh2.NGH2Error:
            self._end()
        else:
            self._take_events()

    def _end(self) -> None:
        self._is_over = True
        self.transport.close()
