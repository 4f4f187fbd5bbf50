"""A table of events in memory, as a few arrays."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari_sources.errors import Note, SourceError, listed, quoted
from tonari_sources.events.cells import marks
from tonari_sources.events.ids import Numbering
from tonari_sources.events.reading import NO_VALUE, read_events
from tonari_sources.events.table import EventTable

_SAMPLED_KEYS = 10_000
# Among this many users, nobody real has a tenth of the events.
_CROWD = 200


@dataclass(frozen=True)
class EventLog:
    """The events that count, repeats included, oldest first.

    Events at one time keep the table's order, unless the whole table runs newest first.
    """

    users: list[str]
    keys: list[str]
    user: NDArray[np.int32]
    """Each event's position in `users`."""
    item: NDArray[np.int32]
    """Each event's position in `keys`."""
    time: NDArray[np.float64] | None = None
    """Each event's time in seconds since 1970, if the table has times."""
    weight: NDArray[np.float32] | None = None
    """Each event's weight, above 0, if a column of weights was named."""

    def take(self, events: NDArray[Any] | slice) -> "EventLog":
        """Keeps those events, and their users and keys in the order in which they first come."""
        users, user = _renumbered(self.users, self.user[events])
        keys, item = _renumbered(self.keys, self.item[events])
        time = None if self.time is None else self.time[events]
        weight = None if self.weight is None else self.weight[events]
        return EventLog(users, keys, user, item, time, weight)


def read_log(table: EventTable, progress: Callable[[int], None] = lambda rows: None) -> EventLog:
    """Tells `table.note` of every row that is left out, and `progress` of how many were read."""
    log, is_dated = _in_file_order(table, progress)
    pa.default_memory_pool().release_unused()
    order = _time_order(log.time, table)
    if not is_dated:
        table.note(f"{quoted(table.columns.time)} holds no dates, so it gave only the order.")
    has_times = is_dated and log.time is not None and not np.isnan(log.time[0])
    log = replace(log, time=log.time if has_times else None).take(order)
    _note_doubts(log, table.note)
    return log


def _in_file_order(table: EventTable, progress: Callable[[int], None]) -> tuple[EventLog, bool]:
    users, keys, left_out = Numbering(), Numbering(), Counter[str]()
    times, weights, rows, is_dated = list[NDArray[Any]](), list[NDArray[Any]](), 0, True
    no_keys = pa.array(sorted(NO_VALUE))
    for events in read_events(table):
        has_user = marks(events.users.is_valid())
        kept = has_user & marks(events.keys.is_valid()) & ~marks(pc.is_in(events.keys, no_keys))
        left_out["no user, as for a guest"] += int((~has_user).sum())
        left_out["no key"] += int((has_user & ~kept).sum())
        if events.weights is not None:
            kept &= events.weights > 0
            if table.columns.weight:
                weights.append(events.weights[kept].clip(1e-30, 1e30).astype(np.float32))
        if events.times is not None:
            times.append(events.times[kept])
        users.add(events.users.filter(kept))
        keys.add(events.keys.filter(kept))
        is_dated = events.is_dated
        progress(rows := rows + len(kept))
    notes = [f"Rows left out with {cause}: {it:,}." for cause, it in left_out.items() if it]
    for note in notes:
        table.note(note)
    if not users.count:
        cause = " ".join(notes) or ("No row is above 0." if rows else "It has no rows.")
        raise SourceError(f"{table.file.name} holds no event to learn from. {cause}")
    user_names, user = users.finish(table, table.columns.user)
    key_names, item = keys.finish(table, table.columns.key)
    time, weight = (np.concatenate(it) if it else None for it in (times, weights))
    return EventLog(user_names, key_names, user, item, time, weight), is_dated


def _time_order(time: NDArray[np.float64] | None, table: EventTable) -> NDArray[Any] | slice:
    """Gives the events that have no time the earliest, so that they never pass for recent."""
    if time is None or (is_missing := np.isnan(time)).all():
        table.note(
            f"{table.file.name} has no times, so its rows were taken to run oldest first. "
            f"--time-column names a column of times."
        )
        return slice(None)
    known = time[~is_missing]
    is_reversed = known[0] > known[-1] and (known[1:] <= known[:-1]).all()
    if is_missing.any():
        time[is_missing] = known.min()
        table.note(f"Events with no time, which count as the oldest: {is_missing.sum():,}.")
    del known
    if is_reversed:
        return np.asarray(len(time) - 1 - time[::-1].argsort(kind="stable"))
    return time.argsort(kind="stable")


def _renumbered(names: list[str], numbers: NDArray[np.int32]) -> tuple[list[str], NDArray[Any]]:
    encoded = pa.array(numbers).dictionary_encode()
    return [names[it] for it in encoded.dictionary.to_pylist()], np.array(encoded.indices)


def _note_doubts(log: EventLog, note: Note) -> None:
    """An index keeps its notes, so they name no user, who may later be forgotten."""
    counts = np.bincount(log.user)
    if len(counts) >= _CROWD and (share := counts.max() / len(log.user)) > 0.1:
        note(f"One user has {share:.0%} of the events. If that is guests, leave those cells empty.")
    parts = [re.split("[|;,]", it) for it in log.keys[:_SAMPLED_KEYS]]
    joined = list(compress(log.keys, (len(it) > 1 for it in parts)))
    if 2 * len(joined) > len(parts):
        note(
            f"Most keys look like lists, such as {listed(joined[:1])}, but each was read as one "
            f'key. If they are lists, write a row for each key, or write them as ["a", "b"].'
        )
