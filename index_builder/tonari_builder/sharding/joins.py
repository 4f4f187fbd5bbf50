"""Aliases and items for a sharded build. Either may name a key of any shard."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tonari_builder.aliases import Pair, resolve
from tonari_index.format.attributes.columns import Column
from tonari_index.format.keys import ItemKeys
from tonari_index.native.kernel import Rows


class AllKeys:
    """The shards' key tables, as if they were one, with each shard's rows after the last's."""

    def __init__(self, tables: Sequence[ItemKeys]) -> None:
        self._tables = tables
        self.starts = np.cumsum([0] + [table.count for table in tables]).tolist()
        self.count: int = self.starts[-1]

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]:
        rows = np.full(len(keys), -1, np.int32)
        for table, start in zip(self._tables, self.starts, strict=False):
            own, _ = table.find(keys)
            rows[own >= 0] = own[own >= 0] + start
        return rows, int((rows < 0).sum())

    def keys_of(self, rows: Rows) -> list[str]:
        keys = np.empty(len(rows), object)
        for table, start in zip(self._tables, self.starts, strict=False):
            own = (rows >= start) & (rows < start + table.count)
            keys[own] = table.keys_of(rows[own] - np.int32(start))
        return list(keys)


def aliases_by_shard(keys: AllKeys, pairs: list[Pair]) -> tuple[list[dict[str, int]], list[str]]:
    rows, _ = keys.find([name for pair in pairs for name in pair])
    rows = np.unique(rows[rows >= 0])
    places, notes = resolve(keys.keys_of(rows), pairs)
    shard_of = np.searchsorted(keys.starts, rows, side="right") - 1
    own: list[dict[str, int]] = [{} for _ in keys.starts[1:]]
    for alias, at in places.items():
        own[shard_of[at]][alias] = int(rows[at]) - keys.starts[shard_of[at]]
    return own, notes


def part_of(column: Column, start: int, end: int) -> Column:
    if column.starts is None:
        long = column.long and part_of(column.long, start, end)
        return replace(column, values=column.values[start:end], long=long)
    starts: NDArray[np.int64] = column.starts[start : end + 1]
    return replace(column, values=column.values[starts[0] : starts[-1]], starts=starts - starts[0])
