"""A backend at the other end of a network: deadlines, retries and failover."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

from tonari._core.steps import Steps
from tonari._wire.connections import ConnectionPool
from tonari._wire.positions import LatestWrite
from tonari._wire.rpc import C, R, Rpc
from tonari._wire.status import CallError, from_status
from tonari.errors import SettingsError, UnavailableError, quote
from tonari.tls import Tls
from tonari.v1 import search_pb2 as pb

DEFAULT_TIMEOUT = 30.0
# Long enough for a server to restart. A client that never got through gives up at once instead.
PATIENCE = 5.0
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.25
# A short-lived client is spared the search for a server's other workers.
CALLS_BEFORE_SPREADING = 4


@dataclass(eq=False, repr=False)
class Remote:
    """A `Backend` that sends each call to one of a server's replicas.

    Its steps are for `steps.run_async` if it `awaits`, and otherwise for `steps.run`.
    """

    address: str | Sequence[str]
    index: str | None
    timeout: float
    token: str | None
    tls: Tls | bool | None
    awaits: bool
    patience: float = PATIENCE

    def __post_init__(self) -> None:
        address, index, timeout = self.address, self.index, self.timeout
        several = isinstance(address, Iterable) and not isinstance(address, str)
        self.addresses: list[Any] = list(address) if several else [address]
        if not self.addresses or not all(isinstance(it, str) and it for it in self.addresses):
            raise SettingsError(f'An address is like "127.0.0.1:50051", not {quote(address)}.')
        if not isinstance(index, str | None):
            raise SettingsError(f"index is the name of a server's index, not {quote(index)}.")
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
            raise SettingsError(f"timeout must be some seconds above 0, not {quote(timeout)}.")
        self.address = self.addresses = list(dict.fromkeys(self.addresses))
        # Every request has the index's name in the same field, so this can go before any of them.
        self._named = pb.GetInfoRequest(index=index).SerializeToString()
        self._pool = ConnectionPool(self.addresses, self._named, self.token, self.tls, self.awaits)
        self._written, self._reached = LatestWrite(), False
        if isinstance(self.tls, Tls):
            # Whoever unpickles this may be in another folder.
            self.tls = Tls(*(it and Path(it).absolute() for it in astuple(self.tls)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, it.name) for it in fields(self))

    def close(self) -> Steps[None]:
        return self._pool.close()

    def answer(self, rpc: Rpc[C, R], call: C, /) -> Steps[R]:
        packed = self._written.field() + rpc.pack(call)
        reply = yield from self.exchange(rpc, packed, self.timeout)
        if rpc.logged:
            self._written.note(reply.position)
        return rpc.read_reply(reply)

    def exchange(self, rpc: Rpc[C, R], packed: bytes, timeout: float) -> Steps[Any]:
        """Gives the reply as its message."""
        pool, data = self._pool, self._named + packed
        turn, start = next(pool.turns), time.monotonic()
        if start >= pool.due:
            yield from pool.maintain(turn >= CALLS_BEFORE_SPREADING and self._reached, timeout)
        pause, dropped, expecting = FIRST_PAUSE, False, False
        for attempt in itertools.count():
            connections = pool.in_use or (yield from pool.open(start + timeout))
            choices = len(connections) + len(spare := pool.spare)
            if (tried := attempt % choices) < len(connections):
                connection = connections[(turn + tried) % len(connections)]
            else:
                connection = spare[tried - len(connections)]
            try:
                reply = yield from connection.call(rpc, data, start + timeout)
            except CallError as failure:
                pool.check_open()
                error = from_status(failure, connection.endpoint.address, timeout)
                cancelled = failure.code == "CANCELLED"
            else:
                self._reached = True
                return reply
            if cancelled and not dropped:
                # gRPC drops unread calls in a flood, and when a server stops. A second try tells.
                dropped = True
                yield pool.sleep(FIRST_PAUSE)
                continue
            if not isinstance(error, UnavailableError):
                break
            expecting |= pool.expects_more()
            pool.note_failure(connection)
            if tried + 1 == choices:
                patience = self.patience if self._reached or expecting else FIRST_PAUSE
                if time.monotonic() + LONGEST_PAUSE > start + timeout or (
                    pause > FIRST_PAUSE and time.monotonic() > start + patience
                ):
                    raise pool.none_reached(str(error))
                yield pool.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
        raise error
