"""One HTTP/1.1 connection: its requests in order, and bounds on their size and their slowness."""

import math
from collections import deque

import httptools

from tonari.errors import DeadlineExceededError, InvalidQueryError, LimitError, TonariError
from tonari_server.admission.lanes import overloaded
from tonari_server.transport.calls import LARGE_REQUEST, CallQueue, too_large
from tonari_server.transport.http.site import HttpCall, Response, Site, failure
from tonari_server.transport.listener import Listener, Peer

MAX_HEAD_BYTES = 32 << 10
# A request has this long from its first byte, and its body earns more time by arriving.
REQUEST_SECONDS, SLOWEST_BYTES_PER_SECOND = 5, 16 << 10
# Closing with unread bytes would reset the connection, and the caller might miss its refusal.
LINGER_SECONDS = 5
MAX_PIPELINED = 128

_HEAD_TOO_LARGE = LimitError(f"The request's headers are past {MAX_HEAD_BYTES >> 10} KB.")
_TOO_SLOW = DeadlineExceededError(
    f"The request came too slowly. It has {REQUEST_SECONDS} s for its headers, and its body must "
    f"come at {SLOWEST_BYTES_PER_SECOND >> 10} KB a second."
)


class HttpConnection(Peer):
    """Answers one request at a time. The methods named `on_...` are the parser's."""

    def __init__(self, listener: Listener, site: Site, queue: CallQueue) -> None:
        super().__init__(listener)
        self._site, self._call_queue = site, queue
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._size = self._unparsed = 0
        """These count the bytes of the head or body, and those since the parser last gave any."""
        self._arriving: HttpCall | None = None
        """The request whose body is being read."""
        self._pipeline: deque[HttpCall] = deque()
        self._current: HttpCall | None = None
        self._shed = HttpCall(self.finish)
        self._in_request = self._is_queued = self._is_advancing = self._upgrades = False
        self._ignores_input = self._is_paused = self._is_blocked = False

    @property
    def is_busy(self) -> bool:
        return bool(self._current or self._pipeline)

    def data_received(self, data: bytes) -> None:
        if self._ignores_input:
            return
        while data and not self._ignores_input:
            data = self._parse(data)
        if self._unparsed > MAX_HEAD_BYTES:
            self._give_up(_HEAD_TOO_LARGE, 431)
        if self._arriving and not self._ignores_input:
            self._await_rest(self._arriving)
        self._advance()

    def _parse(self, data: bytes) -> bytes:
        """Returns what must be parsed again."""
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserCallbackError:
            raise
        except httptools.HttpParserError as error:
            self._give_up(InvalidQueryError(f"That is not a valid HTTP/1.1 request: {error}."), 400)
        return b""

    def on_message_begin(self) -> None:
        self._in_request, self.due = True, self.listener.clock + REQUEST_SECONDS

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer, which follows a chunked body, has no say.
        if self._arriving is None:
            self._size += len(name) + len(value)
            if (name := name.lower()) in self._headers:
                value = self._headers[name] + b"," + value
            self._headers[name] = value.rstrip()

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        self._upgrades = parser.should_upgrade()
        if self._upgrades or self._ignores_input:
            return
        call = self._arriving = HttpCall(self.finish)
        if self._size + len(self._url) > MAX_HEAD_BYTES:
            call.response = failure(_HEAD_TOO_LARGE, 431)
        else:
            self._site.prepare(call, parser.get_method(), self._url, headers)
        if not parser.should_keep_alive():
            call.is_last = True
        elif b"connection" in headers:
            # HTTP/1.0 must be told.
            call.headers += b"connection: keep-alive\r\n" * (parser.get_http_version() == "1.0")
        self._size = self._unparsed = 0

    def on_body(self, part: bytes) -> None:
        self._size += len(part)
        self._unparsed = 0
        self._body.append(part)
        if self._size > self._site.max_bytes and (call := self._arriving) and not call.is_whole:
            call.refuse(too_large(self._site.max_bytes))

    def on_message_complete(self) -> None:
        if not (call := self._arriving):
            return
        if not call.is_whole:
            call.arrive(b"".join(self._body))
        if not self._is_queued:
            if len(self._pipeline) >= MAX_PIPELINED and not call.is_last:
                call = self._shed_pipelined()
            self._pipeline.append(call)
        self._ignores_input |= call.is_last
        self._arriving, self._url, self._headers, self._body = None, b"", {}, []
        self._in_request = self._is_queued = False
        self._size = self._unparsed = 0
        self.has_called, self.due = True, math.inf

    def finish(self, call: HttpCall, outcome: bytes | TonariError | Response) -> None:
        self._current = None
        if self.transport.is_closing():
            return
        if call is self._arriving or (self._site.health.stopping and not self._pipeline):
            call.is_last = True
        self.transport.write(call.render(outcome))
        if call.is_last:
            self._hang_up()
        elif not self._is_advancing:
            self._advance()

    def pause_writing(self) -> None:
        self._is_blocked = True

    def resume_writing(self) -> None:
        self._is_blocked = False
        self._advance()

    def connection_lost(self, cause: Exception | None) -> None:
        super().connection_lost(cause)
        if self._current:
            self._current.abandon()
        self._forget()

    def expire(self) -> None:
        if self._ignores_input or not self._in_request:
            self.transport.close()
        elif not self._is_paused:
            self._give_up(_TOO_SLOW, 408)
            self._advance()

    def drain(self) -> None:
        if not (self.is_busy or self._in_request):
            self.transport.close()

    def _advance(self) -> None:
        """Starts the next request, and reads no more while one is left waiting."""
        waiting, self._is_advancing = self._pipeline, True
        while waiting and not (self._current or self._is_blocked or self.transport.is_closing()):
            call = self._current = waiting.popleft()
            if call.response:
                self.finish(call, call.response)
            else:
                self._call_queue.start(call)
        self._is_advancing = False
        if not (waiting or self._current or self._in_request or self._ignores_input):
            self.due = min(self.due, self.listener.clock + self.listener.settings.idle_timeout)
        if bool(waiting) != self._is_paused and not self.transport.is_closing():
            self._is_paused = bool(waiting)
            (self.transport.pause_reading if waiting else self.transport.resume_reading)()
            if self._in_request and not self._ignores_input:
                self.due = self.listener.clock + REQUEST_SECONDS

    def _await_rest(self, call: HttpCall) -> None:
        """Bounds the time of a body that has only partly arrived, and starts a large one."""
        if call.response or call.refusal:
            self._body.clear()
        elif self._headers.get(b"expect", b"").lower() == b"100-continue" and not self.is_busy:
            del self._headers[b"expect"]
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        earned = (self._size - call.credited) / SLOWEST_BYTES_PER_SECOND
        call.credited = self._size
        self.due = min(self.due + earned, self.listener.clock + REQUEST_SECONDS)
        if not self._is_queued and (call.response or call.refusal or self._size > LARGE_REQUEST):
            self._is_queued = True
            self._pipeline.append(call)

    def _give_up(self, error: TonariError, status: int) -> None:
        """Reads nothing more. Earlier requests are still answered, and then this one fails."""
        if self._ignores_input:
            return
        self._ignores_input, self.due = True, math.inf
        self._body.clear()
        if self._is_queued and self._arriving:
            if self._arriving is self._current:
                self._arriving.abandon()
                self._current = None
            else:
                self._pipeline.pop()
        last = HttpCall(self.finish)
        last.response, last.is_last = failure(error, status), True
        self._pipeline.append(last)

    def _hang_up(self) -> None:
        self._forget()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        elif not self._in_request:
            self.transport.close()
        if self._is_paused and not self.transport.is_closing():
            self._is_paused = False
            self.transport.resume_reading()
        self.due = self.listener.clock + LINGER_SECONDS

    def _forget(self) -> None:
        self._ignores_input, self._arriving, self._body = True, None, []
        self._pipeline.clear()

    def _shed_pipelined(self) -> HttpCall:
        """Returns the one call that stands for all that are shed, so that they take no memory."""
        cause = f"{MAX_PIPELINED} calls are waiting on this connection"
        self._shed.response = self._shed.response or failure(overloaded(cause))
        return self._shed

    def _decline_upgrade(self, rest: bytes) -> bytes:
        """Returns the request without its offer of HTTP/2, at which the parser skips the body."""
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if self._headers.pop(b"upgrade", None) is None or self._ignores_input:
            self._give_up(InvalidQueryError("This port serves HTTP/1.1, and no tunnels."), 400)
            return b""
        lines = [b"%b %b HTTP/%b" % (method, self._url, version)]
        lines += [b"%b: %b" % it for it in self._headers.items()]
        self._url, self._headers, self._size, self._unparsed = b"", {}, 0, 0
        self._parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", rest])
