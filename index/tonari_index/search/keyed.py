"""Vectors with their keys: a segment's items, or its users."""

import numpy as np

from tonari._wire.rpcs import lookups
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys, KeyTable
from tonari_index.search.vectors import Vectors

USERS = "users."
"""Starts the names of the users' files, which are otherwise those of the items'."""
SOURCE_ROWS = "source_rows.npy"
"""In each shard: the source row of each of its rows, ascending."""


class KeyedRows:
    """A shard's rows are counted as the source counts them."""

    def __init__(self, files: Files, prefix: str = "") -> None:
        self.keys = (KeyTable if prefix else ItemKeys)(files, f"{prefix}keys")
        self.vectors, in_source = Vectors(files, prefix), prefix + SOURCE_ROWS
        self.source_rows = files.array(in_source) if files.has(in_source) else None

    def rows_before(self, source_row: int) -> int:
        if self.source_rows is None:
            return min(source_row, int(self.vectors.count))
        return int(self.source_rows.searchsorted(source_row))

    def look_up(self, call: lookups.LookUp, version: str) -> lookups.Found:
        rows, _ = self.keys.find(call.keys)
        known = rows[rows >= 0]
        wanted = known[:0] if call.keys_only else known
        unit, norms = self.vectors.unit[wanted], self.vectors.norms[wanted]
        counted = rows.astype(np.int64)
        if self.source_rows is not None:
            counted[rows >= 0] = self.source_rows[known]
        return lookups.Found(counted, self.keys.spell(known), unit, norms, version)

    def list_keys(self, call: lookups.RowRange) -> list[str]:
        start, end = map(self.rows_before, (call.start, call.start + call.limit))
        return self.keys.spell(np.arange(start, end, dtype=np.int32))
