"""True pages for many cases, from one product of each distinct query with the rows."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from tonari._core.values import Floats
from tonari_builder.paging import Paging
from tonari_builder.threads import batches, in_threads
from tonari_builder.training.centring import listed_rows
from tonari_builder.training.searching import TrialSearch, page_of
from tonari_index.machine import give_back_memory
from tonari_index.native import kernel
from tonari_index.native.kernel import Page, Rows, Struct
from tonari_index.native.panels import scales_of, words_of
from tonari_index.recall.workloads import Case

T = TypeVar("T")

# The cosines of at most so many queries are kept at a time, and in at most so many bytes.
MAX_QUERIES, MAX_BYTES = 96, 256 << 20
VALUES_PER_TASK, CASES_PER_TASK = 1 << 21, 16
# A product in 8 bits is twice as fast. But where its error may pass this many s.d. of the
# cosines, too many rows are left in doubt.
MAX_ERROR, SAMPLED_ROWS = 0.5, 256
# A region is sought among the rows above a line that a sample of one row in so many sets.
SAMPLE_STEP, SAMPLE_MARGIN = 16, 1.25


class TruePages:
    """An oracle for a `Drawer`. The kernel's exact scan makes each page, and the product only
    spares it the rows that cannot be on the page."""

    def __init__(self, trial: TrialSearch, paging: Paging | None = None) -> None:
        self._scan, self._vectors, self._paging = trial.exact(), trial.scorer.vectors, paging
        self._mapped = listed_rows(paging.mapped) if paging else self._vectors
        at_once = paging.products if paging else MAX_BYTES // (4 * self._vectors.count) + 1
        self._at_once, self._scales = min(at_once, MAX_QUERIES), None
        # The other builds of the kernel have no instruction that beats BLAS.
        if (in_bytes := self._mapped.bytes) is not None and kernel.SIMD_LEVEL:
            parts = self._pass(lambda first, end: scales_of(in_bytes[first:end]))
            self._scales = np.concatenate(parts)
        self._room: Floats | None = None
        self._roughs: dict[Hashable, Struct] = {}

    def __call__(self, cases: Sequence[Case]) -> list[Page]:
        if all(_query_of(it) in self._roughs for it in cases):
            return _for_each(self._page, cases)
        runs = (cases[it.start : it.stop] for it in self.prepared(cases))
        return [page for run in runs for page in _for_each(self._page, run)]

    def prepared(self, queries: Sequence[Case]) -> Iterator[range]:
        if self._paging:
            self._paging.searched.release()
            give_back_memory()
        runs = math.ceil(len(queries) / self._at_once)
        for at in range(runs):
            run = range(at * len(queries) // runs, (at + 1) * len(queries) // runs)
            self._multiply(queries[run.start : run.stop])
            yield run
        self._roughs = {}
        if self._paging:
            self._room = None
            give_back_memory()

    def regions(self, cases: Sequence[Case]) -> list[Rows]:
        return _for_each(self._region, cases)

    def _page(self, case: Case, rough: Struct | None = None) -> Page:
        query, resolved = self._scan.query(case, exact=True)
        rough = rough or self._roughs[_query_of(case)]
        return page_of(self._scan.find(query, resolved._replace(rough=rough)))

    def _region(self, case: Case) -> Rows:
        scores = np.zeros(count := self._vectors.count, np.float32)
        cosines = self._roughs[_query_of(case)].fields["cosines"]
        self._page(
            case._replace(allow=None), Struct("Rough", cosines=cosines, end=count, scores=scores)
        )
        scores[case.positive] = scores[case.negative] = -np.inf
        sample = scores[::SAMPLE_STEP]
        below = max(len(sample) - 1 - int(case.depth * SAMPLE_MARGIN / SAMPLE_STEP), 0)
        rows = np.flatnonzero(scores >= np.partition(sample, below)[below])
        rows = rows if len(rows) >= case.depth else np.arange(count)
        nearest = rows[np.argpartition(scores[rows], -case.depth)[-case.depth :]].astype(np.int32)
        return self._paging.spooled(nearest) if self._paging else nearest

    def _multiply(self, queries: Sequence[Case]) -> None:
        if self._room is None:
            self._room = np.empty((self._at_once, self._vectors.count), np.float32)
        vectors, cosines = self._mapped, self._room[: len(queries)]
        directions = np.stack([self._scan.direction(it.checked()) for it in queries])
        words, steps, errors = words_of(directions)
        scales = self._scales if self._bytes_tell(directions, errors) else None

        def multiply(first: int, end: int) -> None:
            if scales is None:
                vectors.cosines(directions, first, end, cosines[:, first:end])
            else:
                room = np.empty((kernel.PANEL_ROWS, words.shape[1]), np.int16)
                kernel.native.multiply_bytes(
                    vectors.struct, words, steps, first, end, room, cosines
                )

        self._pass(multiply)
        self._roughs = {
            _query_of(query): Struct(
                "Rough", cosines=own, end=vectors.count, error=error, scales=scales
            )
            for query, own, error in zip(queries, cosines, errors.tolist(), strict=True)
        }

    def _pass(self, work: Callable[[int, int], T]) -> list[T]:
        """Works on each run of the mapped rows."""
        count, dimensions = self._vectors.count, self._vectors.dimensions
        size = (VALUES_PER_TASK // dimensions // kernel.PANEL_ROWS + 1) * kernel.PANEL_ROWS

        def on_run(first: int) -> T:
            done = work(first, min(first + size, count))
            if self._paging:
                self._paging.mapped.release()
            return done

        return in_threads(on_run, range(0, count, size))

    def _bytes_tell(self, directions: Floats, errors: Floats) -> bool:
        if self._scales is None:
            return False
        rows = np.linspace(0, self._vectors.count - 1, SAMPLED_ROWS, dtype=np.int32)
        spreads = (directions @ self._vectors.unit[rows].T).std(axis=1)
        return bool(errors.mean() * self._scales[rows].mean() <= MAX_ERROR * spreads.mean())


def _query_of(case: Case) -> Hashable:
    vector = b"" if case.vector is None else case.vector.tobytes()
    return case.positive.tobytes(), case.negative.tobytes(), vector


def _for_each(work: Callable[[Case], T], cases: Sequence[Case]) -> list[T]:
    done = in_threads(lambda some: list(map(work, some)), batches(cases, CASES_PER_TASK))
    return [it for some in done for it in some]
