"""Chooses the directions along which the lists hold the rows, and how many of them to keep."""

import math
from typing import NamedTuple

import numpy as np

from tonari._core.values import Floats
from tonari_index.native.kernel import Rows

SAMPLED_ROWS, ROWS_PER_STEP = 24_576, 2_048
# Finding the principal axes takes the cube of the dimensions.
MAX_DIMENSIONS = 4_096
# Fewer dimensions than these take no time worth saving.
MIN_KEPT = 64
# Of the variance of the scores, and of that among near rows, the codes may lose these shares.
LOST_BY_CODES = 0.003, 0.08
# The centroids may lose these, as they only have to put the lists in order.
LOST_BY_CENTROIDS = 0.025, 0.45
NEAR_PAIRS = 256
# Rows are crowded if one axis has this share of their energy.
CROWDED = 0.5
# A code of more subspaces costs more to read than it saves in true scores. So up to this many
# dimensions share one, and below the last number each has its own.
SUBSPACES, MAX_WIDTH, MIN_DIMENSIONS_TO_PAIR = 192, 4, 32
# The kernel reads the codes of this many subspaces at a time.
SUBSPACES_PER_LINE = 4


class Projection(NamedTuple):
    """The dimensions of the lists."""

    matrix: Floats | None
    """A row for each: a unit vector at right angles to the others, or zeros."""
    routed: Rows
    """Those in which the centroids lie."""
    subspaces: int

    def of(self, unit: Floats) -> Floats:
        return unit if self.matrix is None else unit @ self.matrix.T

    def for_routing(self, unit: Floats) -> Floats:
        if self.matrix is None:
            return unit
        return np.asarray(unit @ self.matrix[self.routed].T)


def choose(unit: Floats, rows: Rows, rng: np.random.Generator) -> Projection:
    """Measures some of these `rows`, which are distinct and in a random order."""
    dimensions, rows = unit.shape[1], rows[:SAMPLED_ROWS]
    if dimensions > MAX_DIMENSIONS:
        width = math.gcd(dimensions, MAX_WIDTH)
        return Projection(None, np.arange(dimensions, dtype=np.int32), dimensions // width)
    moments = np.zeros((dimensions, dimensions))
    asked = unit[rows[: min(NEAR_PAIRS, len(rows) // 2)]]
    nearest = np.full(len(asked), -1.0)
    for start in range(len(asked), len(rows), ROWS_PER_STEP):
        # In float32, what crowded rows share would drown what tells them apart.
        some = unit[rows[start : start + ROWS_PER_STEP]]
        offsets, mean = some - (centre := some.mean(axis=0)), centre.astype(np.float64)
        moments += offsets.T @ offsets + len(some) * np.outer(mean, mean)
        nearest = np.maximum(nearest, (asked @ some.T).max(axis=1))
    energies, axes = (it[..., ::-1] for it in np.linalg.eigh(moments / moments.trace()))
    among_near = 1 - float(np.median(nearest))
    kept, routed = (_needed(energies, among_near, *it) for it in (LOST_BY_CODES, LOST_BY_CENTROIDS))
    width = min(max(math.ceil(kept / SUBSPACES), 2), MAX_WIDTH)
    width = width if kept >= MIN_DIMENSIONS_TO_PAIR else 1
    kept = max(kept, min(SUBSPACES * width, dimensions)) if width > 2 else kept
    subspaces = math.ceil(kept / width / SUBSPACES_PER_LINE) * SUBSPACES_PER_LINE
    matrix = np.zeros((subspaces * width, dimensions), np.float32)
    matrix[:dimensions] = axes.T[: len(matrix)]
    # A subspace has few bits, so the greatest axes are mixed, and share their errors. But the mean
    # of crowded rows would fill every subspace's table with what all rows have in common.
    mixed = matrix[int(energies[0] > CROWDED) : min(subspaces, routed)]
    mixed[:] = np.linalg.qr(rng.standard_normal((len(mixed),) * 2)).Q @ mixed
    # Each great axis joins small ones, and so takes most of its subspace's bits.
    dealt = np.arange(len(matrix)).reshape(width, subspaces)
    dealt[1::2] = dealt[1::2, ::-1].copy()
    order = dealt.T.ravel()
    return Projection(matrix[order], np.flatnonzero(order < routed).astype(np.int32), subspaces)


def max_code_bytes(dimensions: int) -> int:
    """Gives the longest code that `choose` could settle on, whatever the rows are like."""
    if dimensions > MAX_DIMENSIONS:
        return dimensions // math.gcd(dimensions, MAX_WIDTH) // 2 + 1
    subspaces = max(min(dimensions / 2, SUBSPACES), dimensions / MAX_WIDTH, MIN_DIMENSIONS_TO_PAIR)
    return math.ceil(subspaces / SUBSPACES_PER_LINE) * SUBSPACES_PER_LINE // 2


def bytes_to_choose(dimensions: int) -> int:
    """Finding the axes takes about five square matrices of float64."""
    return 0 if dimensions > MAX_DIMENSIONS else 5 * 8 * dimensions**2


def _needed(energies: Floats, among_near: float, of_scores: float, of_near: float) -> int:
    """Counts the axes to keep. One adds its energy's square to the variance of the scores."""
    left, squares = (np.cumsum(it[::-1])[::-1] for it in (energies, np.square(energies)))
    is_needed = (squares > of_scores * squares[1]) | (left > of_near * among_near)
    return min(max(int(np.count_nonzero(is_needed)), MIN_KEPT), len(energies))
