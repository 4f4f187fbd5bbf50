"""The standard health service.

grpc_health's own servicer stops telling its watchers anything once one of them has left, and a
client that is not told keeps calling a server that is stopping.
"""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from tonari._wire.rpc import SERVICE
from tonari_server.observe.health import Health

HEALTH_SERVICE = "grpc.health.v1.Health"


class HealthService:
    """The handlers of grpc.health.v1."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self.handlers: dict[str, Any] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }

    async def _check(self, data: bytes, context: Any) -> bytes:
        if not await _is_about_us(data, context):
            await context.abort(grpc.StatusCode.NOT_FOUND, f"The service here is {SERVICE}.")
        return _reply("SERVING" if self._health.serving else "NOT_SERVING")

    async def _watch(self, data: bytes, context: Any) -> AsyncIterator[bytes]:
        known = await _is_about_us(data, context)
        if self._health.serving:
            yield _reply("SERVING" if known else "SERVICE_UNKNOWN")
            await self._health.until_stopping()
        if known:
            yield _reply("NOT_SERVING")


async def _is_about_us(data: bytes, context: Any) -> bool:
    try:
        return HealthCheckRequest.FromString(data).service in ("", SERVICE)
    except DecodeError:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "That is no HealthCheckRequest.")
        raise


def _reply(status: str) -> bytes:
    return bytes(HealthCheckResponse(status=status).SerializeToString())
