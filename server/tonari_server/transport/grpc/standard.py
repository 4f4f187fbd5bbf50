"""gRPC's standard services, health and reflection, in a form that either stack can serve."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tonari._wire.rpc import SERVICE
from tonari.errors import InvalidQueryError, TonariError
from tonari_server.admission.access import Tokens
from tonari_server.observe.health import Health
from tonari_server.transport.grpc.framing import ENDED_EARLY

Method: TypeAlias = Callable[[AsyncIterator[bytes], str], AsyncIterator[bytes]]
"""It takes a call's requests and its authorization header, and gives its replies."""
Services: TypeAlias = dict[str, dict[str, Method]]

LIVENESS = "liveness"
"""This is for a probe that restarts what fails it: that helps no router whose shards are down."""

_HEALTH = "grpc.health.v1.Health"
_REFLECTION = [f"grpc.reflection.{it}.ServerReflection" for it in ("v1", "v1alpha")]


class UnknownServiceError(TonariError):
    """A health check names a service that is not here."""

    code, reason = "NOT_FOUND", "UNKNOWN_SERVICE"


def standard_services(health: Health, tokens: Tokens) -> Services:
    checks: dict[str, Method] = {"Check": partial(_check, health), "Watch": partial(_watch, health)}
    reflecting: dict[str, Method] = {"ServerReflectionInfo": partial(_reflect, tokens)}
    return {_HEALTH: checks} | dict.fromkeys(_REFLECTION, reflecting)


async def _check(health: Health, requests: AsyncIterator[bytes], _: str) -> AsyncIterator[bytes]:
    service = _parse(HealthCheckRequest, await anext(requests, None)).service
    if (status := _status(health, service)) == "SERVICE_UNKNOWN":
        raise UnknownServiceError(f"The service here is {SERVICE}.")
    yield HealthCheckResponse(status=status).SerializeToString()


async def _watch(health: Health, requests: AsyncIterator[bytes], _: str) -> AsyncIterator[bytes]:
    # grpc_health's own servicer stops telling its watchers anything once one of them has left, and
    # a client that is not told keeps calling a server that is stopping.
    service, told = _parse(HealthCheckRequest, await anext(requests, None)).service, ""
    while (status := _status(health, service)) != told or not health.stopping:
        if status == told:
            await health.until_changed()
        else:
            yield HealthCheckResponse(status=(told := status)).SerializeToString()


def _status(health: Health, service: str) -> str:
    if service not in ("", SERVICE, LIVENESS):
        return "SERVICE_UNKNOWN"
    return "SERVING" if health.serving or service == LIVENESS else "NOT_SERVING"


async def _reflect(
    tokens: Tokens, requests: AsyncIterator[bytes], authorization: str
) -> AsyncIterator[bytes]:
    tokens.check(authorization)
    servicer = reflection.aio.ReflectionServicer([SERVICE, _HEALTH, *_REFLECTION])
    messages = (_parse(reflection_pb2.ServerReflectionRequest, it) async for it in requests)
    async for reply in servicer.ServerReflectionInfo(messages, None):
        yield reply.SerializeToString()


def _parse(kind: Any, data: bytes | None) -> Any:
    if data is None:
        raise InvalidQueryError(ENDED_EARLY)
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidQueryError(f"The bytes sent are not a {kind.__name__}.") from None


def _describe_reflection_v1() -> None:
    """Python's gRPC has only v1alpha, from which v1 differs in nothing but its name."""
    file = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    text = text_format.MessageToString(file).replace("v1alpha", "v1")
    renamed = text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    renamed.name = "grpc/reflection/v1/reflection.proto"
    descriptor_pool.Default().AddSerializedFile(renamed.SerializeToString())


_describe_reflection_v1()
