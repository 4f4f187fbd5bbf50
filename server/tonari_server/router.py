"""A stateless router: the same service, answered by asking shard servers."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tonari.calls import Answer
from tonari.errors import (
    InvalidQueryError,
    OverloadedError,
    TonariError,
    UnknownIndexError,
    UnknownSetError,
    UnknownVersionError,
    quote,
)
from tonari.remote import DEFAULT_TIMEOUT, AwaitingRemote
from tonari.request import Request
from tonari.result import IndexInfo
from tonari.steps import Awaiting
from tonari.tls import Tls
from tonari.wire.rpcs import Rpc
from tonari_index.shards.search import Shards, is_outage
from tonari_server.answers import parse
from tonari_server.catalog import WATCH_EVERY, shard_name
from tonari_server.deadlines import seconds_left
from tonari_server.lanes import QUEUED_MESSAGES
from tonari_server.limits import Gauge
from tonari_server.logs import log
from tonari_server.metrics import Metrics
from tonari_server.service import MOST_PENDING
from tonari_server.settings import Route, Settings

INFO_SECONDS = 2.0
# A silent shard is given up on a little before the caller's deadline, so that the error can name
# it. With allow_partial it gets only a part, since the other shards must then still be asked.
SHARE_OF_DEADLINE, SHARE_IN_A_HURRY = 0.9, 0.4
# A query is split and merged in Python on the loop, so a batch lets other calls in between steps.
QUERIES_PER_STEP = 128


class RemoteShards(Shards, Awaiting):
    def __init__(self, remotes: list[AwaitingRemote], info: IndexInfo) -> None:
        super().__init__(info)
        self._remotes = remotes

    async def _ask(
        self, method: str, by_shard: Mapping[int, Any], hurry: bool = False
    ) -> dict[int, Any]:
        share = SHARE_IN_A_HURRY if hurry else SHARE_OF_DEADLINE
        left = seconds_left()
        timeout = max(DEFAULT_TIMEOUT if left == float("inf") else left, 1e-3) * share
        return await _fan_out(self._remotes, method, by_shard, timeout)


async def _fan_out(
    remotes: list[AwaitingRemote], method: str, by_shard: Mapping[int, Any], timeout: float
) -> dict[int, Any]:
    async def ask(shard: int) -> Any:
        try:
            return await getattr(remotes[shard], method)(by_shard[shard], timeout)
        except (InvalidQueryError, UnknownSetError) as error:
            return error
        except TonariError as error:
            return type(error)(f"Shard {shard} did not answer. {error}")

    shards = list(by_shard)
    answers = await asyncio.gather(*map(ask, shards)) if len(shards) != 1 else [await ask(*shards)]
    for answer in answers:
        if isinstance(answer, TonariError) and not is_outage(answer):
            raise answer
    return dict(zip(shards, answers, strict=True))


class _Version(NamedTuple):
    info: IndexInfo
    shards: RemoteShards
    gauge: Gauge


class Router:
    def __init__(self, settings: Settings, route: Route, metrics: Metrics, worker: int) -> None:
        self._settings, self._metrics, self._worker = settings, metrics, worker
        files = Tls(route.ca, route.cert, route.cert_key)
        tls, count = route.tls if files == Tls() else files, len(route.shards)
        self._remotes = [
            # No patience: a shard's other replicas are tried, but a dead shard is not waited for.
            AwaitingRemote(
                replicas,
                shard_name(route.index or "", it, count),
                INFO_SECONDS,
                route.token,
                tls,
                0,
            )
            for it, replicas in enumerate(route.shards)
        ]
        self._current: _Version | None = None
        self._calls = self._bytes = 0
        # Calls wait here, so that a burst is not shed by the shards.
        self._turn = asyncio.Semaphore(max(settings.limits.max_queued // 2, 1))

    async def start(self) -> None:
        """Shards that are down may come later, but any that answers must be the one expected."""
        try:
            await self._refresh()
        except TonariError as error:
            if not is_outage(error):
                raise
        self._watcher = asyncio.create_task(self._watch())

    async def __call__(self, rpc: Rpc, data: bytes) -> bytes:
        most_bytes = QUEUED_MESSAGES * self._settings.limits.max_message_mb << 20
        if self._calls >= MOST_PENDING or self._bytes + len(data) > most_bytes:
            raise OverloadedError("The router is overloaded. Try again later.")
        self._calls, self._bytes = self._calls + 1, self._bytes + len(data)
        try:
            async with self._turn:
                reply = await self._reply(rpc, parse(rpc, data))
        finally:
            self._calls, self._bytes = self._calls - 1, self._bytes - len(data)
        return reply.SerializeToString()  # type: ignore[no-any-return]

    async def _reply(self, rpc: Rpc, message: Any) -> Any:
        current = self._current or await self._refresh()
        if message.index not in ("", current.info.name):
            raise UnknownIndexError(
                f"There is no index {quote(message.index)}. "
                f"This router has {quote(current.info.name)}."
            )
        if rpc.method == "search_batch":
            current.gauge.unread_batch(len(message.queries))
        elif rpc.method == "search":
            current.gauge.unread_query(message.query)
        call = rpc.read_call(message)
        calls = call if rpc.method == "search_batch" else [call]
        pinned = next(filter(None, (getattr(it, "version", "") for it in calls)), "")
        answer = await self._answer(rpc, call, self._pinned(current, pinned))
        answers = answer if rpc.method == "search_batch" else [answer]
        if not pinned and any(isinstance(it, UnknownVersionError) for it in answers):
            # The shards moved on before we noticed.
            answer = await self._answer(rpc, call, await self._refresh())
        if isinstance(answer, TonariError):
            raise answer
        if rpc.method.startswith("search"):
            for it in answer if rpc.method == "search_batch" else [answer]:
                self._metrics.answered(current.info.name, it)
        reply = rpc.write_reply(answer)
        if rpc.method == "info":
            reply.workers, reply.worker = self._settings.workers, self._worker
        return reply

    async def _answer(self, rpc: Rpc, call: Any, version: _Version) -> Any:
        """Or its error."""
        try:
            if rpc.method == "search_batch":
                return await _batch(call, version)
            version.gauge.query(call) if rpc.method == "search" else version.gauge.other(call)
            return await getattr(version.shards, rpc.method)(call)
        except UnknownVersionError as error:
            return [error] * len(call) if rpc.method == "search_batch" else error

    def _pinned(self, current: _Version, version: str) -> _Version:
        if version in ("", current.info.version):
            return current
        # That version may have had aliases, and looking for none costs only time.
        return self._open(replace(current.info, version=version, aliases=1))

    def _open(self, info: IndexInfo) -> _Version:
        gauge = Gauge(self._settings.limits, info.count, info.dimensions, info.kind == "flat")
        return _Version(info, RemoteShards(self._remotes, info), gauge)

    async def _refresh(self) -> _Version:
        """Moves to a version once every shard that is up serves it."""
        everyone = dict.fromkeys(range(len(self._remotes)))
        answers = list((await _fan_out(self._remotes, "info", everyone, INFO_SECONDS)).values())
        if not (infos := {it.version: it for it in answers if isinstance(it, IndexInfo)}):
            raise answers[0]
        if self._current is None or self._current.info.version not in infos:
            # In mid-swap, those ahead still have the older one open.
            info = min(infos.values(), key=lambda it: int(it.version.partition("-")[0]))
            if self._current:
                self._metrics.swapped(info.name)
            self._current = self._open(info)
            self._metrics.serving(info.name, info.version, info.created)
            log.info("Routing to version %s of %s.", info.version, info.name)
        return self._current

    async def _watch(self) -> None:
        said = ""
        while True:
            await asyncio.sleep(WATCH_EVERY)
            try:
                await self._refresh()
                said = ""
            except TonariError as error:
                if error.reason != said:
                    log.error("%s", error)
                said = error.reason


async def _batch(queries: list[Request | TonariError], version: _Version) -> list[Answer]:
    answers: list[Any] = list(queries)
    work = 0.0
    for at, query in enumerate(queries):
        try:
            work += version.gauge.query(query) if isinstance(query, Request) else 0
        except TonariError as error:
            answers[at] = error
    places = [at for at, it in enumerate(answers) if isinstance(it, Request)]
    version.gauge.batch([answers[at] for at in places], work)
    for start in range(0, len(places), QUERIES_PER_STEP):
        step = places[start : start + QUERIES_PER_STEP]
        found = await version.shards.search_batch([answers[at] for at in step])
        for at, answer in zip(step, found, strict=True):
            answers[at] = answer
    return answers
