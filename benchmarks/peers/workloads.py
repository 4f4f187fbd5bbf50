"""Draw the workloads in string keys, find their true pages, and score any system's answers."""

import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, repeat, zip_longest
from pathlib import Path

import numpy as np
import xxhash

from benchmarks import oracle
from benchmarks.peers.corpus import TOPN, Corpus, PeerQuery, Users
from tonari._core.boosts import Boost
from tonari_index.recall import workloads as calibration
from tonari_index.recall.drawing import Drawer
from tonari_index.recall.workloads import BOOSTED, Case

SHOP = "shop"
LONG_PAGES = {
    f"page-{topn}{f'-near-{skip}' * bool(skip)}": (topn, skip)
    for topn in (100, 1_000)
    for skip in (0, 100)
}
"""Each has its length, and how many of the nearest it excludes."""
VECTOR_PAGES = {"vector": (TOPN, 0), "vector-near-100": (TOPN, 100)}
WORKLOADS = (
    "plain",
    "near-100",
    "near-1000",
    "region",
    "history",
    "analogy",
    "scattered",
    "random-10k",
    "allow-1%",
    "offset-100",
    "offset-500",
    "deep",
    "boosted",
    *VECTOR_PAGES,
    *LONG_PAGES,
    "vector-where",
    "user",
    SHOP,
)
"""A corpus has those for which it has the data."""
SEED = 20_260_101
DEPTH_SAMPLE, DEPTH_ROWS = 30, 12_000
ROUNDING = 1e-5
COUNT = "count"
"""A system is given the corpus's counts under this name."""
NO_ROWS = np.empty(0, np.int32)

Where = tuple[str, str]
Drawn = tuple[dict[str, list[Case]], list[Where]]


@dataclass(frozen=True)
class Workload:
    name: str
    corpus: Corpus
    queries: list[PeerQuery]
    floors: list[float]
    """For each query, this is the least true score that counts as a hit."""
    sizes: list[int]
    """These are the lengths of the true pages."""
    depth: int
    """On average, an over-fetch must get past this many rows that are banned or passed over."""
    digest: str

    @property
    def topn(self) -> int:
        return self.queries[0].topn

    def recall(self, at: int, answer: Sequence[str]) -> float:
        """A banned key, an unknown key, a repeat or a key beyond the page is never a hit."""
        query = self.queries[at]
        keys = {key for key in answer[: query.topn] if key in self.corpus.row_of}
        keys.difference_update(query.positive, query.negative, query.exclude)
        if query.allow is not None:
            keys.intersection_update(query.allow)
        rows = self.corpus.rows(list(keys))
        if query.where:
            rows = rows[self.corpus.passing(query.where).mask[rows]]
        scores = self.corpus.vectors[rows] @ self.corpus.direction(query)
        scores += query.boost * self.corpus.log_counts[rows]
        hits = int((scores >= self.floors[at]).sum())
        return hits / self.sizes[at] if self.sizes[at] else float(not answer)


def true_pages(corpus: Corpus, cases: Sequence[Case]) -> list[oracle.TruePage]:
    return oracle.true_pages(corpus.vectors, cases, corpus.log_counts)


def workload_of(
    name: str, corpus: Corpus, cases: Sequence[Case], wheres: Sequence[Where] = ()
) -> Workload:
    """Put answered cases into keys. Each of `wheres` stands for its case's `allow`."""
    queries, digest = [], xxhash.xxh3_64(repr(wheres).encode())
    for case, where in zip_longest(cases, wheres):
        banned = np.concatenate([case.positive, case.negative, case.exclude])
        query = PeerQuery(
            *map(corpus.keys_of, (case.positive, case.negative, case.exclude)),
            None if case.allow is None or where else corpus.keys_of(case.allow),
            case.user,
            case.vector,
            case.offset,
            where,
            sum(boost.weight for boost in case.boost),
            topn=case.topn,
        )
        queries.append(query)
        digest.update(banned)
        digest.update(repr((case.user, case.floor)).encode())
    depths = list(map(partial(_depth, corpus), cases[:DEPTH_SAMPLE], queries))
    # Another order of additions moves an inner product by more than it does a cosine.
    floors = [it.floor - ROUNDING * abs(it.floor) * bool(corpus.users) for it in cases]
    sizes, depth = [case.size for case in cases], round(np.mean(depths))
    return Workload(name, corpus, queries, floors, sizes, depth, digest.hexdigest())


