"""The calls that need no search, answered by several shards as one index would."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tonari._core import calls
from tonari._core.request import Request
from tonari._core.steps import Steps, operation
from tonari._core.values import Floats, Term
from tonari.errors import TonariError, unknown_keys
from tonari.result import IndexInfo
from tonari_index.search import inputs
from tonari_index.search.lookups import unknown_version
from tonari_index.shards.layout import by_owner, owner


class Item(NamedTuple):
    shard: int
    row: int
    key: str
    unit: Floats | None
    norm: float


@dataclass
class Located:
    """What the shards said of some keys."""

    info: IndexInfo
    items: dict[str, Item] = field(default_factory=dict)
    down: dict[int, TonariError] = field(default_factory=dict)

    def found(self, keys: Sequence[str], keys_only: bool = False) -> calls.Found:
        """Raises a shard's error for a key that it might hold."""
        for key in keys if self.down else ():
            if key not in self.items:
                suspects = self.down if self.info.aliases else [owner(key, self.info.shards)]
                if errors := [self.down[shard] for shard in suspects if shard in self.down]:
                    raise errors[0]
        rows = np.array(
            [self.items[key].row if key in self.items else -1 for key in keys], np.int64
        )
        known = [self.items[key] for key in keys if key in self.items]
        wanted = [] if keys_only else known
        unit = np.array([it.unit for it in wanted], np.float32).reshape(-1, self.info.dimensions)
        norms = np.array([it.norm for it in wanted])
        return calls.Found(rows, [it.key for it in known], unit, norms, self.info.version)

    def inputs(self, request: Request) -> inputs.Inputs:
        found = self.found(inputs.input_keys(request))
        return inputs.gather(request, (found.rows >= 0).tolist(), found.unit, found.norms)

    def by_shard(self, keys: Iterable[str]) -> dict[int, list[str]]:
        """Without aliases, a key's hash is enough, and it need not have been located."""
        if not self.info.aliases:
            return by_owner(keys, self.info.shards)
        held = defaultdict(list)
        for key in keys:
            # An unknown key still goes to one shard, which counts it.
            item = self.items.get(key)
            held[item.shard if item else owner(key, self.info.shards)].append(key)
        return held


