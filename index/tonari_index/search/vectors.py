"""The unit vectors of a version, and the exact searches over them."""

from collections.abc import Iterator, Sequence

import numpy as np

from tonari._core.callers import stop_if_gone
from tonari._core.values import Floats
from tonari_index.format import bitmaps
from tonari_index.format.files import Files
from tonari_index.native import kernel
from tonari_index.native.kernel import Page, Probe, Rows, Scores

VECTORS, NORMS = "vectors.npy", "norms.npy"

# A matrix product reads the vectors once for many queries, but its scores need room.
PRODUCT_BYTES = 96 << 20
# Below this many queries, or this share of the rows, scanning for each is faster.
FEWEST_IN_PRODUCT = 4
LEAST_SHARE_IN_PRODUCT = 0.1
# A scan for a long page scores and drops many rows before it learns how high the page ends.
LONG_PAGE = 1_000
# Far more than a product of unit vectors can differ from the kernel's score.
PRODUCT_ERROR = 1e-3


class Matrix:
    """Multiplies by the kernel's routine, since BLAS would start threads of its own."""

    def __init__(self, rows: Floats) -> None:
        count, width = rows.shape
        self._all = np.arange(count, dtype=np.int32)
        self._struct = kernel.Struct(
            "Vectors", unit=rows, norms=np.ones(count), rows=count, dim=width
        )

    def times(self, vector: Floats) -> Floats:
        return kernel.score_rows(self._struct, vector, self._all)


class Vectors:
    """A segment's rows, as unit vectors and their lengths in the source."""

    def __init__(self, files: Files, prefix: str = "") -> None:
        self.unit: Floats = files.array(prefix + VECTORS)
        self.norms = files.array(prefix + NORMS)
        self.count, self.dimensions = self.unit.shape
        self.struct = kernel.Struct(
            "Vectors", unit=self.unit, norms=self.norms, rows=self.count, dim=self.dimensions
        )

    def score(self, vector: Floats, rows: Rows) -> Floats:
        return kernel.score_rows(self.struct, vector, rows)

    def weigh(self, probe: Probe, rows: Rows) -> tuple[Floats, Scores]:
        """The rows' true similarities and scores."""
        cosines = self.score(probe.vector, rows)
        if probe.scoring is None:
            return cosines, cosines
        return kernel.weigh_rows(probe.scoring, rows, cosines)

    def scan(self, probe: Probe, rough: Floats | None = None) -> Page:
        stop_if_gone()
        return kernel.scan_exactly(self.struct, probe, rough)

    def scan_all(self, probes: Sequence[Probe]) -> list[Page]:
        """The same pages as `scan` gives, sooner."""
        least = self.count * LEAST_SHARE_IN_PRODUCT
        wide = [at for at, probe in enumerate(probes) if _reads(probe) >= least]
        pages: dict[int, Page] = {}
        for group in self._groups(wide):
            rough = [probes[at].vector for at in group] @ self.unit.T
            for at, scores in zip(group, rough, strict=True):
                pages[at] = self.scan(_narrowed(probes[at], scores), scores)
        return [pages.get(at) or self.scan(probe) for at, probe in enumerate(probes)]

    def _groups(self, places: list[int]) -> Iterator[list[int]]:
        size = max(PRODUCT_BYTES // (4 * self.count), 2 * FEWEST_IN_PRODUCT)
        for start in range(0, len(places) - FEWEST_IN_PRODUCT + 1, size):
            yield places[start : start + size]


def best_rows(rows: Rows, scores: Scores, topn: int) -> Page:
    """The page that these rows make, with ties in source order."""
    if 0 < topn < len(rows):
        high = scores >= np.partition(scores, -topn)[-topn]
        rows, scores = rows[high], scores[high]
    order = np.lexsort((rows, -scores))[:topn]
    return Page(rows[order], scores[order])


def _reads(probe: Probe) -> int:
    """How many vectors its scan may read."""
    return 0 if probe.scoring and not probe.scoring.up else probe.eligible.about


def _narrowed(probe: Probe, rough: Floats) -> Probe:
    """Without the rows that cannot make a long page."""
    bitmap, masked, limit, _ = probe.eligible
    wanted = probe.topn + len(masked)
    if bitmap is not None or probe.scoring or not LONG_PAGE <= wanted < limit:
        return probe
    floor = np.partition(rough[:limit], -wanted)[-wanted] - PRODUCT_ERROR
    # Rows of zeros score 0, and are never on a page.
    if floor <= 0:
        return probe
    return probe._replace(eligible=probe.eligible._replace(bitmap=bitmaps.of_mask(rough >= floor)))
