"""One HTTP/1.1 connection, blocking or on asyncio. It carries one request at a time.

Both kinds of link `dial`, with TLS verifying `name`; `send`; and `wait` so many seconds at most for
the whole reply. Whatever goes wrong with the connection is an `OSError`.
"""

import asyncio
import socket
import ssl
import time
from contextlib import suppress
from typing import Any, Self, TypeAlias

import httptools

from tonari._wire.channels import LARGEST_REPLY

BYTES_PER_READ = 1 << 16
_CLOSED = "The server closed the connection"


class _ReplyParser:
    """Reads replies. The methods named `on_...` are called by httptools."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.expires = 0.0
        self.status = self.received = 0
        """`status` is 0 until the reply is whole."""
        self.content_type, self.stays_open = b"", False
        self._parts: list[bytes] = []

    def take_body(self) -> bytes:
        """Returns the reply's body, and makes the link ready for another request."""
        body = b"".join(self._parts)
        self.status, self.received, self.content_type, self._parts = 0, 0, b"", []
        return body

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-type":
            self.content_type = value

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        # A proxy may send an interim reply first.
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.stays_open = status, self._parser.should_keep_alive()

    def _feed(self, data: bytes) -> None:
        if not data:
            raise ConnectionResetError(_CLOSED)
        self.received += len(data)
        if self.received > LARGEST_REPLY:
            raise ConnectionAbortedError(f"The reply is past {LARGEST_REPLY >> 20:,} MB")
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ConnectionAbortedError(
                "What answered is not HTTP/1.1. A gRPC port's address has no http:// before it"
            ) from None


class BlockingLink(_ReplyParser):
    """A connection over a socket of its own."""

    def __init__(self, connected: socket.socket) -> None:
        super().__init__()
        self._socket, self._unsent, self._timeout = connected, memoryview(b""), 0.0
        self._waiting = False

    @classmethod
    def dial(
        cls, server: tuple[str, int], tls: ssl.SSLContext | None, name: str, wait: float
    ) -> Self:
        own = socket.socket(socket.AF_INET6 if ":" in server[0] else socket.AF_INET)
        try:
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            own.settimeout(wait)
            own.connect(server)
            return cls(tls.wrap_socket(own, server_hostname=name) if tls else own)
        except BaseException:
            own.close()
            raise

    def send(self, request: bytes) -> None:
        self._unsent = memoryview(request)

    def wait(self, seconds: float) -> None:
        end, self._waiting = time.monotonic() + seconds, True
        try:
            while seconds > 0:
                if seconds != self._timeout:
                    self._socket.settimeout(seconds)
                    self._timeout = seconds
                if self._unsent:
                    self._send_some()
                    if not self._unsent and time.monotonic() + seconds < end + 0.001:
                        # Setting a timeout is a system call, which a millisecond is not worth.
                        continue
                else:
                    self._feed(self._socket.recv(BYTES_PER_READ))
                    if self.status:
                        return
                seconds = end - time.monotonic()
        except TimeoutError:
            pass
        finally:
            self._waiting = False

    def close(self) -> None:
        if self._waiting:
            # Closing alone would not wake the thread that waits. That one then closes the socket.
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        else:
            self._socket.close()

    def _send_some(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except (ConnectionError, ssl.SSLEOFError):
            # A server that refuses a request unread may have said why before it hung up.
            self._unsent = self._unsent[:0]


class AwaitingLink(_ReplyParser, asyncio.Protocol):
    """A connection over a transport of the running loop."""

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._failure: OSError | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._due = self._timer_due = 0.0

    @classmethod
    async def dial(
        cls, server: tuple[str, int], tls: ssl.SSLContext | None, name: str, wait: float
    ) -> Self:
        loop, verified = asyncio.get_running_loop(), name if tls else None
        async with asyncio.timeout(wait):
            _, link = await loop.create_connection(cls, *server, ssl=tls, server_hostname=verified)
        return link

    def send(self, request: bytes) -> None:
        if self._failure or self._transport.is_closing():
            raise ConnectionResetError(_CLOSED)
        self._transport.write(request)

    def wait(self, seconds: float) -> asyncio.Future[None]:
        self._waiter = waiter = self._loop.create_future()
        self._due = time.monotonic() + seconds
        # A timer costs a tenth of a call, so one that fires too soon is kept, and then set again.
        if not self._timer or self._due < self._timer_due:
            self._set_timer(seconds)
        if self.status or self._failure:
            self._wake()
        return waiter

    def close(self) -> None:
        # Its loop may have been closed first.
        with suppress(RuntimeError):
            self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            self._feed(data)
        except OSError as error:
            self._failure = error
            self.close()
        if self.status:
            self._wake()

    def connection_lost(self, cause: Exception | None) -> None:
        if not self._failure:
            self._failure = cause if isinstance(cause, OSError) else ConnectionResetError(_CLOSED)
        if self._timer:
            self._timer.cancel()
        self._wake()

    def _set_timer(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = self._loop.call_later(seconds, self._on_timer), self._due

    def _on_timer(self) -> None:
        self._timer = None
        if self._waiter and (left := self._due - time.monotonic()) > 0:
            self._set_timer(max(left, 0.001))
        else:
            self._wake()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.cancelled():
            if self._failure and not self.status:
                waiter.set_exception(self._failure)
            else:
                waiter.set_result(None)


Link: TypeAlias = BlockingLink | AwaitingLink
