"""Counting, listing and deleting by filter, answered by several shards as one index would."""

import time
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Self, TypeVar

import numpy as np

from tonari._core.callers import keeping
from tonari._core.items import ItemChange
from tonari._core.steps import Steps
from tonari._wire.cursors import read_cursor, write_cursor
from tonari._wire.rpcs import browsing, filters
from tonari._wire.rpcs.filters import Faceting, Facets, ItemCount, ItemListing, ListedItems, Value
from tonari._wire.rpcs.items import Written
from tonari.errors import OverloadedError
from tonari_index.format.attributes.columns import is_labelled
from tonari_index.format.attributes.conditions import type_of
from tonari_index.search.by_filter.facets import as_shown, comparable, ranked
from tonari_index.shards.lookups import ShardedLookups, answers

Counts = TypeVar("Counts", ItemCount, Facets)

# Most attributes have fewer values than the first round asks for. Each later one asks for more.
FIRST_VALUES, GROWTH, MAX_VALUES = 1_000, 8, 100_000
# A shard is asked for a little more than its share of a page, so that one round mostly fills it.
SPARE_SHARE, SPARE_ITEMS = 1.1, 32
KEYS_PER_ROUND = 200_000
TRIES_AT_ONE_POSITION = 5
# A second try at a deletion is given some times as long as it took to find the keys at first.
MIN_HOLD_SECONDS, HOLD_GROWTH = 1.0, 5


