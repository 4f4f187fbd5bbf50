"""The calls that need no search, answered by several shards as one index would."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from tonari._core.attribute_types import needing_vacancy
from tonari._core.callers import stop_if_gone
from tonari._core.items import ItemChange, new_write_id
from tonari._core.steps import Steps
from tonari._core.values import Floats, Term
from tonari._wire.cursors import read_cursor, write_cursor
from tonari._wire.rpc import C, R, Rpc
from tonari._wire.rpcs import browsing, items, lookups
from tonari._wire.rpcs.sets import GET_SET, LIST_SETS, UPDATE_SET
from tonari.errors import OverloadedError, TonariError, unknown_keys, unknown_version
from tonari.result import IndexInfo
from tonari_index.changes.writes import canonical
from tonari_index.format.attributes.table import names_of
from tonari_index.format.layout import FIRST_NEW_ROW, by_owner, owner
from tonari_index.format.manifest import listed_types
from tonari_index.search import inputs
from tonari_index.search.backend import not_live


class _Pinnable(Protocol):
    """A call that can name the version that must answer it."""

    def _replace(self, *, version: str) -> Self: ...


P = TypeVar("P", bound=_Pinnable)
S = TypeVar("S", bound="ShardedLookups")
_Handler: TypeAlias = Callable[[S, C], Steps[R]]

# Keys times shards, up to which asking every shard at once is cheaper than a second round trip.
MAX_BROADCAST_KEYS = 8_000
# Each round of a search for a live index's nth item narrows it down this many times.
BOUNDS_PER_ROUND = 512
# A write waits while a deletion by filter holds the log.
WRITING_SECONDS, FIRST_PAUSE, LONGEST_PAUSE = 60.0, 0.002, 0.05

# The shards share one store of key sets, so any of them can answer for it.
_HANDLERS: dict[Rpc[Any, Any], _Handler[Any, Any, Any]] = {
    rpc: partial(lambda rpc, shards, call: shards._ask_any(rpc, call), rpc)
    for rpc in (UPDATE_SET, LIST_SETS, GET_SET)
}


def answers(rpc: Rpc[C, R]) -> Callable[[_Handler[S, C, R]], _Handler[S, C, R]]:
    """Marks the method that answers an RPC, and holds it to that RPC's types."""
    return lambda handler: _HANDLERS.setdefault(rpc, handler)


def engine_of(shards: Iterable[str]) -> str:
    """Names the engine of a whole index. Where shards differ, the slower sets the pace."""
    return "faiss" if "faiss" in shards else IndexInfo.engine


class Location(NamedTuple):
    """Where a key is held, and its vector if that was asked for."""

    shard: int
    row: int
    key: str
    vector: inputs.Stored | None


@dataclass
class Located:
    """What the shards said of some keys."""

    info: IndexInfo
    items: dict[str, Location] = field(default_factory=dict)
    down: dict[int, TonariError] = field(default_factory=dict)

    def add(self, shard: int, asked: Sequence[str], found: lookups.Found | TonariError) -> None:
        if isinstance(found, TonariError):
            self.down[shard] = found
            return
        known = [it for it in zip(asked, found.rows.tolist(), strict=True) if it[1] >= 0]
        has_vectors = len(found.norms) > 0
        for at, (key, row) in enumerate(known):
            point = None if found.points is None or not len(found.points) else found.points[at]
            vector = inputs.Stored(found.unit[at], found.norms[at], point) if has_vectors else None
            self.items[key] = Location(shard, row, found.keys[at], vector)

    def found(self, keys: Sequence[str]) -> lookups.Found:
        known = self.known(keys)
        rows = np.array([known[key].row if key in known else -1 for key in keys], np.int64)
        held = [known[key] for key in keys if key in known]
        vectors = [it.vector for it in held if it.vector]
        unit = np.array([it.unit for it in vectors], np.float32).reshape(-1, self.info.dimensions)
        norms = np.array([it.norm for it in vectors])
        given = [it.point for it in vectors if it.point is not None]
        points = np.array(given) if given else None
        return lookups.Found(rows, [it.key for it in held], unit, norms, self.info.version, points)

    def stored(self, keys: Sequence[str]) -> dict[str, inputs.Stored]:
        """Gives the vector of each key that is known."""
        return {key: it.vector for key, it in self.known(keys).items() if it.vector}

    def known(self, keys: Sequence[str]) -> dict[str, Location]:
        """Leaves out the unknown keys, but raises a shard's error for one that it might hold."""
        for key in keys if self.down else ():
            if key not in self.items:
                suspects = self.down if self.info.aliases else [owner(key, self.info.shards)]
                if errors := [self.down[shard] for shard in suspects if shard in self.down]:
                    raise errors[0]
        return {key: self.items[key] for key in keys if key in self.items}

    def by_shard(self, keys: Iterable[str]) -> dict[int, list[str]]:
        """Divides keys among the shards. Without aliases, they need not have been located."""
        if not self.info.aliases:
            return by_owner(keys, self.info.shards)
        held = defaultdict(list)
        for key in keys:
            # An unknown key still goes to one shard, which counts it.
            item = self.items.get(key)
            held[item.shard if item else owner(key, self.info.shards)].append(key)
        return held


