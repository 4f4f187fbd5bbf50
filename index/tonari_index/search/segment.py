"""One immutable set of rows, and a request's way through it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from tonari._core.request import Request
from tonari._wire.rpc import Answer
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.format import bitmaps
from tonari_index.format.attributes import Attributes
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Eligible, Page, Probe, Rows
from tonari_index.search import inputs, strategies
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.engines.choice import open_engine
from tonari_index.search.inputs import QueryVectors, Stored
from tonari_index.search.keyed import USERS, KeyedRows
from tonari_index.search.planner import PROBES_PER_STEP, Planner
from tonari_index.search.reach import Reach, read_dot_search
from tonari_index.search.scoring import Scorer
from tonari_index.search.table import open_table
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
    plan, shortlist and true scores, then the page. Groups, diversity and paging are `ranking`'s.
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
        if manifest.precomputed:
            planners[self._metric] = replace(planners[self._metric], table=open_table(files))
        self._by_cosine, self._by_dot = planners.values()
        self._scorer = Scorer(vectors, self._attributes.numbers, lists.listing if lists else None)
        self.engine = lists.name if lists else engine

    def search(self, request: Request, sets: SetBitmaps) -> Result:
        return self._alone(self._prepare(request, sets))

    def search_all(self, requests: Sequence[Request], sets: SetBitmaps) -> list[Answer]:
        """Like `search`, but the exact scans share their passes, and each request fails alone."""
        # An error is kept without its frames, which hold whole pages and bitmaps.
        answers: dict[int, Answer] = {}
        for start in range(0, len(requests), PROBES_PER_STEP):
            ready: dict[int, _Prepared] = {}
            for at, request in enumerate(requests[start : start + PROBES_PER_STEP], start):
                try:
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

    def _prepare(self, request: Request, sets: SetBitmaps) -> _Prepared:
        shown = self._attributes.names(request.with_attributes) if request.with_attributes else ()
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

    def _eligible(
        self, request: Request, excluded: Rows, allowed: Rows | None, sets: SetBitmaps
    ) -> Eligible:
        count = self.vectors.count
        filters = [] if allowed is None else [bitmaps.of_rows(allowed, count)]
        if request.where:
            filters.append(self._attributes.passing(request.where))
        for name in request.allow_sets:
            filters.append(sets.members(name))
        for name in request.exclude_sets:
            filters.append(~sets.members(name))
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
        elif strategies.is_large(probes) and planner.choose(probes[0]) == "exact":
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
        request, query, _, planner, _, shown, unknown_filtered = prepared
        rows, scores = page.rows, page.scores.tolist()
        similarities = self._similarities(prepared, rows) if request.boost else scores
        if request.min_score is not None:
            # Where a boost changes the order, the search has already seen to this.
            rows = rows[: sum(it >= request.min_score for it in similarities)]
        pairs = zip(self.keys.spell(rows), scores, strict=False)
        result = Result(pairs, plan, self.version, query.unknown, unknown_filtered)
        if request.boost and result:
            result._similarities = dict(zip(result, similarities, strict=False))
        if planner.engine is None:
            # A flat index filled its table by exact scans.
            result.exact = True
        if self.items.source_rows is not None:
            result._source_rows = self.items.source_rows[rows].tobytes()
        if shown:
            result.attributes = self._attributes.of_rows(shown, rows)
        return result

    def _similarities(self, prepared: _Prepared, rows: Rows) -> list[float]:
        if prepared.probes:
            found = strategies.weigh_by_closest(self.vectors, prepared.probes, rows)[0]
        else:
            found = strategies.cosmul_scores(self.vectors, prepared.query, rows)
        similarities: list[float] = found.tolist()
        return similarities
