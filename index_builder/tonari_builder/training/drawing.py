"""The queries that an index is calibrated on."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TypeAlias

import numpy as np

from tonari._core.values import Floats
from tonari_builder.training import boosting
from tonari_builder.training.lists.tracing import MEANS
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_builder.training.truth import TruePages
from tonari_index.format.reach import FITTED_ROWS
from tonari_index.native.kernel import Rows
from tonari_index.recall import workloads
from tonari_index.recall.drawing import POINTS_SEEN, Drawer
from tonari_index.recall.workloads import Case

Samples: TypeAlias = Mapping[str, Floats]
"""Vectors like those that will be asked with, in a random order, by their workload's name."""

# A rule is fitted on these shares of the usual queries, for short pages and for long ones.
FITTED, LONG_FITTED = 0.8, 0.2

# A made-up vector is a mean of so many rows, or a row with noise of a share of the rows' spread.
BLENDED, BLURS = (3, 5, 10), (0.1, 0.7)


@dataclass(frozen=True)
class Sampler:
    """Draws workloads from the rows that are not zeros, and from the sample queries."""

    live: Rows
    samples: Samples
    rng: np.random.Generator
    oracle_for: Callable[[TrialSearch], TruePages] = TruePages

    def rows(self, count: int = workloads.DRAWN_FROM) -> Rows:
        return self.rng.choice(self.live, count)

    def fitting(self, trial: TrialSearch) -> Workloads:
        """Draws the workloads to fit a rule on."""
        # These come first, so that their products are gone before the drawer makes its own.
        made_up = self._made_up(trial, math.ceil(workloads.QUERIES * FITTED))
        drawer, counts = self.around(trial, self.rows(), half=0), {}
        for name, recipe in drawer.recipes.items():
            if name in workloads.OFFSETS or name not in (*workloads.FAR, *boosting.NAMES):
                share = LONG_FITTED if recipe.is_long else FITTED
                counts[name] = math.ceil(workloads.QUERIES * share)
        return drawer.draw(counts) | made_up

    def _made_up(self, trial: TrialSearch, count: int) -> Workloads:
        """Draws vectors such as callers make for themselves, which no key stands for."""
        vectors, metric, rng = trial.scorer.vectors, trial.metric, self.rng

        def some_rows(count: int) -> Floats:
            rows = self.rows(count)
            return vectors.values(rows) if metric.weighs_lengths else vectors.take(rows)[0]

        def pages(asked: Iterable[Floats], *shapes: tuple[int, int]) -> Iterator[list[Case]]:
            """Gives a workload for each depth and page size."""
            longest = max(map(sum, shapes))
            cases = [
                Case(vector=np.asarray(it, np.float32), topn=longest, metric=metric.name)
                for it in asked
            ]
            found = list(zip(cases, self.oracle_for(trial)(cases), strict=True))
            for depth, topn in shapes:
                yield [
                    it._replace(exclude=rows[:depth], topn=topn).answered(scores[depth:])
                    for it, (rows, scores) in found
                ]

        # The rows of a mean are its nearest, and each lies in a list that promises little.
        means = ((some_rows(it) / it).sum(axis=0) for it in islice(cycle(BLENDED), count))
        # Noise breaks the ties among rows of few values, which make their keys' pages easy.
        rows = some_rows(count // 2).astype(np.float64)
        noise = rng.standard_normal(rows.shape) * np.sqrt(rows.var(axis=0).mean())
        blurred = rows + noise * rng.uniform(*BLURS, (len(rows), 1))
        near, far = (workloads.capped(it, vectors.count) for it in (100, FITTED_ROWS))
        drawn = list(pages(blurred, (near, 10), (far, 10)))
        if metric.is_distance:
            # A random vector of length 1 may lie anywhere from amid the rows to far beyond them.
            drawn += pages(rows.mean(axis=0) + noise, (0, 10), (near, 10), (far, 10))
        named = {f"noisy-{at}": it for at, it in enumerate(drawn)}
        return named | dict(zip(MEANS, pages(means, (0, 10), (0, 3)), strict=True))

    def fresh(self, trial: TrialSearch) -> Drawer:
        """Gives the workloads to measure a rule on, which are drawn as far as they are needed."""
        return self.around(trial, self.rows())

    def around(self, trial: TrialSearch, pool: Rows, half: int = 1) -> Drawer:
        """Gives workloads about the first rows of the `pool`, and one `half` of the samples."""
        outside = {
            name: [Case(vector=it) for it in (vectors[half::2] if len(vectors) > 1 else vectors)]
            for name, vectors in self.samples.items()
        }
        scans, vectors, metric = self.oracle_for(trial), trial.scorer.vectors, trial.metric
        points = vectors.values(pool[-POINTS_SEEN:]) if metric.is_distance else None
        shape = vectors.unit.shape
        drawer = Drawer(scans, pool, shape, self.rng, metric.name, outside, scans, points)
        drawer.recipes |= boosting.recipes(drawer.recipes, self.rng)
        return drawer