class ShardedLookups(ABC):
    """The shards of one version. A subclass says how they are reached."""

    def __init__(self, info: IndexInfo) -> None:
        self.info, self.name, self.version = info, info.name, info.version
        self._shard_numbers, self._info_of_users = range(info.shards), replace(info, aliases=0)

    def answer(self, rpc: Rpc[C, R], call: C, /) -> Steps[R]:
        if not rpc.batched:
            self._check_version(rpc.version(call))
        return _HANDLERS[rpc](self, call)

    @abstractmethod
    def _ask(
        self, rpc: Rpc[C, R], by_shard: Mapping[int, C], allow_partial: bool = False
    ) -> Steps[dict[int, R | TonariError]]:
        """Gives each shard's answer to its call or, if it is down, the error that names it.

        With `allow_partial`, it gives up on a silent shard in time to answer without it.
        """

    @abstractmethod
    def _latest(self, pause: float = 0) -> Steps[Self]:
        """Waits that long, and gives the same shards as of the last write to a live index."""

    @answers(lookups.GET_INFO)
    def _info(self, call: None) -> Steps[IndexInfo]:
        if not self.info.live:
            return self.info
        asked = items.RowBounds([2**62], attributes=list(self.info.attributes))
        now = yield from self._count_rows(asked)
        return replace(
            self.info,
            count=now.counts[0],
            attributes=listed_types(now.attributes, now.declared_types, now.vacant),
            declared_types=now.declared_types,
        )

    @answers(items.COUNT_ROWS)
    def _count_rows(self, call: items.RowBounds) -> Steps[items.Counted]:
        parts = yield from self._ask_all(items.COUNT_ROWS, call)
        return parts[0]._replace(
            counts=np.sum([it.counts for it in parts], axis=0).tolist(),
            position=min(it.position for it in parts),
            vacant=sorted(set(call.attributes).intersection(*(it.vacant for it in parts))),
        )

    @answers(items.GET_ATTRIBUTES)
    def _describe(self, call: items.Describe) -> Steps[items.Described]:
        names_of(self.info.attributes, call.names)
        found = yield from self._ask_holders(items.GET_ATTRIBUTES, call, lambda it: it.items)
        return items.Described(list(map(dict, found)), self.version)

    @answers(items.UPSERT_ITEMS)
    @answers(items.UPDATE_ATTRIBUTES)
    @answers(items.DELETE_ITEMS)
    def _change_items(self, change: ItemChange) -> Steps[items.Written]:
        def checked(shards: Self, change: ItemChange) -> Steps[ItemChange]:
            known = (yield from shards._locate(change.keys, keys_only=True)).known(change.keys)
            change = canonical(change, {key: it.key for key, it in known.items()})
            return (yield from shards._with_vacancies(change))

        return self._write(items.WRITES[change.action], change, checked)

    @answers(lookups.GET_VECTORS)
    def _look_up(self, call: lookups.LookUp) -> Steps[lookups.Found]:
        located = yield from self._locate(call.keys, call.keys_only, users=call.users)
        return located.found(call.keys)

    @answers(lookups.GET_MEAN_VECTORS)
    def _average(self, call: lookups.Average) -> Steps[lookups.Means]:
        keys = [key for keys in call.lists for key in keys] if self.info.aliases else []
        located = yield from self._locate(keys, keys_only=True)
        lists = [located.by_shard(keys) for keys in call.lists]
        own = {n: call._replace(lists=[it.get(n, []) for it in lists]) for n in self._shard_numbers}
        parts = yield from self._ask_each(lookups.GET_MEAN_VECTORS, own)
        counts = np.asarray(sum(part.counts for part in parts))
        total = np.sum([part.vectors * part.counts[:, None] for part in parts], axis=0)
        means = np.asarray(total / np.maximum(counts, 1)[:, None], np.float32)
        return lookups.Means(means, counts, self.version)

    @answers(lookups.GET_SCORES)
    def _score(self, call: lookups.Score) -> Steps[lookups.Scored]:
        term = yield from self._as_vector(call.term)
        if call.keys is not None:
            return lookups.Scored((yield from self._score_keys(term, call.keys)))
        parts = yield from self._ask_all(lookups.GET_SCORES, call._replace(term=term))
        order = np.concatenate([part.rows for part in parts]).argsort(kind="stable")
        return lookups.Scored(np.concatenate([part.scores for part in parts])[order])

    @answers(lookups.LIST_CLOSER)
    def _find_closer(self, call: lookups.FindCloser) -> Steps[lookups.Closer]:
        term = yield from self._as_vector(call.term)
        own = [call.term[0]] if isinstance(call.term[0], str) else []
        named = [*own, call.than] if isinstance(call.than, str) else own
        scores = (yield from self._score_keys(term, named)).tolist()
        bound = scores[-1] if isinstance(call.than, str) else call.than
        call = call._replace(term=term, than=bound)
        parts = yield from self._ask_all(lookups.LIST_CLOSER, call)
        # The shards were given a vector, so they did not leave its key out.
        total = sum(part.total for part in parts) - sum(it > bound for it in scores[: len(own)])
        keys = yield from self._in_source_order([it for p in parts for it in p.keys], without=own)
        return lookups.Closer(total, keys)

    @answers(lookups.LIST_KEYS)
    def _list_keys(self, call: lookups.RowRange) -> Steps[lookups.Listed]:
        own = dict.fromkeys(self._shard_numbers, call := call._replace(position=None))
        if self.info.live and not call.users:
            starts = yield from self._counts_per_shard(call.start)
            ends = yield from self._counts_per_shard(call.start + call.limit)
            for shard, (start, end) in enumerate(zip(starts, ends, strict=True)):
                own[shard] = call._replace(start=start, limit=end - start)
        parts = yield from self._ask_each(lookups.LIST_KEYS, own)
        keys = yield from self._in_source_order([it for p in parts for it in p.keys], call.users)
        ends = [read_cursor(it.cursor, self.name, self.version) for it in parts if it.cursor]
        is_full = ends and len(keys) == call.limit
        cursor = write_cursor(self.name, self.version, max(ends)) if is_full else ""
        return lookups.Listed(keys, self.version, parts[0].position, cursor)

    @answers(browsing.FIND_KEYS)
    def _find_keys(self, call: browsing.KeyPrefix) -> Steps[list[str]]:
        parts = yield from self._ask_all(browsing.FIND_KEYS, call)
        keys = yield from self._in_source_order(list(chain(*parts)), call.users)
        return keys[: call.limit]

    def _write(
        self,
        rpc: Rpc[ItemChange, items.Written],
        change: ItemChange,
        complete: Callable[[Self, ItemChange], Steps[ItemChange]],
    ) -> Steps[items.Written]:
        """All shards follow one log, so any of them can write what `complete` learns from all."""
        if not self.info.live:
            raise not_live(self.name)
        # A shard that fails may have made the write, before the next one is asked to.
        change = change._replace(write_id=change.write_id or new_write_id())
        shards, pause, deadline = self, 0.0, time.monotonic() + WRITING_SECONDS
        while time.monotonic() < deadline:
            written = yield from shards._ask_any(rpc, (yield from complete(shards, change)))
            if written.items != items.NOT_YET.items:
                return written
            stop_if_gone()
            shards = yield from shards._latest(pause)
            pause = min(2 * pause + FIRST_PAUSE, LONGEST_PAUSE)
        raise OverloadedError("Other writes kept coming first. Try again later.")

    def _with_vacancies(self, change: ItemChange) -> Steps[ItemChange]:
        """Asks all the shards which types the write may end, since no one shard can know."""
        by_keys = defaultdict(list)
        for name, keys in needing_vacancy(self.info.attributes, change).items():
            by_keys[keys].append(name)
        vacant, position = [], self.info.position
        for keys, names in by_keys.items():
            asked = items.RowBounds(attributes=names, ignoring=keys)
            found = yield from self._count_rows(asked)
            vacant += found.vacant
            position = min(position, found.position)
        return change._replace(forgotten=vacant, vacant_at=position if vacant else 0)

    def _counts_per_shard(self, first: int) -> Steps[list[int]]:
        """Finds how many of a live index's `first` items each shard has."""
        low, high = 0, FIRST_NEW_ROW + self.info.position
        while True:
            step = max(-((low - high) // BOUNDS_PER_ROUND), 1)
            bounds = [*range(low, high, step), high]
            parts = yield from self._ask_all(items.COUNT_ROWS, items.RowBounds(bounds))
            counts = np.array([it.counts for it in parts])
            at = min(int(counts.sum(axis=0).searchsorted(first)), len(bounds) - 1)
            if counts[:, at].sum() <= first or step == 1:
                return list(counts[:, at].tolist())
            low, high = bounds[at - 1], bounds[at]

    def _check_version(self, asked: str) -> None:
        if asked and asked != self.version:
            raise unknown_version(asked, self.name, self.version)

    def _locate(
        self,
        keys: Sequence[str],
        keys_only: bool,
        allow_partial: bool = False,
        broadcast: bool = False,
        users: bool = False,
    ) -> Steps[Located]:
        """Finds keys. Each is with its owner, but any shard may hold an alias.

        `broadcast` asks them all at once, for a call that must wait for every shard anyway.
        """
        if users and not (self.info.users or (keys_only and self.info.histories)):
            raise inputs.no_users(self.info.histories > 0)
        info = self._info_of_users if users else self.info
        located, left = Located(info), list(dict.fromkeys(keys))

        def look_in(asked: Mapping[int, list[str]]) -> Steps[None]:
            how = keys_only, self.version, users
            if own := {shard: lookups.LookUp(some, *how) for shard, some in asked.items() if some}:
                replies = yield from self._ask(lookups.GET_VECTORS, own, allow_partial)
                for shard, found in replies.items():
                    located.add(shard, asked[shard], found)

        if not (broadcast and info.aliases and len(left) * info.shards <= MAX_BROADCAST_KEYS):
            yield from look_in(by_owner(left, info.shards))
        if info.aliases:
            left = [key for key in left if key not in located.items]
            yield from look_in({it: left for it in self._shard_numbers if it not in located.down})
        return located

    def _ask_each(self, rpc: Rpc[P, R], by_shard: Mapping[int, P]) -> Steps[list[R]]:
        pinned = {shard: call._replace(version=self.version) for shard, call in by_shard.items()}
        replies = []
        for reply in (yield from self._ask(rpc, pinned)).values():
            if isinstance(reply, TonariError):
                raise reply
            replies.append(reply)
        return replies

    def _ask_all(self, rpc: Rpc[P, R], call: P) -> Steps[list[R]]:
        return self._ask_each(rpc, dict.fromkeys(self._shard_numbers, call))

    def _ask_any(
        self, rpc: Rpc[C, R], call: C, first: int = 0, allow_partial: bool = False
    ) -> Steps[R]:
        """Asks the first shard that is up. Any knows the key sets, since they share one store."""
        for shard in (*self._shard_numbers[first:], *self._shard_numbers[:first]):
            reply = (yield from self._ask(rpc, {shard: call}, allow_partial))[shard]
            if not isinstance(reply, TonariError):
                return reply
            outage = reply
        raise outage

    def _ask_holders(self, rpc: Rpc[P, R], call: Any, values: Callable[[R], Any]) -> Steps[Any]:
        """Asks each shard about its part of the call's keys, and gives a value for each key."""
        held = (yield from self._locate_known(call.keys)).by_shard(call.keys)
        parts = yield from self._ask_each(rpc, {n: call._replace(keys=held[n]) for n in held})
        value_of = dict(zip(chain(*held.values()), chain(*map(values, parts)), strict=True))
        return [value_of[key] for key in call.keys]

    def _locate_known(
        self, keys: Sequence[str], keys_only: bool = True, users: bool = False
    ) -> Steps[Located]:
        located = yield from self._locate(keys, keys_only, users=users)
        if unknown := located.found(keys).unknown(keys):
            raise unknown_keys(unknown)
        return located

    def _as_vector(self, term: Term) -> Steps[Term]:
        keys = [term[0]] if isinstance(term[0], str) else []
        located = yield from self._locate_known(keys, keys_only=False)
        return inputs.direction(term, located.stored(keys), self.info.dimensions), 1.0

    def _score_keys(self, term: Term, keys: Sequence[str]) -> Steps[Floats]:
        call = lookups.Score(term, keys)
        scores = yield from self._ask_holders(lookups.GET_SCORES, call, lambda it: it.scores)
        return np.array(scores, np.float32)

    def _in_source_order(
        self, keys: list[str], users: bool = False, without: Sequence[str] = ()
    ) -> Steps[list[str]]:
        held = (yield from self._locate_known([*keys, *without] if keys else [], True, users)).items
        left_out = {held[key].key for key in without if keys}
        return sorted((key for key in keys if key not in left_out), key=lambda key: held[key].row)
