"""Grid-search an SVM.

The result is that of scikit-learn's GridSearchCV, for less work: each kernel matrix is computed
once for all values of C, and the linear kernel, which ignores gamma, is tried once.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

GRID = (0.1, 1, 10, 100)
FOLDS = StratifiedKFold(2, shuffle=True, random_state=0)


class Setting(NamedTuple):
    kernel: str
    c: float
    gamma: float | None


@dataclass(frozen=True)
class Outcome:
    setting: Setting
    accuracy: float
    """The mean over the folds."""
    predicted: np.ndarray
    """Each document's category, by the SVM that was trained on the other fold."""


def grid_search(features: np.ndarray, categories: list[str]) -> Outcome:
    """The most accurate setting. Of equals, the first: linear, then the least gamma and C."""
    points, truth = np.asarray(features, np.float64), np.array(categories)
    predicted: dict[Setting, np.ndarray] = defaultdict(lambda: np.empty_like(truth))
    scores: dict[Setting, list[float]] = defaultdict(list)
    for train, test in FOLDS.split(points, truth):
        for kernel, gamma, matrix in _kernels(points[np.append(train, test)], points[train]):
            for c in GRID:
                svm = SVC(C=c, kernel="precomputed").fit(matrix[: len(train)], truth[train])
                setting = Setting(kernel, c, gamma)
                predicted[setting][test] = svm.predict(matrix[len(train) :])
                scores[setting].append(np.mean(predicted[setting][test] == truth[test]))
    best = max(scores, key=lambda setting: np.mean(scores[setting]))
    return Outcome(best, float(np.mean(scores[best])), predicted[best])


def _kernels(
    points: np.ndarray, training: np.ndarray
) -> Iterator[tuple[str, float | None, np.ndarray]]:
    yield "linear", None, points @ training.T
    distances = euclidean_distances(points, training, squared=True)
    for gamma in GRID:
        yield "rbf", gamma, np.exp(-gamma * distances)
