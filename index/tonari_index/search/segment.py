"""One immutable set of rows, and a request's way through it."""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from tonari._core.callers import stop_if_gone
from tonari._core.request import Request
from tonari._core.values import MOST_ROWS
from tonari._wire.rpc import Answer
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.format import bitmaps
from tonari_index.format.attributes import Attributes
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import PLANS, Bitmap, Eligible, Page, Probe, Rows
from tonari_index.search import inputs, strategies
from tonari_index.search.direct import Direct, is_direct
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.engines.choice import open_engine
from tonari_index.search.engines.kernel_engine import KernelEngine
from tonari_index.search.inputs import QueryVectors, Stored
from tonari_index.search.keyed import USERS, KeyedRows
from tonari_index.search.planner import PROBES_PER_STEP, Planner, open_table
from tonari_index.search.reach import Reach, read_dot_search
from tonari_index.search.scoring import Scorer
from tonari_index.search.vectors import LEAST_SHARE_IN_PRODUCT
from tonari_index.sets import SetBitmaps


class _Prepared(NamedTuple):
    """A request in the segment's own terms, ready for the planner."""

    request: Request
    query: QueryVectors
    eligible: Eligible
    planner: Planner
    probes: list[Probe]
    """One for each query vector. cosmul has none, since no index serves it."""
    attributes: Sequence[str]
    unknown_filtered: int


