"""A backend at the other end of gRPC: connections, deadlines and failover."""

import asyncio
import itertools
import json
import time
from collections.abc import Sequence
from typing import Any

import grpc

from tonari.errors import SettingsError, TonariError, UnavailableError, quote
from tonari.steps import Awaiting, Blocking, Steps, operation
from tonari.tls import Tls, channel_credentials, check_token
from tonari.wire.rpcs import RPCS, Rpc
from tonari.wire.status import from_status

DEFAULT_TIMEOUT = 30.0
# Long enough for a server to restart. A client that never got through gives up at once instead.
PATIENCE = 5.0
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.25

# A short-lived client is spared the search for a server's other workers.
CALLS_BEFORE_SPREADING = 4
SPREAD_EVERY, SPREAD_TIMEOUT = 30.0, 1.0
# The kernel picks a connection's worker at random: this many tries each seldom miss one.
CONNECTIONS_PER_WORKER = 8

_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
}
_OPTIONS = (
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.max_receive_message_length", 1 << 30),
    # Otherwise channels to one address share a connection, and so a worker.
    ("grpc.use_local_subchannel_pool", 1),
    # By default a server that comes back is noticed up to two minutes later.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, how long connecting may take before the next replica is tried.
    ("grpc.min_reconnect_backoff_ms", 3_000),
    ("grpc.dns_min_time_between_resolutions_ms", 2_000),
)


class _Connection:
    def __init__(self, address: str, channel: Any) -> None:
        self.address, self.channel = address, channel
        self.stubs = {
            rpc: channel.unary_unary(rpc.path, None, rpc.response.FromString, True)
            for rpc in RPCS.values()
        }


def _carried(method: str) -> Any:
    def call(self: "Remote", call: Any = None, timeout: float | None = None) -> Steps[Any]:
        return self._send(RPCS[method], call, self._timeout if timeout is None else timeout)

    return operation(call)


class Remote:
    _grpc: Any
    _sleep: Any

    def __init__(
        self,
        address: str | Sequence[str],
        index: str | None,
        timeout: float,
        token: str | None,
        tls: Tls | bool | None,
        patience: float = PATIENCE,
    ) -> None:
        self.addresses = [address] if isinstance(address, str) else list(address)
        if not self.addresses or not all(isinstance(it, str) and it for it in self.addresses):
            raise SettingsError(f'An address is like "127.0.0.1:50051", not {quote(address)}.')
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
            raise SettingsError(f"timeout must be some seconds above 0, not {quote(timeout)}.")
        self._index, self._timeout, self._patience = index or "", timeout, patience
        bearer = None if token is None else f"Bearer {check_token(token)}"
        self._metadata = bearer and (("authorization", bearer),)
        self._credentials = channel_credentials(tls)
        # Opened at the first call, since an asyncio channel belongs to the loop that is running.
        self._opened: dict[str, list[_Connection]] = {}
        self._in_use: list[_Connection] = []
        self._turns = itertools.count()
        self._next_spread = 0.0
        self._reached = self._closed = False

    search, search_batch = _carried("search"), _carried("search_batch")
    info, look_up, average = _carried("info"), _carried("look_up"), _carried("average")
    score, find_closer = _carried("score"), _carried("find_closer")
    list_keys = _carried("list_keys")
    change_set, list_sets = _carried("change_set"), _carried("list_sets")

    @operation
    def close(self) -> Steps[None]:
        self._closed = True
        while self._opened:
            for connection in self._opened.popitem()[1]:
                yield connection.channel.close()

    def _send(self, rpc: Rpc, call: Any, timeout: float) -> Steps[Any]:
        if self._closed:
            raise TonariError("This client is closed.")
        message = rpc.request(index=self._index)
        rpc.write_call(call, message)
        data, turn, start = message.SerializeToString(), next(self._turns), time.monotonic()
        if not self._in_use:
            self._in_use = [self._connection(address, 0) for address in self.addresses]
        elif turn >= CALLS_BEFORE_SPREADING and start >= self._next_spread and self._reached:
            self._next_spread = start + SPREAD_EVERY
            yield from self._spread(start + min(SPREAD_TIMEOUT, timeout / 4))
        connections, pause = self._in_use, FIRST_PAUSE
        for attempt in itertools.count():
            connection = connections[(turn + attempt) % len(connections)]
            left = start + timeout - time.monotonic()
            try:
                reply = yield connection.stubs[rpc](data, timeout=left, metadata=self._metadata)
            except grpc.RpcError as failure:
                error = from_status(failure, connection.address, timeout)
            else:
                self._reached = True
                return rpc.read_reply(reply)
            if not isinstance(error, UnavailableError):
                break
            if (attempt + 1) % len(connections) == 0:
                patience = self._patience if self._reached else FIRST_PAUSE
                if time.monotonic() + LONGEST_PAUSE > start + timeout or (
                    pause > FIRST_PAUSE and time.monotonic() > start + patience
                ):
                    raise self._none_reached(error)
                yield self._sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
        raise error

    def _none_reached(self, last: UnavailableError) -> UnavailableError:
        if len(self.addresses) == 1:
            return last
        return UnavailableError(f"None of {', '.join(self.addresses)} answered. {last}")

    def _connection(self, address: str, number: int) -> _Connection:
        opened = self._opened.setdefault(address, [])
        if number == len(opened):
            if self._credentials:
                channel = self._grpc.secure_channel(address, self._credentials, _OPTIONS)
            else:
                channel = self._grpc.insecure_channel(address, _OPTIONS)
            opened.append(_Connection(address, channel))
        return opened[number]

    def _spread(self, deadline: float) -> Steps[None]:
        """Finds one connection to each worker of each server."""
        rpc = RPCS["info"]
        chosen: list[_Connection] = []
        data = rpc.request(index=self._index).SerializeToString()
        for address in self.addresses:
            reached: dict[int, _Connection] = {}
            for tries in itertools.count(1):
                connection, left = self._connection(address, tries - 1), deadline - time.monotonic()
                try:
                    reply = yield connection.stubs[rpc](data, timeout=left, metadata=self._metadata)
                except grpc.RpcError:
                    break
                reached.setdefault(reply.worker, connection)
                if len(reached) >= reply.workers or tries >= CONNECTIONS_PER_WORKER * reply.workers:
                    break
            chosen += reached.values() or [self._connection(address, 0)]
        self._in_use = chosen


class BlockingRemote(Remote, Blocking):
    _grpc, _sleep = grpc, staticmethod(time.sleep)


class AwaitingRemote(Remote, Awaiting):
    _grpc, _sleep = grpc.aio, staticmethod(asyncio.sleep)
