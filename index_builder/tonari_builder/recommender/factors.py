"""The items' vectors, from the leading eigenvectors of how often two items share a user."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tonari._core.values import Floats
from tonari_builder.recommender.interactions import Interactions
from tonari_builder.threads import in_threads

PASSES = 2
OVERSAMPLING = 16
USER_DAMPING = 0.25
# A product with this many columns stays in the processor's caches.
COLUMNS_PER_PRODUCT = 32
USERS_PER_PRODUCT = 500_000
ROWS_PER_PRODUCT = 8_192
# Below this share of the largest, a direction is float32's rounding.
NOISE = 1e-5
# A strength of 1 halves an eigenvalue that equals the mean of this many of the largest.
LEADING = 32
# As a share of a typical length. Shorter vectors are noise, and are not stretched.
MIN_LENGTH = 1e-3


@dataclass(frozen=True, eq=False)
class Spectrum:
    """One decomposition, which serves every size and strength."""

    values: NDArray[np.float64]
    """The eigenvalues, largest first."""
    directions: Floats
    """A row for each item, and a column for each eigenvalue."""
    shares: NDArray[np.float64]
    """Each item's share of the interactions."""

    def vectors(self, size: int, strength: float, levelling: float) -> Floats:
        """Gives the vectors of a ridge regression at that rank, with their lengths levelled.

        They are scaled so that the item of a typical event scores 1 against itself.
        """
        values = self.values[:size]
        kept = values / (values + strength * self.values[:LEADING].mean())
        vectors = np.zeros((len(self.directions), size), np.float32)
        scales = np.sqrt(kept).astype(np.float32)
        np.multiply(self.directions[:, :size], scales, out=vectors[:, : len(values)])
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors), dtype=np.float64)
        floor = MIN_LENGTH * np.sqrt(self.shares @ lengths**2)
        # No query returns a row of zeros, and this item may yet be the popular one.
        vectors[lengths < floor * MIN_LENGTH, 0] = floor * MIN_LENGTH
        stretch = np.maximum(lengths, floor) ** -levelling
        stretch /= np.sqrt(self.shares @ (lengths * stretch) ** 2)
        vectors *= stretch.astype(np.float32)[:, None]
        return vectors


def decompose(data: Interactions, rank: int, damping: float, half_life: float) -> Spectrum:
    """Runs randomised subspace iteration on X'X, and ends with Nystrom's approximation."""
    parts = _matrix(data, damping, half_life)
    width = min(rank + OVERSAMPLING, data.item_count)
    basis = np.random.default_rng(0).standard_normal((data.item_count, width), np.float32)
    for _ in range(PASSES - 1):
        basis = _gram_times(parts, basis)
        basis = _times(basis, _whitening(_inner(basis, basis), NOISE**2)[1])
    image = _gram_times(parts, basis)
    root = _whitening(_inner(basis, image), NOISE)[1]
    del basis
    values, rotation = _whitening(root.T @ _inner(image, image) @ root, NOISE)
    directions = _times(image, root @ rotation[:, :rank])
    return Spectrum(values[:rank], directions, data.users_per_item / len(data.items))


def _matrix(data: Interactions, damping: float, half_life: float) -> list[sparse.csr_array]:
    """Gives X in blocks of users, damped so that busy users and items do not fill the rank."""
    sizes = np.diff(data.starts)
    cells = np.sqrt(data.faded(half_life))
    cells *= (sizes.clip(1) ** -USER_DAMPING).astype(np.float32).repeat(sizes)
    if data.weights is not None:
        cells *= data.weights
    totals = np.bincount(data.items, cells**2, data.item_count)
    cells *= (np.where(totals > 0, totals, 1) ** -damping).astype(np.float32)[data.items]
    matrix = sparse.csr_array((cells, data.items, data.starts), (len(sizes), data.item_count))
    return [matrix[at : at + USERS_PER_PRODUCT] for at in range(0, len(sizes), USERS_PER_PRODUCT)]


def _gram_times(parts: list[sparse.csr_array], columns: Floats) -> Floats:
    product = np.zeros_like(columns)

    def multiply(start: int) -> None:
        span = np.s_[:, start : start + COLUMNS_PER_PRODUCT]
        block = np.ascontiguousarray(columns[span])
        for part in parts:
            product[span] += part.T @ (part @ block)

    in_threads(multiply, range(0, columns.shape[1], COLUMNS_PER_PRODUCT))
    return product


def _inner(left: Floats, right: Floats) -> NDArray[np.float64]:
    """Gives left' right. It squares the condition number, which float32 could not bear."""

    def multiply(start: int) -> NDArray[np.float64]:
        rows = slice(start, start + ROWS_PER_PRODUCT)
        block = left[rows].astype(np.float64)
        return block.T @ (block if right is left else right[rows])

    return reduce(np.add, in_threads(multiply, range(0, len(left), ROWS_PER_PRODUCT)))


def _times(tall: Floats, small: NDArray[np.float64]) -> Floats:
    product, factor = np.empty((len(tall), small.shape[1]), np.float32), small.astype(np.float32)

    def multiply(start: int) -> None:
        rows = slice(start, start + ROWS_PER_PRODUCT)
        np.matmul(tall[rows], factor, out=product[rows])

    in_threads(multiply, range(0, len(tall), ROWS_PER_PRODUCT))
    return product


def _whitening(
    symmetric: NDArray[np.float64], floor: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Gives the eigenvalues above that share of the largest, and each vector over its root."""
    values, vectors = np.linalg.eigh(symmetric)
    kept = np.flatnonzero(values > floor * values[-1])[::-1]
    return values[kept], vectors[:, kept] / np.sqrt(values[kept])
