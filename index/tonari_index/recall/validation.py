"""Measures an index or a server from outside: its usual answers against its exact ones."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from statistics import fmean

import numpy as np

from tonari._core.boosts import Boost
from tonari._core.steps import run
from tonari.errors import InvalidQueryError, UnknownKeyError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import Query
from tonari.result import IndexInfo, Result
from tonari_index.native.kernel import Page, Rows
from tonari_index.recall import mixed, workloads
from tonari_index.recall.drawing import POINTS_SEEN, Drawer
from tonari_index.recall.workloads import Case
from tonari_index.search.metrics import METRICS

# An exact scan takes as long whatever is asked, so a few are enough to time.
TIMED_EXACTLY = 20
MAX_BOOSTED = 4
"""At most this many attributes are tried in boosts."""
QUERIES_PER_BATCH, RESULTS_PER_BATCH = 64, 500_000


@dataclass(frozen=True, kw_only=True)
class Measured:
    """One workload's recall and times."""

    workload: str
    queries: int
    recall: float
    broken_pages: int
    """Pages that were short, or held a repeated or ineligible key."""
    passed: bool
    mean_ms: float
    median_ms: float
    p99_ms: float
    exact_ms: float
    plans: dict[str, int]
    worst_recall: float
    worst_inputs: list[str]
    """The input keys of the query with the lowest recall. A raw vector has none."""


