"""Holds out the latest events, and makes from them the pages that would have been asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.recommender.interactions import Interactions, merge_repeats
from tonari_sources.events.log import EventLog

LATEST_OF_ALL = 0.15
LATEST_OF_A_USER = 0.25
# If a cut in time leaves fewer users to judge by, each user's own events are cut.
ENOUGH_USERS = 300
MAX_USERS = 6_000
MAX_FRESH = 20


class PageCase(NamedTuple):
    """One call of `recommend`, and what its page should have held."""

    user: int
    history: NDArray[np.int32]
    weights: Floats
    fresh: int
    """How many of the history's last items came after the cut."""
    wanted: NDArray[np.int32]


@dataclass(frozen=True)
class Holdout:
    """The events to learn from, and those to be judged by."""

    earlier: Interactions
    later: list[tuple[int, NDArray[np.int32]]]
    """A sample of users in random order, each with their distinct items after the cut."""

    def cases(self, users: slice, *, with_visitors: bool) -> list[PageCase]:
        """Asks for each user at the cut, and again after some more events.

        With `with_visitors`, some are also asked for by those events alone, as if they had no
        account. Otherwise a log of long histories would say nothing of short ones.
        """
        cases = []
        for user, later in self.later[users]:
            items, weights = self.earlier.of(user)
            is_new = ~np.isin(later, items)
            if len(items):
                cases.append(PageCase(user, items, weights, 0, later[is_new]))
            if most := min(int(np.flatnonzero(is_new)[-1]), MAX_FRESH):
                random = np.random.default_rng(user)
                count = int((most + 1) ** random.random())
                # A server passes over the keys that its index lacks.
                fresh = later[:count][self.earlier.users_per_item[later[:count]] > 0]
                ones = np.ones(len(fresh), np.float32)
                wanted, is_kept = later[count:][is_new[count:]], ~np.isin(items, fresh)
                # A key that is had again keeps its weight.
                own = dict(zip(items[~is_kept].tolist(), weights[~is_kept].tolist(), strict=True))
                last = np.array([own.get(it, 1) for it in fresh.tolist()], np.float32)
                history = np.append(items[is_kept], fresh), np.append(weights[is_kept], last)
                cases.append(PageCase(user, *history, len(fresh), wanted))
                if with_visitors and len(items) and random.random() < 0.5:
                    cases.append(PageCase(user, fresh, ones, len(fresh), wanted))
        return cases


def hold_out(log: EventLog, clock: NDArray[np.int32] | None) -> Holdout:
    """Cuts the log at one moment if it can, since only that shows how tastes move on."""
    in_time = None if clock is None else _cut_in_time(log, clock)
    if in_time and len(in_time.later) >= ENOUGH_USERS:
        return in_time
    by_user = _cut_each_user(log, clock)
    return in_time if in_time and 2 * len(in_time.later) >= len(by_user.later) else by_user


def _cut_in_time(log: EventLog, clock: NDArray[np.int32]) -> Holdout | None:
    cut = int(clock[int(len(clock) * (1 - LATEST_OF_ALL))])
    if cut < len(clock) / 2:
        return None
    earlier = merge_repeats(log, clock, np.arange(cut))
    later = []
    for user, events in _sample(log, np.arange(cut, len(clock)), 3 * MAX_USERS):
        items, had = _distinct(log.item[events]), earlier.of(user)[0]
        new = np.setdiff1d(items if len(had) else items[1:], had, assume_unique=True)
        if earlier.users_per_item[new].any():
            later.append((user, items))
            if len(later) == MAX_USERS:
                break
    return Holdout(earlier, later)


def _cut_each_user(log: EventLog, clock: NDArray[np.int32] | None) -> Holdout:
    is_earlier, later = np.ones(len(log.user), bool), []
    sample = _sample(log, np.arange(len(log.user)), 3 * MAX_USERS)
    usable = [(user, events) for user, events in sample if np.ptp(log.item[events])]
    # Some are left whole, or a log of pairs would have nothing left to learn from.
    for user, events in usable[: min(len(usable) * 3 // 4, MAX_USERS)]:
        firsts = np.sort(np.unique(log.item[events], return_index=True)[1])
        held = events[firsts[int(len(firsts) * (1 - LATEST_OF_A_USER))] :]
        is_earlier[held] = False
        later.append((user, _distinct(log.item[held])))
    return Holdout(merge_repeats(log, clock, np.flatnonzero(is_earlier)), later)


def _sample(
    log: EventLog, events: NDArray[np.intp], count: int
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yields users at random, each with their share of the events."""
    sizes = np.bincount(log.user[events], minlength=len(log.users))
    random = np.random.default_rng(0)
    # A lone event makes a case only for a user who has others.
    users = np.flatnonzero((sizes > 0) & (np.bincount(log.user, minlength=len(sizes)) > 1))
    users = random.permutation(users)[:count]
    events = events[np.isin(log.user[events], users, kind="table")]
    events = events[log.user[events].argsort(kind="stable")]
    starts = np.searchsorted(log.user[events], users)
    for user, start in zip(users.tolist(), starts.tolist(), strict=True):
        yield user, events[start : start + sizes[user]]


def _distinct(items: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.fromiter(dict.fromkeys(items.tolist()), np.int32)