class ShardedLookups:
    """One version. A subclass says how the shards are reached, and whether it awaits them."""

    def __init__(self, info: IndexInfo) -> None:
        self.about, self.name, self.version = info, info.name, info.version
        self._all = range(info.shards)

    def _ask(self, method: str, by_shard: Mapping[int, Any], hurry: bool = False) -> Any:
        """Gives each shard's answer to its call or, if it is down, the error that names it.

        With `hurry`, a silent shard is given up on while there is still time to answer without it.
        """
        raise NotImplementedError

    @operation
    def info(self, nothing: None = None) -> Steps[IndexInfo]:
        yield from ()
        return self.about

    @operation
    def look_up(self, call: calls.LookUp) -> Steps[calls.Found]:
        self._check_version(call.version)
        return (yield from self._locate(call.keys, call.keys_only)).found(call.keys, call.keys_only)

    @operation
    def average(self, call: calls.Average) -> Steps[calls.Means]:
        self._check_version(call.version)
        keys = [key for keys in call.lists for key in keys] if self.about.aliases else []
        located = yield from self._locate(keys, keys_only=True)
        lists = [located.by_shard(keys) for keys in call.lists]
        own = {it: call._replace(lists=[held.get(it, []) for held in lists]) for it in self._all}
        parts: list[calls.Means] = yield from self._from_all("average", own)
        counts = np.asarray(sum(part.counts for part in parts))
        total = np.sum([part.vectors * part.counts[:, None] for part in parts], axis=0)
        means = np.asarray(total / np.maximum(counts, 1)[:, None], np.float32)
        return calls.Means(means, counts, self.version)

    @operation
    def score(self, call: calls.Score) -> Steps[calls.Scored]:
        self._check_version(call.version)
        term = yield from self._direction(call.term)
        if call.keys is not None:
            return calls.Scored((yield from self._score_keys(term, call.keys)))
        parts = yield from self._from_every("score", call._replace(term=term))
        scores = np.empty(sum(len(part.rows) for part in parts), np.float32)
        for part in parts:
            scores[part.rows] = part.scores
        return calls.Scored(scores)

    @operation
    def find_closer(self, call: calls.FindCloser) -> Steps[calls.Closer]:
        self._check_version(call.version)
        term = yield from self._direction(call.term)
        own = [call.term[0]] if isinstance(call.term[0], str) else []
        named = [*own, call.than] if isinstance(call.than, str) else own
        scores = (yield from self._score_keys(term, named)).tolist()
        bound = scores[-1] if isinstance(call.than, str) else call.than
        parts = yield from self._from_every("find_closer", call._replace(term=term, than=bound))
        # The shards were given a vector, so they did not leave its key out.
        total = sum(part.total for part in parts) - sum(it > bound for it in scores[: len(own)])
        keys = yield from self._in_source_order([it for part in parts for it in part.keys], own)
        return calls.Closer(total, keys)

    @operation
    def list_keys(self, call: calls.ListKeys) -> Steps[calls.Listed]:
        self._check_version(call.version)
        parts = yield from self._from_every("list_keys", call)
        keys = yield from self._in_source_order([key for part in parts for key in part.keys], [])
        return calls.Listed(keys, self.version)

    @operation
    def change_set(self, change: calls.SetChange) -> Steps[Any]:
        return self._from_any("change_set", change)

    @operation
    def list_sets(self, nothing: None = None) -> Steps[Any]:
        return self._from_any("list_sets", None)

    def _check_version(self, asked: str) -> None:
        if asked and asked != self.version:
            raise unknown_version(asked, self.name, self.version)

    def _locate(self, keys: Sequence[str], keys_only: bool, hurry: bool = False) -> Steps[Located]:
        """Asks each key's owner. What is left may be aliases, which any shard may hold."""
        located, left = Located(self.about), list(dict.fromkeys(keys))
        asked: Mapping[int, list[str]] = by_owner(left, self.about.shards)
        for _ in range(2 if self.about.aliases else 1):
            if not left:
                break
            own = {it: calls.LookUp(some, keys_only, self.version) for it, some in asked.items()}
            for shard, found in (yield self._ask("look_up", own, hurry)).items():
                if isinstance(found, TonariError):
                    located.down[shard] = found
                    continue
                known = [
                    it for it in zip(asked[shard], found.rows.tolist(), strict=True) if it[1] >= 0
                ]
                for at, (key, row) in enumerate(known):
                    vector = (None, 0) if keys_only else (found.unit[at], found.norms[at])
                    located.items[key] = Item(shard, row, found.keys[at], *vector)
            left = [key for key in left if key not in located.items]
            asked = {shard: left for shard in self._all if shard not in located.down}
        return located

    def _from_all(self, method: str, by_shard: Mapping[int, Any]) -> Steps[list[Any]]:
        pinned = {shard: call._replace(version=self.version) for shard, call in by_shard.items()}
        answers = list((yield self._ask(method, pinned)).values())
        for answer in answers:
            if isinstance(answer, TonariError):
                raise answer
        return answers

    def _from_every(self, method: str, call: Any) -> Steps[list[Any]]:
        return self._from_all(method, dict.fromkeys(self._all, call))

    def _from_any(self, method: str, call: Any) -> Steps[Any]:
        """For what every shard knows, such as key sets, which they read from one store."""
        for shard in self._all:
            answer = (yield self._ask(method, {shard: call}))[shard]
            if not isinstance(answer, TonariError):
                return answer
        raise answer

    def _known(self, keys: Sequence[str], keys_only: bool) -> Steps[Located]:
        located = yield from self._locate(keys, keys_only)
        if unknown := located.found(keys, keys_only).unknown(keys):
            raise unknown_keys(unknown)
        return located

    def _direction(self, term: Term) -> Steps[Term]:
        request = Request([term], [], 0)
        located = yield from self._known(inputs.input_keys(request), keys_only=False)
        return inputs.directions(located.inputs(request), "mean")[0], 1.0

    def _score_keys(self, term: Term, keys: Sequence[str]) -> Steps[Floats]:
        held = (yield from self._known(keys, keys_only=True)).by_shard(keys)
        own = {shard: calls.Score(term, some) for shard, some in held.items()}
        score_of: dict[str, float] = {}
        for some, part in zip(
            held.values(), (yield from self._from_all("score", own)), strict=True
        ):
            score_of.update(zip(some, part.scores.tolist(), strict=True))
        return np.array([score_of[key] for key in keys], np.float32)

    def _in_source_order(self, keys: list[str], without: list[str]) -> Steps[list[str]]:
        items = (yield from self._known(keys + without if keys else [], keys_only=True)).items
        left_out = {items[key].key for key in without if keys}
        return sorted((key for key in keys if key not in left_out), key=lambda key: items[key].row)