class Validation:
    """Draws workloads for one version of an index or a server, and measures them."""

    def __init__(self, target: BlockingKeyedVectors, seed: int | None = None) -> None:
        self._target, self._rng = target, np.random.default_rng(seed)
        self.info: IndexInfo = target.info()
        self._keys = np.array(target.list_keys(), dtype=object)
        self._row_of = {key: row for row, key in enumerate(self._keys)}
        self._boosts = self._unit_boosts()

    def draw(self, queries: int) -> dict[str, list[Case]]:
        pool = self._random_rows(max(queries, workloads.DRAWN_FROM))
        count, oracle, rng, own = len(self._keys), self._true_pages, self._rng, self.info.metric
        users, some = self._random_users(queries), self._keys[pool[-POINTS_SEEN:]]
        points = self._target.get_vectors(some) if METRICS[own].is_distance else None
        drawn: dict[str, list[Case]] = {}
        for metric in workloads.metrics_of(own):
            shape = count, self.info.dimensions
            outside = {"user": [Case(user=it) for it in users]}
            cases = Drawer(oracle, pool, shape, rng, metric, outside, None, points).usual(queries)
            cases |= self._boosted(cases)
            drawn |= {workloads.named_for(name, metric, own): it for name, it in cases.items()}
        return drawn

    def measure(self, name: str, cases: Sequence[Case]) -> Measured:
        timed = list(self._ask(cases, exact=False))
        milliseconds = [1e3 * seconds for _, seconds in timed]
        exact = [1e3 * seconds for _, seconds in self._ask(cases[:TIMED_EXACTLY], exact=True)]
        pages = [(case, result) for case, (result, _) in zip(cases, timed, strict=True)]
        recalls = [case.recall(score for _, score in result) for case, result in pages]
        recall, worst = fmean(recalls), cases[recalls.index(min(recalls))]
        broken = sum(self._is_broken(case, result) for case, result in pages)
        plans = [result.plan for result, _ in timed]
        inputs = self._keys[[*worst.positive, *worst.negative]].tolist()
        return Measured(
            workload=name,
            queries=len(cases),
            recall=recall,
            broken_pages=broken,
            passed=not broken and recall >= self.info.recall_target - workloads.SLACK,
            mean_ms=fmean(milliseconds),
            median_ms=float(np.median(milliseconds)),
            p99_ms=float(np.quantile(milliseconds, 0.99)),
            exact_ms=fmean(exact),
            plans={plan: plans.count(plan) for plan in sorted(set(plans))},
            worst_recall=min(recalls),
            worst_inputs=inputs if worst.user is None else [worst.user],
        )

    def _boosted(self, drawn: dict[str, list[Case]]) -> dict[str, list[Case]]:
        """Repeats some workloads, each query with a boost on one of the attributes."""
        boosted = {}
        for name, bases in (workloads.BOOSTED | mixed.BOOSTED).items():
            if self._boosts and bases[0] in drawn:
                plain = drawn[bases[0]]
                boosts = [workloads.halving(self._true_pages, plain, it) for it in self._boosts]
                asked = mixed.in_turn([drawn[it] for it in bases], len(plain))
                pairs = cycle(it for it in boosts for _ in bases)
                boosted[name] = workloads.boosted(self._true_pages, asked, pairs)
        return boosted

    def _unit_boosts(self) -> list[Boost]:
        boosts = [
            Boost(name, kind != "boolean", 1.0)
            for name, kind in self.info.attributes.items()
            if kind in ("integer", "number", "boolean")
        ]
        return [boosts[at] for at in self._rng.permutation(len(boosts))[:MAX_BOOSTED]]

    def _random_users(self, count: int) -> list[str]:
        if not self.info.users:
            return []
        users = run(self._target._list_keys(0, self.info.users, self.info.version, users=True))
        return [users[at] for at in self._rng.integers(len(users), size=count)]

    def _random_rows(self, count: int) -> Rows:
        """Draws rows at random, but none of zeros, which only a distance can be asked about."""
        if METRICS[self.info.metric].is_distance:
            return self._rng.integers(len(self._keys), size=count, dtype=np.int32)
        anchors: list[int] = []
        while len(anchors) < count:
            rows = self._rng.integers(len(self._keys), size=count)
            anchors += rows[self._target.get_vectors(self._keys[rows], True).any(axis=1)].tolist()
        return np.array(anchors[:count], np.int32)

    def _query(self, case: Case, exact: bool) -> Query:
        query = case.query(lambda rows: self._keys[rows].tolist(), exact)
        # One version answers throughout, even if the server is given another meanwhile.
        return replace(query, version=self.info.version)

    def _true_pages(self, cases: Sequence[Case]) -> list[Page]:
        pages = []
        size = min(RESULTS_PER_BATCH // max(it.topn for it in cases) + 1, QUERIES_PER_BATCH)
        for start in range(0, len(cases), size):
            queries = [self._query(case, True) for case in cases[start : start + size]]
            for answer in self._target.most_similar_batch(queries, return_exceptions=True):
                result = _unless_cancelled(answer)
                rows = np.array([self._row_of[key] for key, _ in result], np.int32)
                pages.append(Page(rows, np.array([score for _, score in result])))
        return pages

    def _ask(self, cases: Sequence[Case], exact: bool) -> Iterator[tuple[Result, float]]:
        for case in cases:
            fields = vars(self._query(case, exact)).items()
            given = {name: it for name, it in fields if it or it in ([], "")}
            start = time.perf_counter()
            try:
                result = self._target.most_similar(**given)
            except (InvalidQueryError, UnknownKeyError) as error:
                result = _unless_cancelled(error)
            yield result, time.perf_counter() - start

    def _is_broken(self, case: Case, result: Result) -> bool:
        rows = np.array([self._row_of[key] for key, _ in result], np.int32)
        barred = np.isin(np.concatenate([case.positive, case.negative, case.exclude]), rows).any()
        allowed = case.allow is None or np.isin(rows, case.allow).all()
        return bool(barred or not allowed or len(set(rows)) != case.size or len(rows) != case.size)


def _unless_cancelled(answer: Result | Exception) -> Result:
    """Drawn inputs can cancel out, and a user can be zeros. Such a query's true page is empty."""
    if isinstance(answer, Result):
        return answer
    if type(answer) in (InvalidQueryError, UnknownKeyError):
        return Result()
    raise answer
