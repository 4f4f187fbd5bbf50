"""The kinds of query on which recall is calibrated, validated and benchmarked."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import Boost, boosts_as_mapping
from tonari._core.checked_query import LISTED_METRICS, CheckedQuery
from tonari._core.values import Floats
from tonari.query import Query
from tonari_index.format.reach import FITTED_ROWS, FITTED_SHARE
from tonari_index.native.kernel import Page, Rows
from tonari_index.search.metrics import METRICS

QUERIES = 500
SLACK = 0.01
"""A workload meets a target when its mean recall is no more than this below it."""

DRAWN_FROM = 5_000
"""The least number of random rows to draw from. Means of a few of the same rows are one query."""

OFFSETS = {f"offset-{it}": it for it in (10, 100, 500, 1_000)}
NEXT_DEPTH, NEXT_SHARE = "deep-5%", 0.05
FAR = (*OFFSETS, NEXT_DEPTH, "deep")
"""The workloads that no stop rule is fitted on. They settle its reach."""

# These are scans, with very long lists of keys, so a few of each are enough.
DEEP_SHARES, DEEP_QUERIES, DEEPEST = (0.1, 0.3, 0.7), 0.2, 500_000
# Large random sets are shared among queries, to bound the memory of a large index's workloads.
RANDOM_SETS = 25
# What a user has seen is not in an index. It is mostly what the model ranks high for that user.
SEEN, SEEN_AMONG = 100, 200
BOOSTED = {"boosted": ("plain", "near-100"), "user-boosted": ("user", "user-near-100")}
"""Each takes its queries from these two workloads in turn."""
# The weight of a boost is sought among these powers of 2, on this many queries.
WEIGHT_POWERS, WEIGHED_ON = range(-48, 48), 16

_NONE = np.empty(0, np.int32)


class Case(NamedTuple):
    """A query in source rows, and what its true answer looks like."""

    positive: Rows = _NONE
    negative: Rows = _NONE
    exclude: Rows = _NONE
    allow: Rows | None = None
    topn: int = 10
    offset: int = 0
    vector: Floats | None = None
    """A vector to ask with, in place of rows."""
    size: int = 0
    """The length of the true page."""
    floor: float = 0.0
    """The least score that counts as a hit."""
    metric: Any = "cosine"
    user: str | None = None
    """A user to ask with, in place of rows. Only `query` reads it."""
    boost: tuple[Boost, ...] = ()
    depth: int = 0
    """If it is not 0, `exclude` is to be that many of the query's nearest rows."""

    def answered(self, scores: Sequence[float] | NDArray[np.floating]) -> "Case":
        size = min(len(scores), self.topn)
        last = float(scores[size - 1]) if size else 0.0
        return self._replace(size=size, floor=last - METRICS[self.metric].tie(last))

    def recall(self, scores: Iterable[float]) -> float:
        """Measures a page's recall from the true scores of its eligible, distinct rows."""
        hits = sum(score >= self.floor for score in scores)
        return min(hits / self.size, 1.0) if self.size else 1.0

    def query(self, keys_of: Callable[[Rows], list[str]], exact: bool = False) -> Query:
        return Query(
            keys_of(self.positive) if self.vector is None else [self.vector],
            keys_of(self.negative),
            self.topn,
            exclude=keys_of(self.exclude),
            allow=None if self.allow is None else keys_of(self.allow),
            exact=exact,
            offset=self.offset,
            metric=self.metric,
            user=self.user,
            boost=boosts_as_mapping(self.boost) or None,
        )

    @property
    def strictness(self) -> float:
        return CheckedQuery([], [], self.topn, offset=self.offset).overall_strictness

    def checked(self, exact: bool = False) -> CheckedQuery:
        """Gives it with rows in place of keys, for a `Searcher` that has none."""
        positive: Any = [(self.vector, 1.0)] if self.vector is not None else _terms(self.positive)
        exclude: Any = self.exclude
        allow: Any = self.allow
        return CheckedQuery(
            positive, _terms(self.negative), self.topn, exclude, allow, exact, offset=self.offset
        )._replace(boost=self.boost)


def _terms(rows: Rows) -> list[Any]:
    return [(row, 1.0) for row in rows.tolist()]


Oracle: TypeAlias = Callable[[Sequence[Case]], Sequence[Page]]
"""Gives the true page of each case, past its offset."""


class WorkloadRecipe(NamedTuple):
    """Says how a workload's cases are made from queries, which other workloads share."""

    kinds: tuple[str, ...]
    """It takes a query of each of these kinds in turn, where an index has that kind."""
    vary: Callable[[Case, int], Case]
    """This makes a case from a query and the case's number."""
    share: float = 1
    """It is measured on this share of the usual number of queries."""
    is_long: bool = False
    """If so, each page is chosen from many rows, and its recall varies little."""
    then: Callable[[Case], Case] | None = None
    """If given, this changes each case once it is answered, and the case is answered again."""


