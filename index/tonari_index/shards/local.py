"""Shards that are open in this process."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from tonari._core.steps import Steps, done, run
from tonari._wire.rpc import C, R, Rpc
from tonari._wire.rpcs.lookups import GET_INFO
from tonari.errors import TonariError
from tonari.result import IndexInfo
from tonari_index.changes.backend import LiveBackend
from tonari_index.search.backend import SnapshotBackend
from tonari_index.shards.lookups import engine_of
from tonari_index.shards.search import Shards


class LocalShards(Shards):
    """Every shard of a version, asked one after another."""

    def __init__(self, views: Sequence[SnapshotBackend], live: "LiveShards | None" = None) -> None:
        """A live index's views are all at one position."""
        info: IndexInfo = run(views[0].answer(GET_INFO, None))
        engine = engine_of(it.snapshot.engine for it in views)
        self.on_disk = any(it.on_disk for it in views)
        super().__init__(replace(info, engine=engine, on_disk=self.on_disk))
        self._shards, self._live, self.manifest = views, live, views[0].manifest
        self.embedder = views[0].embedder

    def view(self, at: int | None = None, least: int = 0) -> Self:
        return self

    def _latest(self, pause: float = 0) -> Steps[Any]:
        time.sleep(pause)
        return done(self._live.view(least=2**62) if self._live else self)

    def _ask(
        self, rpc: Rpc[C, R], by_shard: Mapping[int, C], allow_partial: bool = False
    ) -> Steps[dict[int, R | TonariError]]:
        writer = self._live.parts[0] if self._live and rpc.logged else None
        asked = by_shard.items()
        return done({n: run((writer or self._shards[n]).answer(rpc, call)) for n, call in asked})


class LiveShards:
    """A `Backend`: every shard of a live version. Each call sees them all at one position."""

    def __init__(self, parts: list[LiveBackend]) -> None:
        self.parts, first = parts, parts[0]
        self.name, self.version, self.manifest = first.name, first.version, first.manifest
        self.embedder = first.embedder
        # They all read the same log, which the first can mend alone.
        for part in parts[1:]:
            part.follower.trail.keep_no_records()

    def view(self, at: int | None = None, least: int = 0) -> LocalShards:
        first = self.parts[0].view(at, least)
        others = (it.view(first.position) for it in self.parts[1:])
        return LocalShards([first, *others], self)

    def answer(self, rpc: Rpc[C, R], call: C, /) -> Steps[R]:
        # A write must find its keys among all that came before it.
        least = 2**62 if rpc.logged else 0
        return self.view(getattr(call, "position", None), least).answer(rpc, call)
