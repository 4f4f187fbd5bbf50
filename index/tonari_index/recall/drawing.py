"""Draws queries of each kind, and answers every case that a query is part of at one time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tonari._core.values import Floats
from tonari_index.format.reach import FITTED_ROWS
from tonari_index.format.units import centre_of
from tonari_index.native.kernel import Rows
from tonari_index.recall import mixed, workloads
from tonari_index.recall.workloads import Case, Oracle, WorkloadRecipe, answered, capped

POPULAR_SHARE = 0.02
HISTORY_SEEDS, HISTORY_NEAREST, HISTORY_EACH, HISTORY_INPUTS = 3, 200, 33, 20
# Of so many points, one says how far from their centre a random vector lies, times 2 to a power
# from this range.
POINTS_SEEN, RADII = 256, (-2, 2)
# This workload is not measured. Its cases hold each key's nearest rows, to make other queries of.
SEEDS, FROM_SEEDS = "seeds", ("history", "analogy")
OUTSIDE = ("user", "vector")
"""These kinds of query are no rows, so an index has them only if they were given."""


class Shortcuts(Protocol):
    """What an oracle that sees the rows themselves can offer beside true pages."""

    def prepared(self, queries: Sequence[Case]) -> Iterable[range]:
        """Yields runs of the queries, each of which is cheap to ask about until the next."""

    def regions(self, cases: Sequence[Case]) -> Sequence[Rows]:
        """Gives about the `depth` nearest rows of each case, in any order."""


class _Wanted(NamedTuple):
    """A case that is yet to be drawn, by its place in a workload and among its kind's queries."""

    name: str
    number: int
    query: int