class Segment:
    """Rows with their keys, attributes and lists. Any number of threads may search it at once.

    A request passes once through each step: keys, query vector, eligible rows, then the planner's
    plan, shortlist and true scores, then the page. Groups and diversity are `ranking`'s.
    The kernel takes the commonest requests through all those steps by itself.
    """

    def __init__(self, version: str, manifest: Manifest, files: Files, engine: str) -> None:
        self.version, self.items, self._metric = version, KeyedRows(files), manifest.metric
        self.users = KeyedRows(files, USERS) if manifest.users else None
        self.keys, self.vectors = self.items.keys, self.items.vectors
        self._attributes = Attributes(files, manifest.attributes, self.vectors.count)
        rule, target, vectors = manifest.stop_rule, manifest.recall_target, self.vectors
        lists = open_engine(engine, files, vectors, rule, target) if rule else None
        planners = {"cosine": Planner(vectors, lists, Reach.read(files, vectors.count))}
        planners["dot"] = Planner(vectors)
        if lists and (fitted := read_dot_search(files)):
            planners["dot"] = Planner(vectors, lists.under(fitted[0]), fitted[1])
        if engine == KernelEngine.name:
            planners["dot"] = replace(planners["dot"], tries_longest=True)
        if manifest.precomputed:
            planners[self._metric] = replace(planners[self._metric], table=open_table(files))
        self._by_cosine, self._by_dot = planners.values()
        self._scorer = Scorer(vectors, self._attributes.numbers, lists.listing if lists else None)
        self.engine, self.is_flat = lists.name if lists else engine, not lists
        dot = self._metric == "dot"
        lengths = self._scorer.lengths() if dot else None
        plans = functools.partial(planners[self._metric].in_kernel, lengths)
        self.direct = Direct(plans, self.items, self.users) if plans() else None
        """Under the index's own metric."""

    def search(self, request: Request, sets: SetBitmaps) -> Result:
        found = self._directly(request, sets, MOST_ROWS)
        return self._alone(self._prepare(request, sets)) if found is None else found

    def search_all(self, requests: Sequence[Request], sets: SetBitmaps) -> list[Answer]:
        """Like `search`, but the exact scans share their passes, and each request fails alone."""
        # An error is kept without its frames, which hold whole pages and bitmaps.
        answers: dict[int, Answer] = {}
        unshared = int(self.vectors.count * LEAST_SHARE_IN_PRODUCT)
        for start in range(0, len(requests), PROBES_PER_STEP):
            ready: dict[int, _Prepared] = {}
            for at, request in enumerate(requests[start : start + PROBES_PER_STEP], start):
                try:
                    stop_if_gone()
                    if (result := self._directly(request, sets, unshared)) is not None:
                        answers[at] = result
                        continue
                    prepared = self._prepare(request, sets)
                    if prepared.probes and not strategies.is_large(prepared.probes):
                        ready[at] = prepared
                    else:
                        answers[at] = self._alone(prepared)
                except TonariError as error:
                    answers[at] = error.with_traceback(None)
            for planner in (self._by_cosine, self._by_dot):
                own = {at: it for at, it in ready.items() if it.planner is planner}
                found = planner.run_each([it for one in own.values() for it in one.probes])
                for at, prepared in own.items():
                    try:
                        answers[at] = self._page(prepared, *self._merged(prepared.probes, found))
                    except TonariError as error:
                        answers[at] = error.with_traceback(None)
        return [answers[at] for at in range(len(requests))]

    def _directly(self, request: Request, sets: SetBitmaps, most_scanned: int) -> Result | None:
        direct = is_direct(request) and request.metric in ("", self._metric) and self.direct
        if not direct:
            return None
        shown = self._attributes.names(request.with_attributes) if request.with_attributes else ()
        filters = self._filters(request, sets)
        passing = functools.reduce(operator.and_, filters) if filters else None
        ask = direct.ask_past(request.offset, request.topn) if request.offset else direct.ask
        found = ask(*request[:5], request.user, passing, most_scanned, MOST_ROWS)
        if not found:
            return None
        pairs, plan, unknown_filtered, rows = found
        result = Result(pairs, PLANS[plan], self.version, (), unknown_filtered)
        result.exact |= self.is_flat
        if shown or self.items.source_rows is not None:
            self._describe(result, np.frombuffer(rows, np.int32), shown)
        return result

    def _prepare(self, request: Request, sets: SetBitmaps) -> _Prepared:
        shown = self._attributes.names(request.with_attributes) if request.with_attributes else ()
        if request.offset:
            request = request.from_the_top(request.offset + request.topn)
        # The inputs are never returned either, so one look-up serves for both.
        keys = inputs.input_keys(request)
        excluded, unknown = self.keys.find([*keys, *request.exclude] if request.exclude else keys)
        own = excluded[: len(keys)] if request.exclude else excluded
        if unknown:
            unknown -= int(np.count_nonzero(own < 0))
        allowed = None
        if request.allow is not None:
            allowed, also_unknown = self.keys.find(request.allow)
            unknown += also_unknown
        dot = inputs.is_dot(request, self._metric)
        user = self._user(request.user[0]) if request.user else None
        query = inputs.of_rows(request, own, self.vectors, dot, user)
        eligible = self._eligible(request, excluded, allowed, sets)
        if request.strategy == "cosmul":
            probes = []
        elif dot or request.boost or query.weights:
            probes = self._weighed_probes(request, query, eligible, dot)
        else:
            topn, exact = min(request.topn, self.vectors.count), request.exact
            probes = [Probe(query.vectors[0], eligible, topn, exact, query.row, request.strictness)]
        planner = self._by_dot if dot else self._by_cosine
        return _Prepared(request, query, eligible, planner, probes, shown, unknown)

    def _user(self, key: str) -> Stored | None:
        if self.users is None:
            raise inputs.no_users()
        row, vectors = self.users.keys.find([key])[0].item(), self.users.vectors
        return Stored(vectors.unit[row], vectors.norms.item(row)) if row >= 0 else None

    def _weighed_probes(
        self, request: Request, query: QueryVectors, eligible: Eligible, dot: bool
    ) -> list[Probe]:
        boost, row = request.boost, -1 if request.boost else query.row
        wanted = min(request.topn, self.vectors.count), request.exact, row, request.strictness
        aim, least = self._scorer.aim, request.min_score
        if query.weights:
            each = zip(query.vectors, query.weights, strict=True)
            aims = [aim(vector, dot, boost, weight, least) for vector, weight in each]
        else:
            aims = [
                aim(query.vectors[0] if query.vectors else None, dot, boost, 1, least, query.norm)
            ]
        return [Probe(vector, eligible, *wanted, scoring) for vector, scoring in aims]

    def _filters(self, request: Request, sets: SetBitmaps) -> list[Bitmap]:
        """Those that name no key. Other queries may share them."""
        filters = [self._attributes.passing(request.where)] if request.where else []
        for name in request.allow_sets:
            filters.append(sets.members(name))
        for name in request.exclude_sets:
            filters.append(~sets.members(name))
        return filters

    def _eligible(
        self, request: Request, excluded: Rows, allowed: Rows | None, sets: SetBitmaps
    ) -> Eligible:
        count, filters = self.vectors.count, self._filters(request, sets)
        if allowed is not None:
            filters.append(bitmaps.of_rows(allowed, count))
        first = request.restrict_vocab
        limit = self.items.rows_before(first) if first else count
        return eligible_rows(count, limit, excluded, filters)

    def _alone(self, prepared: _Prepared) -> Result:
        probes, planner = prepared.probes, prepared.planner
        if len(probes) == 1:
            return self._page(prepared, *planner.run(probes[0]))
        if not probes:
            request, query, eligible, *_ = prepared
            _, scoring = self._scorer.aim(
                query.vectors[0], False, request.boost, 1, request.min_score
            )
            page = strategies.cosmul(self.vectors, query, scoring, eligible, request.topn)
        elif strategies.is_large(probes) and planner.scans(probes[0]):
            page = strategies.closest_by_scan(self.vectors, probes)
        else:
            return self._page(prepared, *self._merged(probes, planner.run_each(probes)))
        return self._page(prepared, page, "exact")

    def _merged(self, probes: list[Probe], found: Iterator[tuple[Page, str]]) -> tuple[Page, str]:
        """Takes these probes' pages and plans from `found`."""
        if len(probes) == 1:
            return next(found)
        return strategies.closest(self.vectors, probes, islice(found, len(probes)))

    def _page(self, prepared: _Prepared, page: Page, plan: str) -> Result:
        request, query, _, _, _, shown, unknown_filtered = prepared
        rows, scores = page.rows[request.offset :], page.scores[request.offset :].tolist()
        similarities = self._similarities(prepared, rows) if request.boost else scores
        if request.min_score is not None:
            # Where a boost changes the order, the search has already seen to this.
            rows = rows[: sum(it >= request.min_score for it in similarities)]
        pairs = zip(self.keys.spell(rows), scores, strict=False)
        result = Result(pairs, plan, self.version, query.unknown, unknown_filtered)
        if request.boost and result:
            result._similarities = dict(zip(result, similarities, strict=False))
        # A flat index filled its table by exact scans.
        result.exact |= self.is_flat
        self._describe(result, rows, shown)
        return result

    def _describe(self, result: Result, rows: Rows, shown: Sequence[str]) -> None:
        if self.items.source_rows is not None:
            result._source_rows = self.items.source_rows[rows].tobytes()
        if shown:
            result.attributes = self._attributes.of_rows(shown, rows)

    def _similarities(self, prepared: _Prepared, rows: Rows) -> list[float]:
        if prepared.probes:
            found = strategies.weigh_by_closest(self.vectors, prepared.probes, rows)[0]
        else:
            found = strategies.cosmul_scores(self.vectors, prepared.query, rows)
        similarities: list[float] = found.tolist()
        return similarities
