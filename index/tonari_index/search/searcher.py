"""From a query's vectors and eligible rows to its page of rows, by any strategy."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Protocol

from tonari._core.checked_query import CheckedQuery
from tonari.errors import TonariError
from tonari_index.format.attributes import Attributes
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.format.reach import Reach, read_dot_search
from tonari_index.native.kernel import Eligible, Page, Probe, Scores
from tonari_index.search import strategies
from tonari_index.search.engines.choice import open_engine
from tonari_index.search.engines.kernel_engine import KernelEngine
from tonari_index.search.inputs import QueryVectors
from tonari_index.search.planner import Planner, open_table
from tonari_index.search.scoring import Scorer
from tonari_index.search.vectors import Vectors


class Search(NamedTuple):
    """A request in a segment's own terms. Its page starts from the top."""

    request: CheckedQuery
    query: QueryVectors
    eligible: Eligible
    dot: bool


class Ranked(NamedTuple):
    """A page, and how it was found."""

    page: Page
    plan: str
    similarities: Scores
    """The scores without the boost."""


class Searches(Protocol):
    """Whatever searches a segment's rows. Threads may share one."""

    def find(self, search: Search) -> Ranked: ...

    def find_all(self, searches: Sequence[Search]) -> list[Ranked | TonariError]:
        """Like `find`, but the exact scans share their passes, and each search fails alone."""


@dataclass(frozen=True)
class Searcher:
    """`Searches` over one matrix, with its planner for each metric."""

    scorer: Scorer
    by_cosine: Planner
    by_dot: Planner

    def find(self, search: Search) -> Ranked:
        return self._alone(search, self._probes(search))

    def find_all(self, searches: Sequence[Search]) -> list[Ranked | TonariError]:
        # An error is kept without its frames, which hold whole pages and bitmaps.
        answers: dict[int, Ranked | TonariError] = {}
        ready: dict[int, list[Probe]] = {}
        for at, search in enumerate(searches):
            try:
                if (probes := self._probes(search)) and not strategies.is_large(probes):
                    ready[at] = probes
                else:
                    answers[at] = self._alone(search, probes)
            except TonariError as error:
                answers[at] = error.with_traceback(None)
        for dot, planner in enumerate((self.by_cosine, self.by_dot)):
            own = {at: it for at, it in ready.items() if searches[at].dot == dot}
            found = planner.run_each([it for probes in own.values() for it in probes])
            for at, probes in own.items():
                answers[at] = self._ranked(searches[at], probes, *self._merged(probes, found))
        return [answers[at] for at in range(len(searches))]

    def _probes(self, search: Search) -> list[Probe]:
        """One for each query vector. cosmul has none, since no index serves it."""
        request, query, eligible, dot = search
        boost, row = request.boost, -1 if request.boost else query.row
        topn = min(request.topn, self.scorer.vectors.count)
        wanted = eligible, topn, request.exact, row, request.strictness
        if request.strategy == "cosmul":
            return []
        if not (dot or boost or query.weights):
            return [Probe(query.vectors[0], *wanted)]
        aim = functools.partial(self.scorer.aim, dot=dot, boost=boost, min_score=request.min_score)
        if query.weights:
            each = zip(query.vectors, query.weights, strict=True)
            aims = [aim(vector, weight=weight) for vector, weight in each]
        else:
            aims = [aim(query.vectors[0] if query.vectors else None, norm=query.norm)]
        return [Probe(vector, *wanted, scoring) for vector, scoring in aims]

    def _alone(self, search: Search, probes: list[Probe]) -> Ranked:
        planner, vectors = self.by_dot if search.dot else self.by_cosine, self.scorer.vectors
        if len(probes) == 1:
            return self._ranked(search, probes, *planner.run(probes[0]))
        if not probes:
            request, query, eligible, _ = search
            _, scoring = self.scorer.aim(
                query.vectors[0], False, request.boost, 1, request.min_score
            )
            page = strategies.cosmul(vectors, query, scoring, eligible, request.topn)
        elif strategies.is_large(probes) and planner.scans(probes[0]):
            page = strategies.closest_by_scan(vectors, probes)
        else:
            return self._ranked(search, probes, *self._merged(probes, planner.run_each(probes)))
        return self._ranked(search, probes, page, "exact")

    def _merged(self, probes: list[Probe], found: Iterator[tuple[Page, str]]) -> tuple[Page, str]:
        """Takes these probes' pages and plans from `found`."""
        if len(probes) == 1:
            return next(found)
        return strategies.closest(self.scorer.vectors, probes, islice(found, len(probes)))

    def _ranked(self, search: Search, probes: list[Probe], page: Page, plan: str) -> Ranked:
        vectors = self.scorer.vectors
        if not search.request.boost:
            return Ranked(page, plan, page.scores)
        if probes:
            return Ranked(page, plan, strategies.weigh_by_closest(vectors, probes, page.rows)[0])
        return Ranked(page, plan, strategies.cosmul_scores(vectors, search.query, page.rows))


def open_searcher(
    manifest: Manifest, files: Files, vectors: Vectors, attributes: Attributes, engine: str
) -> Searcher:
    rule, target = manifest.stop_rule, manifest.recall_target
    lists = open_engine(engine, files, vectors, rule, target) if rule else None
    planners = {"cosine": Planner(vectors, lists, Reach.read(files, vectors.count))}
    planners["dot"] = Planner(vectors)
    if lists and (fitted := read_dot_search(files)):
        planners["dot"] = Planner(vectors, lists.under(fitted[0]), fitted[1])
    if engine == KernelEngine.name:
        planners["dot"] = replace(planners["dot"], tries_longest=True)
    if manifest.precomputed:
        planners[manifest.metric] = replace(planners[manifest.metric], table=open_table(files))
    scorer = Scorer(vectors, attributes.numbers, lists.listing if lists else None)
    return Searcher(scorer, planners["cosine"], planners["dot"])
