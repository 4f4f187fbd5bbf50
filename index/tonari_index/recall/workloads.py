"""The kinds of query on which recall is calibrated, validated and benchmarked."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import Boost, boosts_as_mapping
from tonari._core.checked_query import CheckedQuery
from tonari._core.values import Floats
from tonari.query import Query
from tonari_index.format.reach import FITTED_ROWS, FITTED_SHARE
from tonari_index.native.kernel import Page, Rows

QUERIES = 500
SLACK = 0.01
"""A workload meets a target when its mean recall is no more than this below it."""
TIE = 1e-6
"""A result this close to the last true one is as good. Under "dot" it is a share of that."""

DRAWN_FROM = 5_000
"""The least number of random rows to draw from. Means of a few of the same rows are one query."""

OFFSETS = {f"offset-{it}": it for it in (10, 100, 500, 1_000)}
NEXT_DEPTH, NEXT_SHARE = "deep-5%", 0.05
FAR = (*OFFSETS, NEXT_DEPTH, "deep")
"""The workloads that no stop rule is fitted on. They settle its reach."""

# These are scans, with very long lists of keys, so a few of each are enough.
DEEP_SHARES, ANCHORS_PER_DEEP, DEEPEST = (0.1, 0.3, 0.7), 15, 500_000
POPULAR_SHARE = 0.02
HISTORY_SEEDS, HISTORY_NEAREST, HISTORY_EACH, HISTORY_INPUTS = 3, 200, 70, 20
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

    def answered(self, scores: Sequence[float] | NDArray[np.floating]) -> "Case":
        size = min(len(scores), self.topn)
        last = float(scores[size - 1]) if size else 0.0
        tie = TIE * abs(last) if self.metric == "dot" else TIE
        return self._replace(size=size, floor=last - tie)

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


def metrics_of(own: str) -> tuple[str, ...]:
    """Lists the metrics that an index of this metric is calibrated for, its own first."""
    return ("dot", "cosine") if own == "dot" else ("cosine",)


def named_for(workload: str, metric: str, own: str) -> str:
    return workload if metric == own else f"{workload} ({metric})"


def draw(
    oracle: Oracle,
    pool: Rows,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    queries: int = QUERIES,
    far: bool = True,
    metric: str = "cosine",
) -> dict[str, list[Case]]:
    """Draws each workload from `pool`: random rows, not of zeros, of an index of that `shape`."""
    plain = partial(Case, metric=metric)
    anchors, (count, dimensions) = pool[:queries], shape

    def depth(wanted: float) -> int:
        # In a small index, half the rows stay eligible.
        return min(int(wanted), count // 2)

    def with_random_sets(size: int) -> Iterable[tuple[Rows, Rows]]:
        sets = [rng.choice(count, size, replace=False).astype(np.int32) for _ in range(RANDOM_SETS)]
        return zip(keys, cycle(sets))

    keys = list(anchors.reshape(-1, 1))
    asked = [plain(key) for key in keys]
    depths = {
        "plain": 0,
        "near-100": depth(100),
        "near-1000": depth(FITTED_ROWS),
        "region": depth(count * FITTED_SHARE),
    }
    deepest = max(*depths.values(), depth(count * NEXT_SHARE) if far else 0)
    nearest = oracle([plain(key, topn=deepest + HISTORY_NEAREST) for key in keys])
    workloads = {name: _past_nearest(asked, nearest, skip) for name, skip in depths.items()}
    raw = rng.standard_normal((len(keys), dimensions), np.float32)
    unanswered = {
        "history": [_history(anchors, nearest, rng) for _ in keys],
        "analogy": [_analogy(anchors, nearest, at, rng) for at in range(len(keys))],
        "scattered": [plain(_some(pool, 10, rng)) for _ in keys],
        "random-10k": [plain(key, exclude=it) for key, it in with_random_sets(depth(10_000))],
        "allow-1%": [plain(key, allow=it) for key, it in with_random_sets(max(count // 100, 1))],
        # Nothing is near either of these, so they stand for raw vectors from elsewhere.
        "opposite": [plain(_NONE, key) for key in keys],
        "random-vector": [plain(vector=it / np.linalg.norm(it)) for it in raw],
        # A long history, or a document's mean, points near the centre of all the rows.
        "scattered-many": [plain(_some(pool, depth(rng.uniform(30, 200)), rng)) for _ in keys],
    }
    for name, drawn in unanswered.items():
        cases = [it._replace(metric=metric) for it in drawn]
        # Random exclusions leave plenty of the nearest rows, which saves a scan.
        found = map(_surviving, cases, nearest) if name == "random-10k" else answered(oracle, cases)
        workloads[name] = list(found)
    workloads["top-100"] = _past_nearest([it._replace(topn=100) for it in asked], nearest, 0)
    if far:
        workloads[NEXT_DEPTH] = _past_nearest(asked, nearest, depth(count * NEXT_SHARE))
        workloads["deep"] = _deep(oracle, asked[::ANCHORS_PER_DEEP], count)
        for name, offset in OFFSETS.items():
            past = _past_nearest(asked, nearest, depth(offset))
            workloads[name] = [it._replace(exclude=_NONE, offset=depth(offset)) for it in past]
    # A model's first rows are its most asked for, and can be quite unlike its rarely seen rest.
    first = rng.integers(max(int(count * POPULAR_SHARE), 1), size=(len(keys), 1), dtype=np.int32)
    nearest = oracle([plain(key, topn=depth(100) + 10) for key in first])
    for name, skip in (("popular", 0), ("popular-near-100", depth(100))):
        workloads[name] = _past_nearest(list(map(plain, first)), nearest, skip)
    return workloads


def from_outside(
    oracle: Oracle, name: str, asked: Sequence[Case], count: int, rng: np.random.Generator
) -> dict[str, list[Case]]:
    """Makes the workloads of queries that are no rows. `name` is "user" or "vector"."""
    nearest = oracle([it._replace(topn=SEEN_AMONG + 10) for it in asked])

    def unseen(case: Case, near: Page) -> Case:
        among = near.rows[:SEEN_AMONG]
        seen = rng.choice(among, rng.integers(min(SEEN, len(among) // 2) + 1), replace=False)
        return _surviving(case._replace(exclude=seen), near)

    own = list(map(unseen, asked, nearest)) if name == "user" else _past_nearest(asked, nearest, 0)
    return {name: own, f"{name}-near-100": _past_nearest(asked, nearest, min(100, count // 2))}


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


def _past_nearest(asked: Sequence[Case], nearest: Sequence[Page], skip: int) -> list[Case]:
    return [
        it._replace(exclude=near.rows[:skip]).answered(near.scores[skip:])
        for it, near in zip(asked, nearest, strict=True)
    ]


def _deep(oracle: Oracle, asked: Sequence[Case], count: int) -> list[Case]:
    skips = [min(int(count * share), DEEPEST) for share in DEEP_SHARES]
    nearest = oracle([it._replace(topn=skips[-1] + 10) for it in asked])
    return [case for skip in skips for case in _past_nearest(asked, nearest, skip)]


def _surviving(case: Case, near: Page) -> Case:
    """Answers a case from the nearest rows that it does not exclude."""
    kept = np.isin(near.rows[:HISTORY_NEAREST], case.exclude, invert=True, kind="table")
    return case.answered(near.scores[:HISTORY_NEAREST][kept])


def _some(pool: Rows, count: int, rng: np.random.Generator) -> Rows:
    return rng.choice(pool, max(count, 1), replace=False)


def _history(anchors: Rows, nearest: Sequence[Page], rng: np.random.Generator) -> Case:
    parts = []
    for at in rng.integers(len(anchors), size=HISTORY_SEEDS):
        near = nearest[at].rows[:HISTORY_NEAREST]
        # In a tiny index the nearest rows are all the rows, and the key itself is the history.
        size = min(HISTORY_EACH, len(near) // (2 * HISTORY_SEEDS))
        parts.append(rng.choice(near, size, replace=False) if size else anchors[at : at + 1])
    history = np.unique(np.concatenate(parts))
    inputs = rng.choice(history, min(HISTORY_INPUTS, len(history)), replace=False)
    return Case(inputs, exclude=history)


def _analogy(anchors: Rows, nearest: Sequence[Page], at: int, rng: np.random.Generator) -> Case:
    near = nearest[at].rows[:10]
    return Case(anchors[[at - 1, at]], rng.choice(near, min(1, len(near))))
