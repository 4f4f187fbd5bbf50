"""Draw the workloads in string keys, find their true pages, and score any system's answers."""

import inspect
import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, repeat, zip_longest
from pathlib import Path

import numpy as np
import xxhash

from benchmarks import oracle
from benchmarks.peers.corpus import Corpus, PeerQuery, Users
from tonari._core.boosts import Boost
from tonari_index.recall import workloads as calibration
from tonari_index.recall.drawing import Drawer
from tonari_index.recall.workloads import BOOSTED, Case

SHOP = "shop"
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
    "vector",
    "vector-near-100",
    "vector-where",
    "user",
    SHOP,
)
"""A corpus has those of the last six for which it has the data."""
TOPN = 10
SEED = 20_260_101
DEPTH_SAMPLE = 30
ROUNDING = 1e-5
COUNT = "count"
"""A system is given the corpus's counts under this name."""
NO_ROWS = np.empty(0, np.int32)

Where = tuple[str, str]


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

    def recall(self, at: int, answer: Sequence[str]) -> float:
        """A banned key, an unknown key, a repeat or a key beyond the page is never a hit."""
        query = self.queries[at]
        keys = {key for key in answer[:TOPN] if key in self.corpus.row_of}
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
    queries, depths, digest = [], [], xxhash.xxh3_64(repr(wheres).encode())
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
        )
        queries.append(query)
        digest.update(banned)
        digest.update(repr((case.user, case.floor)).encode())
        if len(depths) < DEPTH_SAMPLE:
            banned = ~corpus.passing(where).mask if where else np.unique(banned)
            scores = corpus.vectors[banned] @ corpus.direction(query)
            scores += query.boost * corpus.log_counts[banned]
            depths.append((scores > case.floor).sum() + case.offset)
    # Another order of additions moves an inner product by more than it does a cosine.
    floors = [it.floor - ROUNDING * abs(it.floor) * bool(corpus.users) for it in cases]
    sizes, depth = [case.size for case in cases], round(np.mean(depths))
    return Workload(name, corpus, queries, floors, sizes, depth, digest.hexdigest())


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


def _drawn(corpus: Corpus, count: int) -> tuple[dict[str, list[Case]], list[Where]]:
    rng, scan, wheres = np.random.default_rng(SEED), partial(true_pages, corpus), []
    pool = rng.permutation(corpus.count)[: max(count, calibration.DRAWN_FROM)].astype(np.int32)
    metric = "dot" if corpus.users else "cosine"
    vectors = () if corpus.query_vectors is None else corpus.query_vectors[:count]
    outside = {"vector": [Case(NO_ROWS, vector=it) for it in vectors]}
    drawer = Drawer(scan, pool, corpus.vectors.shape, rng, metric, outside)
    drawn = drawer.draw(
        {
            it: math.ceil(count * (own.share or 1))
            for it, own in drawer.recipes.items()
            if it in WORKLOADS
        }
    )
    if corpus.users:
        drawn["user"] = _of_users(corpus, corpus.users, count, rng)
    else:
        asked = [drawn[name][at] for at, name in zip(range(count), cycle(BOOSTED["boosted"]))]
        boost = calibration.halving(scan, asked, Boost(COUNT, True, 1.0))
        drawn["boosted"] = calibration.boosted(scan, asked, repeat(boost))
    if corpus.query_vectors is not None and corpus.labels:
        drawn["vector-where"], wheres = _filtered(corpus, drawn["vector"], rng)
    return {name: drawn[name] for name in WORKLOADS if name in drawn}, wheres


def draw_workloads(corpus: Corpus, names: Sequence[str], count: int, cache: Path) -> list[Workload]:
    """Draw those of the named workloads that a build is calibrated on: all but the shop's page."""
    if not set(names) - {SHOP}:
        return []
    recipe = xxhash.xxh3_64(f"{SEED} {count} {inspect.getsource(calibration)}".encode())
    recipe.update(b"" if corpus.query_vectors is None else corpus.query_vectors)
    path = cache / f"cases-{recipe.hexdigest()}.pickle"
    if not path.exists():
        path.with_suffix(".part").write_bytes(pickle.dumps(_drawn(corpus, count)))
        path.with_suffix(".part").replace(path)
    drawn, wheres = pickle.loads(path.read_bytes())
    return [
        workload_of(name, corpus, drawn[name], wheres if name == "vector-where" else ())
        for name in names
        if name in drawn
    ]
