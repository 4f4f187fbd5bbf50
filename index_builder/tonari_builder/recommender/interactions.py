"""Events with their repeats merged: who had what, in what order, and how much it counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_sources.events.log import EventLog

# However old it is, an event keeps this much, so that items of the past still have an order.
LASTING = 1e-3
# In float32, a smaller weight could vanish.
MIN_WEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class Interactions:
    """Each user's distinct items, each at its latest event, oldest first."""

    item_count: int
    starts: NDArray[np.int64]
    """Where each user's start in the arrays below, and where the last user's end."""
    items: NDArray[np.int32]
    events: NDArray[np.intp]
    """The position in the log of the latest event of each."""
    weights: Floats | None
    """These are 1 at the median."""
    ages: Floats
    """The share of the events that came later, which is 0 if their order tells nothing."""

    @cached_property
    def users_per_item(self) -> NDArray[np.intp]:
        return np.bincount(self.items, minlength=self.item_count)

    def of(self, user: int) -> tuple[NDArray[np.int32], Floats]:
        """Gives one user's items, and their weights."""
        span = slice(self.starts[user], self.starts[user + 1])
        items = self.items[span]
        weights = np.ones(len(items), np.float32) if self.weights is None else self.weights[span]
        return items, weights

    def faded(self, half_life: float) -> Floats:
        """Gives each a weight that halves with every such share of the events."""
        return np.asarray(np.exp2(self.ages / -half_life).clip(LASTING), np.float32)

    def popularity(self, half_life: float) -> NDArray[np.float64]:
        """Counts each item's users, the later ones for more, as a share of the highest count."""
        counts = np.bincount(self.items, self.faded(half_life), self.item_count)
        return np.asarray(counts / counts.max())


def clock_of(log: EventLog) -> NDArray[np.int32] | None:
    """Gives each event the number of earlier ones, or `None` if the log is not in time's order."""
    if log.time is not None and log.time[0] < log.time[-1]:
        return np.searchsorted(log.time, log.time).astype(np.int32)
    if is_grouped(log.user, len(log.users)) or is_grouped(log.item, len(log.keys)):
        return None
    return np.arange(len(log.user), dtype=np.int32)


def is_grouped(column: NDArray[np.int32], distinct: int) -> bool:
    """Tells whether a table was sorted by this column, or is two such tables end to end."""
    runs = np.count_nonzero(column[1:] != column[:-1]) + 1
    return bool(runs <= 2 * distinct and runs < 0.75 * len(column))


def merge_repeats(
    log: EventLog, clock: NDArray[np.int32] | None, events: NDArray[np.intp]
) -> Interactions:
    """Takes the events at these positions, which rise."""
    pairs = log.user[events].astype(np.int64) * len(log.keys) + log.item[events]
    order = pairs.argsort(kind="stable")
    pairs, by_pair = pairs[order], events[order]
    is_last = np.append(pairs[1:] != pairs[:-1], True)
    latest = by_pair[is_last]
    order = (log.user[latest].astype(np.int64) * len(log.user) + latest).argsort()
    latest, weights = latest[order], None
    if log.weight is not None:
        totals = np.bincount(is_last.cumsum() - is_last, log.weight[by_pair])[order]
        # The logarithm keeps one order of a thousand pieces from standing for its buyer.
        weights = np.log2(1 + totals / np.median(totals)).clip(MIN_WEIGHT).astype(np.float32)
    ages = np.zeros(len(latest), np.float32)
    if clock is not None:
        ages = ((clock[events[-1]] - clock[latest]) / len(events)).astype(np.float32)
    sizes = np.bincount(log.user[latest], minlength=len(log.users))
    starts = np.append(0, sizes.cumsum())
    return Interactions(len(log.keys), starts, log.item[latest], latest, weights, ages)
