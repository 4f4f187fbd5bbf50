"""The queries that an index is calibrated on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tonari._core.values import Floats
from tonari_builder.training.searching import TrialSearch, Workloads
from tonari_index.native.kernel import Rows
from tonari_index.recall import mixed, workloads
from tonari_index.recall.workloads import Case

Samples: TypeAlias = Mapping[str, Floats]
"""Vectors like those that will be asked with, in a random order, by their workload's name."""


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
        drawn = self.around(trial, self.rows(), workloads.QUERIES, half=0)
        return {name: cases for name, cases in drawn.items() if name != "top-100"}

    def fresh(self, trial: TrialSearch) -> Workloads:
        """Draws the workloads to measure a rule on."""
        drawn = self.around(trial, self.rows(), workloads.QUERIES, far=True)
        return drawn | mixed.draw(trial.true_pages, drawn, trial.scorer.vectors.count, self.rng)

    def around(
        self, trial: TrialSearch, pool: Rows, queries: int, far: bool = False, half: int = 1
    ) -> Workloads:
        """Draws workloads about the first rows of the `pool`, and one `half` of the samples."""
        oracle, metric, shape = trial.true_pages, trial.metric.name, trial.scorer.vectors.unit.shape
        drawn = workloads.draw(oracle, pool, shape, self.rng, queries, far, metric)
        for name, vectors in self.samples.items():
            own = vectors[half::2][:queries] if len(vectors) > 1 else vectors
            if asked := [Case(vector=it, metric=metric) for it in own]:
                drawn |= workloads.from_outside(oracle, name, asked, shape[0], self.rng)
        return drawn
