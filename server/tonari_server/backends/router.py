"""A stateless router: the same service, answered by asking shard servers."""

import asyncio
import math
from contextlib import ExitStack, suppress
from typing import Any

from tonari._core.callers import caller
from tonari._core.cost import IndexSize
from tonari._core.request import Request
from tonari._core.steps import Steps, run_async
from tonari._wire.rpc import Responder, Rpc
from tonari.errors import (
    OverloadedError,
    TonariError,
    UnknownIndexError,
    UnknownVersionError,
    quote,
)
from tonari_index.shards.search import is_outage
from tonari_server.admission.deadlines import MOST_OF_DEADLINE, seconds_left
from tonari_server.admission.lanes import MOST_PENDING, QUEUED_MESSAGES
from tonari_server.admission.limits import Limiter, parse
from tonari_server.backends.upstream import RemoteShards, Upstream
from tonari_server.observe.health import Health
from tonari_server.observe.metrics import Metrics
from tonari_server.settings import Limits, Route


class Router:
    """An `Answerer` over shard servers."""

    def __init__(
        self, limits: Limits, route: Route, metrics: Metrics, responder: Responder
    ) -> None:
        self._limits, self._metrics, self._responder = limits, metrics, responder
        self._upstream = Upstream(route, metrics)
        self._calls = self._bytes = 0
        # Calls wait here, so that a burst is not shed by the shards.
        self._turn = asyncio.Semaphore(max(limits.max_queued // 2, 1))
        # The store of key sets can hang, and the calls that use it must not take every turn.
        self._turn_with_sets = asyncio.Semaphore(max(limits.max_queued // 2, 1))

    async def start(self, health: Health, restarted: bool) -> None:
        await self._upstream.start(health, restarted)

    def __call__(self, rpc: Rpc[Any, Any], data: bytes) -> Steps[bytes]:
        most_bytes = QUEUED_MESSAGES * self._limits.max_message_mb << 20
        if self._calls >= MOST_PENDING or self._bytes + len(data) > most_bytes:
            raise OverloadedError("The router is overloaded. Try again later.")
        self._calls, self._bytes = self._calls + 1, self._bytes + len(data)
        try:
            reply: bytes = yield self._in_turn(rpc, data)
        finally:
            self._calls, self._bytes = self._calls - 1, self._bytes - len(data)
        return reply

    async def _in_turn(self, rpc: Rpc[Any, Any], data: bytes) -> bytes:
        with ExitStack() as turn:
            await self._take_turn(self._turn)
            turn.callback(self._turn.release)
            return await self._reply(rpc, data, turn)

    async def _take_turn(self, turns: asyncio.Semaphore) -> None:
        if not turns.locked():
            await turns.acquire()
            return
        patience = min(self._limits.max_wait, seconds_left() * MOST_OF_DEADLINE)
        try:
            async with asyncio.timeout(patience):
                await turns.acquire()
        except TimeoutError:
            raise OverloadedError(
                f"The router is overloaded: the call waited {patience:.2g} s (--max-wait, or half "
                f"its timeout). Try again later."
            ) from None

    async def _reply(self, rpc: Rpc[Any, Any], data: bytes, turn: ExitStack) -> bytes:
        message = parse(rpc, data)
        current = self._upstream.current or await self._upstream.refresh()
        if message.index not in ("", current.name):
            raise UnknownIndexError(
                f"There is no index {quote(message.index)}. This router has {quote(current.name)}."
            )
        limiter = self._limiter(current)
        limiter.admit_unread(rpc, message, data)
        call = rpc.read_call(message)
        if rpc.writes or rpc.cost(call, limiter.size).reads_sets:
            turn.close()
            await self._take_turn(self._turn_with_sets)
            turn.callback(self._turn_with_sets.release)
        if version := rpc.version(call):
            answers = await self._from_pinned(rpc, call, current, version)
        else:
            answers = await self._from_one_version(rpc, call, current)
        if isinstance(reply := answers if rpc.batched else answers[0], TonariError):
            raise reply
        for _, answer in rpc.pages(call, reply):
            self._metrics.answered(current.name, answer)
        return rpc.encode(reply, self._responder)

    async def _from_pinned(
        self, rpc: Rpc[Any, Any], call: Any, current: RemoteShards, version: str
    ) -> list[Any]:
        with suppress(UnknownVersionError):
            answers = await self._answers(rpc, call, await self._upstream.pinned(version))
            if not (_lacks_version(answers) and all(isinstance(it, TonariError) for it in answers)):
                return answers
        # Each query that names the missing version now fails alone.
        return await self._answers(rpc, call, current)

    async def _from_one_version(
        self, rpc: Rpc[Any, Any], call: Any, current: RemoteShards
    ) -> list[Any]:
        answers = await self._answers(rpc, call, current)
        if _lacks_version(answers):
            # The shards moved on before we noticed, or one replica has not yet been given it.
            others = await self._upstream.refresh(), self._upstream.previous
            for other in others:
                if other and other is not current and _lacks_version(answers):
                    answers = await self._answers(rpc, call, other)
        return answers

    async def _answers(self, rpc: Rpc[Any, Any], call: Any, shards: RemoteShards) -> list[Any]:
        """One for each query of a batch, or else the one reply."""
        call, cost = self._limiter(shards).admit(rpc, call)
        if waiting := caller.get():
            # What an earlier try fetched is not part of the reply.
            waiting.attribute_bytes = 0
        try:
            if not rpc.batched:
                return [await run_async(shards.answer(rpc, call))]
            answers: list[Any] = []
            partly = any(isinstance(it, Request) and it.allow_partial for it in call)
            # Queries are split and merged on the loop, so other calls are let in between steps.
            # The work is the shards', which cut it up themselves.
            for step in rpc.steps(call, cost, math.inf):
                answers += (found := await run_async(shards.answer(rpc, step)))
                for answer in () if partly else found:
                    # A client tries again when the call fails, but not when a query in it does.
                    if isinstance(answer, TonariError) and is_outage(answer):
                        raise answer
            return answers
        except UnknownVersionError as error:
            return [error] * (len(call) if rpc.batched else 1)

    def _limiter(self, shards: RemoteShards) -> Limiter:
        about = shards.about
        size = IndexSize(about.count, about.dimensions, about.kind == "flat", len(about.attributes))
        return Limiter(self._limits, size)


def _lacks_version(answers: list[Any]) -> bool:
    return any(isinstance(it, UnknownVersionError) for it in answers)
