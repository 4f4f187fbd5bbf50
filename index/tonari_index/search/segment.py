"""One open version of an index, and a request's way through it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonari._core import calls
from tonari._core.request import Request
from tonari._core.steps import run
from tonari.errors import TonariError
from tonari.result import IndexInfo, Result
from tonari_index.format import bitmaps
from tonari_index.format.attributes import Attributes
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Eligible, Page, Rows
from tonari_index.search import inputs, ranking, strategies
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.engines.kernel_engine import Lists, compile_rule
from tonari_index.search.lookups import Lookups
from tonari_index.search.planner import Planner
from tonari_index.search.table import open_table
from tonari_index.search.vectors import Probe
from tonari_index.sets import SetBitmaps, SetStore

# Enough for exact scans to share a matrix product, and few enough that their bitmaps stay small.
QUERIES_PER_STEP = 64


class _Job(NamedTuple):
    request: Request
    probes: list[Probe]
    """One; or one for each positive with strategy="best"."""
    unknown: list[str]
    unknown_filtered: int


class Searcher(Lookups):
    """A `calls.Backend`. Any number of threads may use it at once."""

    def __init__(
        self, name: str, version: str, manifest: Manifest, files: Files, sets: SetStore
    ) -> None:
        super().__init__(name, version, files)
        self.manifest = manifest
        rule = manifest.stop_rule
        self.planner = Planner(
            self.vectors,
            lists=Lists(files, self.vectors) if rule else None,
            rule=compile_rule(rule) if rule else None,
            table=open_table(files) if manifest.precomputed else None,
        )
        self._attributes = Attributes(files, manifest.attributes, self.vectors.count)
        self._sets, self._set_bitmaps = sets, SetBitmaps(sets, self.keys)

    def search(self, request: Request) -> Result:
        if ranking.is_ranked(request):
            return run(ranking.page(self, request, self.manifest.attributes))
        if request.strategy == "cosmul":
            return self._cosmul(request)
        job = self._prepare(request)
        if len(job.probes) == 1:
            return self._result(job, *self.planner.run(job.probes[0]))
        return self._finish(job, self.planner.run_all(job.probes))

    def search_batch(self, requests: Sequence[Request]) -> list[calls.Answer]:
        answers: list[calls.Answer] = []
        for start in range(0, len(requests), QUERIES_PER_STEP):
            jobs = [self._begin(request) for request in requests[start : start + QUERIES_PER_STEP]]
            probes = [probe for job in jobs if isinstance(job, _Job) for probe in job.probes]
            found = iter(self.planner.run_all(probes))
            answers += [
                self._finish(it, [next(found) for _ in it.probes]) if isinstance(it, _Job) else it
                for it in jobs
            ]
        return answers

    def info(self, nothing: None = None) -> IndexInfo:
        return self.manifest.info(self.name, self.version)

    def change_set(self, change: calls.SetChange) -> int:
        return self._sets.change(change)

    def list_sets(self, nothing: None = None) -> dict[str, int]:
        return self._sets.sizes()

    def _begin(self, request: Request) -> _Job | calls.Answer:
        try:
            if ranking.is_ranked(request) or request.strategy == "cosmul":
                return self.search(request)
            return self._prepare(request)
        except TonariError as error:
            return error

    def _prepare(self, request: Request) -> _Job:
        rows, eligible, unknown_filtered = self._rows(request)
        topn, exact = min(request.topn, self.vectors.count), request.exact
        if len(request.positive) == len(rows) == 1 and not request.negative:
            # The commonest query needs no arithmetic, and may be in the precomputed table.
            row = rows.item()
            if row >= 0 and request.positive[0][1] > 0 and self.vectors.norms.item(row):
                probe = Probe(self.vectors.unit[row], eligible, topn, exact, row)
                return _Job(request, [probe], [], unknown_filtered)
        gathered = self._gather(request, rows)
        vectors = inputs.directions(gathered, request.strategy)
        probes = [Probe(vector, eligible, topn, exact) for vector in vectors]
        return _Job(request, probes, gathered.unknown, unknown_filtered)

    def _rows(self, request: Request) -> tuple[Rows, Eligible, int]:
        """The input keys' rows, the eligible rows, and how many filter keys were unknown."""
        if request.version:
            self._check_version(request.version)
        if request.with_attributes:
            self._attributes.names(request.with_attributes)
        keys, count = inputs.input_keys(request), self.vectors.count
        excluded, unknown = self.keys.find([*keys, *request.exclude] if request.exclude else keys)
        rows = excluded[: len(keys)] if request.exclude else excluded
        if unknown:
            unknown -= int(np.count_nonzero(rows < 0))
        filters = []
        if request.allow is not None:
            allowed, also_unknown = self.keys.find(request.allow)
            filters.append(bitmaps.of_rows(allowed, count))
            unknown += also_unknown
        if request.where:
            filters.append(self._attributes.passing(request.where))
        for name in request.allow_sets:
            filters.append(self._set_bitmaps.members(name))
        for name in request.exclude_sets:
            filters.append(~self._set_bitmaps.members(name))
        limit = self._rows_before(request.restrict_vocab) if request.restrict_vocab else count
        return rows, eligible_rows(count, limit, excluded, filters), unknown

    def _cosmul(self, request: Request) -> Result:
        rows, eligible, unknown_filtered = self._rows(request)
        gathered = self._gather(request, rows)
        page = strategies.cosmul(self.vectors, gathered, eligible, request.topn)
        return self._result(_Job(request, [], gathered.unknown, unknown_filtered), page, "exact")

    def _finish(self, job: _Job, found: Sequence[tuple[Page, str]]) -> Result:
        if len(found) == 1:
            return self._result(job, *found[0])
        page = strategies.closest(self.vectors, job.probes, [page for page, _ in found])
        return self._result(job, page, next((it for _, it in found if it != "exact"), "exact"))

    def _result(self, job: _Job, page: Page, plan: str) -> Result:
        request, _, unknown, unknown_filtered = job
        rows, scores = page.rows, page.scores.tolist()
        if request.min_score is not None:
            scores = [score for score in scores if score >= request.min_score]
            rows = rows[: len(scores)]
        pairs = zip(self.keys.spell(rows), scores, strict=True)
        result = Result(pairs, plan, self.version, unknown, unknown_filtered)
        if self.planner.lists is None:
            # A flat index filled its table by exact scans.
            result.exact = True
        if request.with_attributes:
            names = self._attributes.names(request.with_attributes)
            result.attributes = self._attributes.of_rows(names, rows)
        return result
