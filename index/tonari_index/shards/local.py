"""Shards that are open in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tonari._core.steps import Steps, done, run
from tonari._wire.rpc import C, R, Rpc
from tonari.errors import SettingsError, TonariError
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.search.backend import SegmentBackend
from tonari_index.search.segment import Segment
from tonari_index.shards.layout import folder_name
from tonari_index.shards.lookups import engine_of
from tonari_index.shards.search import Shards


def open_shard(
    name: str, version: str, whole: Manifest, folder: Path, engine: str, number: int
) -> Segment:
    if number >= len(whole.shards):
        has = f"the shards 0 to {len(whole.shards) - 1}" if whole.shards else "no shards"
        raise SettingsError(f"There is no shard {number}: version {version} of {name} has {has}.")
    prefix = f"{folder_name(number)}/"
    own = {it.removeprefix(prefix): v for it, v in whole.files.items() if it.startswith(prefix)}
    files, manifest = Files(folder / prefix, own), replace(whole, **vars(whole.shards[number]))
    return Segment(version, manifest, files, engine)


class LocalShards(Shards):
    """Every shard of a version, asked one after another."""

    segment = None
    """No one segment can answer for them."""

    def __init__(self, shards: Sequence[SegmentBackend], manifest: Manifest) -> None:
        first, engine = shards[0], engine_of(it.segment.engine for it in shards)
        super().__init__(manifest.info(first.name, first.version, engine))
        self._shards, self.manifest = shards, manifest

    def _ask(
        self, rpc: Rpc[C, R], by_shard: Mapping[int, C], hurry: bool = False
    ) -> Steps[dict[int, R | TonariError]]:
        return done({n: run(self._shards[n].answer(rpc, call)) for n, call in by_shard.items()})
