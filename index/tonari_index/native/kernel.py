"""The compiled kernel, as functions over arrays. Pointers stay inside this module.

The kernel checks no bounds: rows given to it must come from the same version of an index.
"""

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import _cffi_backend
import cffi
import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats

Rows: TypeAlias = NDArray[np.int32]
Scores: TypeAlias = NDArray[np.floating[Any]]
Bitmap: TypeAlias = NDArray[np.uint64]
Ask: TypeAlias = Callable[..., tuple[list[tuple[str, float]], int, Any, bytes] | None]
"""python/direct.h describes its arguments, in `Asked`, and its answer."""

NATIVE = Path(__file__).parent
KEYS_PER_CALL = 16_384
"""A look-up holds the GIL, so a long one is made in parts."""
KEY_END = b"\xff"
"""Ends a stored key. UTF-8 never holds this byte."""

_ffi: Any = cffi.FFI()
_ffi.cdef((NATIVE / "kernel.h").read_text())
# The same calls without their Python wrappers, which cost as much again.
_direct = _cffi_backend.FFI()
_view, _new, _unpack, _NULL = _direct.from_buffer, _direct.new, _direct.unpack, _ffi.NULL
_INTS, _FLOATS, _BYTES = map(_ffi.typeof, ("int32_t[]", "float[]", "uint8_t[]"))
_DOUBLES, _FACTORS = map(_ffi.typeof, ("double[]", "Factor *[]"))
_ELIGIBLE, _SCORING, _ROUGH = map(_ffi.typeof, ("Eligible *", "Scoring *", "Rough *"))
_OBJECT = _ffi.typeof("void *")


def load(level: int) -> tuple[Any, ...]:
    """One build: its functions of arrays, then those of Python's objects, which hold the GIL."""
    path = str(NATIVE / f"kernel{level}.so")
    functions = ctypes.PyDLL(path).python_functions
    functions.restype = ctypes.py_object
    return _ffi.dlopen(path), *functions()


SIMD_LEVEL: int = load(0)[0].simd_level()
_lib, _ask, _find, _spell = load(SIMD_LEVEL)


def use(level: int) -> None:
    """Changes to another build, for indexes that are opened from now on."""
    global _lib, _ask, _find, _spell
    _lib, _ask, _find, _spell = load(level)


class Sign(IntEnum):
    """What the stop rule goes by: its place among the rule's weights. kernel.h describes each."""

    CONSTANT = _lib.SIGN_CONSTANT
    LATE_LEADERS = _lib.SIGN_LATE_LEADERS
    SCANNED = _lib.SIGN_SCANNED
    UNSCANNED = _lib.SIGN_UNSCANNED
    NEXT_DISTANCE = _lib.SIGN_NEXT_DISTANCE
    LOWEST_SCORE = _lib.SIGN_LOWEST_SCORE
    CONTRAST = _lib.SIGN_CONTRAST
    DISTANCE_BY_CONTRAST = _lib.SIGN_DISTANCE_BY_CONTRAST
    DISTANCE_BY_SCANNED = _lib.SIGN_DISTANCE_BY_SCANNED
    PAGE_SIZE = _lib.SIGN_PAGE_SIZE
    CENTRALITY = _lib.SIGN_CENTRALITY


BLOCK_ROWS: int = _lib.BLOCK_ROWS
BYTE_STEP: int = _lib.BYTE_STEP
MAX_SIGNS: int = _lib.MAX_SIGNS
PANEL_ROWS: int = _lib.PANEL_ROWS
PLANS = ("exact", "overfetch", "selector", "table")
"""By their numbers in kernel.h."""
SIGNS: int = _lib.SIGNS
TRACE_HITS: int = _lib.TRACE_HITS
"""The column of a trace that follows the signs."""


class Page(NamedTuple):
    """Rows and their true scores, best first."""

    rows: Rows
    scores: Scores


