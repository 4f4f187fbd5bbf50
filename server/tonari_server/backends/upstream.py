"""A router's shard servers: calling them, and following the version that they serve."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import replace

from tonari._core.steps import Steps, run_async
from tonari._wire.remote import DEFAULT_TIMEOUT, AwaitingRemote
from tonari._wire.rpc import C, R, Rpc
from tonari._wire.rpcs.lookups import GET_INFO, GET_VECTORS, LookUp
from tonari.errors import (
    AuthenticationError,
    InvalidQueryError,
    PermissionDeniedError,
    TonariError,
    UnknownIndexError,
    UnknownSetError,
)
from tonari.result import IndexInfo
from tonari.tls import Tls
from tonari_index.shards.lookups import engine_of
from tonari_index.shards.search import Shards, is_outage
from tonari_server.admission.deadlines import seconds_left
from tonari_server.backends.catalog import MOST_RETIRED, WATCH_EVERY, shard_name
from tonari_server.observe.logs import log
from tonari_server.observe.metrics import Metrics
from tonari_server.settings import Route

INFO_SECONDS = 2.0
# A look at one shard takes about a millisecond, so many shards are looked at less often.
LOOKS_PER_SECOND = 20
# A silent shard is given up on a little before the caller's deadline, so that the error can name
# it. With allow_partial it gets only a part, since the other shards must then still be asked.
SHARE_OF_DEADLINE, SHARE_IN_A_HURRY = 0.9, 0.4


class RemoteShards(Shards):
    """One version, on shard servers. Its steps are for `steps.run_async`."""

    def __init__(self, remotes: list[AwaitingRemote], about: IndexInfo) -> None:
        super().__init__(about)
        self._remotes = remotes

    def _ask(
        self, rpc: Rpc[C, R], by_shard: Mapping[int, C], hurry: bool = False
    ) -> Steps[dict[int, R | TonariError]]:
        left = seconds_left()
        left = DEFAULT_TIMEOUT if math.isinf(left) else max(left, 1e-3)
        timeout = left * (SHARE_IN_A_HURRY if hurry else SHARE_OF_DEADLINE)
        replies: dict[int, R | TonariError] = yield _fan_out(self._remotes, rpc, by_shard, timeout)
        return replies

    async def dimensions(self) -> int:
        """As a shard has them. GetInfo would describe only its current version."""
        found = await run_async(self._from_any(GET_VECTORS, LookUp([], version=self.version)))
        return int(found.unit.shape[1])


async def _fan_out(
    remotes: list[AwaitingRemote], rpc: Rpc[C, R], by_shard: Mapping[int, C], timeout: float
) -> dict[int, R | TonariError]:
    async def ask(shard: int) -> R | TonariError:
        try:
            return await run_async(remotes[shard].answer(rpc, by_shard[shard], timeout))
        except TonariError as error:
            return _naming(shard, remotes[shard], error)

    shards = list(by_shard)
    answers = await asyncio.gather(*map(ask, shards)) if len(shards) != 1 else [await ask(*shards)]
    for answer in answers:
        if isinstance(answer, TonariError) and not is_outage(answer):
            raise answer
    return dict(zip(shards, answers, strict=True))


def _naming(shard: int, remote: AwaitingRemote, error: TonariError) -> TonariError:
    if isinstance(error, InvalidQueryError | UnknownSetError):
        return error
    if isinstance(error, AuthenticationError | PermissionDeniedError):
        # The caller's own token was good, and must not get the blame.
        return type(error)(f"Shard {shard} refused the router's token (--token-file). {error}")
    if isinstance(error, UnknownIndexError):
        return UnknownIndexError(
            f"{' or '.join(remote.addresses)} is not shard {shard} of this index, as `tonari serve "
            f"INDEX_DIR --shard {shard}` would be. {error}"
        )
    return type(error)(f"Shard {shard} did not answer. {error}")


class Upstream:
    """The connections to the shard servers, and the version that they all have."""

    def __init__(self, route: Route, metrics: Metrics) -> None:
        files, count = Tls(route.ca, route.cert, route.cert_key), len(route.shards)
        tls = route.tls if files == Tls() else files
        names = [shard_name(route.index or "", it, count) for it in range(count)]
        # No patience: a shard's other replicas are tried, but a dead shard is not waited for.
        self._remotes = [
            AwaitingRemote(replicas, name, INFO_SECONDS, route.token, tls, patience=0)
            for replicas, name in zip(route.shards, names, strict=True)
        ]
        self._metrics = metrics
        self._seen: dict[str, RemoteShards] = {}
        self._down: set[int] = set()
        self.current: RemoteShards | None = None
        self.previous: RemoteShards | None = None

    async def start(self) -> None:
        """Shards that are down may come later, but any that answers must be the one expected."""
        # Replicas take turns, so with the refresh this asks each of them.
        for _ in range(max(len(it.addresses) for it in self._remotes) - 1):
            await self._infos()
        try:
            await self.refresh()
        except TonariError as error:
            if not is_outage(error):
                raise
        self._watcher = asyncio.create_task(self._watch())

    async def refresh(self) -> RemoteShards:
        """Moves to a version once every shard that is up serves it."""
        before, answers = self.current, await self._infos()
        errors = {n: it for n, it in answers.items() if isinstance(it, TonariError)}
        self._note_outages(errors)
        if not (infos := [it for it in answers.values() if isinstance(it, IndexInfo)]):
            raise errors[0]
        served = {info.version: self._open(info) for info in infos}
        # A shard server may come back with another engine, and the same version.
        engine = engine_of(info.engine for info in infos)
        for shards in served.values():
            shards.about = replace(shards.about, engine=engine)
        earlier = [it for it in self._seen.items() if it[0] not in served]
        self._seen = dict(earlier[-MOST_RETIRED:]) | served
        # If another refresh switched meanwhile, these answers may be older than its own.
        if self.current and (self.current is not before or self.current.version in served):
            return self.current
        # In mid-swap, those ahead still have the older one open.
        oldest = served[min(served, key=lambda version: int(version.partition("-")[0]))]
        self._switch(oldest)
        return oldest

    async def pinned(self, version: str) -> RemoteShards:
        if known := self._seen.get(version):
            return known
        # Another router answered from it. It may have aliases, and looking costs only time.
        guess = replace((self.current or await self.refresh()).about, version=version, aliases=1)
        return self._open(replace(guess, dimensions=await self._open(guess).dimensions()))

    async def _infos(self) -> dict[int, IndexInfo | TonariError]:
        everyone = dict.fromkeys(range(len(self._remotes)))
        return await _fan_out(self._remotes, GET_INFO, everyone, INFO_SECONDS)

    def _open(self, info: IndexInfo) -> RemoteShards:
        return self._seen.get(info.version) or RemoteShards(self._remotes, info)

    def _switch(self, new: RemoteShards) -> None:
        if self.current:
            self._metrics.swapped(new.name)
        self.previous, self.current = self.current, new
        self._metrics.serving(new.name, new.version, new.about.created)
        log.info("Routing to version %s of %s.", new.version, new.name)

    def _note_outages(self, errors: Mapping[int, TonariError]) -> None:
        for shard in sorted(errors.keys() - self._down):
            log.error("%s", errors[shard])
        for shard in sorted(self._down - errors.keys()):
            log.info("Shard %d answers again.", shard)
        self._down = set(errors)

    async def _watch(self) -> None:
        said = ""
        while True:
            await asyncio.sleep(max(WATCH_EVERY, len(self._remotes) / LOOKS_PER_SECOND))
            try:
                await self.refresh()
            except TonariError as error:
                if not is_outage(error) and str(error) != said:
                    log.error("%s", said := str(error))
