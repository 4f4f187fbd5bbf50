"""Server reflection, under both of its names."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_reflection.v1alpha import reflection, reflection_pb2

REFLECTION_SERVICES = [f"grpc.reflection.{it}.ServerReflection" for it in ("v1", "v1alpha")]


def _describe_v1() -> None:
    """Python's gRPC has only v1alpha, from which v1 differs in nothing but its name."""
    file = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    file.name, file.package = "grpc/reflection/v1/reflection.proto", "grpc.reflection.v1"
    file.ClearField("options")
    for field in (it for message in file.message_type for it in message.field if it.type_name):
        field.type_name = field.type_name.replace("v1alpha", "v1")
    (method,) = file.service[0].method
    method.input_type = method.input_type.replace("v1alpha", "v1")
    method.output_type = method.output_type.replace("v1alpha", "v1")
    descriptor_pool.Default().AddSerializedFile(file.SerializeToString())


_describe_v1()


class ReflectionService:
    """The handlers of either version. `check` is given each call's context, and may refuse it."""

    def __init__(self, services: list[str], check: Callable[[Any], Awaitable[None]]) -> None:
        self._servicer = reflection.aio.ReflectionServicer(services + REFLECTION_SERVICES)
        self._check = check
        self.handlers: dict[str, Any] = {
            "ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(
                self._info,
                reflection_pb2.ServerReflectionRequest.FromString,
                reflection_pb2.ServerReflectionResponse.SerializeToString,
            )
        }

    async def _info(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        await self._check(context)
        async for reply in self._servicer.ServerReflectionInfo(requests, context):
            yield reply