class Eligible(NamedTuple):
    """A row may be returned if it is below `limit`, in `bitmap` (if any) and not in `masked`."""

    bitmap: Bitmap | None
    masked: Rows
    limit: int
    about: int
    """How many rows that is, near enough to plan by."""


class Listing(NamedTuple):
    """The row at each place, or -1; and each list's first place and size."""

    ids: Rows
    starts: Rows
    sizes: Rows

    def places(self) -> NDArray[np.int64]:
        """Those that hold a row, in the lists' order."""
        shifts = self.starts - (self.sizes.cumsum() - self.sizes)
        return np.asarray(np.arange(self.sizes.sum()) + shifts.repeat(self.sizes))


class Struct:
    """A C struct, and the arrays and structs that it points into. `None` stands for NULL."""

    def __init__(self, name: str, **fields: Any) -> None:
        self.pointer: Any = _ffi.new(f"{name} *")
        self._kept = fields
        for field, member in _ffi.typeof(name).fields:
            value = fields[field]
            if isinstance(value, np.ndarray):
                if not value.flags.c_contiguous or value.itemsize != _ffi.sizeof(member.type.item):
                    raise ValueError(f"{name}.{field} has the wrong layout")
                value = _ffi.cast(member.type, value.ctypes.data)
            elif isinstance(value, Struct):
                value = value.pointer
            elif member.type is _OBJECT:
                value = _ffi.cast(member.type, id(value))
            setattr(self.pointer, field, _NULL if value is None else value)
        self.address = int(_ffi.cast("uintptr_t", self.pointer))


class Factor(Struct):
    """A number for each row. kernel.h describes the fields."""

    def __init__(
        self, by_row: NDArray[np.float64], by_place: Floats, lowest: Floats, highest: Floats
    ) -> None:
        super().__init__("Factor", by_row=by_row, by_place=by_place, lowest=lowest, highest=highest)
        self.arrays: tuple[Any, ...] = by_row, by_place, lowest, highest
        self.lowest, self.highest = lowest[0], highest[0]
        self.largest = float(max(by_row.max(initial=0), -by_row.min(initial=0)))


class Bonus:
    """What a boost adds to a score: each term times its weight."""

    def __init__(self, terms: Sequence[tuple[Factor, float]]) -> None:
        self.terms = terms
        self.largest = sum(abs(weight) * it.largest for it, weight in terms)
        self.largest_part = max((max(abs(weight), it.largest) for it, weight in terms), default=0)
        factors = _new(_FACTORS, [it.pointer for it, _ in terms])
        self.fields = factors, _new(_DOUBLES, [weight for _, weight in terms]), len(terms)


class Scoring:
    """How a row's cosine becomes its score. kernel.h describes the fields."""

    __slots__ = ("bonus", "down", "least", "lengths", "pointer", "up")

    def __init__(
        self, lengths: Factor | None, bonus: Bonus, up: float, down: float, least: float
    ) -> None:
        self.lengths, self.bonus, self.up, self.down, self.least = lengths, bonus, up, down, least
        own = lengths.pointer if lengths else _NULL
        self.pointer = _new(_SCORING, (own, *bonus.fields, up, down, least))

    def without_least(self) -> "Scoring":
        return Scoring(self.lengths, self.bonus, self.up, self.down, -np.inf)

    def unscaled(self) -> "Scoring":
        return Scoring(self.lengths, self.bonus, 1, 1, self.least)


class Probe(NamedTuple):
    """One search for one unit vector."""

    vector: Floats
    eligible: Eligible
    topn: int
    exact: bool = False
    row: int = -1
    """The row whose entry in the precomputed table answers it, if any."""
    strictness: float = 1.0
    """As in `CheckedQuery`."""
    scoring: Scoring | None = None
    """`None` where the score is the cosine."""


def fill_slots(keys: Struct, entries: int, slots: NDArray[np.uint64]) -> None:
    _lib.fill_slots(keys.pointer, entries, _ffi.from_buffer("uint64_t[]", slots))


