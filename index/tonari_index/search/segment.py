"""One immutable set of rows, and a request's way through it."""

from collections.abc import Iterator, Sequence
from itertools import islice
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
from tonari_index.search.planner import PROBES_PER_STEP, Planner
from tonari_index.search.reach import Reach
from tonari_index.search.table import open_table
from tonari_index.search.vectors import Probe, Vectors
from tonari_index.sets import SetBitmaps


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
            Reach.read(files, self.vectors.count),
            open_table(files) if manifest.precomputed else None,
        )
        self.engine = self._planner.engine.name if self._planner.engine else engine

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
            found = self._planner.run_each([it for one in ready.values() for it in one.probes])
            for at, prepared in ready.items():
                try:
                    answers[at] = self._page(prepared, *self._merged(prepared.probes, found))
                except TonariError as error:
                    answers[at] = error.with_traceback(None)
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
        wanted = min(request.topn, self.vectors.count), request.exact, query.row, request.strictness
        searched = () if request.strategy == "cosmul" else query.vectors
        probes = [Probe(vector, eligible, *wanted) for vector in searched]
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

    def _alone(self, prepared: _Prepared) -> Result:
        probes, planner = prepared.probes, self._planner
        if len(probes) == 1:
            return self._page(prepared, *planner.run(probes[0]))
        if not probes:
            request, query, eligible, *_ = prepared
            page = strategies.cosmul(self.vectors, query, eligible, request.topn)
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
        request, query, _, _, shown, unknown_filtered = prepared
        rows, scores = page.rows, page.scores.tolist()
        if request.min_score is not None:
            scores = [score for score in scores if score >= request.min_score]
            rows = rows[: len(scores)]
        pairs = zip(self.keys.spell(rows), scores, strict=True)
        result = Result(pairs, plan, self.version, query.unknown, unknown_filtered)
        if self._planner.engine is None:
            # A flat index filled its table by exact scans.
            result.exact = True
        if self.source_rows is not None:
            result._source_rows = self.source_rows[rows].tobytes()
        if shown:
            result.attributes = self._attributes.of_rows(shown, rows)
        return result
