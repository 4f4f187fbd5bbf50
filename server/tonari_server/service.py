"""The gRPC server: tokens, statuses, health, reflection and a graceful stop."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from tonari.errors import TonariError
from tonari.wire.rpcs import RPCS, SERVICE, Rpc
from tonari.wire.status import to_status
from tonari_server.access import Tokens, credentials
from tonari_server.logs import log
from tonari_server.metrics import Metrics
from tonari_server.ports import cannot_listen
from tonari_server.settings import Settings

Answerer: TypeAlias = Callable[[Rpc, bytes], Awaitable[bytes]]

# Time for the last replies to leave, after which only streams such as health watches remain.
FLUSH_SECONDS = 1.0


class _Reflection(reflection.aio.ReflectionServicer):  # type: ignore[misc]
    def __init__(self, tokens: Tokens) -> None:
        super().__init__([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME])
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
        self._tokens = Tokens(settings.access)
        self._in_flight = 0
        self._health = health.aio.HealthServicer()
        self._server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", int(settings.workers > 1)),
                ("grpc.max_receive_message_length", settings.limits.max_message_mb << 20),
            ]
        )

    async def start(self) -> None:
        server, address = self._server, self._settings.listen
        # The handlers take bytes: gRPC would report a message that it cannot parse as INTERNAL.
        handlers: dict[str, Any] = {
            rpc.name: grpc.unary_unary_rpc_method_handler(self._handler(rpc))
            for rpc in RPCS.values()
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(
            _Reflection(self._tokens), server
        )
        await self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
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
        await self._health.enter_graceful_shutdown()
        stopped = asyncio.ensure_future(self._server.stop(grace))
        while self._in_flight and not stopped.done():
            await asyncio.wait([stopped], timeout=0.05)
        await self._server.stop(FLUSH_SECONDS)
        await stopped

    def _handler(self, rpc: Rpc) -> Callable[[bytes, Any], Awaitable[bytes]]:
        async def handle(data: bytes, context: Any) -> bytes:
            start, code, reason = time.perf_counter(), "OK", ""
            self._in_flight += 1
            try:
                self._tokens.check(context, rpc.writes)
                return await self._answer(rpc, data)
            except asyncio.CancelledError:
                code = reason = "CANCELLED"
                raise
            except Exception as error:
                status = _status(rpc, error)
                code, reason = status[0].name, getattr(error, "reason", "INTERNAL")
            finally:
                self._in_flight -= 1
                self._metrics.called(rpc.name, code, reason, time.perf_counter() - start)
            # Not abort(): its exception would keep the request's frames alive until a collection.
            context.set_code(status[0])
            context.set_details(status[1])
            context.set_trailing_metadata(status[2])
            return b""

        return handle


def _status(rpc: Rpc, error: Exception) -> tuple[grpc.StatusCode, str, Any]:
    if not isinstance(error, TonariError):
        log.error("%s failed.", rpc.name, exc_info=error)
        error = TonariError("The server failed on this call. Its log has the details.")
    return to_status(error)
