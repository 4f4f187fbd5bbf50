"""The native stack's calls: Tonari's own, and those of health and reflection."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias

from tonari._core.steps import run
from tonari._wire.rpc import Rpc
from tonari.errors import InvalidQueryError, TonariError
from tonari_server.admission.lanes import MAX_BYTES_ON_LOOP, overloaded
from tonari_server.transport.calls import LARGE_REQUEST, SocketCall
from tonari_server.transport.codings import decompressor
from tonari_server.transport.grpc import framing
from tonari_server.transport.grpc.framing import ENDED_EARLY, HEAD, OK, PREFIX, Headers
from tonari_server.transport.grpc.standard import Method

# A call of health or reflection may have this many requests waiting, and replies unread.
MAX_UNANSWERED, MAX_UNREAD_BYTES = 256, 4 << 20

Send: TypeAlias = Callable[[Headers | None, bytes, Headers | None], None]
"""Sends a head, data and trailers on one call's stream."""


class NativeCall(SocketCall):
    """A unary call of one of Tonari's RPCs."""

    _begun: bytearray | None = None

    def __init__(
        self, send: Send, rpc: Rpc[Any, Any], headers: dict[bytes, bytes], max_bytes: int
    ) -> None:
        self._send, self.rpc, self.request_headers, self._max_bytes = send, rpc, headers, max_bytes
        if timeout := headers.get(b"grpc-timeout"):
            self.deadline = time.monotonic() + framing.seconds(timeout)

    @property
    def is_large(self) -> bool:
        return self._begun is not None and len(self._begun) > LARGE_REQUEST

    def receive(self, part: bytes, is_last: bool) -> None:
        if self.is_whole or self.gone:
            return
        data: bytes | bytearray = part
        if self._begun is not None:
            self._begun += part
            data = self._begun
        try:
            if end := framing.message_end(data, self._max_bytes):
                if data[0]:
                    name = self.request_headers.get(b"grpc-encoding", b"identity")
                    self.decoders = [decompressor(name, self._max_bytes)]
                self._begun = None
                self.arrive(bytes(memoryview(data)[PREFIX.size : end]))
            elif is_last:
                self.refuse(InvalidQueryError(ENDED_EARLY))
            elif self._begun is None:
                self._begun = bytearray(part)
        except TonariError as error:
            self.refuse(error.with_traceback(None))

    def reply(self, outcome: bytes | TonariError) -> None:
        self._begun = None
        if isinstance(outcome, bytes):
            self._send(HEAD, PREFIX.pack(0, len(outcome)) + outcome, OK)
        else:
            self._send(HEAD + framing.failure(outcome), b"", None)


class StandardCall:
    """A call of health or reflection, which may stream in both directions."""

    def __init__(
        self, send: Send, unsent: Callable[[], int], method: Method, headers: dict[bytes, bytes]
    ) -> None:
        self._send, self._unsent, self._headers = send, unsent, headers
        self._begun, self._has_replied, self._is_refused = bytearray(), False, False
        self._requests: asyncio.Queue[bytes | TonariError | None] = asyncio.Queue()
        self._task = asyncio.create_task(self._run(method))

    def receive(self, part: bytes, is_last: bool) -> None:
        if self._is_refused or self._task.done():
            return
        self._begun += part
        try:
            while end := framing.message_end(self._begun, MAX_BYTES_ON_LOOP):
                if self._requests.qsize() >= MAX_UNANSWERED:
                    raise overloaded("too many requests are waiting in this call")
                data = bytes(self._begun[PREFIX.size : end])
                if self._begun[0]:
                    name = self._headers.get(b"grpc-encoding", b"identity")
                    data = run(decompressor(name, MAX_BYTES_ON_LOOP)(None, data))
                self._requests.put_nowait(data)
                del self._begun[:end]
        except TonariError as error:
            self._is_refused = True
            self._requests.put_nowait(error)
        if is_last:
            self._requests.put_nowait(None)

    def abandon(self) -> None:
        self._task.get_loop().call_soon(self._task.cancel)

    async def _run(self, method: Method) -> None:
        send, trailers = self._send, OK
        authorization = self._headers.get(b"authorization", b"").decode("latin-1")
        try:
            async for reply in method(self._read(), authorization):
                send(None if self._has_replied else HEAD, PREFIX.pack(0, len(reply)) + reply, None)
                self._has_replied = True
        except TonariError as error:
            trailers = framing.failure(error)
        if self._has_replied:
            send(None, b"", trailers)
        else:
            send(HEAD + trailers, b"", None)

    async def _read(self) -> AsyncIterator[bytes]:
        while (data := await self._requests.get()) is not None:
            if isinstance(data, TonariError):
                raise data
            if self._has_replied and self._unsent() > MAX_UNREAD_BYTES:
                raise overloaded("this connection's replies are not being read")
            yield data
