"""The transports that a worker's settings ask for. Each is imported only then."""

from functools import partial
from importlib.util import find_spec
from typing import TypeAlias

from tonari.errors import SettingsError
from tonari_server.admission.origins import Origins
from tonari_server.dispatch import Dispatch
from tonari_server.observe.health import Health
from tonari_server.settings import Settings
from tonari_server.transport.calls import CallQueue
from tonari_server.transport.grpc.grpcio_stack import GrpcioServer
from tonari_server.transport.grpc.standard import standard_services
from tonari_server.transport.listener import Listener

Transport: TypeAlias = GrpcioServer | Listener


def check_stack(settings: Settings) -> None:
    if settings.grpc_stack == "native" and not find_spec("ngh2"):
        raise SettingsError(
            "--grpc-stack native needs ngh2, which is not installed. "
            'In a clone of Tonari, run: pip install ".[native]"'
        )


def grpc_server(
    settings: Settings, dispatch: Dispatch, health: Health, queue: CallQueue
) -> Transport:
    standard = standard_services(health, dispatch.tokens)
    if settings.grpc_stack != "native":
        return GrpcioServer(settings, dispatch, standard)
    from tonari_server.transport.grpc.native_stack import NativeConnection, NativeServices

    new = partial(NativeConnection, services=NativeServices(settings.limits, queue, standard))
    return Listener(settings.listen, "h2", settings, dispatch, new)


def http_server(
    settings: Settings, dispatch: Dispatch, health: Health, queue: CallQueue, origins: Origins
) -> Transport:
    from tonari_server.transport.http.connection import HttpConnection
    from tonari_server.transport.http.site import Site

    assert settings.http
    site = Site(origins, health, settings.limits.max_message_mb << 20)
    new = partial(HttpConnection, site=site, queue=queue, idle_seconds=settings.idle_timeout)
    return Listener(settings.http, "http/1.1", settings, dispatch, new)