class Drawer:
    """Holds the workloads of one index under one metric, and adds cases to them on demand."""

    def __init__(
        self,
        oracle: Oracle,
        pool: Rows,
        shape: tuple[int, ...],
        rng: np.random.Generator,
        metric: str = "cosine",
        outside: Mapping[str, Sequence[Case]] | None = None,
        shortcuts: Shortcuts | None = None,
        points: Floats | None = None,
    ) -> None:
        """The `pool` has random rows, not of zeros, of an index of that `shape`.

        Under a distance, `points` are a few rows, around which the random vectors are drawn.
        """
        self._points, self._centre = points, None if points is None else centre_of(points)
        self._oracle, self._shortcuts, self._metric = oracle, shortcuts, metric
        self._pool, (self._count, self._dimensions), self._rng = pool, shape, rng
        self._outside = {kind: it for kind, it in (outside or {}).items() if it}
        self._queries: dict[str, list[Case]] = defaultdict(list)
        self.cases: dict[str, list[Case]] = defaultdict(list)
        self._spent = Counter[str]()
        every = workloads.recipes(self._count, rng) | mixed.recipes(self._count, rng)
        self.recipes = {name: it for name, it in every.items() if self._kinds(it)}
        self.measured = [name for name, it in self.recipes.items() if it.share]
        """These are the workloads whose recall is stored and validated."""
        depth = capped(HISTORY_NEAREST, self._count)
        self._seeds = WorkloadRecipe(("key",), lambda case, _: case._replace(depth=depth))

    def usual(self, queries: int) -> dict[str, list[Case]]:
        """Draws the measured workloads, each with its share of that many queries."""
        return self.draw({it: math.ceil(queries * self.recipes[it].share) for it in self.measured})

    def draw(self, counts: Mapping[str, int]) -> dict[str, list[Case]]:
        """Gives the first cases of those workloads. Sample queries may not suffice for so many."""
        recipes, wanted = self.recipes | {SEEDS: self._seeds}, defaultdict(list)

        def want(name: str, count: int) -> None:
            kinds = self._kinds(recipes[name])
            if len(kinds) == 1 and kinds[0] in OUTSIDE:
                count = min(count, len(self._outside[kinds[0]]))
            spent = self._spent[name]
            for number in range(spent + len(self.cases[name]), spent + count):
                query, turn = divmod(number, len(kinds))
                wanted[kinds[turn]].append(_Wanted(name, number, query))

        for name, count in counts.items():
            want(name, count)
        want(SEEDS, max((it.query + 1 for kind in FROM_SEEDS for it in wanted[kind]), default=0))
        found: list[tuple[_Wanted, Case]] = []
        for kind in sorted(wanted, key=FROM_SEEDS.__contains__):
            own = self._of_kind(kind, wanted[kind], recipes)
            self.cases[SEEDS] += [case for it, case in own if it.name == SEEDS]
            found += [pair for pair in own if pair[0].name != SEEDS]
        for it, case in sorted(found, key=lambda pair: pair[0].number):
            self.cases[it.name].append(case)
        return {name: self.cases[name][:count] for name, count in counts.items()}

    def take(self, name: str) -> list[Case]:
        """Removes the cases that a workload has so far. Those that are drawn next are new ones."""
        self._spent[name] += len(self.cases[name])
        return self.cases.pop(name)

    def _kinds(self, recipe: WorkloadRecipe) -> list[str]:
        return [it for it in recipe.kinds if it not in OUTSIDE or it in self._outside]

    def _of_kind(
        self, kind: str, wanted: list[_Wanted], recipes: Mapping[str, WorkloadRecipe]
    ) -> list[tuple[_Wanted, Case]]:
        by_query: dict[int, list[_Wanted]] = defaultdict(list)
        for it in wanted:
            by_query[it.query].append(it)
        known, numbers = self._queries[kind], sorted(by_query)
        found: list[tuple[_Wanted, Case]] = []
        for at in range(len(known), max(numbers, default=-1) + 1):
            known.append(self._query(kind, at)._replace(metric=self._metric))
        queries = [known[at] for at in numbers]
        runs = self._shortcuts.prepared(queries) if self._shortcuts else [range(len(queries))]
        for run in runs:
            own = [it for at in run for it in by_query[numbers[at]]]
            cases = [recipes[it.name].vary(known[it.query], it.number) for it in own]
            cases = self._answered(cases, [it.query for it in own])
            changes = ((at, recipes[it.name].then) for at, it in enumerate(own))
            again = {at: then(cases[at]) for at, then in changes if then}
            found += zip(own, self._with_answers(cases, again), strict=True)
        return found

    def _answered(self, cases: list[Case], owners: list[int]) -> list[Case]:
        """Cases of one owner ask with one query, and most of them are slices of its true order."""
        left: dict[int, Case] = {}
        if self._shortcuts:
            deep = {at: it for at, it in enumerate(cases) if it.depth > FITTED_ROWS}
            for at, rows in zip(deep, self._shortcuts.regions(list(deep.values())), strict=True):
                left[at] = deep[at]._replace(exclude=rows)
        orders: dict[int, Case] = {}
        for at, (case, owner) in enumerate(zip(cases, owners, strict=True)):
            end = case.depth + (0 if _is_filtered(case) else case.offset + case.topn)
            if at not in left and end > (orders[owner].topn if owner in orders else 0):
                bare = case._replace(exclude=case.exclude[:0], allow=None, offset=0, topn=end)
                orders[owner] = bare
        pages = dict(zip(orders, self._oracle([*orders.values()]) if orders else (), strict=True))
        for at, (case, owner) in enumerate(zip(cases, owners, strict=True)):
            if at in left:
                continue
            own = case._replace(exclude=pages[owner].rows[: case.depth]) if case.depth else case
            if _is_filtered(case):
                left[at] = own
            else:
                cases[at] = own.answered(pages[owner].scores[case.depth + case.offset :])
        return self._with_answers(cases, dict(sorted(left.items())))

    def _with_answers(self, cases: list[Case], asked: Mapping[int, Case]) -> list[Case]:
        answers = answered(self._oracle, list(asked.values())) if asked else []
        for at, case in zip(asked, answers, strict=True):
            cases[at] = case
        return cases

    def _query(self, kind: str, at: int) -> Case:
        rng, key = self._rng, self._pool[at % len(self._pool) :][:1]
        match kind:
            case "key" | "deep":
                return Case(key)
            case "popular":
                # A model's first rows are its most asked for, and can be quite unlike the rest.
                among = max(int(self._count * POPULAR_SHARE), 1)
                return Case(rng.integers(among, size=1, dtype=np.int32))
            case "history":
                return _history(self.cases[SEEDS], rng)
            case "analogy":
                other, seed = self.cases[SEEDS][at - 1], self.cases[SEEDS][at]
                near = rng.choice(seed.exclude[:10], min(1, len(seed.exclude)))
                return Case(np.concatenate([other.positive, seed.positive]), near)
            case "scattered":
                return Case(rng.choice(self._pool, 10, replace=False))
            case "scattered-many":
                # A long history, or a document's mean, points near the centre of all the rows.
                size = max(capped(rng.uniform(30, 200), self._count), 1)
                return Case(rng.choice(self._pool, size, replace=False))
            # Nothing is near either of these, so they stand for raw vectors from elsewhere.
            case "opposite":
                return Case(negative=key)
            case "random-vector":
                raw = rng.standard_normal(self._dimensions, np.float32)
                return Case(vector=self._placed(raw / np.linalg.norm(raw)))
        return self._outside[kind][at % len(self._outside[kind])]

    def _placed(self, unit: Floats) -> Floats:
        """Near the origin, every vector might be one and the same query to the points."""
        if self._points is None or self._centre is None:
            return unit
        radius = np.linalg.norm(np.float64(self._rng.choice(self._points) - self._centre))
        return np.asarray(self._centre + unit * radius * 2 ** self._rng.uniform(*RADII), "f4")


def _is_filtered(case: Case) -> bool:
    return case.allow is not None or len(case.exclude) > 0


def _history(seeds: Sequence[Case], rng: np.random.Generator) -> Case:
    parts = []
    for at in rng.integers(len(seeds), size=HISTORY_SEEDS):
        # In a tiny index the nearest rows are all the rows, and the key itself is the history.
        size = min(HISTORY_EACH, len(near := seeds[at].exclude) // (2 * HISTORY_SEEDS))
        parts.append(rng.permutation(near)[:size] if size else seeds[at].positive)
    history = np.unique(np.concatenate(parts))
    return Case(rng.permutation(history)[:HISTORY_INPUTS], exclude=history)
