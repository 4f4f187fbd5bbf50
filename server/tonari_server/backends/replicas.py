"""The servers of one shard: what each of them serves, and which of them a call goes to."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

from tonari._core.steps import Steps, run_async
from tonari._wire.addresses import is_name
from tonari._wire.remote import Remote
from tonari._wire.rpc import C, R, Rpc
from tonari._wire.rpcs.lookups import GET_INFO
from tonari.errors import (
    AuthenticationError,
    DamagedIndexError,
    DeadlineExceededError,
    InvalidQueryError,
    OverloadedError,
    PermissionDeniedError,
    TonariError,
    UnavailableError,
    UnknownIndexError,
    UnknownSetError,
    UnknownVersionError,
)
from tonari.result import IndexInfo
from tonari.tls import Tls
from tonari_server.backends.shortcuts import Shortcut

INFO_SECONDS = 2.0
# A host name may stand for several servers, of which only some have what a call asks for.
TRIES_OF_A_NAME = 16

# Another replica may do better after these. If all fail, the earliest here says most.
_WORTH_ANOTHER = [
    DamagedIndexError,
    TonariError,
    UnknownVersionError,
    UnavailableError,
    UnknownIndexError,
]
# After these, the same server is asked again by the address that the router was given.
_FAULTS_OF_A_SHORTCUT = (UnavailableError, UnknownIndexError, AuthenticationError, TonariError)


class Replica:
    """One address of a shard, and what the last look at it found."""

    def __init__(
        self, shard: int, address: str, index: str, token: str | None, tls: Tls | bool
    ) -> None:
        self.shard, self.address = shard, address
        # No patience: a shard's other replicas are tried, but a dead one is not waited for.
        self._remote = Remote(address, index, INFO_SECONDS, token, tls, awaits=True, patience=0)
        self._shortcut = Shortcut(self._remote)
        self.is_name = is_name(address)
        self.found: IndexInfo | TonariError = UnavailableError("It has not been asked yet.")
        self.wrong_index: TonariError | None = None
        """The error for a replica that serves another index, which it must not be asked about."""
        self._last_reply_at = 0.0

    def exchange(self, rpc: Rpc[Any, Any], packed: bytes, timeout: float) -> Steps[Any]:
        """Gives the reply as its message, or else the error."""
        start, shortcut = time.monotonic(), self._shortcut.remote
        try:
            reply = yield from (shortcut or self._remote).exchange(rpc, packed, timeout)
        except TonariError as error:
            if not shortcut or type(error) not in _FAULTS_OF_A_SHORTCUT:
                return error
            self._shortcut.failed()
            left = timeout - (time.monotonic() - start)
            return (yield from self.exchange(rpc, packed, left)) if left > 0 else error
        self._last_reply_at = time.monotonic()
        return reply

    async def look(self) -> IndexInfo | TonariError:
        start = time.monotonic()
        found: IndexInfo | TonariError
        for _ in range(TRIES_OF_A_NAME if self.is_name else 1):
            found = reply = await run_async(self.exchange(GET_INFO, b"", INFO_SECONDS))
            if not isinstance(reply, TonariError):
                self._shortcut.offered(reply.http_port, found := GET_INFO.read_reply(reply))
            if not isinstance(found, UnknownIndexError):
                break
        # One that is only busy keeps its share, or the others would be overloaded in their turn.
        busy = isinstance(found, OverloadedError) or (
            isinstance(found, DeadlineExceededError) and self._last_reply_at > start
        )
        if busy and isinstance(self.found, IndexInfo):
            return self.found
        return self.naming_shard(found) if isinstance(found, TonariError) else found

    @property
    def fault(self) -> TonariError | None:
        if isinstance(self.found, TonariError):
            return self.found
        return self.wrong_index and self.naming_shard(self.wrong_index)

    def naming_shard(self, error: TonariError) -> TonariError:
        shard = self.shard
        if isinstance(error, InvalidQueryError | UnknownSetError):
            return error
        if isinstance(error, AuthenticationError | PermissionDeniedError):
            # The caller's own token was good, and must not get the blame.
            return type(error)(f"Shard {shard} refused the router's token (--token-file). {error}")
        if isinstance(error, UnknownIndexError):
            return UnknownIndexError(
                f"{self.address} is not shard {shard} of this index, as `tonari serve INDEX_DIR "
                f"--shard {shard}` would be. {error}"
            )
        said = "refused the call" if isinstance(error, UnknownVersionError) else "did not answer"
        return type(error)(f"Shard {shard} {said}. {error}")


class ReplicaGroup:
    """The replicas that serve the router's version take turns. The others are held in reserve."""

    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.replicas, self._turns = replicas, itertools.count()
        self.version = ""

    def infos(self) -> list[IndexInfo]:
        found = (it.found for it in self.replicas if not it.wrong_index)
        return [it for it in found if isinstance(it, IndexInfo)]

    def answer(self, rpc: Rpc[C, R], packed: bytes, timeout: float) -> Steps[R | TonariError]:
        deadline, waiting = time.monotonic() + timeout, self._in_order()
        failures: dict[Replica, tuple[TonariError, Any]] = {}
        for replica in waiting:
            reply: Any = yield from replica.exchange(rpc, packed, timeout)
            if not isinstance(reply, TonariError):
                reply = rpc.read_reply(reply)
            if (error := _failure(rpc, reply)) is None:
                return reply  # type: ignore[no-any-return]
            if type(error) not in _WORTH_ANOTHER:
                return replica.naming_shard(error)
            failures[replica] = error, reply
            if (timeout := deadline - time.monotonic()) <= 0:
                break
            lacks = isinstance(error, UnknownIndexError | UnknownVersionError)
            if lacks and replica.is_name and waiting.count(replica) < TRIES_OF_A_NAME:
                waiting.append(replica)
        failures = {
            it: (it.wrong_index, it.wrong_index) for it in self.replicas if it.wrong_index
        } | failures
        replica = min(failures, key=lambda it: _WORTH_ANOTHER.index(type(failures[it][0])))
        error, reply = failures[replica]
        if isinstance(error, UnknownIndexError):
            # To the caller this is an outage, which allow_partial and other routers get round.
            return UnavailableError(
                f"Shard {replica.shard} did not answer. {replica.naming_shard(error)}"
            )
        return replica.naming_shard(error) if reply is error else reply

    def _in_order(self) -> list[Replica]:
        if len(self.replicas) == 1:
            return [] if self.replicas[0].wrong_index else [self.replicas[0]]
        ranks: list[list[Replica]] = [[], [], []]
        for it in self.replicas:
            if not it.wrong_index:
                found = it.found
                ranks[found.version != self.version if isinstance(found, IndexInfo) else 2] += [it]
        order = [it for rank in ranks for it in rank]
        best = len(ranks[0] or ranks[1] or ranks[2])
        turn = next(self._turns) % max(best, 1)
        return order[turn:best] + order[:turn] + order[best:]


def _failure(rpc: Rpc[Any, Any], reply: Any) -> TonariError | None:
    """Finds a reply's error. A batch succeeds, and its queries fail, even by the server's fault."""
    if isinstance(reply, TonariError):
        return reply
    if not rpc.batched:
        return None
    faults = UnknownVersionError, DamagedIndexError
    return next((it for it in reply if isinstance(it, faults)), None)
