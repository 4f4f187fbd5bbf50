"""The queries that an index is calibrated on, and their true pages."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from tonari._core.values import Floats
from tonari_builder.threads import in_threads
from tonari_builder.training.searching import CaseSearcher
from tonari_index.native.kernel import Page, Rows
from tonari_index.recall import mixed, workloads
from tonari_index.recall.workloads import Case
from tonari_index.search.planner import Planner
from tonari_index.search.searcher import LONG_PAGE
from tonari_index.search.terms import Scorer

Workloads: TypeAlias = dict[str, list[Case]]
Samples: TypeAlias = Mapping[str, Floats]
"""Vectors like those that will be asked with, in a random order, by their workload's name."""

# A matrix product is far cheaper for each query when it has many.
CASES_PER_TASK = 250


def true_pages(scorer: Scorer, cases: Sequence[Case]) -> list[Page]:
    def scan(start: int) -> list[Page]:
        some = cases[start : start + CASES_PER_TASK]
        searcher = CaseSearcher(Planner(scorer.vectors, tries_longest=True), scorer, some[0].metric)
        # The longest rows seldom settle a long page.
        return searcher.pages([searcher.query(it, it.offset + it.topn >= LONG_PAGE) for it in some])

    return [page for it in in_threads(scan, range(0, len(cases), CASES_PER_TASK)) for page in it]


def draw(
    scorer: Scorer,
    live: Rows,
    rng: np.random.Generator,
    metric: str = "cosine",
    samples: Samples | None = None,
    fresh: bool = True,
) -> Workloads:
    """The workloads to measure a rule on or, unless `fresh`, to fit it on."""
    pool = rng.choice(live, workloads.DRAWN_FROM)
    drawn = around(scorer, pool, rng, metric, samples, workloads.QUERIES, fresh, fresh)
    if not fresh:
        return {name: cases for name, cases in drawn.items() if name != "top-100"}
    return drawn | mixed.draw(partial(true_pages, scorer), drawn, scorer.vectors.count, rng)


def around(
    scorer: Scorer,
    pool: Rows,
    rng: np.random.Generator,
    metric: str,
    samples: Samples | None,
    queries: int,
    far: bool,
    fresh: bool = True,
) -> Workloads:
    """The workloads, about the first rows of the `pool`."""
    oracle, count = partial(true_pages, scorer), scorer.vectors.count
    shape = count, scorer.vectors.dimensions
    drawn = workloads.draw(oracle, pool, shape, rng, queries, far, metric)
    for name, vectors in (samples or {}).items():
        own = vectors[int(fresh) :: 2] if len(vectors) > 1 else vectors
        asked = [Case(pool[:0], vector=it, metric=metric) for it in own]
        if asked:
            drawn |= workloads.from_outside(oracle, name, asked, count, rng)
    return drawn
