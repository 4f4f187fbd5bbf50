"""The compiled kernel, and the structs that it reads. Pointers stay inside this module.

The kernel checks no bounds: rows given to it must come from the same version of an index.
"""

import importlib.util
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core import values
from tonari._core.callers import stop_if_gone
from tonari._core.checked_query import CheckedQuery
from tonari._core.values import MAX_ROWS
from tonari._wire import neighbors

Rows: TypeAlias = NDArray[np.int32]
Scores: TypeAlias = NDArray[np.floating[Any]]
Bitmap: TypeAlias = NDArray[np.uint64]
Found: TypeAlias = tuple[Any, ...]
"""A search's outcome, which is 0 for a page. After any other comes the query's length. After 0 come
the (key, score) pairs, or the scores' bytes where there are no keys; the rows' bytes; the plan; the
count of unknown keys in the filters, or of a trace's checks; and any similarities and reasons."""

NATIVE = Path(__file__).parent
KEY_END = b"\xff"
"""This ends a stored key. UTF-8 never holds the byte."""
PLANS = ("exact", "overfetch", "selector", "table")
"""These are in the order of their numbers in kernel.h."""


def load(level: int) -> Any:
    """Loads the build for one kind of processor. native/binding/ describes its functions."""
    spec: Any = importlib.util.spec_from_file_location("kernel", NATIVE / f"kernel{level}.so")
    module = importlib.util.module_from_spec(spec)
    module.learn_fields({name: at for at, name in enumerate(CheckedQuery._fields)}, stop_if_gone)
    return module


SIMD_LEVEL: int = load(0).SIMD_LEVEL
native: Any = load(SIMD_LEVEL)
values.are_keys, values.is_plain_vector = native.are_keys, native.is_plain_vector
neighbors.encode_pairs = native.encode_pairs
BLOCK_ROWS: int = native.BLOCK_ROWS
PANEL_ROWS: int = native.PANEL_ROWS

_SIZES: dict[str, int] = {}
_FIELDS: dict[str, dict[str, tuple[int, str]]] = {}
for _name, _SIZES[_name], _field, *_place in native.layouts():
    _FIELDS.setdefault(_name, {})[_field] = tuple(_place)


def use(level: int) -> None:
    """Changes to another build."""
    global native
    native = load(level)


class Struct(int):
    """The address of a C struct, which keeps alive all that it points into.

    A field that is left out, or `None`, is 0 or NULL.
    """

    fields: dict[str, Any]

    def __new__(cls, name: str, **fields: Any) -> Self:
        memory = np.zeros(_SIZES[name] // 8 + 1, np.uint64)
        for field, value in fields.items():
            offset, code = _FIELDS[name][field]
            if value is None:
                continue
            if code == "O":
                code, value = "P", id(value)
            elif code[0] == "*":
                if not value.flags.c_contiguous or value.dtype != code[1:]:
                    raise ValueError(f"{name}.{field} has the wrong layout")
                code, value = "P", value.ctypes.data
            struct.pack_into(code, memory.data, offset, value)
        own = super().__new__(cls, memory.ctypes.data)
        own.fields = fields | {"memory": memory}
        return own


class Resolved(NamedTuple):
    """What a checked query's names stand for in one snapshot, and how its scan is to go.

    A sequence that is not empty must be a list.
    """

    required: Sequence[Bitmap] = ()
    forbidden: Sequence[Bitmap] = ()
    unwanted: Sequence[str] = ()
    """More keys to exclude, which are not counted if they are unknown."""
    limit: int = MAX_ROWS
    terms: Sequence[tuple[Any, ...]] = ()
    """Each is a `Boost`, and then its column in each segment."""
    groups: NDArray[np.int64] | None = None
    keywords: tuple[Any, ...] | None = None
    """This is text/documents.py's `Asked`."""
    max_scanned: int = MAX_ROWS
    rough: Struct | None = None
    trace: Struct | None = None


class Page(NamedTuple):
    """Rows and their true scores, best first."""

    rows: Rows
    scores: Scores


class Listing(NamedTuple):
    """The row at each place, or -1; and each list's first place and size."""

    ids: Rows
    starts: Rows
    sizes: Rows

    def places(self) -> NDArray[np.int64]:
        """Gives the places that hold a row, in the lists' order."""
        shifts = self.starts - (self.sizes.cumsum() - self.sizes)
        return np.asarray(np.arange(self.sizes.sum()) + shifts.repeat(self.sizes))
