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
from tonari_index.search.searcher import SCAN_NEEDED, KernelQuery, Searcher
from tonari_index.search.segment import Segment
from tonari_index.search.terms.scorer import Scorer

Workloads: TypeAlias = dict[str, list[Case]]

CASES_PER_TASK = 16


def page_of(found: Found) -> Page:
    """A query that is refused, such as one for a row of zeros, has an empty page."""
    scores, rows = (b"", b"") if found[0] else found[1:3]
    return Page(np.frombuffer(rows, np.int32), np.frombuffer(scores))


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
        # A long exclusion may lie on disk until it is asked for.
        return KernelQuery(case._replace(exclude=np.asarray(case.exclude)).checked(exact), resolved)

    def pages(self, queries: Sequence[KernelQuery]) -> list[Page]:
        return list(map(page_of, self.find_all(queries)))

    def recalls(self, cases: Sequence[Case]) -> list[float]:
        """Gives each case's recall. No scan is run, since a scan's page is the true one."""
        found = map(self.without_scanning, cases)
        return [
            1.0 if it[0] in SCAN_NEEDED else case.recall(page_of(it).scores.tolist())
            for case, it in zip(cases, found, strict=True)
        ]

    def all_recalls(self, cases: Sequence[Case]) -> list[float]:
        """Does as `recalls` does, on every core."""
        found = in_threads(self.recalls, batches(cases, CASES_PER_TASK)) if cases else []
        return [it for some in found for it in some]

    def measure(self, drawn: Workloads) -> dict[str, float]:
        return {name: round(fmean(self.all_recalls(it)), 4) for name, it in drawn.items()}

    def without_scanning(self, case: Case) -> Found:
        return self.find(*self.query(case, max_scanned=0))

    def is_answered_by(self, plan: str, case: Case) -> bool:
        found = self.without_scanning(case)
        return not found[0] and PLANS[found[3]] == plan
