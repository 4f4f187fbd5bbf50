"""A column as its distinct values and each row's place among them, which makes counting quick."""

import functools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari_index.format.attributes.columns import Attribute, Labels, Mask, tally
from tonari_index.native.kernel import Rows


class Distinct(ABC):
    """The values that a column holds, each in a place of its own."""

    count: int
    _shared: tuple[Callable[[], object], Rows] | None = None

    @property
    @abstractmethod
    def order(self) -> Rows:
        """These are the places, from the lowest value to the highest."""

    @abstractmethod
    def values(self, places: Rows) -> list[Any]: ...

    @abstractmethod
    def find(self, values: Sequence[Any]) -> Rows:
        """Gives each value's place, or -1."""

    def places_in(self, other: "Distinct") -> Rows:
        """Finds each of these values in another column, which is mostly that of the last call."""
        if not (shared := self._shared) or shared[0]() is not other:
            places = other.find(self.values(np.arange(self.count, dtype=np.int32)))
            shared = self._shared = weakref.ref(other), places
        return shared[1]


class DistinctLabels(Distinct):
    """A column's labels. `read` turns one into the value that it stands for."""

    def __init__(self, labels: Labels, read: type[str] | type[int] = str) -> None:
        self._labels, self._read, self.count = labels, read, labels.count

    @functools.cached_property
    def order(self) -> Rows:
        values = self.values(np.arange(self.count, dtype=np.int32))
        return np.array(sorted(range(self.count), key=values.__getitem__), np.int32)

    def values(self, places: Rows) -> list[Any]:
        return list(map(self._read, self._labels.keys_of(places)))

    def find(self, values: Sequence[Any]) -> Rows:
        if self._read is int:
            values = [str(int(it)) if it % 1 == 0 else "" for it in values]
        return self._labels.find(values)[0]


class DistinctNumbers(Distinct):
    """The numbers that a column holds, in ascending order."""

    def __init__(self, numbers: NDArray[np.float64]) -> None:
        self._numbers, self.count = numbers, len(numbers)

    @property
    def order(self) -> Rows:
        return np.arange(self.count, dtype=np.int32)

    def values(self, places: Rows) -> list[Any]:
        return list(self._numbers[places].tolist())

    def find(self, values: Sequence[Any]) -> Rows:
        # No float equals a long integer that it holds only roughly.
        exact = np.array([it if it == float(it) else np.nan for it in values], np.float64)
        places = self._numbers.searchsorted(exact)
        is_held = np.append(self._numbers, np.nan)[places] == exact
        return np.where(is_held, places, -1).astype(np.int32)


class _Coded(NamedTuple):
    """Some values, the place among them of each row or tag, and for tags the row of each."""

    distinct: Distinct
    places: Rows
    owners: Rows | None = None


_CODED = weakref.WeakKeyDictionary[Attribute, list[_Coded]]()


def counts_in(column: Attribute, rows: Mask) -> list[tuple[Distinct, NDArray[np.int32]]]:
    """Counts how many of the rows have each value. Long integers are counted apart."""
    if (coded := _CODED.get(column)) is None:
        coded = _CODED[column] = _coded(column)
    return [(it, tally(places, owners, rows, it.count)) for it, places, owners in coded]


def _coded(column: Attribute) -> list[_Coded]:
    if column.labels is not None:
        distinct = DistinctLabels(column.labels)
        return [
            _Coded(distinct, *column.tags)
            if column.type == "tags"
            else _Coded(distinct, column.values)
        ]
    is_held, apart = column.has_value(), []
    if (long := column.long) and long.labels:
        is_held &= ~long.has_value()
        apart.append(_Coded(DistinctLabels(long.labels, int), long.values))
    places = np.full(len(is_held), -1, np.int32)
    # Adding 0 makes -0 into 0.
    numbers, places[is_held] = np.unique(column.values[is_held] + 0.0, return_inverse=True)
    return [_Coded(DistinctNumbers(numbers), places), *apart]
