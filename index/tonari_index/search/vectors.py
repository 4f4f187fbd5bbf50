"""The unit vectors of a version, and the exact searches over them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tonari._core.callers import stop_if_gone
from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.native import kernel
from tonari_index.native.kernel import Page, Probe, Rows, Scores
from tonari_index.native.panels import longest_rows
from tonari_index.search.eligible import are_eligible

VECTORS, NORMS = "vectors.npy", "norms.npy"
BYTES = "vectors.bytes.npy"
"""If any: the rows in 8 bits, by which a scan rules most of them out."""

# A matrix product reads the vectors once for many queries, but its scores need room.
PRODUCT_BYTES = 96 << 20
# Below this many queries, or this share of the rows, scanning for each is faster.
MIN_IN_PRODUCT = 4
MIN_SHARE_IN_PRODUCT = 0.1
MAX_IN_PRODUCT = 256
# A scan for a long page scores and drops many rows before it learns how high the page ends.
LONG_PAGE = 1_000
# A sample tells that sooner. With this many of it on the page, the margin is four s.d.
SAMPLED_ON_PAGE, SAMPLE_MARGIN = 256, 1.25

_EMPTY = Page(np.empty(0, np.int32), np.empty(0))


class Matrix:
    """Multiplies by the kernel's routine, since BLAS would start threads of its own."""

    def __init__(self, rows: Floats) -> None:
        count, width = rows.shape
        self._all = np.arange(count, dtype=np.int32)
        self._struct = kernel.Struct(
            "Vectors", unit=rows, norms=np.ones(count), bytes=None, rows=count, dim=width
        )

    def times(self, vector: Floats) -> Floats:
        return kernel.score_rows(self._struct, vector, self._all)


class VectorSource(Protocol):
    """Gives rows as unit vectors, with their lengths in the source."""

    count: int
    dimensions: int

    def one(self, row: int) -> tuple[Floats, float]: ...

    def take(self, rows: Rows) -> tuple[Floats, NDArray[np.float64]]: ...

    def lengths(self, rows: Rows) -> NDArray[np.float64]: ...

    def score(self, vector: Floats, rows: Rows) -> Floats: ...