class ShardedFilters(ShardedLookups):
    """The shards of one version, for the calls that take a filter and no vector."""

    @answers(filters.COUNT_ITEMS)
    def _count(self, call: filters.Counting) -> Steps[ItemCount]:
        def count(shards: Self) -> Steps[ItemCount]:
            parts = yield from shards._ask_all(filters.COUNT_ITEMS, call)
            latest = max(parts, key=lambda it: it.position or 0)
            return latest._replace(total=sum(it.total for it in parts))

        return self._at_one_position(count)

    @answers(filters.GET_FACETS)
    def _facets(self, call: Faceting) -> Steps[Facets]:
        return self._at_one_position(lambda shards: shards._commonest(call))

    @answers(browsing.SUMMARISE_ATTRIBUTE)
    def _summarise(self, call: browsing.Summarise) -> Steps[browsing.ValueSummary]:
        if is_labelled(type_of(self.info.attributes, call.name)):
            return call.of_facets((yield from self._facets(call.as_facets())).counts)
        parts = yield from self._ask_all(browsing.SUMMARISE_ATTRIBUTE, call)
        ends = [end for it in parts for end in it.range or ()]
        return browsing.ValueSummary((min(ends), max(ends)) if ends else None)

    @answers(browsing.FIND_ITEMS)
    def _find_items(self, call: browsing.TypedText) -> Steps[browsing.FoundItems]:
        parts = yield from self._ask_all(browsing.FIND_ITEMS, call)
        each = (zip(it.ranks, it.ordinals, it.keys, strict=True) for it in parts)
        best = sorted(chain.from_iterable(each))[: call.limit]
        ranks, ordinals, keys = zip(*best, strict=True) if best else ((), (), ())
        return browsing.FoundItems(keys, ranks, ordinals)

    @answers(filters.LIST_ITEMS)
    def _list_items(self, call: ItemListing) -> Steps[ListedItems]:
        first, parts = read_cursor(call.cursor, self.name, self.version), list[ListedItems]()
        with keeping() as kept:
            while True:
                left = call.limit - sum(len(it.keys) for it in parts)
                parts.append(part := (yield from self._some_items(call, first, left)))
                if not part.cursor or len(part.keys) == left:
                    break
                first = read_cursor(part.cursor, self.name, self.version)
            page = _joined(parts)._replace(cursor=part.cursor)
            kept += page.attributes
        return page

    @answers(filters.DELETE_MATCHING)
    def _delete_matching(self, change: ItemChange) -> Steps[Written]:
        return self._write(filters.DELETE_MATCHING, change, ShardedFilters._with_matches)

    def _with_matches(self, change: ItemChange) -> Steps[ItemChange]:
        call = ItemListing(change.where, limit=KEYS_PER_ROUND, keys_only=True)
        calls, keys = dict.fromkeys(self._shard_numbers, call), list[str]()
        position, start = self.info.position, time.monotonic()
        while calls:
            parts = yield from self._ask_each(filters.LIST_ITEMS, calls)
            keys += chain.from_iterable(it.keys for it in parts)
            position = min(position, *(it.position or 0 for it in parts))
            cursors = zip(calls, (it.cursor for it in parts), strict=True)
            calls = {shard: call._replace(cursor=it) for shard, it in cursors if it}
        seconds = MIN_HOLD_SECONDS + HOLD_GROWTH * (time.monotonic() - start)
        return change._replace(keys=keys, matched_at=position, hold_seconds=seconds)

    def _at_one_position(self, count: Callable[[Self], Steps[Counts]]) -> Steps[Counts]:
        """Counts again if a shard has moved on to files that are past the others' position."""
        shards = self
        for _ in range(TRIES_AT_ONE_POSITION):
            found = yield from count(shards)
            if (found.position or 0) <= shards.info.position:
                return found
            shards = yield from shards._latest()
        raise OverloadedError("The index kept changing while its shards were counted. Try again.")

    def _commonest(self, call: Faceting) -> Steps[Facets]:
        """Reads down each shard's ranking until no value that is unseen could be in the answer.

        It then asks for the counts that it still lacks, of the values that could be.
        """
        kind, end = type_of(self.info.attributes, call.name), call.offset + call.limit
        seen: list[dict[Value, int]] = [{} for _ in self._shard_numbers]
        totals, replies = Counter[Value](), list[Facets]()

        def ask(calls: dict[int, Faceting]) -> Steps[dict[int, list[tuple[Value, int]]]]:
            with keeping():
                parts = yield from self._ask_each(filters.GET_FACETS, calls)
            replies.extend(it._replace(counts=[]) for it in parts)
            found = {}
            for shard, part in zip(calls, parts, strict=True):
                found[shard] = [(comparable(kind, it), count) for it, count in part.counts]
                seen[shard].update(found[shard])
                totals.update(dict(found[shard]))
            return found

        # The last count of each shard that has more values bounds all of those.
        bounds, size, least = dict.fromkeys(self._shard_numbers, 0), max(end, FIRST_VALUES), 0
        while sum(bounds.values()) >= least and bounds:
            size = min(size, MAX_VALUES)
            asked = {it: call._replace(offset=len(seen[it]), limit=size) for it in bounds}
            found = yield from ask(asked)
            bounds = {shard: it[-1][1] for shard, it in found.items() if len(it) == size}
            if not end:
                bounds = {}
            elif len(totals) >= end:
                least = sorted(totals.values())[-end]
            size *= GROWTH
        lacking: dict[int, list[Value]] = {shard: [] for shard in bounds}
        for value, total in totals.items() if bounds else ():
            silent = [shard for shard in bounds if value not in seen[shard]]
            for shard in silent if total + sum(map(bounds.__getitem__, silent)) >= least else ():
                lacking[shard].append(value)
        while lacking := {shard: it for shard, it in lacking.items() if it}:
            asked = {}
            for shard, values in lacking.items():
                some = [it for it, _ in as_shown(kind, [(it, 0) for it in values[:MAX_VALUES]])]
                asked[shard] = call._replace(among=some, offset=0, limit=len(some))
                del values[:MAX_VALUES]
            yield from ask(asked)
        best = ranked(it for it in totals.items() if it[1] >= least)[call.offset : end]
        return max(replies, key=lambda it: it.position or 0)._replace(counts=as_shown(kind, best))

    def _some_items(self, call: ItemListing, first: int, limit: int) -> Steps[ListedItems]:
        """Gives up to `limit` items from that ordinal on, as far as every shard's page reaches."""
        share = min(limit, int(limit / self.info.shards * SPARE_SHARE) + SPARE_ITEMS)
        cursor = write_cursor(self.name, self.version, first)
        asked = call._replace(cursor=cursor, limit=share, position=None)
        parts = yield from self._ask_all(filters.LIST_ITEMS, asked)
        ends = [read_cursor(it.cursor, self.name, self.version) for it in parts if it.cursor]
        whole = _joined(parts)
        order = whole.ordinals.argsort()
        order = order[whole.ordinals[order] < min(ends, default=2**62)][:limit]
        if not ends and len(order) == len(whole.keys):
            cursor = ""
        elif len(order):
            cursor = write_cursor(self.name, self.version, int(whole.ordinals[order[-1]]) + 1)
        return whole._replace(
            keys=[whole.keys[at] for at in order.tolist()],
            attributes=whole.attributes and [whole.attributes[at] for at in order.tolist()],
            vectors=None if whole.vectors is None else whole.vectors[order],
            ordinals=whole.ordinals[order],
            cursor=cursor,
        )


def _joined(parts: list[ListedItems]) -> ListedItems:
    vectors = [it.vectors for it in parts if it.vectors is not None]
    return max(parts, key=lambda it: it.position or 0)._replace(
        keys=[key for it in parts for key in it.keys],
        attributes=[values for it in parts for values in it.attributes],
        vectors=np.concatenate(vectors) if vectors else None,
        ordinals=np.concatenate([it.ordinals for it in parts]),
    )
