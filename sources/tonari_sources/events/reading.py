"""The one reader of events, which training and the jobs share. It holds one batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari_sources.errors import quoted
from tonari_sources.events.cells import csv_layout, marks, read_cells
from tonari_sources.events.table import EventTable
from tonari_sources.events.times import TimeReader
from tonari_sources.events.weights import WeightReader, is_return

_NULLS = "null", "none", "nan", "na", "n/a", "#n/a", "<na>"
NO_VALUE = {
    "",
    "\\N",
    "NaN",
    *(spell(it) for it in _NULLS for spell in (str, str.upper, str.title)),
}
"""These are how databases, spreadsheets, pandas and R write an empty cell."""
_NOBODY = "guest", "anonymous", "unknown", "undefined", "(not set)"
_GUESTS = (spell(it) for it in _NOBODY for spell in (str, str.upper, str.title))
_NO_USER = sorted({*NO_VALUE, *_GUESTS})


@dataclass(frozen=True)
class Events:
    """Consecutive rows of a table, with an entry for each of their keys."""

    rows: NDArray[np.int64]
    """`EventTable.place` turns these into words."""
    users: Any
    """Arrow text, which is null for a guest."""
    keys: Any
    """Arrow text, which is null where a row has no key."""
    weights: NDArray[np.float64] | None
    """A row that does not count, such as a return, has 0."""
    times: NDArray[np.float64] | None
    """A row with no time has NaN."""
    is_dated: bool
    """If so, the times are seconds since 1970. If not, they only put the events in order."""


def read_events(table: EventTable) -> Iterator[Events]:
    """A row that cannot be read is refused: skipping it would let its key be recommended."""
    if not table.names:
        return
    columns, uncounted = table.columns, 0
    _note_columns(table)
    weigher, timer = WeightReader(table), TimeReader(table)
    for cells in read_cells(table):
        users = _without(cells.columns["user"], _NO_USER)
        keys = _without(cells.columns["key"], [""])
        is_event, weights = marks(pc.and_(users.is_valid(), keys.is_valid())), None
        if columns.weight or columns.quantity:
            weights = weigher.read(cells, is_event) if columns.weight else np.ones(len(keys))
            is_nothing = ~(weights > 0)
            if columns.quantity:
                is_nothing |= is_return(cells.columns["quantity"])
            weights = np.where(is_nothing, 0.0, weights)
            uncounted += int((is_nothing & is_event).sum())
        times = timer.read(cells) if columns.time else None
        yield Events(cells.rows, users, keys, weights, times, timer.kind != "order")
    if uncounted:
        names = " or ".join(quoted(it) for it in (columns.weight, columns.quantity) if it)
        table.note(
            f"Rows of {table.file.name} that do not count, since {names} is 0 or less, as for a "
            f"return: {uncounted:,}."
        )


def _without(names: Any, blanks: list[str]) -> Any:
    is_blank = pc.is_in(names, pa.array(blanks))
    return pc.if_else(is_blank, None, names) if is_blank.true_count else names


def _note_columns(table: EventTable) -> None:
    columns, name = table.columns, table.file.name
    if (named := table.file.columns) and (width := len(csv_layout(table).columns)) > len(named):
        table.note(
            f"Read only the first {len(named)} of the {width} columns of {name}. "
            f"If the others are keys too, write one row for each."
        )
    given = {"user": table.user_column, "key": table.key_column, "time": table.time_column}
    found = {role: getattr(columns, role) for role in given if not given[role]}
    if guessed := [
        f"{quoted(it)} for the {role}" for role, it in found.items() if it not in (None, role)
    ]:
        table.note(f"Columns of {name}: {', '.join(guessed)}.")
