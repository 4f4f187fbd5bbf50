"""The native stack's calls: Tonari's own, and those of health and reflection."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NoReturn, Protocol

from google.protobuf.message import DecodeError

from tonari._core.steps import run
from tonari._wire.rpc import Rpc
from tonari._wire.status import to_status
from tonari.errors import InvalidQueryError, TonariError, quote
from tonari_server.admission.lanes import MAX_BYTES_ON_LOOP, overloaded
from tonari_server.transport.calls import LARGE_REQUEST, SocketCall, UnimplementedError
from tonari_server.transport.codings import COMPRESSIONS, Compressed, inflate
from tonari_server.transport.grpc import framing
from tonari_server.transport.grpc.framing import ENDED_EARLY, HEAD, OK, PREFIX, Headers

# Of a call of health or reflection: requests that are unanswered, and replies that are unread.
MAX_UNANSWERED, MAX_UNREAD_BYTES = 256, 4 << 20


class Streams(Protocol):
    """A call's connection."""

    def send(
        self, stream: int, head: Headers | None, data: bytes, trailers: Headers | None
    ) -> None: ...
    def unsent(self) -> int: ...


class NativeCall(SocketCall):
    """A unary call of one of Tonari's RPCs."""

    _begun: bytearray | None = None

    def __init__(
        self,
        streams: Streams,
        stream: int,
        rpc: Rpc[Any, Any],
        headers: dict[bytes, bytes],
        most: int,
    ) -> None:
        self._streams, self._stream, self.rpc, self._most = streams, stream, rpc, most
        self._headers = headers
        if timeout := headers.get(b"grpc-timeout"):
            self.deadline = time.monotonic() + framing.seconds(timeout)

    def authorization(self) -> str:
        return self._headers.get(b"authorization", b"").decode("latin-1")

    def user_agent(self) -> str:
        return self._headers.get(b"user-agent", b"").decode("latin-1")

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
            if end := framing.message_end(data, self._most):
                if data[0]:
                    _check_compression(self._headers)
                    self.coding = Compressed(self._most)
                self._begun = None
                self.arrive(
                    part[PREFIX.size : end]
                    if data is part
                    else bytes(memoryview(data)[PREFIX.size : end])
                )
            elif is_last:
                self.refuse(InvalidQueryError(ENDED_EARLY))
            elif self._begun is None:
                self._begun = bytearray(part)
        except TonariError as error:
            self.refuse(error.with_traceback(None))

    def reply(self, outcome: bytes | TonariError) -> None:
        self._begun = None
        if isinstance(outcome, bytes):
            self._streams.send(self._stream, HEAD, PREFIX.pack(0, len(outcome)) + outcome, OK)
        else:
            self._streams.send(self._stream, framing.failure(outcome), b"", None)


class _AbortedError(Exception):
    """Its argument is the call's trailers."""


class StandardCall:
    """Runs a handler that was written for grpcio, to which it is the call's context."""

    def __init__(
        self, streams: Streams, stream: int, handler: Any, headers: dict[bytes, bytes]
    ) -> None:
        self._streams, self._stream, self._handler, self._headers = (
            streams,
            stream,
            handler,
            headers,
        )
        self._begun, self._has_replied = bytearray(), False
        self._requests: asyncio.Queue[bytes | TonariError | None] = asyncio.Queue()
        self._is_deaf = False
        self._task = asyncio.create_task(self._run())

    def invocation_metadata(self) -> list[tuple[str, str]]:
        return [("authorization", self._headers.get(b"authorization", b"").decode("latin-1"))]

    async def abort(self, code: Any, text: str, trailers: Any = ()) -> NoReturn:
        details = b"".join(value for _, value in trailers)
        raise _AbortedError(framing.trailers(code.value[0], text, details))

    def receive(self, part: bytes, is_last: bool) -> None:
        if self._is_deaf or self._task.done():
            return
        self._begun += part
        try:
            while end := framing.message_end(self._begun, MAX_BYTES_ON_LOOP):
                if self._requests.qsize() >= MAX_UNANSWERED:
                    raise overloaded("too many requests are waiting in this call")
                self._requests.put_nowait(self._message(bytes(self._begun[:end])))
                del self._begun[:end]
        except TonariError as error:
            self._is_deaf = True
            self._requests.put_nowait(error)
        if is_last:
            self._requests.put_nowait(None)

    def abandon(self) -> None:
        self._task.get_loop().call_soon(self._task.cancel)

    def _message(self, framed: bytes) -> bytes:
        if not framed[0]:
            return framed[PREFIX.size :]
        _check_compression(self._headers)
        return run(inflate(framed[PREFIX.size :], MAX_BYTES_ON_LOOP))

    async def _run(self) -> None:
        trailers = OK
        try:
            await self._answer()
        except _AbortedError as aborted:
            (trailers,) = aborted.args
        except TonariError as error:
            status = to_status(error)
            trailers = framing.trailers(status.code, status.message, status.SerializeToString())
        if self._has_replied:
            self._streams.send(self._stream, None, b"", trailers)
        else:
            self._streams.send(self._stream, HEAD + trailers, b"", None)

    async def _answer(self) -> None:
        handler, requests = self._handler, self._read()
        if handler.request_streaming:
            replies = handler.stream_stream(requests, self)
        elif (request := await anext(requests, None)) is None:
            raise InvalidQueryError(ENDED_EARLY)
        elif handler.response_streaming:
            replies = handler.unary_stream(request, self)
        else:
            return self._write(await handler.unary_unary(request, self))
        async for reply in replies:
            self._write(reply)
        return None

    async def _read(self) -> AsyncIterator[Any]:
        while (data := await self._requests.get()) is not None:
            if isinstance(data, TonariError):
                raise data
            if self._has_replied and self._streams.unsent() > MAX_UNREAD_BYTES:
                raise overloaded("this connection's replies are not being read")
            try:
                request = (self._handler.request_deserializer or bytes)(data)
            except DecodeError:
                raise InvalidQueryError("The bytes sent are not this method's request.") from None
            yield request

    def _write(self, reply: Any) -> None:
        data = (self._handler.response_serializer or bytes)(reply)
        head, self._has_replied = None if self._has_replied else HEAD, True
        self._streams.send(self._stream, head, PREFIX.pack(0, len(data)) + data, None)


def _check_compression(headers: dict[bytes, bytes]) -> None:
    if (name := headers.get(b"grpc-encoding", b"identity")) not in COMPRESSIONS:
        raise UnimplementedError(
            f"A compressed request must be in gzip or deflate, not {quote(name.decode('latin-1'))}."
        )