class Vectors:
    """A `VectorSource` in one matrix."""

    def __init__(
        self, unit: Floats, norms: NDArray[np.float64], in_bytes: NDArray[np.int8] | None = None
    ) -> None:
        self.unit, self.norms, self.bytes = unit, norms, in_bytes
        self.count, self.dimensions = map(int, unit.shape)
        self.struct = kernel.Struct(
            "Vectors",
            unit=self.unit,
            norms=self.norms,
            bytes=self.bytes,
            rows=self.count,
            dim=self.dimensions,
        )
        # Not a cached property, whose lock a fork could leave held.
        self.longest = functools.cache(functools.partial(longest_rows, self.unit, self.norms))

    def one(self, row: int) -> tuple[Floats, float]:
        return self.unit[row], self.norms.item(row)

    def take(self, rows: Rows) -> tuple[Floats, NDArray[np.float64]]:
        return self.unit.take(rows, axis=0), self.norms.take(rows)

    def lengths(self, rows: Rows) -> NDArray[np.float64]:
        return self.norms.take(rows)

    def score(self, vector: Floats, rows: Rows) -> Floats:
        return kernel.score_rows(self.struct, vector, rows)

    def weigh(self, probe: Probe, rows: Rows) -> tuple[Floats, Scores]:
        """The rows' true similarities and scores."""
        cosines = self.score(probe.vector, rows)
        if probe.scoring is None:
            return cosines, cosines
        return kernel.weigh_rows(probe.scoring, rows, cosines)

    def scan(self, probe: Probe) -> Page:
        stop_if_gone()
        return kernel.scan_exactly(self.struct, probe)

    def scan_all(self, probes: Sequence[Probe]) -> list[Page]:
        """The same pages as `scan` gives, sooner."""
        if not self.count:
            return [_EMPTY] * len(probes)
        least = self.count * MIN_SHARE_IN_PRODUCT
        wide = [at for at, probe in enumerate(probes) if _reads(probe) >= least]
        long = [at for at in wide if probes[at].topn >= LONG_PAGE]
        short = [at for at in wide if probes[at].topn < LONG_PAGE]
        whole = max(PRODUCT_BYTES // (4 * self.count), 2 * MIN_IN_PRODUCT)
        pages: dict[int, Page] = {}
        for group in _groups(long, whole):
            rough = [probes[at].vector for at in group] @ self.unit.T
            pages |= {
                at: self._long_page(probes[at], it) for at, it in zip(group, rough, strict=True)
            }
        for group in _groups(short, MAX_IN_PRODUCT):
            pages.update(zip(group, self._short_pages([probes[at] for at in group]), strict=True))
        return [pages.get(at) or self.scan(probe) for at, probe in enumerate(probes)]

    def _short_pages(self, probes: Sequence[Probe]) -> list[Page]:
        """A part of the rows at a time, so that there is room for many queries' products."""
        numbers: dict[bytes, int] = {}
        owners = [numbers.setdefault(it.vector.tobytes(), len(numbers)) for it in probes]
        queries = np.frombuffer(b"".join(numbers), np.float32).reshape(len(numbers), -1)
        size = min(PRODUCT_BYTES // (4 * len(queries)) // 64 * 64, self.count)
        room, pages = np.empty((len(queries), size), np.float32), [_EMPTY] * len(probes)
        for first in range(0, self.count, size):
            part = self.unit[first : first + size]
            rough = np.matmul(queries, part.T, out=room[:, : len(part)])
            for at, (probe, owner) in enumerate(zip(probes, owners, strict=True)):
                stop_if_gone()
                pages[at] = kernel.scan_further(self.struct, probe, rough[owner], first, pages[at])
        return pages

    def _long_page(self, probe: Probe, rough: Floats) -> Page:
        stop_if_gone()
        if probe.eligible.bitmap is None:
            rows = kernel.list_reaching(probe, rough, line := _likely_line(probe, rough))
            rows = rows[are_eligible(probe.eligible, rows) & (self.norms[rows] > 0)]
            page = best_rows(rows, self.weigh(probe, rows)[1], probe.topn)
            if len(page.rows) == probe.topn and page.scores[-1] >= line > -np.inf:
                return Page(page.rows, page.scores.astype(np.float64))
        return kernel.scan_further(self.struct, probe, rough, 0, _EMPTY)


def read_vectors(files: Files, prefix: str = "") -> Vectors:
    in_bytes = files.array(prefix + BYTES) if files.has(prefix + BYTES) else None
    return Vectors(files.array(prefix + VECTORS), files.array(prefix + NORMS), in_bytes)


def best_rows(rows: Rows, scores: Scores, topn: int) -> Page:
    """The page that these rows make, with ties in source order."""
    if 0 < topn < len(rows):
        high = scores >= np.partition(scores, -topn)[-topn]
        rows, scores = rows[high], scores[high]
    order = np.argsort(-scores)
    # That sort is many times as fast as a stable one, and only the ties need to be put right.
    ties = scores[order[1:]] == scores[order[:-1]]
    if ties.any():
        ranks = np.concatenate([[0], np.cumsum(~ties)])
        order = order[np.argsort(ranks << 32 | rows[order])]
    order = order[:topn]
    return Page(rows[order], scores[order])


def _groups(places: list[int], size: int) -> Iterator[list[int]]:
    for start in range(0, len(places) - MIN_IN_PRODUCT + 1, size):
        yield places[start : start + size]


def _reads(probe: Probe) -> int:
    """How many vectors its scan may read."""
    return 0 if probe.scoring and not probe.scoring.up else probe.eligible.about


def _likely_line(probe: Probe, rough: Floats) -> float:
    """A score that a long page very likely ends above, by an even sample of the rows."""
    wanted = probe.topn + len(probe.eligible.masked)
    step = wanted // SAMPLED_ON_PAGE + 1
    rows = np.arange(0, probe.eligible.limit, step, dtype=np.int32)
    place = min(int(wanted / step * SAMPLE_MARGIN), len(rows))
    return float(
        np.partition(kernel.weigh_rows(probe.scoring, rows, rough[rows])[1], -place)[-place]
    )