def find_rows(keys: Struct, wanted: Sequence[str]) -> tuple[Rows, int]:
    """The row of each key, -1 for an unknown one; and how many were unknown."""
    rows, unknown = np.empty(len(wanted), np.int32), 0
    if len(rows) <= KEYS_PER_CALL and type(wanted) is list:
        return rows, _find(keys.address, wanted, rows)
    for start in range(0, len(rows), KEYS_PER_CALL):
        some = slice(start, start + KEYS_PER_CALL)
        unknown += _find(keys.address, list(wanted[some]), rows[some])
    return rows, unknown


def find_starting(
    keys: Struct, spellings: tuple[str, str], among: Bitmap | None, most: int
) -> Rows:
    prefix, other = (it.encode() for it in spellings)
    assert len(prefix) == len(other)
    rows, bitmap = np.empty(most, np.int32), _NULL if among is None else _view(_BYTES, among)
    found = _lib.find_starting(
        keys.pointer, prefix, other, len(prefix), bitmap, _view(_INTS, rows), most
    )
    return rows[:found]


def spell_rows(keys: Struct, rows: Rows) -> list[str]:
    spelt: list[str] = _spell(keys.address, rows)
    return spelt


def ask() -> Ask:
    return _ask  # type: ignore[no-any-return]


def bound_search(costs: Struct, probe: Probe) -> tuple[int, int] | None:
    """The bounds for `probe_lists`, or `None` where a scan is cheaper."""
    bitmap, _, _, about = probe.eligible
    bounds = _lib.bound_search(costs.pointer, about, bitmap is not None, probe.topn)
    return None if bounds.most_rescored < 0 else (bounds.most_rescored, bounds.deepest)


def mark_rows(bitmap: Bitmap, rows: Rows, value: bool) -> None:
    _lib.mark_rows(_view(_BYTES, bitmap), _view(_INTS, rows), len(rows), value)


def score_rows(vectors: Struct, query: Floats, rows: Rows) -> Floats:
    scores = np.empty(len(rows), np.float32)
    arguments = _view(_FLOATS, query), _view(_INTS, rows), len(rows), _view(_FLOATS, scores)
    _lib.score_rows(vectors.pointer, *arguments)
    return scores


def make_unit(vector: Floats, times: float) -> tuple[Floats, float]:
    """Of `vector` times `times`. Also returns the length of that, which must not be 0."""
    unit = np.empty(len(vector), np.float32)
    return unit, _lib.make_unit(_view(_FLOATS, vector), times, len(vector), _view(_FLOATS, unit))


def weigh_rows(scoring: Scoring | None, rows: Rows, cosines: Floats) -> tuple[Floats, Scores]:
    """Their similarities, and their scores: -inf where the similarity is too low."""
    similarities, scores = np.empty(len(rows), np.float32), np.empty(len(rows))
    given = scoring.pointer if scoring else _NULL, _view(_INTS, rows), _view(_FLOATS, cosines)
    _lib.weigh_rows(*given, len(rows), _view(_FLOATS, similarities), _view(_DOUBLES, scores))
    return similarities, scores


def scan_exactly(vectors: Struct, probe: Probe) -> Page:
    arguments = vectors.pointer, *_query(probe), _struct(probe.eligible), _NULL
    return _page(_lib.scan_exactly, arguments, probe.topn)  # type: ignore[return-value]


def scan_further(vectors: Struct, probe: Probe, rough: Floats, first: int, earlier: Page) -> Page:
    """Adds the rows from `first` on to the page of the `earlier` ones, as far as `rough` goes.

    That holds the query's cosines with them, as `Rough` in kernel.h does.
    """
    part = probe.eligible._replace(limit=min(probe.eligible.limit, first + len(rough)))
    hints = _new(_ROUGH, (_view(_FLOATS, rough), first, len(earlier.rows)))
    arguments = vectors.pointer, *_query(probe), _struct(part), hints
    return _page(_lib.scan_exactly, arguments, probe.topn, earlier)  # type: ignore[return-value]


