"""Measures an index or a server from outside: its usual answers against its exact ones."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import Boost
from tonari._core.steps import run
from tonari.errors import InvalidQueryError, TonariError, UnknownKeyError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import Query
from tonari.result import IndexInfo, Result
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyTable, write_key_table
from tonari_index.native.kernel import Page, Rows
from tonari_index.recall import mixed, workloads
from tonari_index.recall.drawing import POINTS_SEEN, Drawer
from tonari_index.recall.workloads import Case
from tonari_index.search.metrics import METRICS
from tonari_index.search.users import listed_users

# An exact scan takes as long whatever is asked, so a few are enough to time.
TIMED_EXACTLY, TIMED_ON_DISK = 20, 1
MAX_BOOSTED = 4
"""At most this many attributes are tried in boosts."""
QUERIES_PER_BATCH, RESULTS_PER_BATCH = 64, 500_000
# A case may list much of the index. So a round has this many queries, or more if the index is a
# fraction of this size.
MIN_IN_ROUND, ROWS_PER_ROUND = 30, 2_000_000
KEYS_PER_PAGE = 100_000

Progress: TypeAlias = Callable[[str, int, int | None], None]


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


class _Outcome(NamedTuple):
    """How one case fared."""

    recall: float
    is_broken: bool
    milliseconds: float
    plan: str
    inputs: list[str]


class Validation:
    """Draws workloads for one version of an index or a server, and measures them."""

    def __init__(self, target: BlockingKeyedVectors, seed: int | None = None) -> None:
        self._target, self._rng = target, np.random.default_rng(seed)
        self.info: IndexInfo = target.info()
        self._keys = self._read_keys()
        self._boosts = self._unit_boosts()

    def draw(self, queries: int) -> dict[str, list[Case]]:
        pool = self._random_rows(max(queries, workloads.DRAWN_FROM))
        count, oracle, rng, own = self._keys.count, self._true_pages, self._rng, self.info.metric
        users, some = self._random_users(queries), self._keys_of(pool[-POINTS_SEEN:])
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
        return self._summed_up(name, self._try(cases), self._exact_times(cases))

    def measure_all(self, queries: int, progress: Progress) -> list[Measured]:
        """Draws and measures every workload. On disk it takes a few queries of each at a time."""
        size = queries
        if self.info.on_disk:
            size = MIN_IN_ROUND * max(ROWS_PER_ROUND // max(self._keys.count, 1), 1)
        rounds = range(0, queries, size)
        trials, exact = defaultdict[str, list[_Outcome]](list), dict[str, list[float]]()
        progress("Finding the true answers", 0, None)
        for number, first in enumerate(rounds):
            drawn = self.draw(min(size, queries - first))
            for at, (name, cases) in enumerate(drawn.items()):
                progress("Measuring", number * len(drawn) + at, len(rounds) * len(drawn))
                trials[name] += self._try(cases)
                exact[name] = exact.get(name) or self._exact_times(cases)
            del drawn
        return [self._summed_up(name, own, exact[name]) for name, own in trials.items()]

    def _try(self, cases: Sequence[Case]) -> list[_Outcome]:
        return [
            _Outcome(
                recall=case.recall(score for _, score in result),
                is_broken=self._is_broken(case, result),
                milliseconds=1e3 * seconds,
                plan=result.plan,
                inputs=self._inputs(case),
            )
            for case, (result, seconds) in zip(cases, list(self._ask(cases, False)), strict=True)
        ]

    def _exact_times(self, cases: Sequence[Case]) -> list[float]:
        timed = cases[: TIMED_ON_DISK if self.info.on_disk else TIMED_EXACTLY]
        return [1e3 * seconds for _, seconds in self._ask(timed, exact=True)]

    def _inputs(self, case: Case) -> list[str]:
        if case.user is not None:
            return [case.user]
        return self._keys_of(np.concatenate([case.positive, case.negative]))

    def _summed_up(self, name: str, trials: list[_Outcome], exact: list[float]) -> Measured:
        milliseconds, plans = [it.milliseconds for it in trials], [it.plan for it in trials]
        recall, worst = fmean(it.recall for it in trials), min(trials, key=lambda it: it.recall)
        broken = sum(it.is_broken for it in trials)
        return Measured(
            workload=name,
            queries=len(trials),
            recall=recall,
            broken_pages=broken,
            passed=not broken and recall >= self.info.recall_target - workloads.SLACK,
            mean_ms=fmean(milliseconds),
            median_ms=float(np.median(milliseconds)),
            p99_ms=float(np.quantile(milliseconds, 0.99)),
            exact_ms=fmean(exact),
            plans={plan: plans.count(plan) for plan in sorted(set(plans))},
            worst_recall=worst.recall,
            worst_inputs=worst.inputs,
        )

    def _read_keys(self) -> KeyTable:
        """A table takes a quarter of the memory that the keys would as objects."""
        # A live index's rows move between two calls, and only one listing holds them still.
        keys = self._target.list_keys() if self.info.live else self._listed(self.info.count)
        with TemporaryDirectory() as folder:
            write_key_table(Path(folder), "keys", keys)
            return KeyTable(Files(Path(folder)), "keys")

    def _listed(self, count: int) -> Iterator[str]:
        for start in range(0, count, KEYS_PER_PAGE):
            yield from run(self._target._list_keys(start, KEYS_PER_PAGE, self.info.version))

    def _keys_of(self, rows: NDArray[np.integer[Any]]) -> list[str]:
        return self._keys.keys_of(np.ascontiguousarray(rows, np.int32))

    def _rows_of(self, result: Result) -> Rows:
        rows, unknown = self._keys.find([key for key, _ in result])
        if unknown:
            raise TonariError("Items were added while the index was being validated. Try again.")
        return rows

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
        rows = self._rng.integers(self.info.users, size=count).tolist()
        wanted, listed = set(rows), enumerate(listed_users(self._target._backend, self.info))
        users = {row: key for row, key in listed if row in wanted}
        return [users[it] for it in rows if it in users]

    def _random_rows(self, count: int) -> Rows:
        """Draws rows at random, but none of zeros, which only a distance can be asked about."""
        if METRICS[self.info.metric].is_distance:
            return self._rng.integers(self._keys.count, size=count, dtype=np.int32)
        anchors: list[int] = []
        while len(anchors) < count:
            rows = self._rng.integers(self._keys.count, size=count)
            anchors += rows[
                self._target.get_vectors(self._keys_of(rows), True).any(axis=1)
            ].tolist()
        return np.array(anchors[:count], np.int32)

    def _query(self, case: Case, exact: bool) -> Query:
        query = case.query(self._keys_of, exact)
        # One version answers throughout, even if the server is given another meanwhile.
        return replace(query, version=self.info.version)

    def _true_pages(self, cases: Sequence[Case]) -> list[Page]:
        pages = []
        size = min(RESULTS_PER_BATCH // max(it.topn for it in cases) + 1, QUERIES_PER_BATCH)
        for start in range(0, len(cases), size):
            queries = [self._query(case, True) for case in cases[start : start + size]]
            for answer in self._target.most_similar_batch(queries, return_exceptions=True):
                result = _unless_cancelled(answer)
                pages.append(Page(self._rows_of(result), np.array([score for _, score in result])))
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
        rows = self._rows_of(result)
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
