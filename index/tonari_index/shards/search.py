"""A search over several shards: each gets the query's vectors and its own keys, and pages merge."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from tonari._core.callers import keeping
from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import Steps
from tonari._core.values import Term
from tonari._wire.rpc import Answer
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR, Batch, DistinctBatch
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.search import inputs, ranking
from tonari_index.shards.lookups import MAX_BROADCAST_KEYS, Located, ShardedLookups, answers
from tonari_index.shards.merging import failure_of, merge_pages


class _Split(NamedTuple):
    """A request, divided among the shards."""

    request: CheckedQuery
    unknown: Sequence[str]
    parts: list[CheckedQuery]
    """One for each shard. Those that are alike are one object."""
    broadcast_keys: int
    """How many keys of its filters every shard was given."""


class Shards(ShardedLookups):
    """A `Backend` over shards, which answers as one index would."""

    @answers(MOST_SIMILAR)
    def _search(self, request: CheckedQuery) -> Steps[Result]:
        if _needs_ranking(request):
            return ranking.page(self, request, self.info.attributes, self.info.metric)
        return self.plain_page(request)

    @answers(BATCH_MOST_SIMILAR)
    def _search_batch(self, queries: Batch) -> Steps[list[Answer]]:
        if isinstance(queries, DistinctBatch):
            return (yield from ranking.distinct_pages(self, queries))
        requests = [it for it in queries if isinstance(it, CheckedQuery)]
        plain = iter((yield from self._plain([it for it in requests if not _needs_ranking(it)])))
        found: list[Answer] = []
        for query in queries:
            if isinstance(query, TonariError):
                found.append(query)
            elif not _needs_ranking(query):
                found.append(next(plain))
            else:
                try:
                    found.append((yield from self._search(query)))
                except TonariError as error:
                    # Its frames would keep the shards' replies for as long as the batch runs.
                    found.append(error.with_traceback(None))
        return found

    def plain_page(self, request: CheckedQuery) -> Steps[Result]:
        pages = self._plain if request.with_attributes else self._merged
        (answer,) = yield from pages([request], is_single=True)
        if isinstance(answer, TonariError):
            raise answer
        return answer

    def _plain(
        self, requests: Sequence[CheckedQuery], is_single: bool = False
    ) -> Steps[list[Answer]]:
        with keeping() as kept:
            pages = yield from self._merged(requests, is_single)
            kept += (row for it in pages if isinstance(it, Result) for row in it.attributes)
        return pages

    def _merged(self, requests: Sequence[CheckedQuery], is_single: bool) -> Steps[list[Answer]]:
        """However many requests there are, each step is one call to each shard.

        One that `is_single` goes by the cheaper RPC, and its error may be raised.
        """
        allow_partial, inputs_of = False, []
        for request in requests:
            allow_partial |= request.allow_partial
            inputs_of += inputs.input_keys(request)
        located = yield from self._locate(inputs_of, False, allow_partial, broadcast=True)
        if self.info.aliases:
            long = [it for it in requests if not self._broadcasts_filters(it)]
            keys = [key for it in long for key in (*it.exclude, *(it.allow or ()))]
            filtered = yield from self._locate(keys, True, allow_partial)
            located = Located(
                self.info, filtered.items | located.items, filtered.down | located.down
            )
        users = None
        if self.info.users and (named := [it.user[0] for it in requests if it.user]):
            users = yield from self._locate(named, False, allow_partial, users=True)
        divided = [self._split(request, located, users) for request in requests]
        if self.info.live:
            yield from self._divide_restrict_vocab([it for it in divided if isinstance(it, _Split)])
        splits = [split for split in divided if isinstance(split, _Split)]
        # A shard that missed a look-up may hold an excluded alias, so it is not asked again.
        up = [shard for shard in self._shard_numbers if splits and shard not in located.down]
        replies: list[Mapping[int, Any]]
        if is_single and splits:
            one = {shard: splits[0].parts[shard] for shard in up}
            replies = [located.down | (yield from self._ask(MOST_SIMILAR, one, allow_partial))]
        else:
            own: dict[int, Batch] = {shard: [it.parts[shard] for it in splits] for shard in up}
            batches = located.down | (yield from self._ask(BATCH_MOST_SIMILAR, own, allow_partial))
            replies = [
                {n: it if isinstance(it, TonariError) else it[at] for n, it in batches.items()}
                for at in range(len(splits))
            ]
        pages = map(self._page, splits, replies)
        return [next(pages) if isinstance(split, _Split) else split for split in divided]

    def _divide_restrict_vocab(self, splits: list[_Split]) -> Steps[None]:
        """A live shard counts only its own items."""
        shares: dict[int, list[int]] = {}
        for split in splits:
            if first := split.request.restrict_vocab:
                shares[first] = shares.get(first) or (yield from self._counts_per_shard(first))
                split.parts[:] = (
                    it._replace(restrict_vocab=own, topn=it.topn if own else 0)
                    for it, own in zip(split.parts, shares[first], strict=True)
                )

    def _page(self, split: _Split, replies: Mapping[int, Any]) -> Answer:
        if failure := failure_of(split.request, replies):
            return failure
        page = merge_pages(split.request.topn, replies, self.version, split.broadcast_keys)
        page.unknown = list(split.unknown)
        return page

    def _broadcasts_filters(self, request: CheckedQuery) -> bool:
        """Any shard may hold an alias. Short filters go to them all, which saves a round trip."""
        keys = len(request.exclude) + len(request.allow or ())
        return keys * len(self._shard_numbers) <= (MAX_BROADCAST_KEYS if self.info.aliases else 0)

    def _split(
        self, request: CheckedQuery, located: Located, users: Located | None
    ) -> _Split | TonariError:
        dot = inputs.is_dot(request, self.info.metric)
        try:
            self._check_version(request.version)
            user = _vector_of(request.user[0], users) if request.user else None
            query = located.query_vectors(request, dot, user)
        except TonariError as error:
            return error
        terms: list[Term] = list(zip(query.vectors, query.weights or repeat(1.0), strict=False))
        positives, unknown = query.positives, query.unknown
        shared = request._replace(
            positive=terms[:positives],
            negative=terms[positives:],
            version=self.version,
            metric="dot" if dot else "cosine",
            user=None,
        )
        own_keys = [key for key in inputs.input_keys(request) if key in located.items]
        parts = [shared] * len(self._shard_numbers)
        if self._broadcasts_filters(request):
            for shard, keys in located.by_shard(own_keys).items():
                parts[shard] = shared._replace(exclude=[*keys, *request.exclude])
            return _Split(request, unknown, parts, len(request.exclude) + len(request.allow or ()))
        excluded = located.by_shard([*own_keys, *request.exclude])
        allowed = None if request.allow is None else located.by_shard(request.allow)
        for shard in self._shard_numbers:
            allow = None if allowed is None else allowed.get(shard, [])
            parts[shard] = shared._replace(exclude=excluded.get(shard, ()), allow=allow)
        return _Split(request, unknown, parts, 0)


def _vector_of(user: str, users: Located | None) -> inputs.Stored | None:
    if users is None:
        raise inputs.no_users()
    found = users.found([user])
    return inputs.Stored(found.unit[0], found.norms.item(0)) if found.keys else None


def _needs_ranking(request: CheckedQuery) -> bool:
    """Each shard sends a whole page, so most of a long one's attributes would be thrown away."""
    return (
        bool(request.offset) or ranking.is_ranked(request) or ranking.has_late_attributes(request)
    )