def probe_lists(
    vectors: Struct, lists: Struct, rule: Struct, probe: Probe, most_rescored: int, deepest: int
) -> Page | None:
    """`None` if the search would pass either bound."""
    search = *_query(probe), _struct(probe.eligible), most_rescored, deepest
    arguments = vectors.pointer, lists.pointer, rule.pointer, *search
    return _page(_lib.probe_lists, arguments, probe.topn)


def search_longest(vectors: Struct, longest: Struct, probe: Probe) -> Page | None:
    """The true page under "dot", with no boost. `None` if shorter rows might be on it."""
    eligible = _struct(probe.eligible), probe.eligible.about
    arguments = vectors.pointer, longest.pointer, *_query(probe), *eligible
    return _page(_lib.search_longest, arguments, probe.topn)


def list_reaching(probe: Probe, rough: Floats, line: float) -> Rows:
    """The rows that might score `line`, masked ones too. `rough` has every row's cosine."""
    rows, hints = np.empty(len(rough), np.int32), _new(_ROUGH, (_view(_FLOATS, rough), 0, 0))
    given = _query(probe)[1], _struct(probe.eligible), hints, line
    return rows[: _lib.list_reaching(*given, _view(_INTS, rows))]


def find_neighbours(plans: Struct, asked: Rows, width: int) -> tuple[Rows, Floats]:
    """A page for each row. One that starts with -1 was not found by the lists."""
    rows, scores = (
        np.empty((len(asked), width), np.int32),
        np.empty((len(asked), width), np.float32),
    )
    pages = _view(_INTS, rows), _view(_FLOATS, scores)
    if _lib.find_neighbours(plans.pointer, _view(_INTS, asked), len(asked), width, *pages):
        raise MemoryError
    return rows, scores


def read_table(table: Struct, row: int, eligible: Eligible, topn: int) -> Page | None:
    """`None` if fewer than `topn` of the row's stored neighbours are eligible."""
    return _page(_lib.read_table, (table.pointer, row, _struct(eligible)), topn)


def trace_lists(
    vectors: Struct, lists: Struct, rule: Struct, probe: Probe, floor: float, enough: int
) -> Floats:
    """A row for each check until there are `enough` hits: the signs, then the hits so far."""
    trace = np.empty((_lib.MAX_CHECKS, _lib.TRACE_WIDTH), np.float32)
    index = vectors.pointer, lists.pointer, rule.pointer
    search = *_query(probe), _struct(probe.eligible), probe.topn
    checks = _lib.trace_lists(*index, *search, floor, enough, _view(_FLOATS, trace))
    if checks == _lib.OUT_OF_MEMORY:
        raise MemoryError
    return trace[:checks].copy()


def _query(probe: Probe) -> tuple[Any, Any]:
    return _view(_FLOATS, probe.vector), probe.scoring.pointer if probe.scoring else _NULL


def _struct(eligible: Eligible) -> Any:
    """Valid only while `eligible` is."""
    bitmap, masked, limit, _ = eligible
    bits = _NULL if bitmap is None else _view(_BYTES, bitmap)
    return _new(_ELIGIBLE, (bits, _view(_INTS, masked), len(masked), limit))


def _page(
    search: Any, arguments: tuple[Any, ...], topn: int, earlier: Page | None = None
) -> Page | None:
    rows, scores = np.empty(topn, np.int32), np.empty(topn)
    if earlier:
        rows[: len(earlier.rows)], scores[: len(earlier.rows)] = earlier
    length = search(*arguments, topn, _view(_INTS, rows), _view(_DOUBLES, scores)) if topn else 0
    if length == topn:
        return Page(rows, scores)
    if length == _lib.OUT_OF_MEMORY:
        raise MemoryError
    return None if length == _lib.DECLINED else Page(rows[:length], scores[:length])
