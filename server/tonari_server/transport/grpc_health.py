"""The standard health service.

grpc_health's own servicer stops telling its watchers anything once one of them has left, and a
client that is not told keeps calling a server that is stopping.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from tonari._wire.rpcs import SERVICE

HEALTH_SERVICE = "grpc.health.v1.Health"


class Health:
    def __init__(self) -> None:
        self._stopping = asyncio.Event()
        self.handlers: dict[str, Any] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }

    def stop(self) -> None:
        self._stopping.set()

    async def _check(self, data: bytes, context: Any) -> bytes:
        if not await _is_about_us(data, context):
            await context.abort(grpc.StatusCode.NOT_FOUND, f"The service here is {SERVICE}.")
        return _reply("NOT_SERVING" if self._stopping.is_set() else "SERVING")

    async def _watch(self, data: bytes, context: Any) -> AsyncIterator[bytes]:
        known = await _is_about_us(data, context)
        if not self._stopping.is_set():
            yield _reply("SERVING" if known else "SERVICE_UNKNOWN")
            await self._stopping.wait()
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
