"""One version's users, together with what the store has recorded of them or forgotten."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari._core.steps import run
from tonari._wire.rpc import Backend
from tonari._wire.rpcs import lookups
from tonari._wire.rpcs.users import KnownUser
from tonari.result import IndexInfo
from tonari_index.format.manifest import Manifest
from tonari_index.format.users.histories import StoredHistories
from tonari_index.search import inputs
from tonari_index.search.keyed import StoredRows
from tonari_index.search.metrics import METRICS
from tonari_index.sets.cache import may_wait
from tonari_index.sets.histories.recorded import Recorded
from tonari_index.sets.store import LongReadError, SetStore

USERS_PER_CALL = 50_000
_AS_FLOAT = re.compile(r"(-?[0-9]+)\.0+")


class Users:
    """Every answer about users comes through here, so that none shows a forgotten one."""

    def __init__(
        self,
        manifest: Manifest,
        vectors: StoredRows | None,
        histories: StoredHistories | None,
        store: SetStore,
    ) -> None:
        self._manifest, self._store = manifest, store
        self._vectors, self._histories = vectors, histories

    def key_of(self, user: str) -> str:
        return user_key(user, self._histories is not None)

    def is_forgotten(self, user: str) -> bool:
        """Says whether the files have a vector for this user, which must not be used."""
        has_vector = self._vectors is not None and self._vectors.keys.find([user])[0][0] >= 0
        return bool(has_vector) and self._store.recorded(user, may_wait()).is_forgotten

    def history(self, user: str) -> KnownUser:
        if not user:
            return KnownUser([])
        recorded = self._store.recorded(user := self.key_of(user), may_wait())
        if recorded.is_forgotten or not self._histories:
            length = None if recorded.is_forgotten else self._vector_length(user)
            return KnownUser(recorded.keys, (), self._fresh(recorded), length)
        keys, times, weights = self._histories.of(user)
        built = KnownUser(keys, () if weights is None else weights.tolist())
        if not recorded.keys:
            return built
        fresh = self._fresh(recorded)
        return with_weights(built, _in_order(keys, times, recorded, fresh), fresh)

    def look_up(self, call: lookups.LookUp, version: str) -> lookups.Found:
        is_shown = self._remembered(call.keys)
        shown = list(compress(call.keys, is_shown))
        if self._histories and call.keys_only:
            rows = self._histories.users.find(shown)[0].astype(np.int64)
            known, places = list(compress(shown, rows >= 0)), self._histories.source_rows
            if places is not None:
                rows[rows >= 0] = places[rows[rows >= 0]]
            none = np.empty((0, self._manifest.dimensions), np.float32)
            found = lookups.Found(rows, known, none, np.empty(0), version)
        elif self._vectors:
            found = self._vectors.look_up(call._replace(keys=shown), version)
        else:
            raise inputs.no_users(self._histories is not None)
        every = np.full(len(call.keys), -1, np.int64)
        every[is_shown] = found.rows
        return found._replace(rows=every)

    def list_keys(self, call: lookups.RowRange) -> list[str]:
        """A forgotten user keeps their number, so their page is shorter."""
        if self._histories:
            return self._shown(self._histories.users_between(call.start, call.start + call.limit))
        if not self._vectors:
            raise inputs.no_users()
        return self._shown(self._vectors.list_keys(call))

    def starting(self, prefix: str, limit: int) -> list[str]:
        table = self._histories.users if self._histories else self._vectors and self._vectors.keys
        if not table:
            raise inputs.no_users()
        asked = limit
        while True:
            shown = self._shown(found := table.keys_of(table.starting((prefix, prefix), asked)))
            if len(shown) >= limit or len(found) < asked:
                return shown[:limit]
            asked *= 2

    def _shown(self, users: list[str]) -> list[str]:
        return list(compress(users, self._remembered(users)))

    def _remembered(self, users: Sequence[str]) -> NDArray[np.bool_]:
        if not may_wait():
            raise LongReadError
        return ~np.array(self._store.forgotten(users), bool)

    def _fresh(self, recorded: Recorded) -> int:
        built = datetime.fromisoformat(self._manifest.created).timestamp() if recorded.keys else 0
        return len(recorded.keys) - bisect_left(recorded.times, built)

    def _vector_length(self, user: str) -> float | None:
        if not self._vectors or (row := self._vectors.keys.find([user])[0])[0] < 0:
            return None
        length = float(self._vectors.vectors.lengths(row)[0])
        # A model gives zeros to a user whom it has not seen.
        return length if length or METRICS[self._manifest.metric].is_distance else None


def user_key(user: str, is_trained: bool) -> str:
    """Training reads the user 17850.0 as 17850, so a call may use either spelling."""
    return whole[1] if is_trained and (whole := _AS_FLOAT.fullmatch(user)) else user


def listed_users(backend: Backend, info: IndexInfo) -> Iterator[str]:
    """Yields the users that a version was built with, but for the forgotten ones."""
    for start in range(0, info.users or info.histories, USERS_PER_CALL):
        call = lookups.RowRange(start, USERS_PER_CALL, info.version, True)
        yield from run(backend.answer(lookups.LIST_KEYS, call)).keys


def _in_order(
    keys: list[str], times: NDArray[Any] | None, recorded: Recorded, fresh: int
) -> list[str]:
    """Puts the recorded events among the built ones, which may hold some of them too."""
    if times is None:
        # Only the file can then say where an event lies that it holds.
        earlier = recorded.keys[: len(recorded.keys) - fresh]
        held = set(keys) if earlier else ()
        return [*keys, *(it for it in earlier if it not in held), *recorded.keys[len(earlier) :]]
    every = [*keys, *recorded.keys]
    if not keys or recorded.times[0] >= times[-1]:
        return every
    order = np.concatenate([times, recorded.times]).argsort(kind="stable")
    return [every[at] for at in order.tolist()]


def with_weights(history: KnownUser, keys: Sequence[str], fresh: int) -> KnownUser:
    """Gives the history of these keys, each at its last place, and with any weight that it had."""
    distinct = list(dict.fromkeys(reversed(keys)))[::-1]
    weights: Sequence[float] = ()
    if history.weights:
        weight_of = dict(zip(history.keys, history.weights, strict=True))
        weights = list(map(weight_of.get, distinct, repeat(1.0)))
    return KnownUser(distinct, weights, fresh, history.vector_length, history.model)
