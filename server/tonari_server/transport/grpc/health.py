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
LIVENESS = "liveness"
"""For a probe that restarts what fails it: no restart helps a router whose shards are down."""


class HealthService:
    """The handlers of grpc.health.v1."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self.handlers: dict[str, Any] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }

    async def _check(self, data: bytes, context: Any) -> bytes:
        if (status := self._status(await _service(data, context))) == "SERVICE_UNKNOWN":
            await context.abort(grpc.StatusCode.NOT_FOUND, f"The service here is {SERVICE}.")
        return _reply(status)

    async def _watch(self, data: bytes, context: Any) -> AsyncIterator[bytes]:
        service, told = await _service(data, context), ""
        while (status := self._status(service)) != told or not self._health.stopping:
            if status == told:
                await self._health.until_changed()
            else:
                yield _reply(told := status)

    def _status(self, service: str) -> str:
        if service not in ("", SERVICE, LIVENESS):
            return "SERVICE_UNKNOWN"
        return "SERVING" if self._health.serving or service == LIVENESS else "NOT_SERVING"


async def _service(data: bytes, context: Any) -> str:
    try:
        return str(HealthCheckRequest.FromString(data).service)
    except DecodeError:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "That is no HealthCheckRequest.")
        raise


def _reply(status: str) -> bytes:
    return bytes(HealthCheckResponse(status=status).SerializeToString())
