"""The queries that an index is calibrated on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tonari._core.values import Floats
from tonari_builder.training import boosting
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_builder.training.truth import TruePages
from tonari_index.native.kernel import Rows
from tonari_index.recall import workloads
from tonari_index.recall.drawing import POINTS_SEEN, Drawer
from tonari_index.recall.workloads import Case

Samples: TypeAlias = Mapping[str, Floats]
"""Vectors like those that will be asked with, in a random order, by their workload's name."""

# A rule is fitted on these shares of the usual queries, for short pages and for long ones.
FITTED, LONG_FITTED = 0.8, 0.2


@dataclass(frozen=True)
class Sampler:
    """Draws workloads from the rows that are not zeros, and from the sample queries."""

    live: Rows
    samples: Samples
    rng: np.random.Generator

    def rows(self, count: int = workloads.DRAWN_FROM) -> Rows:
        return self.rng.choice(self.live, count)

    def fitting(self, trial: TrialSearch) -> Workloads:
        """Draws the workloads to fit a rule on."""
        drawer, counts = self.around(trial, self.rows(), half=0), {}
        for name, recipe in drawer.recipes.items():
            if name in workloads.OFFSETS or name not in (*workloads.FAR, *boosting.NAMES):
                share = LONG_FITTED if recipe.is_long else FITTED
                counts[name] = math.ceil(workloads.QUERIES * share)
        return drawer.draw(counts) | {"blend": self._blends(trial, counts["plain"])}

    def _blends(self, trial: TrialSearch, count: int) -> list[Case]:
        """Draws means of two unrelated rows, whose pages a search may fill from one place."""
        vectors, cases = trial.scorer.vectors, []
        for pair in self.rows(2 * count).reshape(count, 2):
            rows = vectors.values(pair) if trial.metric.weighs_lengths else vectors.take(pair)[0]
            cases.append(Case(vector=(rows / 2).sum(axis=0), metric=trial.metric.name))
        return workloads.answered(TruePages(trial), cases)

    def fresh(self, trial: TrialSearch) -> Drawer:
        """Gives the workloads to measure a rule on, which are drawn as far as they are needed."""
        return self.around(trial, self.rows())

    def around(self, trial: TrialSearch, pool: Rows, half: int = 1) -> Drawer:
        """Gives workloads about the first rows of the `pool`, and one `half` of the samples."""
        outside = {
            name: [Case(vector=it) for it in (vectors[half::2] if len(vectors) > 1 else vectors)]
            for name, vectors in self.samples.items()
        }
        scans, vectors, metric = TruePages(trial), trial.scorer.vectors, trial.metric
        points = vectors.values(pool[-POINTS_SEEN:]) if metric.is_distance else None
        shape = vectors.unit.shape
        drawer = Drawer(scans, pool, shape, self.rng, metric.name, outside, scans, points)
        drawer.recipes |= boosting.recipes(drawer.recipes, self.rng)
        return drawer
