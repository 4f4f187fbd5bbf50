"""An attribute on disk. It is shown row by row, and comes into memory only if it is tested."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari_index.format.attributes.columns import (
    Attribute,
    Labels,
    Mask,
    file_stem,
    is_labelled,
    read_attribute,
)
from tonari_index.format.attributes.conditions import LabelCache
from tonari_index.format.files import Files
from tonari_index.format.manifest import LONG_INTEGERS
from tonari_index.format.on_disk import DiskArray
from tonari_index.native.kernel import Rows

ROWS_PER_READ = 1 << 18


class LabelsByRow:
    """`Labels` that are read one at a time, and so can be spelt but not looked up."""

    def __init__(self, files: Files, name: str) -> None:
        self.text, self.starts = (files.rows(f"{name}.{it}.npy") for it in ("text", "starts"))
        self.count = len(self.starts) - 1

    def find(self, keys: Sequence[str]) -> tuple[Rows, int]:
        raise TypeError("Labels on disk are found through the attribute, which loads them.")

    def keys_of(self, rows: Rows) -> list[str]:
        distinct, places = np.unique(rows, return_inverse=True)
        starts, ends = self._bounds(distinct)
        if isinstance(self.text, DiskArray):
            texts = self.text.runs(starts, ends)
        else:
            texts = [self.text[start:end] for start, end in zip(starts, ends, strict=True)]
        labels = [it.tobytes().decode() for it in texts]
        return [labels[at] for at in places.tolist()]

    def text_bytes(self, rows: Rows) -> int:
        starts, ends = self._bounds(rows)
        return int((ends - starts).sum()) + len(rows)

    def _bounds(self, rows: Rows) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Leaves out the byte that ends each label."""
        bounds = self.starts[np.stack([rows, rows + 1], axis=1)].astype(np.int64)
        return bounds[:, 0], bounds[:, 1] - 1


class AttributeOnDisk(Attribute):
    """Answers from `by_row` what a page or a description needs, and all else from the `whole`."""

    def __init__(self, by_row: Attribute, whole: Callable[[], Attribute]) -> None:
        self.type, self._cache = by_row.type, by_row._cache
        self._by_row, self._whole = by_row, functools.cache(whole)
        # These are no cached properties, whose one lock a slow disk would hold against all indexes.
        self._holders = functools.cache(lambda: sum(map(np.count_nonzero, _held(by_row))))
        self._has_long = functools.cache(by_row.find_long_integers)

    @property
    def values(self) -> NDArray[Any]:  # type: ignore[override]
        return self._whole().values

    @property
    def labels(self) -> Labels | None:  # type: ignore[override]
        return self._whole().labels

    @property
    def _starts(self) -> NDArray[np.int64] | None:  # type: ignore[override]
        return self._whole()._starts

    @property
    def long(self) -> Attribute | None:  # type: ignore[override]
        return self._whole().long

    @property
    def by_row(self) -> Attribute:
        return self._by_row

    @property
    def holder_count(self) -> int:
        return int(self._holders())

    @property
    def has_long_integers(self) -> bool:
        return self._has_long()

    def as_kind(self, kind: str) -> Attribute:
        if kind == self.type:
            return self
        return AttributeOnDisk(self._by_row.as_kind(kind), lambda: self._whole().as_kind(kind))

    def has_value(self) -> Mask:
        return np.concatenate([np.empty(0, np.bool_), *_held(self._by_row)])

    def of_rows(self, rows: Rows) -> list[Any]:
        return self._by_row.of_rows(rows)


def _held(column: Attribute) -> Iterator[Mask]:
    for start in range(0, column.row_count, ROWS_PER_READ):
        yield column.has_value_in(start, start + ROWS_PER_READ)


def open_attribute(files: Files, number: int, kind: str) -> Attribute:
    stem = file_stem(number)
    if not any(it.startswith(f"{stem}.") for it in files.on_disk):
        return read_attribute(files, number, kind)
    whole = functools.partial(read_attribute, files, number, kind)
    return AttributeOnDisk(_by_row(files, stem, kind), whole)


def _by_row(files: Files, name: str, kind: str) -> Attribute:
    labels = LabelsByRow(files, f"{name}.labels") if is_labelled(kind) else None
    starts: Any = files.rows(f"{name}.starts.npy") if kind == "tags" else None
    values: Any = files.rows(f"{name}.npy")
    has_long = files.has(f"{name}{LONG_INTEGERS}.npy")
    long = _by_row(files, name + LONG_INTEGERS, "text") if has_long else None
    return Attribute(kind, values, labels, starts, LabelCache(), long)
