"""gRPC on grpcio: calls to dispatch, errors to statuses, and a graceful stop."""

import asyncio
import errno
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from tonari._core.steps import run_async
from tonari._wire.rpc import RPCS, SERVICE, Rpc
from tonari._wire.status import STATUS_DETAILS, to_status
from tonari.errors import InvalidQueryError, TonariError
from tonari_server.admission.access import read_tls
from tonari_server.admission.lanes import MAX_PENDING
from tonari_server.dispatch import Arrival, Dispatch
from tonari_server.settings import Settings
from tonari_server.transport.grpc.framing import ENDED_EARLY
from tonari_server.transport.grpc.standard import Method, Services
from tonari_server.transport.listener import FLUSH_SECONDS


class _GrpcioCall(Arrival):
    """A call, as its context tells of it."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def header(self, name: str) -> str:
        return next((it for own, it in self._context.invocation_metadata() if own == name), "")

    def seconds_left(self) -> float:
        left: float | None = self._context.time_remaining()
        return math.inf if left is None else left

    async def read(self) -> bytes:
        if isinstance(data := await self._context.read(), bytes):
            return data
        raise InvalidQueryError(ENDED_EARLY)

    def fail(self, error: TonariError) -> None:
        # Not abort(): its exception would keep the request's frames alive until a collection.
        context, status = self._context, to_status(error)
        context.set_code(grpc.StatusCode[error.code])
        context.set_details(status.message)
        context.set_trailing_metadata(((STATUS_DETAILS, status.SerializeToString()),))


class GrpcioServer:
    """Serves every declared RPC, and the `standard` services."""

    def __init__(self, dispatch: Dispatch, standard: Services) -> None:
        self._settings, self._dispatch, self._standard = dispatch.settings, dispatch, standard
        self._server: Any = grpc.aio.server(options=_options(dispatch.settings))

    async def start(self) -> None:
        """Raises `OSError` if the port is taken."""
        server, address = self._server, self._settings.listen
        # The handlers take bytes: gRPC would report a message that it cannot parse as INTERNAL.
        # On the wire a unary call is a stream of one, and only a stream can be refused unread.
        handlers: dict[str, Any] = {
            rpc.name: grpc.stream_unary_rpc_method_handler(self._handler(rpc))
            for rpc in RPCS.values()
        }
        services = {SERVICE: handlers}
        for service, standard in self._standard.items():
            services[service] = {name: _streaming(it) for name, it in standard.items()}
        for name, methods in services.items():
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
            # A registered method has a queue of its own, so health checks wait behind no query.
            server.add_registered_method_handlers(name, methods)
        ca, key, cert = read_tls(self._settings.access)
        try:
            if key and cert:
                secure = grpc.ssl_server_credentials([(key, cert)], ca, ca is not None)
                server.add_secure_port(address, secure)
            else:
                server.add_insecure_port(address)
        except RuntimeError:
            raise OSError(errno.EADDRINUSE, "gRPC cannot bind it") from None
        await server.start()

    async def stop(self, grace: float) -> None:
        """Takes no new calls, and gives those in flight `grace` seconds."""
        # gRPC cancels the calls that it still holds, so clients get time to go elsewhere first.
        await self._dispatch.quiet()
        stopped = asyncio.ensure_future(self._server.stop(grace))
        dispatch = self._dispatch
        while (dispatch.in_flight or dispatch.uploads.arriving) and not stopped.done():
            await asyncio.wait([stopped], timeout=0.05)
        await self._server.stop(FLUSH_SECONDS)
        await stopped

    def _handler(self, rpc: Rpc[Any, Any]) -> Callable[[Any, Any], Awaitable[bytes]]:
        answer, uploads = self._dispatch.answer, self._dispatch.uploads
        is_open = not self._dispatch.tokens.are_needed

        async def handle(_: Any, context: Any) -> bytes:
            call = _GrpcioCall(context)
            # Where nothing could refuse it unread, it is read first. grpcio's threads empty the
            # caches at every wait, so each frame that must wake after one is dear.
            if is_open and uploads.arriving < uploads.limit:
                uploads.arriving += 1
                try:
                    call.data = await context.read()
                except asyncio.CancelledError:
                    self._dispatch.abandoned(rpc, call)
                    raise
                finally:
                    uploads.arriving -= 1
                if not isinstance(call.data, bytes):
                    call.refusal = InvalidQueryError(ENDED_EARLY)
            reply = await run_async(answer(rpc, call))
            if isinstance(reply, bytes):
                return reply
            call.fail(reply)
            return b""

        return handle


def _streaming(method: Method) -> Any:
    async def handle(requests: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
        call = _GrpcioCall(context)
        try:
            async for reply in method(requests, call.header("authorization")):
                yield reply
        except TonariError as error:
            call.fail(error)

    return grpc.stream_stream_rpc_method_handler(handle)


def _options(settings: Settings) -> list[tuple[str, int]]:
    limits = settings.limits
    return [
        # Nothing here serves its counts.
        ("grpc.enable_channelz", 0),
        ("grpc.so_reuseport", int(settings.workers > 1)),
        ("grpc.max_receive_message_length", limits.max_message_mb << 20),
        # gRPC holds each RPC's calls until the loop takes them, and past this many cancels new
        # ones. Only that is cheap enough for a flood: refusing one here costs half an answer.
        ("grpc.server.max_pending_requests", MAX_PENDING),
        ("grpc.server.max_pending_requests_hard_limit", MAX_PENDING),
        ("grpc.server_max_unrequested_time_in_server", max(math.ceil(limits.max_wait), 1)),
        # Probing widens every stream's window, and so what a pending call can put in memory.
        ("grpc.http2.bdp_probe", 0),
        # Clients ping during a long call. By default a server hangs up on more than one in 5 min.
        ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ]
