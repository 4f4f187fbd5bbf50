"""One immutable set of rows, and a request's way through it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.request import Request
from tonari._wire.rpc import Answer
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.format import bitmaps
from tonari_index.format.attributes import Attributes
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Eligible, Page, Rows
from tonari_index.search import inputs, strategies
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.engines.choice import open_engine
from tonari_index.search.inputs import QueryVectors
from tonari_index.search.planner import Planner
from tonari_index.search.table import open_table
from tonari_index.search.vectors import Probe, Vectors
from tonari_index.sets import SetBitmaps

# Enough for exact scans to share a matrix product, and few enough that their bitmaps stay small.
QUERIES_PER_STEP = 64


class _Prepared(NamedTuple):
    """A request in the segment's own terms, ready for the planner."""

    request: Request
    query: QueryVectors
    eligible: Eligible
    probes: list[Probe]
    """One for each query vector. cosmul has none, since no index serves it."""
    attributes: Sequence[str]
    unknown_filtered: int


class Segment:
    """Rows with their keys, attributes and lists. Any number of threads may search it at once.

    A request passes once through each step: keys, query vector, eligible rows, then the planner's
    plan, shortlist and true scores, then the page. Groups, diversity and paging are `ranking`'s.
    """

    def __init__(
        self,
        version: str,
        manifest: Manifest,
        files: Files,
        engine: str,
        source_rows: NDArray[np.int64] | None = None,
    ) -> None:
        """`source_rows`, ascending, is for a segment that holds only some of the source's rows."""
        self.version, self.source_rows = version, source_rows
        self.keys, self.vectors = ItemKeys(files, "keys"), Vectors(files)
        self._attributes = Attributes(files, manifest.attributes, self.vectors.count)
        rule, target = manifest.stop_rule, manifest.recall_target
        self._planner = Planner(
            self.vectors,
            open_engine(engine, files, self.vectors, rule, target) if rule else None,
            open_table(files) if manifest.precomputed else None,
        )
        self.engine = self._planner.engine.name if self._planner.engine else engine

    def search(self, request: Request, sets: SetBitmaps) -> Result:
        prepared = self._prepare(request, sets)
        return self._page(prepared, self._planner.run_all(prepared.probes))

    def search_all(self, requests: Sequence[Request], sets: SetBitmaps) -> list[Answer]:
        """Like `search`, but the exact scans share their passes, and each request fails alone."""
        answers: dict[int, Answer] = {}
        for start in range(0, len(requests), QUERIES_PER_STEP):
            ready: dict[int, _Prepared] = {}
            for at, request in enumerate(requests[start : start + QUERIES_PER_STEP], start):
                try:
                    ready[at] = self._prepare(request, sets)
                except TonariError as error:
                    answers[at] = error
            found = iter(self._planner.run_all([it for one in ready.values() for it in one.probes]))
            for at, prepared in ready.items():
                try:
                    answers[at] = self._page(prepared, [next(found) for _ in prepared.probes])
                except TonariError as error:
                    answers[at] = error
        return [answers[at] for at in range(len(requests))]

    def rows_before(self, source_row: int) -> int:
        if self.source_rows is None:
            return min(source_row, int(self.vectors.count))
        return int(self.source_rows.searchsorted(source_row))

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
        query = inputs.of_rows(request, own, self.vectors)
        eligible = self._eligible(request, excluded, allowed, sets)
        topn, exact = min(request.topn, self.vectors.count), request.exact
        searched = () if request.strategy == "cosmul" else query.vectors
        probes = [Probe(vector, eligible, topn, exact, query.row) for vector in searched]
        return _Prepared(request, query, eligible, probes, shown, unknown)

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
        limit = self.rows_before(request.restrict_vocab) if request.restrict_vocab else count
        return eligible_rows(count, limit, excluded, filters)

    def _page(self, prepared: _Prepared, found: Sequence[tuple[Page, str]]) -> Result:
        """`found` has each probe's page and plan."""
        request, query, eligible, probes, shown, unknown_filtered = prepared
        if len(found) == 1:
            page, plan = found[0]
        elif found:
            page = strategies.closest(self.vectors, probes, [page for page, _ in found])
            plan = next((plan for _, plan in found if plan != "exact"), "exact")
        else:
            page, plan = strategies.cosmul(self.vectors, query, eligible, request.topn), "exact"
        rows, scores = page.rows, page.scores.tolist()
        if request.min_score is not None:
            scores = [score for score in scores if score >= request.min_score]
            rows = rows[: len(scores)]
        pairs = zip(self.keys.spell(rows), scores, strict=True)
        result = Result(pairs, plan, self.version, query.unknown, unknown_filtered)
        if self._planner.engine is None:
            # A flat index filled its table by exact scans.
            result.exact = True
        if shown:
            result.attributes = self._attributes.of_rows(shown, rows)
        return result
