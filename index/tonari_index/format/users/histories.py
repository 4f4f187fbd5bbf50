"""The users' histories that a version was built with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari_index.format.files import Files
from tonari_index.format.keys import KeyTable, write_key_table
from tonari_index.format.layout import SOURCE_ROWS, USERS
from tonari_index.format.users.recipe import Recipe

HISTORIES = f"{USERS}history."
"""Starts the names of their files."""


@dataclass(frozen=True, kw_only=True, eq=False)
class UserHistories:
    """Each user's distinct keys, oldest first. `build` takes one as its `users`."""

    users: Sequence[str]
    keys: Sequence[str]
    """A history names its keys by their places here, which no change to the items moves."""
    starts: NDArray[np.int64]
    """Where each user's events start in the arrays below, and where the last user's end."""
    items: NDArray[np.int32]
    times: NDArray[np.uint32] | None = None
    """Seconds since the epoch, which never fall within a history."""
    weights: NDArray[np.float32] | None = None
    source_rows: NDArray[np.int64] | None = None
    """In a shard, each user's place among all the index's."""
    recipe: Recipe = field(default_factory=Recipe)
    """The manifest holds this, and the files do not."""

    def only(self, kept: NDArray[np.bool_]) -> "UserHistories":
        """Leaves out the users who are not marked, and the keys that only they had."""
        sizes = np.diff(self.starts)
        events = kept.repeat(sizes)
        is_used = np.bincount(self.items[events], minlength=len(self.keys)) > 0
        return replace(
            self,
            users=list(compress(self.users, kept.tolist())),
            keys=list(compress(self.keys, is_used.tolist())),
            starts=np.concatenate([[0], sizes[kept].cumsum()]),
            items=(is_used.cumsum(dtype=np.int32) - 1)[self.items[events]],
            times=None if self.times is None else self.times[events],
            weights=None if self.weights is None else self.weights[events],
            source_rows=None if self.source_rows is None else self.source_rows[kept],
        )


def write_histories(folder: Path, histories: UserHistories) -> None:
    write_key_table(folder, f"{HISTORIES}users", histories.users)
    write_key_table(folder, f"{HISTORIES}keys", histories.keys)
    types = {"starts": "i8", "items": "i4", "times": "u4", "weights": "f4", "source_rows": "i8"}
    for name, dtype in types.items():
        if (array := getattr(histories, name)) is not None:
            np.save(folder / f"{HISTORIES}{name}.npy", np.asarray(array, dtype))


def read_histories(files: Files) -> UserHistories:
    """Reads all of an index's or a shard's into memory."""
    users, keys = (KeyTable(files, HISTORIES + it) for it in ("users", "keys"))
    return UserHistories(
        users=users.keys_of(np.arange(users.count, dtype=np.int32)),
        keys=keys.keys_of(np.arange(keys.count, dtype=np.int32)),
        starts=files.array(f"{HISTORIES}starts.npy"),
        items=files.array(f"{HISTORIES}items.npy"),
        times=files.optional(f"{HISTORIES}times.npy"),
        weights=files.optional(f"{HISTORIES}weights.npy"),
        source_rows=files.optional(HISTORIES + SOURCE_ROWS),
    )


class StoredHistories:
    """Reads one user's history at a time, from files that may stay on disk."""

    def __init__(self, files: Files) -> None:
        self.users, self._keys = (KeyTable(files, HISTORIES + it) for it in ("users", "keys"))
        self.source_rows = files.optional(HISTORIES + SOURCE_ROWS)
        self._starts = files.array(f"{HISTORIES}starts.npy")
        self._items = files.rows(f"{HISTORIES}items.npy")
        names = f"{HISTORIES}times.npy", f"{HISTORIES}weights.npy"
        self._times, self._weights = (files.rows(it) if files.has(it) else None for it in names)

    def of(self, user: str) -> tuple[list[str], NDArray[Any] | None, NDArray[Any] | None]:
        """Gives the user's keys, and any times and weights. An unknown user has no keys."""
        [row] = self.users.find([user])[0].tolist()
        own = slice(*self._starts[row : row + 2].tolist()) if row >= 0 else slice(0, 0)
        return (
            self._keys.keys_of(self._items[own]),
            None if self._times is None else self._times[own],
            None if self._weights is None else self._weights[own],
        )

    def users_between(self, start: int, end: int) -> list[str]:
        """Lists the users with these numbers, which all shards share."""
        if self.source_rows is not None:
            start, end = self.source_rows.searchsorted([start, end]).tolist()
        ends = min(start, self.users.count), min(end, self.users.count)
        return self.users.keys_of(np.arange(*ends, dtype=np.int32))
