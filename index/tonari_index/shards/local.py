"""Shards that are open in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tonari._core import calls
from tonari._core.steps import Blocking
from tonari.errors import SettingsError
from tonari.result import IndexInfo
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.search.segment import Searcher
from tonari_index.sets import SetStore
from tonari_index.shards.layout import SOURCE_ROWS, folder_name
from tonari_index.shards.search import Shards


class Shard(Searcher):
    """One shard. Its answers count rows as the source does, and it describes the whole index."""

    def __init__(
        self, name: str, version: str, whole: Manifest, folder: Path, sets: SetStore, number: int
    ) -> None:
        if number >= len(whole.shards):
            has = f"the shards 0 to {len(whole.shards) - 1}" if whole.shards else "no shards"
            raise SettingsError(
                f"There is no shard {number}: version {version} of {name} has {has}."
            )
        prefix = f"{folder_name(number)}/"
        own = {it.removeprefix(prefix): v for it, v in whole.files.items() if it.startswith(prefix)}
        files = Files(folder / prefix, own)
        super().__init__(name, version, replace(whole, **vars(whole.shards[number])), files, sets)
        self._whole, self._source_rows = whole, files.array(SOURCE_ROWS)

    def info(self, nothing: None = None) -> IndexInfo:
        return self._whole.info(self.name, self.version)

    def look_up(self, call: calls.LookUp) -> calls.Found:
        found = super().look_up(call)
        return found._replace(rows=np.where(found.rows < 0, -1, self._source_rows[found.rows]))

    def score(self, call: calls.Score) -> calls.Scored:
        return super().score(call)._replace(rows=self._source_rows if call.keys is None else None)

    def _rows_before(self, source_row: int) -> int:
        return int(self._source_rows.searchsorted(min(source_row, self._whole.count)))


class LocalShards(Shards, Blocking):
    def __init__(self, shards: Sequence[Shard], manifest: Manifest) -> None:
        super().__init__(shards[0].info())
        self._shards, self.manifest = shards, manifest

    def _ask(self, method: str, by_shard: Mapping[int, Any], hurry: bool = False) -> dict[int, Any]:
        return {shard: getattr(self._shards[shard], method)(it) for shard, it in by_shard.items()}
