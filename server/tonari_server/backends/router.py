"""A stateless router: the same service, answered by asking shard servers."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any

from tonari._core.callers import caller
from tonari._core.items import ItemChange
from tonari._core.steps import Steps
from tonari._wire.positions import LatestWrite, at_position, min_position
from tonari._wire.rpc import Rpc
from tonari.errors import (
    OverloadedError,
    TonariError,
    UnknownIndexError,
    UnknownVersionError,
    quote,
)
from tonari_index.changes.text_writes import has_text
from tonari_index.shards.merging import is_outage
from tonari_server.admission.files import SHARE_OF_SHARDS, allow_more_files
from tonari_server.admission.lanes import (
    MAX_OF_DEADLINE,
    MAX_PENDING,
    QUEUED_MESSAGES,
    seconds_left,
)
from tonari_server.admission.limits import Limiter, parse
from tonari_server.backends.catalog import WATCH_EVERY
from tonari_server.backends.upstream import RemoteShards, Upstream
from tonari_server.observe.metrics import Metrics
from tonari_server.settings import Limits, Route

SWAP_SECONDS = 15.0


class Router:
    """An `Answerer` over shard servers."""

    def __init__(self, limits: Limits, route: Route, metrics: Metrics) -> None:
        self._limits, self._metrics = limits, metrics
        self.upstream = Upstream(route, metrics)
        self._calls = self._bytes = 0
        self._written = LatestWrite()
        # Over HTTP a call holds a connection to each replica that it may go to.
        room = int(allow_more_files() * SHARE_OF_SHARDS) // sum(map(len, route.shards))
        at_once = max(min(limits.max_queued, room) // 2, 1)
        # Calls wait here, so that a burst is not shed by the shards.
        self._turn = asyncio.Semaphore(at_once)
        # The store of key sets can hang, and the calls that use it must not take every turn.
        self._turn_with_sets = asyncio.Semaphore(at_once)
        # Nor must those that wait for a model.
        self._turn_with_text = asyncio.Semaphore(at_once)

    def __call__(self, rpc: Rpc[Any, Any], data: bytes) -> Steps[bytes]:
        max_bytes = QUEUED_MESSAGES * self._limits.max_message_mb << 20
        if self._calls >= MAX_PENDING or self._bytes + len(data) > max_bytes:
            raise OverloadedError("The router is overloaded. Try again later.")
        self._calls, self._bytes = self._calls + 1, self._bytes + len(data)
        turn = None
        try:
            yield self._take_turn(self._turn)
            turn = self._turn
            message = parse(rpc, data)
            current = yield from self.shards_of(message.index)
            Limiter(self._limits, current.size).admit_unread(rpc, message, data)
            call, least = rpc.read_call(message), message.min_position
            # It may be large, and the call may wait for long.
            del message
            if least > 0:
                self._written.note(least)
            if (own := self._turns_for(rpc, call, current)) is not turn:
                turn.release()
                turn = None
                yield self._take_turn(own)
                turn = own
            return (yield from self._reply(rpc, call, current))
        finally:
            self._calls, self._bytes = self._calls - 1, self._bytes - len(data)
            if turn:
                turn.release()

    def shards_of(self, index: str) -> Steps[RemoteShards]:
        current: RemoteShards = self.upstream.current or (yield self.upstream.refresh())
        if index not in ("", current.name):
            raise UnknownIndexError(
                f"There is no index {quote(index)}. This router has {quote(current.name)}."
            )
        return current

    def _turns_for(self, rpc: Rpc[Any, Any], call: Any, shards: RemoteShards) -> asyncio.Semaphore:
        if rpc.writes:
            return self._turn_with_text if _embeds(call, shards) else self._turn_with_sets
        if (cost := rpc.cost(call, shards.size)).texts and shards.info.model:
            return self._turn_with_text
        return self._turn_with_sets if cost.reads_sets else self._turn

    async def _take_turn(self, turns: asyncio.Semaphore) -> None:
        if not turns.locked():
            await turns.acquire()
            return
        patience = min(self._limits.max_wait, seconds_left() * MAX_OF_DEADLINE)
        try:
            async with asyncio.timeout(patience):
                await turns.acquire()
        except TimeoutError:
            raise OverloadedError(
                f"The router is overloaded: the call waited {patience:.2g} s (--max-wait, or half "
                f"its timeout). Try again later."
            ) from None

    def _reply(self, rpc: Rpc[Any, Any], call: Any, current: RemoteShards) -> Steps[bytes]:
        if version := rpc.version(call):
            answers = yield from self._from_pinned(rpc, call, current, version)
        else:
            answers = yield from self._from_one_version(rpc, call, current)
            deadline = time.monotonic() + min(SWAP_SECONDS, seconds_left() * MAX_OF_DEADLINE)
            while (
                _lacks_version(answers) and _embeds(call, current) and time.monotonic() < deadline
            ):
                # The log has gone over to a new build, which some shard has yet to open.
                yield asyncio.sleep(WATCH_EVERY)
                if (newer := self.upstream.current) and newer is not current:
                    answers = yield from self._answers(rpc, call, current := newer)
        if isinstance(reply := answers if rpc.batched else answers[0], TonariError):
            raise reply
        if rpc.logged:
            self._written.note(answers[0].position)
        for _, answer in rpc.pages(call, reply) if self._metrics.enabled else ():
            self._metrics.answered(current.name, answer)
        return rpc.encode(reply)

    def _from_pinned(
        self, rpc: Rpc[Any, Any], call: Any, current: RemoteShards, version: str
    ) -> Steps[list[Any]]:
        with suppress(UnknownVersionError):
            answers = yield from self._answers(rpc, call, (yield self.upstream.pinned(version)))
            if not (_lacks_version(answers) and all(isinstance(it, TonariError) for it in answers)):
                return answers
        # Each query that names the missing version now fails alone.
        return (yield from self._answers(rpc, call, current))

    def _from_one_version(
        self, rpc: Rpc[Any, Any], call: Any, current: RemoteShards
    ) -> Steps[list[Any]]:
        answers = yield from self._answers(rpc, call, current)
        if _lacks_version(answers):
            # The shards moved on before we noticed, or one replica has not yet been given it.
            others = (yield self.upstream.refresh()), self.upstream.previous
            for other in others:
                if other and other is not current and _lacks_version(answers):
                    answers = yield from self._answers(rpc, call, other)
        return answers

    def _answers(self, rpc: Rpc[Any, Any], call: Any, shards: RemoteShards) -> Steps[list[Any]]:
        """Gives an answer for each query of a batch, or else the one reply."""
        call, cost = Limiter(self._limits, shards.size).admit(rpc, call)
        if waiting := caller.get():
            # What an earlier try fetched is not part of the reply.
            waiting.attribute_bytes = 0
        try:
            allow_partial = any(
                getattr(it, "allow_partial", False) for it in (call if rpc.batched else [call])
            )
            if _embeds(call, shards):
                return [(yield from shards.write_text(call))]
            if shards.info.live:
                # A write must find its keys among all that came before it.
                least = min_position(2**62) if rpc.logged else self._written.field()
                if (at := getattr(call, "position", None)) is not None:
                    least = at_position(at)
                shards = yield from shards.view(least, allow_partial)
            if not rpc.batched:
                return [(yield from shards.answer(rpc, call))]
            answers: list[Any] = []
            # Queries are split and merged on the loop, so other calls are let in between steps.
            # The work is the shards', which cut it up themselves.
            for step in rpc.steps(call, cost, math.inf):
                answers += (found := (yield from shards.answer(rpc, step)))
                for answer in () if allow_partial else found:
                    # A client tries again when the call fails, but not when a query in it does.
                    if isinstance(answer, TonariError) and is_outage(answer):
                        raise answer
            return answers
        except UnknownVersionError as error:
            return [error] * (len(call) if rpc.batched else 1)


def _embeds(call: Any, shards: RemoteShards) -> bool:
    return isinstance(call, ItemChange) and has_text(call, shards.info.text_columns)


def _lacks_version(answers: list[Any]) -> bool:
    return any(isinstance(it, UnknownVersionError) for it in answers)
