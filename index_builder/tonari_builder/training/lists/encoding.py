"""Encodes rows for lists that are already trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.training.lists import centroids
from tonari_builder.training.lists.projection import Projection
from tonari_index.format.files import Files
from tonari_index.format.manifest import FACTORS, ROTATION
from tonari_index.native import kernel
from tonari_index.native.kernel import Rows
from tonari_index.search.engines.blocks import Codes, as_blocks
from tonari_index.search.engines.faiss_lists import quantizers_in
from tonari_index.search.engines.packed_lists import CODE_FIT, SPREADS, STRAYS
from tonari_index.search.engines.quantizers import Quantizers
from tonari_index.search.vectors import CENTRE

# A code that points hardly along its residual is stretched no further than if it pointed so well.
MIN_AGREEMENT, SHORTEST, MAX_STRETCH = 0.05, 1e-12, 8.0
# A row is a stray if the lists drop this many times the usual of it, and this much more.
STRAY_ROW = 2.0, 0.12


class RowFit(NamedTuple):
    """How well some rows' centroids and codes stand for them."""

    factors: NDArray[np.uint32]
    """native/kernel.h describes these."""
    distances: Floats
    """Their squared distances from their centroids."""
    noises: Floats
    """Their codes' squared errors, as multiples of the usual."""
    are_strays: NDArray[np.bool_]


Encoded: TypeAlias = tuple[Codes, RowFit]
"""The codes are as FAISS has them, two to a byte."""


@dataclass(frozen=True)
class Encoder:
    """All that training settles. A code stands for the direction of a row from its centroid."""

    projection: Projection
    centroids: Floats
    codebook: Floats
    """It is laid out as [subspace, code, dimension]."""
    fit: Floats
    """The content of `CODE_FIT`."""
    gains: Floats | None
    """Where codes stand for whole residuals and have no factors, each list has one of these."""

    @property
    def quantizers(self) -> Quantizers:
        return Quantizers(self.centroids, self.codebook, self.projection.routed)

    def encode(self, listed: Floats, owners: Rows) -> Encoded:
        """Takes the rows in the lists' dimensions."""
        residuals = listed - (centres := self.centroids[owners])
        squares = np.vecdot(residuals, residuals)
        if self.gains is not None:
            codes, decoded = self.coded(residuals)
            errors = decoded * self.gains[owners, None] - residuals
            noises = np.vecdot(errors, errors) / max(self.fit[1].sum(), SHORTEST)
            blank = np.zeros(len(codes), np.uint32)
            return codes, RowFit(blank, squares, noises, blank.astype(bool))
        lengths = np.maximum(np.sqrt(squares), SHORTEST)
        codes, decoded = self.coded(residuals / lengths[:, None])
        dropped = np.maximum(1 - np.vecdot(listed, listed), 0)
        # A query near the row shares what is dropped of it, too.
        reach = squares + (dropped if self.fit[1, -1] else 0)
        stretches = reach / np.maximum(np.vecdot(residuals, decoded), MIN_AGREEMENT * lengths)
        stretches = np.clip(stretches, SHORTEST, MAX_STRETCH)
        along = stretches * np.vecdot(centres, decoded) - np.vecdot(centres, residuals)
        overshoots = along / (np.vecdot(centres, centres) + SHORTEST)
        factors = np.asarray(_upper_half(stretches) << 16 | _upper_half(overshoots), np.uint32)
        are_strays = dropped > STRAY_ROW[0] * self.fit[0, -1] + STRAY_ROW[1]
        return codes, RowFit(factors, squares + dropped, np.square(stretches), are_strays)

    def coded(self, values: Floats) -> tuple[Codes, Floats]:
        """Gives the codes, and what they stand for."""
        (subspaces, _, width), count = self.codebook.shape, len(values)
        codes = np.zeros((count, -(-subspaces // 2)), np.uint8)
        values, decoded = (
            np.ascontiguousarray(values, np.float32),
            np.empty(values.shape, np.float32),
        )
        # FAISS takes several times as long, since it is made for many more codes than 16.
        by_lane = np.ascontiguousarray(self.codebook.swapaxes(1, 2))
        kernel.native.choose_codes(by_lane, subspaces, width, values, count, codes, decoded)
        decoded *= self.fit[0, : subspaces * width]
        return codes, decoded


def write_strays(folder: Path, rows: Rows) -> None:
    if len(rows):
        np.save(folder / STRAYS, np.sort(rows))


def _upper_half(values: Floats) -> NDArray[np.uint32]:
    return np.asarray(values.astype(np.float32).view(np.uint32) + 0x8000 >> 16)


@dataclass(frozen=True)
class StoredEncoder(Encoder):
    """That of a first segment, which encodes later rows too."""

    sizes: Rows
    centre: Floats | None
    """The lists of points hold their directions from here."""

    @classmethod
    def read(cls, files: Files) -> Self:
        (means, codebook, routed), sizes = quantizers_in(files)
        matrix, centre = files.optional(ROTATION), files.optional(CENTRE)
        trained = Projection(matrix, routed, len(codebook)), means, codebook
        gains = None if files.has(FACTORS) else files.array(SPREADS)[1]
        return cls(*trained, files.array(CODE_FIT), gains, sizes, centre)

    def assign(self, unit: Floats, known: Rows) -> Rows:
        """Gives each row a list, unless it is `known`. No search visits one that is empty."""
        owners, filled = known.copy(), np.flatnonzero(self.sizes).astype(np.int32)
        if (left := (known < 0) | (self.sizes[known] == 0)).any():
            means = self.centroids[np.ix_(filled, self.projection.routed)]
            owners[left] = filled[centroids.nearest(self.projection.for_routing(unit[left]), means)]
        return owners

    def blocks(self, unit: Floats, owners: Rows) -> tuple[Codes, RowFit]:
        """Gives the rows' codes in the kernel's blocks, which are filled up."""
        codes, fit = self.encode(self.projection.of(unit), owners)
        return as_blocks(codes), fit

    def error(self, unit: Floats, owners: Rows) -> float:
        """Gives the rows' mean squared distance from their centroids."""
        distances = self.encode(self.projection.of(unit), owners)[1].distances
        return float(distances.sum() / max(len(unit), 1))
