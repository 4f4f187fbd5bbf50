"""The services that every gRPC stack has beside Tonari's own, as grpcio's handlers."""

from typing import Any

import grpc

from tonari._wire.rpc import SERVICE
from tonari._wire.status import STATUS_DETAILS, to_status
from tonari.errors import TonariError
from tonari_server.admission.access import Tokens
from tonari_server.observe.health import Health
from tonari_server.transport.grpc.health import HEALTH_SERVICE, HealthService
from tonari_server.transport.grpc.reflection import REFLECTION_SERVICES, ReflectionService


def standard_services(health: Health, tokens: Tokens) -> dict[str, dict[str, Any]]:
    """Each one's handlers, by name."""

    async def check_token(context: Any) -> None:
        try:
            tokens.check(lambda: header_in(context, "authorization"))
        except TonariError as error:
            await context.abort(*grpcio_status(error))

    reflection = ReflectionService([SERVICE, HEALTH_SERVICE], check_token)
    reflecting = dict.fromkeys(REFLECTION_SERVICES, reflection.handlers)
    return {HEALTH_SERVICE: HealthService(health).handlers} | reflecting


def header_in(context: Any, wanted: str) -> str:
    headers = context.invocation_metadata()
    return next((value for name, value in headers if name == wanted), "")


def grpcio_status(error: TonariError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes]]]:
    """The arguments of a context's `abort`."""
    status = to_status(error)
    details = ((STATUS_DETAILS, status.SerializeToString()),)
    return grpc.StatusCode[error.code], status.message, details
