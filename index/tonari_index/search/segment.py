"""One immutable set of rows, and a request's way through it."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tonari._core.callers import stop_if_gone
from tonari._core.checked_query import CheckedQuery
from tonari._core.values import MAX_ROWS
from tonari._wire.rpc import Answer
from tonari.errors import TonariError, UnknownSetError
from tonari.result import Result
from tonari_index.format import bitmaps
from tonari_index.format.attributes import Attributes, read_attributes
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import PLANS, Bitmap, Eligible, Rows
from tonari_index.search import inputs
from tonari_index.search.direct import KEPT_OFFSETS, Direct, is_direct
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.inputs import Stored
from tonari_index.search.keyed import USERS, KeyedRows, StoredRows, read_rows
from tonari_index.search.planner import PROBES_PER_STEP
from tonari_index.search.searcher import Ranked, Search, Searcher, Searches, open_searcher
from tonari_index.search.vectors import MIN_SHARE_IN_PRODUCT
from tonari_index.sets import KeySets

K = TypeVar("K", bound=KeyedRows, covariant=True)
S = TypeVar("S", bound=Searches, covariant=True)


class _Prepared(NamedTuple):
    """A search, and what else its result is to say."""

    search: Search
    attributes: Sequence[str]
    unknown_filtered: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Segment(Generic[K, S]):
    """Rows with their keys, attributes and lists. Any number of threads may search it at once.

    A request passes once through each step: keys, query vector, eligible rows, then the planner's
    plan, shortlist and true scores, then the page. Groups and diversity are `ranking`'s.
    The kernel takes the commonest requests through all those steps by itself.
    """

    version: str
    metric: str
    engine: str
    is_flat: bool
    items: K
    users: StoredRows | None
    attributes: Attributes
    searcher: S
    direct: Direct | None
    """Under the index's own metric."""

    def search(self, request: CheckedQuery, sets: KeySets) -> Result:
        if (found := self._directly(request, sets, MAX_ROWS)) is not None:
            return found
        prepared = self._prepare(request, sets)
        return self._page(prepared, self.searcher.find(prepared.search))

    def search_all(self, requests: Sequence[CheckedQuery], sets: KeySets) -> list[Answer]:
        """Like `search`, but the exact scans share their passes, and each request fails alone."""
        # An error is kept without its frames, which hold whole pages and bitmaps.
        answers: dict[int, Answer] = {}
        unshared = int(self.items.vectors.count * MIN_SHARE_IN_PRODUCT)
        for start in range(0, len(requests), PROBES_PER_STEP):
            ready: dict[int, _Prepared] = {}
            for at, request in enumerate(requests[start : start + PROBES_PER_STEP], start):
                try:
                    stop_if_gone()
                    if (result := self._directly(request, sets, unshared)) is not None:
                        answers[at] = result
                    else:
                        ready[at] = self._prepare(request, sets)
                except TonariError as error:
                    answers[at] = error.with_traceback(None)
            found = self.searcher.find_all([it.search for it in ready.values()]) if ready else []
            for (at, prepared), it in zip(ready.items(), found, strict=True):
                try:
                    answers[at] = it if isinstance(it, TonariError) else self._page(prepared, it)
                except TonariError as error:
                    answers[at] = error.with_traceback(None)
        return [answers[at] for at in range(len(requests))]

    def _directly(self, request: CheckedQuery, sets: KeySets, most_scanned: int) -> Result | None:
        direct = is_direct(request) and request.metric in ("", self.metric) and self.direct
        if not direct:
            return None
        shown = self.attributes.names(request.with_attributes) if request.with_attributes else ()
        filters, unwanted = self._filters(request, sets)
        exclude = [*request.exclude, *unwanted] if unwanted else request.exclude
        passing = functools.reduce(operator.and_, filters) if filters else None
        ask = direct.ask_past(request.offset, request.topn) if request.offset else direct.ask
        allow, user = request.allow, request.user
        found = ask(*request[:3], exclude, allow, user, passing, most_scanned, MAX_ROWS)
        if not found:
            return None
        pairs, plan, unknown_filtered, rows = found
        if unwanted and unknown_filtered:
            # Only the query's own keys are counted.
            own = [*request.exclude, *(allow or ())]
            unknown_filtered = self.items.keys.find(own)[1] if own else 0
        result = Result(pairs, PLANS[plan], self.version, (), unknown_filtered)
        result.exact |= self.is_flat
        if shown or self.items.source_rows is not None:
            self._describe(result, np.frombuffer(rows, np.int32), shown)
        return result

    def _prepare(self, request: CheckedQuery, sets: KeySets) -> _Prepared:
        shown = self.attributes.names(request.with_attributes) if request.with_attributes else ()
        if request.offset:
            request = request.from_the_top(request.offset + request.topn)
        # The inputs are never returned either, so one look-up serves for both.
        keys, find = inputs.input_keys(request), self.items.keys.find
        excluded, unknown = find([*keys, *request.exclude] if request.exclude else keys)
        own = excluded[: len(keys)] if request.exclude else excluded
        if unknown:
            unknown -= int(np.count_nonzero(own < 0))
        allowed = None
        if request.allow is not None:
            allowed, also_unknown = find(request.allow)
            unknown += also_unknown
        dot = inputs.is_dot(request, self.metric)
        user = self._user(request.user[0]) if request.user else None
        query = inputs.of_rows(request, own, self.items.vectors, dot, user)
        eligible = self._eligible(request, excluded, allowed, sets)
        return _Prepared(Search(request, query, eligible, dot), shown, unknown)

    def _user(self, key: str) -> Stored | None:
        if self.users is None:
            raise inputs.no_users()
        row = self.users.keys.find([key])[0].item()
        return Stored(*self.users.vectors.one(row)) if row >= 0 else None

    def _filters(self, request: CheckedQuery, sets: KeySets) -> tuple[list[Bitmap], list[str]]:
        """Those that other queries may share, and the keys of the small sets that it excludes."""
        filters = [self.attributes.passing(request.where)] if request.where else []
        for name in request.allow_sets:
            if isinstance(members := sets.members(name), list):
                members = bitmaps.of_rows(
                    self.items.keys.find(members)[0], self.items.vectors.count
                )
            filters.append(members)
        unwanted: list[str] = []
        for name in (*request.exclude_sets, *request.optional_exclude_sets):
            try:
                members = sets.members(name)
            except UnknownSetError:
                if name in request.exclude_sets:
                    raise
            else:
                unwanted.extend(members) if isinstance(members, list) else filters.append(~members)
        return filters, unwanted

    def _eligible(
        self, request: CheckedQuery, excluded: Rows, allowed: Rows | None, sets: KeySets
    ) -> Eligible:
        count, (filters, unwanted) = self.items.vectors.count, self._filters(request, sets)
        if unwanted:
            excluded = np.concatenate([excluded, self.items.keys.find(unwanted)[0]])
        if allowed is not None:
            filters.append(bitmaps.of_rows(allowed, count))
        first = request.restrict_vocab
        limit = self.items.rows_before(first) if first else count
        return eligible_rows(count, limit, excluded, filters)

    def _page(self, prepared: _Prepared, found: Ranked) -> Result:
        (request, query, _, _), shown, unknown_filtered = prepared
        page, offset = found.page, request.offset
        rows, scores = page.rows[offset:], page.scores[offset:].tolist()
        similarities = found.similarities[offset:].tolist() if request.boost else scores
        if request.min_score is not None:
            # Where a boost changes the order, the search has already seen to this.
            rows = rows[: sum(it >= request.min_score for it in similarities)]
        pairs = zip(self.items.keys.spell(rows), scores, strict=False)
        result = Result(pairs, found.plan, self.version, query.unknown, unknown_filtered)
        if request.boost and result:
            result._similarities = dict(zip(result, similarities, strict=False))
        # A flat index filled its table by exact scans.
        result.exact |= self.is_flat
        self._describe(result, rows, shown)
        return result

    def _describe(self, result: Result, rows: Rows, shown: Sequence[str]) -> None:
        if self.items.source_rows is not None:
            result._source_rows = self.items.numbers(rows).tobytes()
        if shown:
            result.attributes = self.attributes.of_rows(shown, rows)


AnySegment: TypeAlias = Segment[KeyedRows, Searches]
StoredSegment: TypeAlias = Segment[StoredRows, Searcher]
"""As a version's files hold it."""


def open_segment(version: str, manifest: Manifest, files: Files, engine: str) -> StoredSegment:
    items, users = read_rows(files), read_rows(files, USERS) if manifest.users else None
    attributes = read_attributes(files, manifest.attributes, items.vectors.count)
    searcher = open_searcher(manifest, files, items.vectors, attributes, engine)
    dot, lists = manifest.metric == "dot", searcher.by_cosine.engine
    planner = searcher.by_dot if dot else searcher.by_cosine
    in_kernel = functools.partial(planner.in_kernel, searcher.scorer.lengths() if dot else None)
    plans = functools.lru_cache(KEPT_OFFSETS)(in_kernel)
    return Segment(
        version=version,
        metric=manifest.metric,
        engine=lists.name if lists else engine,
        is_flat=not lists,
        items=items,
        users=users,
        attributes=attributes,
        searcher=searcher,
        direct=Direct(plans, items, users) if plans(1.0) else None,
    )
