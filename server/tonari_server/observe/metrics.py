"""What the workers count, in shared memory, from which prometheus.py reads it.

Each worker writes to a table of its own, and a worker that replaces it goes on with that table.
"""

import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import numpy as np

from tonari import errors
from tonari._wire.rpc import RPCS, Answer
from tonari.errors import TonariError
from tonari_server.observe.shared_memory import shared_array
from tonari_server.settings import Settings

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)
BUCKETS = (*map(str, SECONDS), "+Inf")
GAUGES: dict[str, Callable[[list[float]], float]] = {
    "index_version": min,
    "index_built_timestamp_seconds": min,
    "pending_changes": max,
    "changes_lag_seconds": max,
    "live_recall_hits": sum,
    "live_recall_samples": sum,
}
"""How the workers' values of each gauge are combined. NaN stands for no value."""
# The RPCs take some 600 series. A router's index may change its name many times.
MAX_SERIES, MAX_SERIES_PER_INDEX = 4_096, 32

_FAILURES = {("CANCELLED", "CANCELLED")} | {
    (kind.code, kind.reason)
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, TonariError)
}


class SeriesTable:
    """One worker's values. A series is a metric's name followed by the values of its labels."""

    def __init__(self, settings: Settings, worker: int, file: int) -> None:
        size = MAX_SERIES + MAX_SERIES_PER_INDEX * len(settings.indexes)
        columns = [("used", "i8"), ("values", "f8", size), ("names", "S384", size)]
        table = shared_array(file, np.dtype((columns, (settings.workers,))))[0]
        self._used, self._names = table["used"][worker:], table["names"][worker]
        # Unlike an array, a memoryview makes no NumPy scalar for each value.
        self._values: Any = memoryview(table["values"][worker])
        self._rows = {series: row for row, (series, _) in enumerate(self.items())}
        self._lock = threading.Lock()

    def items(self) -> Iterator[tuple[tuple[str, ...], float]]:
        for name, value in zip(self._names[: self._used[0]], self._values, strict=False):
            yield tuple(name.decode(errors="replace").split("\0")), value

    def add(self, series: tuple[str, ...], amount: float = 1) -> None:
        with self._lock:
            self._values[self._row(series)] += amount

    def set(self, series: tuple[str, ...], value: float) -> None:
        with self._lock:
            self._values[self._row(series)] = value

    def _row(self, series: tuple[str, ...]) -> int:
        if (row := self._rows.get(series)) is None:
            # The last row is never read, and takes whatever does not fit.
            if (row := int(self._used[0])) == len(self._names) - 1:
                return row
            self._names[row] = "\0".join(series).encode(errors="replace")
            self._rows[series], self._used[0] = row, row + 1
        return row


class Metrics:
    """The events that a worker counts. Callers skip the frequent ones unless it is `enabled`."""

    def __init__(self, settings: Settings, worker: int, file: int) -> None:
        self.enabled = settings.metrics is not None
        table = SeriesTable(settings, worker, file)
        self._add, self._set = table.add, table.set
        # The counts of the worker that this one replaces stay in the totals, but its gauges go.
        for series, _ in table.items():
            if series[0] in GAUGES:
                table.set(series, math.nan)
        # A counter shows 0 from the start, or rate() and increase() would miss its first event.
        for rpc in RPCS if self.enabled else ():
            self._add(("calls", rpc, "OK"), 0)
            for code, reason in _FAILURES:
                self._add(("calls", rpc, code), 0)
                self._add(("errors", reason), 0)

    def called(self, rpc: str, code: str, reason: str, seconds: float) -> None:
        self._add(("calls", rpc, code))
        self._add(("call_seconds_bucket", rpc, BUCKETS[bisect_left(SECONDS, seconds)]))
        self._add(("call_seconds_sum", rpc), seconds)
        if reason:
            self._add(("errors", reason))

    def answered(self, index: str, answer: Answer) -> None:
        if isinstance(answer, TonariError):
            self._add(("errors", answer.reason))
            return
        self._add(("queries", index, answer.plan))
        if answer.unknown or answer.unknown_filtered:
            self._add(("unknown_keys", index, "inputs"), len(answer.unknown))
            self._add(("unknown_keys", index, "filters"), answer.unknown_filtered)

    def serving(self, index: str, version: str, created: str) -> None:
        built = datetime.fromisoformat(created).timestamp()
        self._set(("index_version", index), int(version.partition("-")[0]))
        self._set(("index_built_timestamp_seconds", index), built)
        self._add(("swaps", index), 0)
        self._add(("swap_failures", index), 0)
        self._add(("unknown_keys", index, "inputs"), 0)
        self._add(("unknown_keys", index, "filters"), 0)

    def swapped(self, index: str) -> None:
        self._add(("swaps", index))

    def swap_failed(self, index: str) -> None:
        self._add(("swap_failures", index))

    def following(self, index: str, changes: int, lag: float) -> None:
        self._set(("pending_changes", index), changes)
        self._set(("changes_lag_seconds", index), lag)

    def recall_sampled(self, index: str, total: float, samples: int) -> None:
        self._set(("live_recall_hits", index), total)
        self._set(("live_recall_samples", index), samples)
