"""Putting cases to rows that have no keys yet, by the very search that users will get."""

from collections.abc import Sequence

import numpy as np

from tonari._core.values import MAX_ROWS
from tonari_index.native.kernel import PLANS, Found, Page, Resolved
from tonari_index.recall.workloads import Case
from tonari_index.search.metrics import METRICS
from tonari_index.search.planner import Planner
from tonari_index.search.searcher import KernelQuery, Searcher
from tonari_index.search.segment import Segment
from tonari_index.search.terms import Scorer


class CaseSearcher(Searcher):
    """One planner's search, for cases of one metric."""

    def __init__(self, planner: Planner, scorer: Scorer, metric: str) -> None:
        own = METRICS[metric]
        super().__init__([Segment(scorer, {own: planner})], scorer.vectors.count, {}, own)

    def query(self, case: Case, exact: bool = False, max_scanned: int = MAX_ROWS) -> KernelQuery:
        resolved = Resolved(terms=self.terms(case.boost), max_scanned=max_scanned)
        return KernelQuery(case.checked(exact), resolved)

    def pages(self, queries: Sequence[KernelQuery]) -> list[Page]:
        return list(map(page_of, self.find_all(queries)))

    def without_scanning(self, case: Case) -> Found:
        return self.find(*self.query(case, max_scanned=0))

    def is_answered_by(self, plan: str, case: Case) -> bool:
        found = self.without_scanning(case)
        return not found[0] and PLANS[found[3]] == plan


def page_of(found: Found) -> Page:
    """A query that is refused, such as one for a row of zeros, has an empty page."""
    scores, rows = (b"", b"") if found[0] else found[1:3]
    return Page(np.frombuffer(rows, np.int32), np.frombuffer(scores))


def pages_of(planner: Planner, scorer: Scorer, cases: Sequence[Case]) -> list[Page]:
    searcher = CaseSearcher(planner, scorer, cases[0].metric)
    return searcher.pages([searcher.query(it) for it in cases])
