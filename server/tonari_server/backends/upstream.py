"""A router's shard servers: calling them, and following the version that they serve."""

import asyncio
import copy
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tonari._core.cost import IndexSize
from tonari._core.items import ItemChange
from tonari._core.steps import Steps, run_async
from tonari._wire.positions import at_position, min_position
from tonari._wire.remote import DEFAULT_TIMEOUT
from tonari._wire.rpc import C, R, Rpc
from tonari._wire.rpcs.items import COUNT_ROWS, WRITES, RowBounds, Written
from tonari._wire.rpcs.lookups import GET_VECTORS, LookUp
from tonari._wire.rpcs.servers import GET_STATISTICS
from tonari.errors import TonariError, UnavailableError, UnknownIndexError, quote
from tonari.result import IndexInfo
from tonari.tls import Tls
from tonari.v1 import search_pb2 as pb
from tonari_index.changes.text_writes import TextWrite
from tonari_index.shards.lookups import engine_of
from tonari_index.shards.merging import is_outage
from tonari_index.shards.search import Shards
from tonari_server.admission.lanes import seconds_left
from tonari_server.backends.catalog import MAX_RETIRED, WATCH_EVERY, shard_name
from tonari_server.backends.replicas import Replica, ReplicaGroup
from tonari_server.observe.health import Health
from tonari_server.observe.logs import log
from tonari_server.observe.metrics import Metrics
from tonari_server.settings import Route

# A look at one shard takes about a millisecond, so many shards are looked at less often.
LOOKS_PER_SECOND = 20
# A silent shard is given up on a little before the caller's deadline, so that the error can name
# it. With allow_partial it gets only a part, since the other shards must then still be asked.
SHARE_OF_DEADLINE, SHARE_IF_PARTIAL = 0.9, 0.4
STATISTICS_SECONDS = 1.0


class RemoteShards(Shards):
    """One version, on shard servers. Its steps are for `steps.run_async`."""

    def __init__(self, groups: list[ReplicaGroup], info: IndexInfo) -> None:
        super().__init__(info)
        self._groups, self._positions = groups, b""
        self.describe(info)

    def describe(self, info: IndexInfo) -> None:
        rows, is_flat = info.count + info.changes, info.kind == "flat"
        self.info = info
        self.size = IndexSize(rows, info.dimensions, is_flat, len(info.attributes), info.metric)

    def view(self, least: bytes, allow_partial: bool = False) -> Steps["RemoteShards"]:
        """Gives a live index's shards, held to the position that one of them has reached.

        `least` is the field that asks that one for a position, or to look for a later one.
        """
        if not self.info.live:
            return self
        view, first = copy.copy(self), random.choice(self._shard_numbers)
        view._positions = least
        now = yield from view._ask_any(
            COUNT_ROWS, RowBounds((), self.version), first, allow_partial
        )
        view._positions = at_position(now.position)
        view.info = replace(
            self.info, position=now.position, changes=now.changes, attributes=now.attributes
        )
        return view

    def write_text(self, change: ItemChange) -> Steps[Written]:
        def write(embedded: ItemChange) -> Steps[Written]:
            latest = yield from self._latest()
            written: Written = yield from latest.answer(WRITES[embedded.action], embedded)
            return written

        return TextWrite(change).make(self._latest, write)

    def _latest(self, pause: float = 0) -> Steps[Any]:
        yield asyncio.sleep(pause)
        return (yield from self.view(min_position(2**62)))

    def _ask(
        self, rpc: Rpc[C, R], by_shard: Mapping[int, C], allow_partial: bool = False
    ) -> Steps[dict[int, R | TonariError]]:
        left = seconds_left()
        left = DEFAULT_TIMEOUT if math.isinf(left) else max(left, 1e-3)
        timeout = left * (SHARE_IF_PARTIAL if allow_partial else SHARE_OF_DEADLINE)
        packed: dict[int, bytes] = {}
        asked = []
        for shard, call in by_shard.items():
            if id(call) not in packed:
                packed[id(call)] = self._positions + rpc.pack(call)
            asked.append(self._groups[shard].answer(rpc, packed[id(call)], timeout))
        if len(asked) == 1:
            answers = [(yield from asked[0])]
        else:
            answers = yield asyncio.gather(*map(run_async, asked))
        for answer in answers:
            if isinstance(answer, TonariError) and not is_outage(answer):
                raise answer
        return dict(zip(by_shard, answers, strict=True))

    async def dimensions(self) -> int:
        """Asks a shard for this version's dimensions. GetInfo describes only its current one."""
        view = await run_async(self.view(b""))
        found = await run_async(view._ask_any(GET_VECTORS, LookUp([], version=self.version)))
        return int(found.unit.shape[1])


