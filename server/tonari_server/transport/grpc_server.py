"""The gRPC server: tokens, statuses, health, reflection and a graceful stop."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from tonari._wire.rpcs import RPCS, SERVICE, Rpc
from tonari._wire.status import to_status
from tonari.errors import TonariError
from tonari_server.admission.access import Tokens, credentials
from tonari_server.admission.deadlines import call_context, seconds_left
from tonari_server.admission.uploads import Uploads
from tonari_server.observe.logs import log
from tonari_server.observe.metrics import Metrics
from tonari_server.process.ports import cannot_listen
from tonari_server.settings import Settings
from tonari_server.transport.grpc_health import HEALTH_SERVICE, Health

Answerer: TypeAlias = Callable[[Rpc, bytes], Awaitable[bytes]]

# gRPC holds each RPC's calls until the loop takes them, and past this many cancels new ones itself.
# Only that is cheap enough for a flood: refusing a quick call here costs half as much as answering.
MOST_PENDING = 4_096
# gRPC cancels those pending calls when it stops. So clients are first told to go elsewhere, and
# the stop waits until no call has come for one of these pauses.
QUIET_SECONDS, MOST_PAUSES = 0.1, 10
# Time for the last replies to leave, after which only streams such as reflection's remain.
FLUSH_SECONDS = 1.0
# A client's timer runs a little ahead of the server's, so its cancellation comes first.
DEADLINE_LEAD = 0.02


class _Reflection(reflection.aio.ReflectionServicer):  # type: ignore[misc]
    def __init__(self, tokens: Tokens) -> None:
        super().__init__([SERVICE, HEALTH_SERVICE, reflection.SERVICE_NAME])
        self._tokens = tokens

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:  # noqa: N802
        try:
            self._tokens.check(context)
        except TonariError as error:
            await context.abort(*to_status(error))
        async for reply in super().ServerReflectionInfo(requests, context):
            yield reply


class Service:
    def __init__(self, settings: Settings, answer: Answerer, metrics: Metrics) -> None:
        self._settings, self._answer, self._metrics = settings, answer, metrics
        self._tokens, self._uploads = Tokens(settings.access), Uploads(settings.limits.max_uploads)
        self._in_flight = self._begun = 0
        self._health = Health()
        self._server: Any = grpc.aio.server(options=_options(settings))

    async def start(self) -> None:
        server, address = self._server, self._settings.listen
        # The handlers take bytes: gRPC would report a message that it cannot parse as INTERNAL.
        # On the wire a unary call is a stream of one, and only a stream can be refused unread.
        handlers: dict[str, Any] = {
            rpc.name: grpc.stream_unary_rpc_method_handler(self._handler(rpc))
            for rpc in RPCS.values()
        }
        for name, methods in ((SERVICE, handlers), (HEALTH_SERVICE, self._health.handlers)):
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
            # A registered method has a queue of its own, so health checks wait behind no query.
            server.add_registered_method_handlers(name, methods)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(
            _Reflection(self._tokens), server
        )
        try:
            if secure := credentials(self._settings.access):
                server.add_secure_port(address, secure)
            else:
                server.add_insecure_port(address)
        except RuntimeError:
            raise cannot_listen(address, None, "--listen") from None
        await server.start()

    async def stop(self, grace: float) -> None:
        """Takes no new calls, and gives those in flight `grace` seconds."""
        self._health.stop()
        for _ in range(MOST_PAUSES):
            begun = self._begun
            await asyncio.sleep(QUIET_SECONDS)
            if self._begun == begun:
                break
        stopped = asyncio.ensure_future(self._server.stop(grace))
        while self._in_flight and not stopped.done():
            await asyncio.wait([stopped], timeout=0.05)
        await self._server.stop(FLUSH_SECONDS)
        await stopped

    def _handler(self, rpc: Rpc) -> Callable[[Any, Any], Awaitable[bytes]]:
        async def handle(_: Any, context: Any) -> bytes:
            start, code, reason = time.perf_counter(), "OK", ""
            self._in_flight += 1
            self._begun += 1
            call_context.set(context)
            try:
                self._tokens.check(context, rpc.writes)
                return await self._answer(rpc, await self._uploads.read(context))
            except asyncio.CancelledError:
                late = seconds_left() < DEADLINE_LEAD
                code = reason = "DEADLINE_EXCEEDED" if late else "CANCELLED"
                raise
            except Exception as error:
                status = _status(rpc, error)
                code, reason = (
                    status[0].name,
                    error.reason if isinstance(error, TonariError) else "INTERNAL",
                )
            finally:
                self._in_flight -= 1
                self._metrics.called(rpc.name, code, reason, time.perf_counter() - start)
            # Not abort(): its exception would keep the request's frames alive until a collection.
            context.set_code(status[0])
            context.set_details(status[1])
            context.set_trailing_metadata(status[2])
            return b""

        return handle


def _options(settings: Settings) -> list[tuple[str, int]]:
    limits = settings.limits
    return [
        ("grpc.so_reuseport", int(settings.workers > 1)),
        ("grpc.max_receive_message_length", limits.max_message_mb << 20),
        ("grpc.server.max_pending_requests", MOST_PENDING),
        ("grpc.server.max_pending_requests_hard_limit", MOST_PENDING),
        ("grpc.server_max_unrequested_time_in_server", max(math.ceil(limits.max_wait), 1)),
        # Probing widens every stream's window, and so what a pending call can put in memory.
        ("grpc.http2.bdp_probe", 0),
        # Clients ping during a long call. By default a server hangs up on more than one in 5 min.
        ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ]


def _status(rpc: Rpc, error: Exception) -> tuple[grpc.StatusCode, str, Any]:
    if not isinstance(error, TonariError):
        log.error("%s failed.", rpc.name, exc_info=error)
        error = TonariError("The server failed on this call. Its log has the details.")
    return to_status(error)
