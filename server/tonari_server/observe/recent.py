"""The last minutes' calls and recall, in memory that all of a server's workers share.

A call only appends its time to a list. Twice a second each worker adds that list to a ring of its
own, so nothing is locked, and whichever worker is asked sums all the rings.
"""

import asyncio
import threading
import time
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari.v1 import search_pb2 as pb
from tonari_server.observe.shared_memory import shared_array
from tonari_server.settings import Settings

INTERVAL, INTERVALS = 2.0, 150
FLUSH_EVERY = 0.5
# Other workers get this long to write an interval that has ended.
SETTLING = 0.1
WATCHED_SECONDS = 10.0
# Four buckets to each doubling, from 10 microseconds to 100 seconds.
_BOUNDS = 1e-5 * 2 ** (np.arange(94) / 4)
_MIDDLES = _BOUNDS * 2 ** (-1 / 8)
# The ring also holds the interval that is being written, and one that is settling.
_PLACES = INTERVALS + 2


def _layout(settings: Settings) -> np.dtype[Any]:
    interval = [
        ("number", "i8"),
        ("errors", "i8"),
        ("calls", "i4", len(_BOUNDS)),
        ("recall", "f8", (len(settings.indexes), 2)),
    ]
    return np.dtype([("watched_at", "f8"), ("rings", interval, (settings.workers, _PLACES))])


class RecentCalls:
    """One worker's recent calls, and its view of the other workers'."""

    def __init__(self, settings: Settings, worker: int = 0, file: int = -1) -> None:
        shared = shared_array(file, _layout(settings))
        self._watched_at, self._rings = shared["watched_at"], shared["rings"][0]
        self._own = self._rings[worker]
        self.seconds: list[float] = []
        """The time that each call since the last flush took."""
        self.errors = 0
        self.recalls: deque[tuple[int, float]] = deque()
        """Each new sample, after its index's place among the server's. Any thread may add one."""
        self.watched = threading.Event()
        """This is set while someone keeps asking any worker for the figures."""

    async def keep_flushing(self) -> None:
        while True:
            began = time.time()
            # A little past the mark, since a timer may fire early.
            await asyncio.sleep(FLUSH_EVERY - began % FLUSH_EVERY + 0.005)
            self.flush(began)

    def flush(self, began: float) -> None:
        """Adds the calls and samples that came since `began` to the interval of that moment."""
        is_watched = abs(began - self._watched_at[0]) < WATCHED_SECONDS
        (self.watched.set if is_watched else self.watched.clear)()
        if not (self.seconds or self.recalls):
            return
        number = int(began // INTERVAL)
        interval = self._own[number % _PLACES]
        if interval["number"] != number:
            interval["errors"] = interval["calls"] = interval["recall"] = 0
            interval["number"] = number
        buckets = _BOUNDS[:-1].searchsorted(self.seconds)
        interval["calls"] += np.bincount(buckets, minlength=len(_BOUNDS))
        interval["errors"] += self.errors
        self.seconds, self.errors = [], 0
        while self.recalls:
            index, recall = self.recalls.popleft()
            interval["recall"][index] += recall, 1

    def statistics(self, index: int | None, now: float) -> pb.GetStatisticsResponse:
        """Sums the calls of all the workers, and the recall of the index at that place, if any."""
        self._watched_at[0] = now
        end = int((now - SETTLING) // INTERVAL)
        numbers = np.arange(end - INTERVALS, end)
        rings = self._rings[:, numbers % _PLACES]
        rings[rings["number"] != numbers] = 0
        calls = rings["calls"].sum(axis=0).cumsum(axis=1)
        recall = np.zeros((INTERVALS, 2)) if index is None else rings["recall"][:, :, index].sum(0)
        return pb.GetStatisticsResponse(
            end_time=end * INTERVAL,
            interval=INTERVAL,
            calls=calls[:, -1].tolist(),
            errors=rings["errors"].sum(axis=0).tolist(),
            median=_percentile(calls, 0.5),
            p99=_percentile(calls, 0.99),
            recall_sum=recall[:, 0].tolist(),
            recall_samples=recall[:, 1].tolist(),
            workers=len(rings),
        )


def _percentile(at_most: NDArray[np.int64], share: float) -> list[float]:
    """`at_most` has a row for each interval: how many of its calls were within each bound."""
    totals = at_most[:, -1]
    buckets = (at_most < share * totals[:, None]).sum(axis=1)
    return list(np.where(totals > 0, _MIDDLES[buckets].round(7), 0).tolist())