def metrics_of(own: str) -> tuple[str, ...]:
    """Lists the metrics that an index of this metric is calibrated for, its own first."""
    return LISTED_METRICS[own]


def named_for(workload: str, metric: str, own: str) -> str:
    return workload if metric == own else f"{workload} ({metric})"


def recipes(count: int, rng: np.random.Generator) -> dict[str, WorkloadRecipe]:
    """Gives the workloads that vary one thing at a time, for an index of `count` rows."""

    def plain(kind: str, share: float = 1, depth: float = 0, topn: int = 10) -> WorkloadRecipe:
        rows, is_long = capped(depth, count), topn > 10
        return WorkloadRecipe(
            (kind,), lambda case, _: case._replace(depth=rows, topn=topn), share, is_long
        )

    def offset(rows: int) -> WorkloadRecipe:
        passed = capped(rows, count)
        return WorkloadRecipe(
            ("key",), lambda case, _: case._replace(offset=passed), is_long=rows > 10
        )

    def at_random(field: str, size: int) -> WorkloadRecipe:
        sets: Any = random_sets(count, lambda: size, rng)
        return WorkloadRecipe(
            ("key",), lambda case, at: case._replace(**{field: sets(at % RANDOM_SETS)})
        )

    def deep(case: Case, at: int) -> Case:
        return case._replace(depth=min(int(count * DEEP_SHARES[at % len(DEEP_SHARES)]), DEEPEST))

    def unseen(case: Case) -> Case:
        size = rng.integers(min(SEEN, len(case.exclude) // 2) + 1)
        return case._replace(exclude=rng.choice(case.exclude, size, replace=False), depth=0)

    others = "history analogy scattered opposite random-vector scattered-many popular vector"
    return {
        "plain": plain("key"),
        "near-100": plain("key", depth=100),
        "near-1000": plain("key", depth=FITTED_ROWS),
        "region": plain("key", depth=count * FITTED_SHARE),
        "random-10k": at_random("exclude", capped(10_000, count)),
        "allow-1%": at_random("allow", max(count // 100, 1)),
        "top-100": plain("key", topn=100),
        "top-1000": plain("key", 0.5, topn=1_000),
        "top-100-near-100": plain("key", 0, 100, topn=100),
        "top-1000-near-100": plain("key", 0, 100, topn=1_000),
        **{kind: plain(kind) for kind in others.split()},
        "user": plain("user", depth=SEEN_AMONG)._replace(then=unseen),
        **{f"{it}-near-100": plain(it, depth=100) for it in ("popular", "user", "vector")},
        **{name: offset(rows) for name, rows in OFFSETS.items()},
        NEXT_DEPTH: plain("key", depth=count * NEXT_SHARE),
        "deep": WorkloadRecipe(("deep",) * len(DEEP_SHARES), deep, DEEP_QUERIES, is_long=True),
    }


def capped(depth: float, count: int) -> int:
    """Limits the rows to exclude or pass over, so that half of a small index stays eligible."""
    return min(int(depth), count // 2)


def random_sets(
    count: int, size: Callable[[], int], rng: np.random.Generator
) -> Callable[[int], Rows]:
    """Gives sets of rows by number, each of which is drawn when it is first asked for."""
    return cache(lambda _: np.sort(rng.choice(count, size(), replace=False).astype(np.int32)))


def halving(oracle: Oracle, asked: Sequence[Case], boost: Boost) -> Boost:
    """Gives the boost at a multiple of its weight that replaces about half of a plain page."""
    some = asked[:WEIGHED_ON]
    plain = oracle(some)

    def kept(power: int) -> float:
        weighed = boost._replace(weight=boost.weight * 2.0**power)
        pages = oracle([it._replace(boost=(weighed,)) for it in some])
        pairs = zip(plain, pages, strict=True)
        shares = [np.isin(a.rows, b.rows).mean() for a, b in pairs if len(a.rows)]
        return -float(np.mean(shares or 0))

    at = min(bisect_left(WEIGHT_POWERS, -0.5, key=kept), len(WEIGHT_POWERS) - 1)
    return boost._replace(weight=boost.weight * 2.0 ** (WEIGHT_POWERS[at] - 0.5))


def boosted(oracle: Oracle, asked: Sequence[Case], boosts: Iterable[Boost]) -> list[Case]:
    """Gives each case with a boost, and its new true answer."""
    each = zip(asked, boosts, strict=False)
    return answered(oracle, [it._replace(boost=(boost,)) for it, boost in each])


def answered(oracle: Oracle, cases: Sequence[Case]) -> list[Case]:
    return [it.answered(page.scores) for it, page in zip(cases, oracle(cases), strict=True)]