class Upstream:
    """The connections to the shard servers, and the version that they all have."""

    def __init__(self, route: Route, metrics: Metrics) -> None:
        files, count = Tls(route.ca, route.cert, route.cert_key), len(route.shards)
        tls = route.tls if files == Tls() else files
        self._groups = []
        for shard, addresses in enumerate(route.shards):
            name = shard_name(route.index or "", shard, count)
            own = [Replica(shard, it, name, route.token, tls) for it in dict.fromkeys(addresses)]
            self._groups.append(ReplicaGroup(own))
        self._replicas = [it for group in self._groups for it in group.replicas]
        self._metrics = metrics
        self._seen: dict[str, RemoteShards] = {}
        # A copy of the index may lie in a directory of another name.
        self._names: set[str] = set()
        # Until one index has been seen on every shard, the one that we follow may be a stray.
        self._index_is_confirmed = False
        self._faults: dict[Replica, type[TonariError]] = {}
        self._looks, self._latest = itertools.count(1), 0
        self.current: RemoteShards | None = None
        self.previous: RemoteShards | None = None

    async def start(self, health: Health, restarted: bool) -> None:
        """Shards that are down may come later, but any that answers must be the one expected."""
        self._health = health
        await self._look()
        # A worker that replaces another makes do with what that one had.
        for replica in () if restarted else self._replicas:
            if isinstance(replica.found, TonariError) and not is_outage(replica.found):
                raise replica.found
        self._follow()
        self._watcher = asyncio.create_task(self._watch())

    async def refresh(self) -> RemoteShards:
        await self._look()
        self._follow()
        if self.current and any(group.infos() for group in self._groups):
            return self.current
        raise self._replicas[0].fault or UnavailableError("No shard answered.")

    async def pinned(self, version: str) -> RemoteShards:
        if version not in self._seen and self.current and self.current.info.model:
            # Which columns are its text must not be guessed.
            await self.refresh()
        if known := self._seen.get(version):
            return known
        # Another router answered from it. It may have aliases, and looking costs only time.
        guess = replace((self.current or await self.refresh()).info, version=version, aliases=1)
        return self._open(replace(guess, dimensions=await self._open(guess).dimensions()))

    def statistics(self) -> Steps[list[pb.GetStatisticsResponse]]:
        """Gathers the statistics of each replica that is up."""
        up = [it for it in self._replicas if not it.fault]
        asked = [it.exchange(GET_STATISTICS, b"", STATISTICS_SECONDS) for it in up]
        replies = yield asyncio.gather(*map(run_async, asked))
        return [it for it in replies if not isinstance(it, TonariError)]

    def shard_servers(self) -> Iterator[pb.ShardServer]:
        for it in self._replicas:
            version = it.found.version if isinstance(it.found, IndexInfo) and not it.fault else ""
            fault = str(it.fault or "")
            yield pb.ShardServer(shard=it.shard, address=it.address, version=version, fault=fault)

    async def _look(self) -> None:
        number = next(self._looks)
        found = await asyncio.gather(*(it.look() for it in self._replicas))
        # A look that began later may have ended sooner.
        if number < self._latest:
            return
        self._latest = number
        for replica, it in zip(self._replicas, found, strict=True):
            replica.found = it
        infos = {it: it.found for it in self._replicas if isinstance(it.found, IndexInfo)}
        self._learn_names(infos)
        for replica, info in infos.items():
            other = f"It serves another index, {quote(info.name)}."
            replica.wrong_index = None if info.name in self._names else UnknownIndexError(other)

    def _learn_names(self, infos: Mapping[Replica, IndexInfo]) -> None:
        """Notes our index's names. Whatever serves one of its checksummed versions is ours."""
        shards: dict[str, set[int]] = defaultdict(set)
        for replica, info in infos.items():
            shards[info.version].add(replica.shard)
        ours = {
            it.version
            for it in infos.values()
            if it.name in self._names or it.version in self._seen
        }
        held = {shard for version in ours for shard in shards[version]}
        widest = max(shards, key=lambda version: len(shards[version]), default="")
        moved = not ours and len(shards[widest]) == len(self._groups)
        if moved or (not self._index_is_confirmed and len(shards[widest]) > len(held)):
            ours, held, self._names, self._seen = {widest}, shards[widest], set(), {}
        self._index_is_confirmed |= len(held) == len(self._groups)
        self._names |= {it.name for it in infos.values() if it.version in ours}

    def _follow(self) -> None:
        """Moves to a version once every shard that is up has a replica that serves it."""
        self._note_faults()
        up = [infos for group in self._groups if (infos := group.infos())]
        # Routers share their shards, so to withdraw for one would leave callers no router at all.
        self._health.set_able(bool(up))
        if not up:
            return
        served = {info.version: self._open(info) for infos in up for info in infos}
        # A shard server may come back with another engine or bound, and the same version.
        engine = engine_of(info.engine for infos in up for info in infos)
        on_disk = {info.version for infos in up for info in infos if info.on_disk}
        for info in (info for infos in up for info in infos):
            # A compaction changes what a live version says of itself.
            known = served[info.version].info
            latest = replace(info, name=known.name, aliases=known.aliases) if info.live else known
            latest = replace(latest, engine=engine, on_disk=info.version in on_disk)
            served[info.version].describe(latest)
        earlier = [it for it in self._seen.items() if it[0] not in served]
        self._seen = dict(earlier[-MAX_RETIRED:]) | served
        if common := set(served).intersection(*({it.version for it in infos} for infos in up)):
            version = max(common, key=self._age_order)
        elif self.current and self.current.version in served:
            return
        else:
            # In mid-swap, those ahead still have the older one open.
            version = min(served, key=self._age_order)
        if served[version] is not self.current:
            self._switch(served[version])

    def _age_order(self, version: str) -> tuple[int, str]:
        return int(version.partition("-")[0]), self._seen[version].info.created

    def _open(self, info: IndexInfo) -> RemoteShards:
        return self._seen.get(info.version) or RemoteShards(self._groups, info)

    def _switch(self, new: RemoteShards) -> None:
        if self.current:
            self._metrics.swapped(new.name)
        self.previous, self.current = self.current, new
        for group in self._groups:
            group.version = new.version
        self._metrics.serving(new.name, new.version, new.info.created)
        log.info("Routing to version %s of %s.", new.version, new.name)

    def _note_faults(self) -> None:
        for replica in self._replicas:
            error, before = replica.fault, self._faults.pop(replica, None)
            if error:
                self._faults[replica] = type(error)
                if type(error) is not before:
                    log.error("%s", error)
            elif before:
                log.info("Shard %d answers again at %s.", replica.shard, replica.address)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(max(WATCH_EVERY, len(self._groups) / LOOKS_PER_SECOND))
            await self._look()
            self._follow()
