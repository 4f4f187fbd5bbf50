"""Lists that only grow. A snapshot is how far it reads each of them, so it never sees an edit."""

from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tonari_index.native.kernel import KEY_END, Rows, Struct

N = TypeVar("N", bound=Hashable)

GROWTH = 1.5


class Growing:
    """An array. Earlier views of it stay as they were."""

    def __init__(self, dtype: DTypeLike, *shape: int) -> None:
        self.values: NDArray[Any] = np.empty((0, *shape), dtype)
        self._room = self.values

    def extend(self, more: ArrayLike) -> None:
        start, more = len(self.values), np.asarray(more, self._room.dtype)
        if (end := start + len(more)) > len(self._room):
            self._room = np.empty((int(end * GROWTH), *self._room.shape[1:]), self._room.dtype)
            self._room[:start] = self.values
        self._room[start:end] = more
        self.values = self._room[:end]


class Marks:
    """Rows, each with the position in the log from which on it counts."""

    def __init__(self) -> None:
        self._rows, self._positions = Growing(np.int32), Growing(np.int64)

    def add(self, rows: ArrayLike, position: int) -> None:
        self._rows.extend(rows)
        self._positions.extend(np.full(np.size(rows), position))

    def at(self, position: int) -> Rows:
        return self._rows.values[: self._positions.values.searchsorted(position, "right")]


class Entries(Generic[N]):
    """Numbered entries, each for a name, and each replacing that name's earlier one."""

    def __init__(self) -> None:
        self.names: list[N] = []
        self.latest: dict[N, int] = {}
        self._earlier: list[int] = []

    def add(self, names: Sequence[N]) -> None:
        """The names are distinct."""
        self._earlier += map(self.latest.get, names, repeat(-1))
        self.names += names
        self.latest.update(zip(names, range(len(self.names) - len(names), 2**31), strict=False))

    def first(self, count: int) -> Struct:
        """Gives those entries for the binding."""
        return Struct(
            "Entries", names=self.names, latest=self.latest, earlier=self._earlier, count=count
        )

    def find(self, names: Sequence[N], count: int) -> Rows:
        """Each name's last entry among the first `count`, or -1."""
        found = np.fromiter(map(self.latest.get, names, repeat(-1)), np.int32, len(names))
        for at in np.flatnonzero(found >= count).tolist():
            while found[at] >= count:
                found[at] = self._earlier[found[at]]
        return found


class Strings:
    """`Labels`: the first `count` of some entries."""

    def __init__(self, entries: Entries[str], count: int) -> None:
        self._entries, self.count = entries, count

    @property
    def text(self) -> NDArray[np.uint8]:
        encoded = map(str.encode, self._entries.names[: self.count])
        return np.frombuffer(KEY_END.join(encoded) + KEY_END, np.uint8)

    @property
    def starts(self) -> NDArray[np.intp]:
        return np.append(0, np.flatnonzero(self.text == KEY_END[0]) + 1)

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]:
        found = self._entries.find(keys, self.count)
        return found, int(np.count_nonzero(found < 0))

    def keys_of(self, rows: Rows) -> list[str]:
        return list(map(self._entries.names.__getitem__, rows.tolist()))

    def text_bytes(self, rows: Rows) -> int:
        return sum(len(it.encode()) for it in self.keys_of(rows))
