"""A stateless router: the same service, answered by asking shard servers."""

import asyncio
from contextlib import suppress
from typing import Any

from tonari._core.calls import Answer
from tonari._core.request import Request
from tonari._wire.rpcs import Rpc
from tonari.errors import (
    OverloadedError,
    TonariError,
    UnknownIndexError,
    UnknownVersionError,
    quote,
)
from tonari.result import Result
from tonari_index.shards.search import is_outage
from tonari_server.admission.deadlines import seconds_left
from tonari_server.admission.lanes import MOST_OF_DEADLINE, QUEUED_MESSAGES
from tonari_server.admission.limits import Gauge
from tonari_server.backends.local import parse
from tonari_server.backends.upstream import RemoteShards, Upstream
from tonari_server.observe.metrics import Metrics
from tonari_server.settings import Route, Settings
from tonari_server.transport.grpc_server import MOST_PENDING

# A query is split and merged in Python on the loop, so a batch lets other calls in between steps.
QUERIES_PER_STEP = 128


class Router:
    def __init__(self, settings: Settings, route: Route, metrics: Metrics, worker: int) -> None:
        self._limits, self._metrics = settings.limits, metrics
        self._workers, self._worker = settings.workers, worker
        self._upstream = Upstream(route, metrics)
        self._calls = self._bytes = 0
        # Calls wait here, so that a burst is not shed by the shards.
        self._turn = asyncio.Semaphore(max(settings.limits.max_queued // 2, 1))

    async def start(self) -> None:
        await self._upstream.start()

    async def __call__(self, rpc: Rpc, data: bytes) -> bytes:
        most_bytes = QUEUED_MESSAGES * self._limits.max_message_mb << 20
        if self._calls >= MOST_PENDING or self._bytes + len(data) > most_bytes:
            raise OverloadedError("The router is overloaded. Try again later.")
        self._calls, self._bytes = self._calls + 1, self._bytes + len(data)
        try:
            await self._take_turn()
            try:
                reply = await self._reply(rpc, parse(rpc, data))
            finally:
                self._turn.release()
        finally:
            self._calls, self._bytes = self._calls - 1, self._bytes - len(data)
        return reply.SerializeToString()  # type: ignore[no-any-return]

    async def _take_turn(self) -> None:
        if not self._turn.locked():
            await self._turn.acquire()
            return
        patience = min(self._limits.max_wait, seconds_left() * MOST_OF_DEADLINE)
        try:
            async with asyncio.timeout(patience):
                await self._turn.acquire()
        except TimeoutError:
            raise OverloadedError(
                f"The router is overloaded: the call waited {patience:.2g} s (--max-wait, or half "
                f"its timeout). Try again later."
            ) from None

    async def _reply(self, rpc: Rpc, message: Any) -> Any:
        current = self._upstream.current or await self._upstream.refresh()
        if message.index not in ("", current.name):
            raise UnknownIndexError(
                f"There is no index {quote(message.index)}. This router has {quote(current.name)}."
            )
        is_batch = rpc.method == "search_batch"
        if is_batch:
            self._gauge(current).unread_batch(len(message.queries))
        elif rpc.method == "search":
            self._gauge(current).unread_query(message.query)
        call = rpc.read_call(message)
        asked = (getattr(it, "version", "") for it in (call if is_batch else [call]))
        if version := next(filter(None, asked), ""):
            answers = await self._from_pinned(rpc, call, current, version)
        else:
            answers = await self._from_one_version(rpc, call, current)
        if not is_batch and isinstance(answers[0], TonariError):
            raise answers[0]
        for answer in answers if rpc.method.startswith("search") else ():
            self._metrics.answered(current.name, answer)
        reply = rpc.write_reply(answers if is_batch else answers[0])
        if rpc.method == "info":
            reply.workers, reply.worker = self._workers, self._worker
        return reply

    async def _from_pinned(
        self, rpc: Rpc, call: Any, current: RemoteShards, version: str
    ) -> list[Any]:
        with suppress(UnknownVersionError):
            answers = await self._answers(rpc, call, await self._upstream.pinned(version))
            if not _lacks_version(answers) or any(isinstance(it, Result) for it in answers):
                return answers
        # Each query that names the missing version now fails alone.
        return await self._answers(rpc, call, current)

    async def _from_one_version(self, rpc: Rpc, call: Any, current: RemoteShards) -> list[Any]:
        answers = await self._answers(rpc, call, current)
        if _lacks_version(answers):
            # The shards moved on before we noticed, or one replica has not yet been given it.
            others = await self._upstream.refresh(), self._upstream.previous
            for other in others:
                if other and other is not current and _lacks_version(answers):
                    answers = await self._answers(rpc, call, other)
        return answers

    async def _answers(self, rpc: Rpc, call: Any, shards: RemoteShards) -> list[Any]:
        """One for each query of a batch, or else one."""
        gauge = self._gauge(shards)
        try:
            if rpc.method == "search_batch":
                return await _batch(call, shards, gauge)
            gauge.query(call) if rpc.method == "search" else gauge.other(call)
            return [await getattr(shards, rpc.method)(call)]
        except UnknownVersionError as error:
            return [error] * (len(call) if rpc.method == "search_batch" else 1)

    def _gauge(self, shards: RemoteShards) -> Gauge:
        about = shards.about
        return Gauge(self._limits, about.count, about.dimensions, about.kind == "flat")


def _lacks_version(answers: list[Any]) -> bool:
    return any(isinstance(it, UnknownVersionError) for it in answers)


async def _batch(
    queries: list[Request | TonariError], shards: RemoteShards, gauge: Gauge
) -> list[Answer]:
    answers: list[Any] = list(queries)
    work = 0.0
    for at, query in enumerate(queries):
        try:
            work += gauge.query(query) if isinstance(query, Request) else 0
        except TonariError as error:
            answers[at] = error
    places = [at for at, it in enumerate(answers) if isinstance(it, Request)]
    gauge.batch([answers[at] for at in places], work)
    needs_every_shard = not any(answers[at].allow_partial for at in places)
    for start in range(0, len(places), QUERIES_PER_STEP):
        step = places[start : start + QUERIES_PER_STEP]
        found = await shards.search_batch([answers[at] for at in step])
        for at, answer in zip(step, found, strict=True):
            # A client tries again when the call fails, but not when a query in it does.
            if needs_every_shard and isinstance(answer, TonariError) and is_outage(answer):
                raise answer
            answers[at] = answer
    return answers