def _depth(corpus: Corpus, case: Case, query: PeerQuery) -> int:
    if query.where:
        banned = np.flatnonzero(~corpus.passing(query.where).mask)
    else:
        banned = np.unique(np.concatenate([case.positive, case.negative, case.exclude]))
    # A long list is sampled, since its rows could be gigabytes.
    banned = banned[:: (step := len(banned) // DEPTH_ROWS + 1)]
    scores = corpus.vectors[banned] @ corpus.direction(query)
    scores += query.boost * corpus.log_counts[banned]
    return step * int((scores > case.floor).sum()) + case.offset


def _answered(corpus: Corpus, cases: Sequence[Case]) -> list[Case]:
    pages = true_pages(corpus, cases)
    return [case.answered(page.scores.tolist()) for case, page in zip(cases, pages, strict=True)]


def _of_users(corpus: Corpus, users: Users, count: int, rng: np.random.Generator) -> list[Case]:
    asked = rng.permutation(np.flatnonzero(users.vectors.any(axis=1)))[:count].tolist()
    own = (
        {"user": str(it), "vector": users.vectors[it], "exclude": users.seen[it].indices}
        for it in asked
    )
    return _answered(corpus, [Case(NO_ROWS, metric="dot", **it) for it in own])


def _filtered(
    corpus: Corpus, asked: Sequence[Case], rng: np.random.Generator
) -> tuple[list[Case], list[Where]]:
    """Filter by each attribute in turn, for a random value that the query's nearest row lacks."""
    cases, wheres = [], []
    for case, page, name in zip(asked, true_pages(corpus, asked), cycle(corpus.labels)):
        while True:
            value = corpus.labels[name][rng.integers(corpus.count)]
            if value and isinstance(value, list):
                value = value[rng.integers(len(value))]
            if value and not corpus.passing((name, value)).mask[page.rows[0]]:
                break
        wheres.append((name, value))
        cases.append(case._replace(allow=corpus.passing((name, value)).rows))
    return _answered(corpus, cases), wheres


def _drawer(corpus: Corpus, count: int, rng: np.random.Generator) -> Drawer:
    pool = rng.permutation(corpus.count)[: max(count, calibration.DRAWN_FROM)].astype(np.int32)
    return Drawer(partial(true_pages, corpus), pool, corpus.vectors.shape, rng, corpus.metric)


def _drawn(corpus: Corpus, count: int) -> Drawn:
    rng, scan, wheres = np.random.default_rng(SEED), partial(true_pages, corpus), []
    drawer = _drawer(corpus, count, rng)
    recipes = {name: it for name, it in drawer.recipes.items() if name in WORKLOADS}
    drawn = drawer.draw({name: math.ceil(count * (it.share or 1)) for name, it in recipes.items()})
    if corpus.users:
        drawn["user"] = _of_users(corpus, corpus.users, count, rng)
    else:
        asked = [drawn[name][at] for at, name in zip(range(count), cycle(BOOSTED["boosted"]))]
        boost = calibration.halving(scan, asked, Boost(COUNT, True, 1.0))
        drawn["boosted"] = calibration.boosted(scan, asked, repeat(boost))
    if corpus.query_vectors is not None and corpus.labels:
        drawn["vector-where"], wheres = _filtered(corpus, _by_vector(corpus, count), rng)
    return {name: drawn[name] for name in WORKLOADS if name in drawn}, wheres


def _others(corpus: Corpus, count: int) -> Drawn:
    rng = np.random.default_rng(SEED)
    drawer = _drawer(corpus, count, rng)
    shares = {it: drawer.recipes[it].share for it in drawer.measured if it not in WORKLOADS}
    return drawer.draw({name: math.ceil(count * it) for name, it in shares.items()}), []


def _by_vector(corpus: Corpus, count: int) -> list[Case]:
    return [Case(NO_ROWS, vector=it, metric=corpus.metric) for it in corpus.query_vectors[:count]]


def _pages(corpus: Corpus, count: int) -> Drawn:
    """Ask with the held-out vectors, or else with keys. One scan gives all of a query's pages."""
    if corpus.query_vectors is None:
        rows = np.random.default_rng(SEED).permutation(corpus.count)[:count].astype(np.int32)
        pages, asked = LONG_PAGES, [Case(it, metric=corpus.metric) for it in rows[:, None]]
    else:
        pages, asked = VECTOR_PAGES | LONG_PAGES, _by_vector(corpus, count)
    deepest = max(map(sum, pages.values()))
    nearest = true_pages(corpus, [it._replace(topn=deepest) for it in asked])
    return {
        name: [
            case._replace(topn=topn, exclude=near.rows[:skip]).answered(near.scores[skip:])
            for case, near in zip(asked, nearest, strict=True)
        ]
        for name, (topn, skip) in pages.items()
    }, []


def _cached(draw: Callable[[Corpus, int], Drawn], corpus: Corpus, count: int, cache: Path) -> Drawn:
    """The queries outlast changes to Tonari's code, and with them so do the peers' sweeps."""
    recipe = xxhash.xxh3_64(f"{draw.__name__} {SEED} {count}".encode())
    recipe.update(b"" if corpus.query_vectors is None else corpus.query_vectors)
    path = cache / f"cases-{recipe.hexdigest()}.pickle"
    if not path.exists():
        path.with_suffix(".part").write_bytes(pickle.dumps(draw(corpus, count)))
        path.with_suffix(".part").replace(path)
    return pickle.loads(path.read_bytes())


def draw_workloads(corpus: Corpus, names: Sequence[str], count: int, cache: Path) -> list[Workload]:
    """Draw the named workloads, all but the shop's page."""
    drawn, wheres, pages = {}, [], {*VECTOR_PAGES, *LONG_PAGES}
    if set(names) - pages - {SHOP}:
        drawn, wheres = _cached(_drawn, corpus, count, cache)
    if set(names) & pages:
        drawn |= _cached(_pages, corpus, count, cache)[0]
    return [
        workload_of(name, corpus, drawn[name], wheres if name == "vector-where" else ())
        for name in names
        if name in drawn
    ]


def draw_others(corpus: Corpus, count: int, cache: Path) -> list[Workload]:
    """Draw the workloads that a build is calibrated on, and that no peer is asked."""
    drawn, _ = _cached(_others, corpus, count, cache)
    return [workload_of(name, corpus, cases) for name, cases in drawn.items()]
