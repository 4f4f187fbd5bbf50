"""Putting cases to rows that have no keys yet, by the very search that users will get."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeAlias

import numpy as np

from tonari._core.values import MAX_ROWS
from tonari_builder.threads import batches, in_threads
from tonari_index.format.manifest import StopRule
from tonari_index.native.kernel import PLANS, Found, Page, Resolved
from tonari_index.recall.workloads import Case
from tonari_index.search.engines.engine import Engine
from tonari_index.search.metrics import METRICS
from tonari_index.search.planner import Planner
from tonari_index.search.searcher import LONG_PAGE, KernelQuery, Searcher
from tonari_index.search.segment import Segment
from tonari_index.search.terms import Scorer

Workloads: TypeAlias = dict[str, list[Case]]

CASES_PER_BATCH = 64
# A matrix product is far cheaper for each query when it has many.
CASES_PER_SCAN = 250


class TrialSearch(Searcher):
    """One planner's search, for cases of one metric."""

    def __init__(self, scorer: Scorer, metric: str, planner: Planner) -> None:
        self.scorer, self.planner, own = scorer, planner, METRICS[metric]
        super().__init__([Segment(scorer, {own: planner})], scorer.vectors.count, {}, own)

    @property
    def engine(self) -> Engine:
        assert self.planner.engine
        return self.planner.engine

    def changed(self, **of_planner: Any) -> "TrialSearch":
        return TrialSearch(self.scorer, self.metric.name, replace(self.planner, **of_planner))

    def under(self, rule: StopRule) -> "TrialSearch":
        return self.changed(engine=self.engine.under(rule))

    def exact(self) -> "TrialSearch":
        return TrialSearch(
            self.scorer, self.metric.name, Planner(self.scorer.vectors, tries_longest=True)
        )

    def query(self, case: Case, exact: bool = False, max_scanned: int = MAX_ROWS) -> KernelQuery:
        resolved = Resolved(terms=self.terms(case.boost), max_scanned=max_scanned)
        return KernelQuery(case.checked(exact), resolved)

    def pages(self, queries: Sequence[KernelQuery]) -> list[Page]:
        """A query that is refused, such as one for a row of zeros, has an empty page."""
        found = ((b"", b"") if it[0] else it[1:3] for it in self.find_all(queries))
        return [
            Page(np.frombuffer(rows, np.int32), np.frombuffer(scores)) for scores, rows in found
        ]

    def true_pages(self, cases: Sequence[Case]) -> list[Page]:
        scan = self.exact()
        # The longest rows seldom settle a long page.
        queries = [scan.query(it, it.offset + it.topn >= LONG_PAGE) for it in cases]
        return [
            page for it in in_threads(scan.pages, batches(queries, CASES_PER_SCAN)) for page in it
        ]

    def recalls(self, cases: Sequence[Case]) -> list[float]:
        asked = batches(list(map(self.query, cases)), CASES_PER_BATCH)
        pages = (page for some in asked for page in self.pages(some))
        return [it.recall(page.scores.tolist()) for it, page in zip(cases, pages, strict=True)]

    def measure(self, drawn: Workloads) -> dict[str, float]:
        recalls = in_threads(self.recalls, drawn.values())
        return {name: round(fmean(it), 4) for name, it in zip(drawn, recalls, strict=True)}

    def without_scanning(self, case: Case) -> Found:
        return self.find(*self.query(case, max_scanned=0))

    def is_answered_by(self, plan: str, case: Case) -> bool:
        found = self.without_scanning(case)
        return not found[0] and PLANS[found[3]] == plan
