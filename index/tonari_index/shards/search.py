"""A search over several shards: each gets the query's vectors and its own keys, and pages merge."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonari._core.callers import keeping
from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import Steps
from tonari._core.values import MAX_ROWS, Pins
from tonari._wire.rpc import Answer
from tonari._wire.rpcs.lookups import GET_VECTORS, LookUp
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR, Batch, DistinctBatch
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.format.attributes.table import names_of
from tonari_index.search import inputs
from tonari_index.search.backend import distinct_pages
from tonari_index.search.metrics import COSINE, metric_of
from tonari_index.shards.lookups import MAX_BROADCAST_KEYS, Located, answers
from tonari_index.shards.merging import collected, failure_of, merge_pages
from tonari_index.shards.users import ShardedUsers

# Each shard sends a whole page, so most of a longer one's attributes would be thrown away. They
# are fetched for the final rows alone.
MAX_WITH_ATTRIBUTES = 1_000


class _Split(NamedTuple):
    """A request, divided among the shards."""

    request: CheckedQuery
    shared: CheckedQuery
    """What every shard is asked, but for its own keys."""
    unknown: Sequence[str]
    reasons: Sequence[str]
    """The keys that `explained_by` stands for."""
    parts: list[CheckedQuery]
    """One for each shard. Those that are alike are one object."""
    broadcast_keys: int
    """How many keys of its filters every shard was given."""


class Shards(ShardedUsers):
    """A `Backend` over shards, which answers as one index would."""

    @answers(MOST_SIMILAR)
    def _search(self, request: CheckedQuery) -> Steps[Result]:
        if request.has_text:
            request = yield from self._without_text(request, request.allow_partial)
        return (yield from self._one_page(request, None))

    def _one_page(self, request: CheckedQuery, located: Located | None) -> Steps[Result]:
        pages = self._kept if request.with_attributes or request.group_by else self._merged
        (answer,) = yield from pages([request], True, located)
        if isinstance(answer, TonariError):
            raise answer
        return answer

    @answers(BATCH_MOST_SIMILAR)
    def _search_batch(self, queries: Batch) -> Steps[list[Answer]]:
        may_miss = any(isinstance(it, CheckedQuery) and it.allow_partial for it in queries)
        queries = yield from self._without_text(queries, may_miss)
        if isinstance(queries, DistinctBatch):
            return (yield from distinct_pages(self, queries))
        together = [it for it in queries if isinstance(it, CheckedQuery) and not _goes_alone(it)]
        pages, found = iter((yield from self._kept(together, is_single=False))), list[Answer]()
        for query in queries:
            if isinstance(query, TonariError):
                found.append(query)
            elif _goes_alone(query):
                found += yield from self._kept([query], is_single=False)
            else:
                found.append(next(pages))
        return found

    def _kept(
        self, requests: Sequence[CheckedQuery], is_single: bool, located: Located | None = None
    ) -> Steps[list[Answer]]:
        """Of the attributes that the shards send, only those on the pages count against a limit."""
        with keeping() as kept:
            pages = yield from self._merged(requests, is_single, located)
            kept += (row for it in pages if isinstance(it, Result) for row in it.attributes)
        return pages

    def _merged(
        self, requests: Sequence[CheckedQuery], is_single: bool, located: Located | None = None
    ) -> Steps[list[Answer]]:
        """However many requests there are, each step is one call to each shard.

        One that `is_single` goes by the cheaper RPC, and its error may be raised.
        """
        allow_partial = any(it.allow_partial for it in requests)
        down: dict[int, TonariError] = {}
        if self.info.keywords:
            requests = yield from self._with_word_counts(requests, allow_partial, down)
        if located is None:
            keys = [key for it in requests for key in inputs.located_keys(it)]
            located = yield from self._locate(keys, False, allow_partial, broadcast=True)
        located.down |= down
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
        pages: list[Answer] = []
        for split, own_replies in zip(splits, replies, strict=True):
            try:
                pages.append((yield from self._page(split, own_replies)))
            except TonariError as error:
                # Its frames would keep the shards' replies for as long as the batch runs.
                pages.append(error.with_traceback(None))
        in_order = iter(pages)
        return [next(in_order) if isinstance(split, _Split) else split for split in divided]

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

    def _page(self, split: _Split, replies: Mapping[int, Any]) -> Steps[Result]:
        request = split.request
        if failure := failure_of(request, replies):
            raise failure
        page = merge_pages(split.shared, replies, self.version, split.broadcast_keys)
        page.unknown = list(split.unknown)
        if request.diversity and page:
            found = yield from self.answer(GET_VECTORS, LookUp([key for key, _ in page]))
            metric = metric_of(request, self.info.metric)
            vectors = found.vectors(norm=not metric.is_distance)
            page[:] = [page[at] for at in collected(request, page, metric=metric, vectors=vectors)]
        elif request.pin and page:
            page[:] = [page[at] for at in collected(request, page)]
        elif request.offset:
            page = page[request.offset :]
        if page._reasons:
            places = zip(page, page.because, strict=True)
            page._reasons = {pair: at and split.reasons[int(at)] for pair, at in places}
        if split.shared.with_attributes != request.with_attributes and page:
            yield from self._show_attributes(page, request)
        return page

    def _show_attributes(self, page: Result, request: CheckedQuery) -> Steps[None]:
        """Leaves the page with the attributes that were asked for, and no others."""
        names = names_of(self.info.attributes, request.with_attributes)
        if names and _fetches_attributes_later(request):
            # This is a search, and no look-up, as a shard may go before it under `allow_partial`.
            anything, keys = np.ones(self.info.dimensions, np.float32), [key for key, _ in page]
            # Only a distance finds a row of zeros, and only the cosine takes rows of any length.
            ranked_by = metric_of(request, self.info.metric)
            metric = (ranked_by if ranked_by.is_distance else COSINE).name
            search = CheckedQuery([(anything, 1.0)], [], len(keys), allow=keys, metric=metric)
            own = {it: getattr(request, it) for it in ("with_attributes", "allow_partial")}
            found = yield from self._search(search._replace(exact=True, **own))
            values = {key: it for (key, _), it in zip(found, found.attributes, strict=True)}
            page[:] = [it for it in page if it[0] in values]
            page.attributes = [values[key] for key, _ in page]
            page.missing_shards = sorted({*page.missing_shards, *found.missing_shards})
            page.exact &= found.exact
        else:
            page.attributes = [{it: own[it] for it in names} for own in page.attributes if names]

    def _broadcasts_filters(self, request: CheckedQuery) -> bool:
        """Any shard may hold an alias. Short filters go to them all, which saves a round trip."""
        keys = len(request.exclude) + len(request.allow or ())
        return keys * len(self._shard_numbers) <= (MAX_BROADCAST_KEYS if self.info.aliases else 0)

    def _split(
        self, request: CheckedQuery, located: Located, users: Located | None
    ) -> _Split | TonariError:
        if request.pin:
            request = request._replace(pin=_by_own_keys(request.pin, located))
        try:
            self._check_version(request.version)
            if request.keywords is not None and not self.info.keywords:
                raise inputs.no_keywords()
            shared, unknown, reasons = self._for_shards(request, located, users)
        except TonariError as error:
            return error.with_traceback(None)
        own_keys = [key for key in inputs.unwanted_inputs(request) if key in located.items]
        parts = [shared] * len(self._shard_numbers)
        if self._broadcasts_filters(request):
            for shard, keys in located.by_shard(own_keys).items():
                parts[shard] = shared._replace(exclude=[*keys, *request.exclude])
            broadcast_keys = len(request.exclude) + len(request.allow or ())
            return _Split(request, shared, unknown, reasons, parts, broadcast_keys)
        excluded = located.by_shard([*own_keys, *request.exclude])
        allowed = None if request.allow is None else located.by_shard(request.allow)
        for shard in self._shard_numbers:
            allow = None if allowed is None else allowed.get(shard, [])
            parts[shard] = shared._replace(exclude=excluded.get(shard, ()), allow=allow)
        return _Split(request, shared, unknown, reasons, parts, 0)

    def _for_shards(
        self, request: CheckedQuery, located: Located, users: Located | None
    ) -> tuple[CheckedQuery, list[str], list[str]]:
        """Gives the request with vectors for keys, the keys that were skipped, and its reasons."""
        user = None
        if request.user:
            if users is None:
                raise inputs.no_users(self.info.histories > 0)
            user = users.stored([request.user[0]]).get(request.user[0])
        items = located.stored(inputs.input_keys(request))
        metric = metric_of(request, self.info.metric)
        known, unknown = inputs.without_unknown(request, items, user, metric, self.info.dimensions)
        positive, negative = inputs.as_vectors(known, items, user, metric, self.info.dimensions)
        liked = known.positive if request.explain else ()
        reasons = [key for key, weight in liked if isinstance(key, str) and weight > 0]
        shown = request.with_attributes
        if _fetches_attributes_later(request):
            names_of(self.info.attributes, shown)
            shown = ()
        if request.group_by and shown is not True and request.group_by not in (shown or ()):
            shown = (*(shown or ()), request.group_by)
        shared = request._replace(
            positive=positive,
            negative=negative,
            user=None,
            keep_inputs=False,
            key_first=False,
            metric=metric.name,
            version=self.version,
            # A shard's pins come first, and another's may each take a place in one of its groups.
            pin=tuple(enumerate((key for _, key in request.pin), 1)),
            topn=request.depth and min(request.depth + len(request.pin), MAX_ROWS),
            offset=0,
            diversity=0.0,
            strictness=1.0 if request.exact else request.overall_strictness,
            with_attributes=shown,
            explained_by=[(items[key].under(metric), 1.0) for key in reasons] or (),
        )
        return shared, unknown, reasons


def _by_own_keys(pins: Pins, located: Located) -> Pins:
    """Spells the known pins as pages do. An item that is named twice has its first rank."""
    ranks = {located.items[key].key: rank for rank, key in pins[::-1] if key in located.items}
    return tuple(sorted((rank, key) for key, rank in ranks.items()))


def _fetches_attributes_later(request: CheckedQuery) -> bool:
    """It does not if the shards can send no more rows than the page has."""
    sent = request.depth if request.allow is None or len(request.allow) > request.topn else 0
    return bool(request.with_attributes) and sent > MAX_WITH_ATTRIBUTES


def _goes_alone(request: CheckedQuery) -> bool:
    """The shards' pages for it are longer than its own, so a batch must not hold many at once."""
    return request.depth > request.topn or _fetches_attributes_later(request)
