"""Fills the table of each key's nearest neighbours."""

import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from tonari_builder.threads import batches, in_threads
from tonari_builder.training.searching import TrialSearch
from tonari_builder.training.truth import TruePages
from tonari_index.format.files import write_array
from tonari_index.native import kernel
from tonari_index.native.kernel import Page, Rows, Scores
from tonari_index.recall.workloads import Case
from tonari_index.search.planner import TABLE_ROWS, TABLE_SCORES
from tonari_sources.progress import Progress

ROWS_PER_TASK, RESULTS_PER_WRITE = 256, 1 << 21
# A query that excludes nearly all of a key's entries gets the last few, where misses gather.
TAIL = 10
STRICTER = 1.25
TIMED_RUNS, TIMED_ROWS = 64, 32


class TableFiller:
    """Finds the `width` nearest of each key."""

    def __init__(self, trial: TrialSearch, width: int) -> None:
        if (engine := trial.planner.engine) and engine.name == "kernel":
            # `strictness_for` measures these very searches, so the rule's word is enough.
            trial = trial.under(replace(engine.rule, late_per_miss=math.inf))
        self._trial, self._width = trial, width
        self._score_type = np.dtype(np.float64 if trial.metric.is_distance else np.float32)

    def search(self, asked: Rows, strictness: float) -> tuple[Rows, Scores]:
        """Gives those rows' part of the table."""
        rows = np.empty((len(asked), self._width), np.int32)
        scores = np.zeros(rows.shape)
        kernel.native.fill_table(self._trial.struct, asked, strictness, self._width, rows, scores)
        left = np.flatnonzero(rows[:, 0] < 0)
        rows[left], scores[left] = -1, 0
        scans = [self._trial.query(it, exact=True) for it in self._cases(asked[left])]
        for at, page in zip(left, self._trial.pages(scans), strict=True):
            rows[at, : len(page.rows)], scores[at, : len(page.rows)] = page
        return rows, scores.astype(self._score_type)

    def strictness_for(self, target: float, anchors: Rows, oracle: TruePages) -> float:
        """At which the last few results meet the target, with half its misses to spare."""
        truths, strictness = oracle(cases := self._cases(anchors)), 1.0
        # Past the planner's reach, every search is a scan.
        while strictness <= self._trial.planner.reach.strictness:
            found = map(Page, *self.search(anchors, strictness))
            if fmean(map(_tail_recall, cases, found, truths)) >= (1 + target) / 2:
                break
            strictness *= STRICTER
        return strictness

    def seconds_for(self, strictness: float, rows: Rows) -> float:
        """The processor's time that `write` would take, by a few runs of those rows."""
        starts = np.linspace(0, len(rows), TIMED_RUNS, endpoint=False, dtype=np.int64)
        asked = np.concatenate([rows[start : start + TIMED_ROWS] for start in starts])
        before = time.thread_time()
        self.search(asked, strictness)
        return (time.thread_time() - before) * len(rows) / len(asked)

    def write(self, strictness: float, rows: Rows, folder: Path, progress: Progress) -> None:
        """`rows` are all that can be asked for. In the lists' order, each search finds most of
        what it reads still in the cache from the last."""
        count, width = self._trial.scorer.vectors.count, self._width
        size, search = RESULTS_PER_WRITE // width, partial(self.search, strictness=strictness)
        # The spool's last entry is for all the other rows.
        places = np.full(count, len(rows))
        places[rows] = np.arange(len(rows))
        with tempfile.TemporaryFile(dir=folder) as spool:
            for done, some in enumerate(batches(rows, size)):
                progress("Precomputing neighbours", done * size, len(rows))
                for found, scores in in_threads(search, batches(some, ROWS_PER_TASK)):
                    spool.write(np.hstack([found, scores.view(np.int32)]).tobytes())
            spool.write(np.full(width, -1, np.int32).tobytes())
            spool.write(np.zeros(width, self._score_type).tobytes())
            spool.flush()
            spooled = np.memmap(spool, np.int32, "r").reshape(len(rows) + 1, -1)
            scores = spooled[:, width:].view(self._score_type)
            tables = {TABLE_ROWS: spooled[:, :width], TABLE_SCORES: scores}
            for name, table in tables.items():
                write_array(folder / name, count, (table[it] for it in batches(places, size)))

    def write_in_order(
        self, strictness: float, live: Rows, folder: Path, progress: Progress
    ) -> None:
        """Is slower than `write`, but never has more than a part of the table in memory."""
        count, width = self._trial.scorer.vectors.count, self._width
        size, search = RESULTS_PER_WRITE // width, partial(self.search, strictness=strictness)
        firsts = range(0, count, size)

        def found_rows() -> Iterator[Rows]:
            for first, some in zip(
                firsts, np.split(live, live.searchsorted(firsts[1:])), strict=True
            ):
                progress("Precomputing neighbours", first, count)
                rows = np.full((min(size, count - first), width), -1, np.int32)
                scores = np.zeros(rows.shape, self._score_type)
                tasks = batches(some, ROWS_PER_TASK)
                for asked, found in zip(tasks, in_threads(search, tasks), strict=True):
                    rows[asked - first], scores[asked - first] = found
                spool.write(scores.data)
                yield rows

        with tempfile.TemporaryFile(dir=folder) as spool:
            write_array(folder / TABLE_ROWS, count, found_rows())
            spool.seek(0)
            parts = (spool.read(size * width * self._score_type.itemsize) for _ in firsts)
            scores = (np.frombuffer(it, self._score_type).reshape(-1, width) for it in parts)
            write_array(folder / TABLE_SCORES, count, scores)

    def _cases(self, rows: Rows) -> list[Case]:
        metric = self._trial.metric.name
        return [Case(it, topn=self._width, metric=metric) for it in rows.reshape(-1, 1)]


def _tail_recall(case: Case, page: Page, truth: Page) -> float:
    tail = page.scores[(page.rows >= 0) & ~np.isin(page.rows, truth.rows[:-TAIL])][:TAIL]
    return case.answered(truth.scores[-TAIL:].tolist()).recall(tail.tolist())
