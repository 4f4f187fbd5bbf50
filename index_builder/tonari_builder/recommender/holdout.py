"""Holds out the latest events, and makes from them the pages that would have been asked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.recommender.interactions import Interactions, merge_repeats
from tonari_sources.events.log import EventLog

Users: TypeAlias = NDArray[np.intp]

LATEST_OF_ALL = 0.15
LATEST_OF_A_USER = 0.25
# A page is for what comes next, and a quarter of a long history would reach far past that.
MAX_OF_A_USER = 10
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
    share: float = 1.0
    """Its weight among the user's cases."""


@dataclass(frozen=True)
class Holdout:
    """The events to learn from, and those to be judged by."""

    earlier: Interactions
    later: list[tuple[int, NDArray[np.int32]]]
    """A sample of users in random order, each with their distinct items after the cut."""

    def cases(self, users: slice, draws: int, *, with_visitors: bool) -> list[PageCase]:
        """Asks for each user at the cut, and `draws` times after some more events.

        With `with_visitors`, each is also asked for by a few later events alone, as if they had no
        account. Otherwise a log of long histories would say nothing of short ones.
        """
        cases, random = [], np.random.default_rng(0)
        for user, later in self.later[users]:
            items, weights = self.earlier.of(user)
            is_new = ~np.isin(later, items)
            if len(items):
                cases.append(PageCase(user, items, weights, 0, later[is_new]))
            for count in _counts(int(np.flatnonzero(is_new)[-1]), draws, random):
                wanted = later[count:][is_new[count:]]
                history = self._after(items, weights, later[:count])
                cases.append(PageCase(user, *history, wanted, 1 / draws))
            for count in _counts(len(later) - 1, draws * with_visitors, random):
                end = random.integers(count, len(later))
                history = self._after(items[:0], weights[:0], later[end - count : end])
                cases.append(PageCase(user, *history, later[end:], 1 / draws))
        return cases

    def _after(
        self, items: NDArray[np.int32], weights: Floats, fresh: NDArray[np.int32]
    ) -> tuple[NDArray[np.int32], Floats, int]:
        """As in a server, unknown keys are passed over, and a key had again keeps its weight."""
        history = dict(zip(items.tolist(), weights.tolist(), strict=True))
        fresh = fresh[self.earlier.users_per_item[fresh] > 0]
        for item in fresh.tolist():
            history[item] = history.pop(item, 1.0)
        return np.fromiter(history, np.int32), np.fromiter(history.values(), np.float32), len(fresh)


def _counts(most: int, draws: int, random: np.random.Generator) -> list[int]:
    """Draws numbers of fresh events, of which the small are the likelier."""
    return [int((min(most, MAX_FRESH) + 1) ** it) for it in random.random(draws) if most]


def hold_out(log: EventLog, clock: NDArray[np.int32] | None, whole: Interactions) -> Holdout:
    """Cuts the log at one moment if it can, since only that shows how tastes move on."""
    # It takes one item to ask with, and another to be judged by.
    users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(whole.starts) > 1))
    in_time = None if clock is None else _cut_in_time(log, clock, users)
    if in_time and len(in_time.later) >= ENOUGH_USERS:
        return in_time
    by_user = _cut_each_user(log, clock, users)
    return in_time if in_time and 2 * len(in_time.later) >= len(by_user.later) else by_user


def _cut_in_time(log: EventLog, clock: NDArray[np.int32], users: Users) -> Holdout | None:
    cut = int(clock[int(len(clock) * (1 - LATEST_OF_ALL))])
    if cut < len(clock) / 2:
        return None
    earlier = merge_repeats(log, clock, np.arange(cut))
    users, later = users[np.isin(users, log.user[cut:], kind="table")], []
    for user, events in _events_of(log, users[: 3 * MAX_USERS], cut):
        items, had = _distinct(log.item[events]), earlier.of(user)[0]
        new = np.setdiff1d(items if len(had) else items[1:], had, assume_unique=True)
        if earlier.users_per_item[new].any():
            later.append((user, items))
            if len(later) == MAX_USERS:
                break
    return Holdout(earlier, later)


def _cut_each_user(log: EventLog, clock: NDArray[np.int32] | None, users: Users) -> Holdout:
    is_earlier, later = np.ones(len(log.user), bool), []
    # Some are left whole, or a log of pairs would have nothing left to learn from.
    for user, events in _events_of(log, users[: min(len(users) * 3 // 4, MAX_USERS)], 0):
        firsts = np.sort(np.unique(log.item[events], return_index=True)[1])
        held = events[firsts[-min(math.ceil(len(firsts) * LATEST_OF_A_USER), MAX_OF_A_USER)] :]
        is_earlier[held] = False
        later.append((user, _distinct(log.item[held])))
    return Holdout(merge_repeats(log, clock, np.flatnonzero(is_earlier)), later)


def _events_of(log: EventLog, users: Users, first: int) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yields each user with the positions of their events, from the position `first` on."""
    events = first + np.flatnonzero(np.isin(log.user[first:], users, kind="table"))
    events = events[log.user[events].argsort(kind="stable")]
    starts, ends = np.searchsorted(log.user[events], [users, users + 1])
    for user, start, end in zip(users.tolist(), starts, ends, strict=True):
        yield user, events[start:end]


def _distinct(items: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.fromiter(dict.fromkeys(items.tolist()), np.int32)
