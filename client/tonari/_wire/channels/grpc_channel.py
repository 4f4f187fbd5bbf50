"""Calls by grpcio."""

import json
import re
import time
from typing import Any

import grpc

from tonari._core.steps import Steps
from tonari._wire.addresses import Endpoint, is_local
from tonari._wire.channels import CONNECT_SECONDS, LARGEST_REPLY, Channel
from tonari._wire.forks import ForkGuard
from tonari._wire.rpc import RPCS, Rpc
from tonari._wire.status import STATUS_DETAILS, CallError, info_in_status

_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
}
_OPTIONS = (
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.max_receive_message_length", LARGEST_REPLY),
    # Otherwise channels to one address share a connection, and so a worker.
    ("grpc.use_local_subchannel_pool", 1),
    # By default a server that comes back is noticed up to two minutes later.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this bounds connecting.
    ("grpc.min_reconnect_backoff_ms", 1_000 * CONNECT_SECONDS),
    ("grpc.dns_min_time_between_resolutions_ms", 2_000),
    # A host that vanishes resets no connection, so its calls would wait out their deadlines.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
)
_DIRECT = (*_OPTIONS, ("grpc.enable_http_proxy", 0))
# Only its text tells of a reply that was not gRPC's.
_PROXY_STATUS = re.compile(r"Received http2 header with status: (\d+)")

# Earlier releases leave a child the poller of a parent that used grpc.aio, and its calls time out.
FORKS = ForkGuard(outlives_poller=[*map(int, grpc.__version__.split(".")[:2])] >= [1, 80])


class GrpcChannel(Channel):
    """One HTTP/2 connection, which carries any number of calls at once."""

    def __init__(
        self, endpoint: Endpoint, authorization: str | None, credentials: Any, awaits: bool
    ) -> None:
        super().__init__(endpoint)
        self._metadata = authorization and (("authorization", authorization),)
        self._credentials, self._awaits, self._closed = credentials, awaits, False
        FORKS.check(awaits)
        with FORKS.enter(awaits):
            self._open()
            FORKS.channels[id(self)] = self

    def call(self, rpc: Rpc[Any, Any], data: bytes, deadline: float) -> Steps[Any]:
        while True:
            with FORKS.enter(self._awaits):
                self.calls.append(None)
                try:
                    if self._closed:
                        raise CallError("UNAVAILABLE", "The channel is closed.")
                    stubs, left = self._stubs, deadline - time.monotonic()
                    return (yield stubs[rpc](data, timeout=left, metadata=self._metadata))
                except (grpc.RpcError, ValueError) as failure:
                    # Unless a fork or `close` closed the channel, during the call or just before.
                    if stubs is self._stubs and not self._closed:
                        if isinstance(failure, ValueError):
                            raise
                        raise _call_error(failure) from None
                finally:
                    self.calls.pop()

    def close(self) -> Steps[None]:
        self._closed = True
        with FORKS.enter(self._awaits):
            yield self._channel.close()

    def interrupt(self) -> None:
        """Gets other threads out of their calls before a fork. They then send them again."""
        if self.calls and not (self._awaits or self._closed):
            busy = self._channel
            self._open()
            busy.close()

    def may_close_in_child(self) -> bool:
        return not FORKS.refusal(self._awaits)

    def _open(self) -> None:
        module: Any = grpc.aio if self._awaits else grpc
        target, options = _target_and_options(self.endpoint)
        if self._credentials:
            self._channel = module.secure_channel(target, self._credentials, options)
        else:
            self._channel = module.insecure_channel(target, options)
        self._stubs = {
            rpc: self._channel.unary_unary(rpc.path, None, rpc.response.FromString)
            for rpc in RPCS.values()
        }


def _target_and_options(endpoint: Endpoint) -> tuple[str, Any]:
    address, servers = endpoint
    if not servers:
        hosts = (re.sub(r"^(.*/|dns:|ipv[46]:)|:[0-9]+$", "", it) for it in address.split(","))
        return address, _DIRECT if all(map(is_local, hosts)) else _OPTIONS
    # The authority is the name that TLS verifies.
    options = (*_DIRECT, ("grpc.default_authority", re.sub(r"^dns:(///)?", "", address)))
    if not any(":" in ip for ip, _ in servers):
        return "ipv4:" + ",".join(f"{ip}:{port}" for ip, port in servers), options
    # A target lists addresses of one family, but IPv6 can spell those of IPv4.
    mapped = ((ip if ":" in ip else f"::ffff:{ip}", port) for ip, port in servers)
    return "ipv6:" + ",".join(f"[{ip}]:{port}" for ip, port in mapped), options


def _call_error(failure: Any) -> CallError:
    code, text = failure.code().name, failure.details() or ""
    trailers = failure.trailing_metadata() or ()
    info = next((info_in_status(value) for name, value in trailers if name == STATUS_DETAILS), None)
    if info:
        return CallError(code, text, info)
    status = int(found[1]) if (found := _PROXY_STATUS.search(text)) else 0
    said = f"gRPC says: {text}" if code == "UNAVAILABLE" else text
    return CallError(code, said, proxy_status=status)
