"""Fills the table of each key's nearest neighbours."""

import math
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from tonari._core.values import Floats
from tonari_builder.threads import in_threads
from tonari_builder.training import drawing
from tonari_builder.training.searching import CaseSearcher
from tonari_index.format.files import write_array
from tonari_index.native import kernel
from tonari_index.native.kernel import Page, Rows
from tonari_index.recall.workloads import Case
from tonari_index.search.planner import TABLE_ROWS, TABLE_SCORES, Planner
from tonari_index.search.terms import Scorer
from tonari_sources.progress import Progress

ROWS_PER_TASK, RESULTS_PER_WRITE = 256, 1 << 21
# A query that excludes nearly all of a key's entries gets the last few, where misses gather.
TAIL = 10
STRICTER = 1.5
TIMED_RUNS, TIMED_ROWS = 64, 32


@dataclass(frozen=True)
class TableOrder:
    """How each key's nearest are found, and how many."""

    planner: Planner
    scorer: Scorer
    metric: str
    width: int

    def case(self, own: Rows) -> Case:
        return Case(own, topn=self.width, metric=self.metric)

    def search(self, asked: Rows, strictness: float) -> tuple[Rows, Floats]:
        """Gives those rows' part of the table."""
        planner = self.planner
        if (engine := planner.engine) and engine.name == "kernel":
            # `strictness_for` measures these very searches, so the rule's word is enough.
            trusted = replace(engine.rule, late_per_miss=math.inf)
            planner = replace(planner, engine=engine.under(trusted))
        searcher = CaseSearcher(planner, self.scorer, self.metric)
        rows = np.empty((len(asked), self.width), np.int32)
        scores = np.empty(rows.shape, np.float32)
        kernel.native.fill_table(searcher.struct, asked, strictness, self.width, rows, scores)
        left = np.flatnonzero(rows[:, 0] < 0)
        rows[left], scores[left] = -1, 0
        scans = [searcher.query(self.case(asked[at : at + 1]), exact=True) for at in left]
        for at, page in zip(left, searcher.pages(scans), strict=True):
            rows[at, : len(page.rows)], scores[at, : len(page.rows)] = page
        return rows, scores


def strictness_for(order: TableOrder, target: float, anchors: Rows) -> float:
    """At which the last few results meet the target, with half its misses to spare."""
    cases, strictness = list(map(order.case, anchors.reshape(-1, 1))), STRICTER
    truths = drawing.true_pages(order.scorer, cases)
    # Past the planner's reach, every search is a scan.
    while strictness <= order.planner.reach.strictness:
        found = map(Page, *order.search(anchors, strictness))
        if fmean(map(_tail_recall, cases, found, truths)) >= (1 + target) / 2:
            break
        strictness *= STRICTER
    return strictness


def _tail_recall(case: Case, page: Page, truth: Page) -> float:
    tail = page.scores[(page.rows >= 0) & ~np.isin(page.rows, truth.rows[:-TAIL])][:TAIL]
    return case.answered(truth.scores[-TAIL:].tolist()).recall(tail.tolist())


def seconds_for(order: TableOrder, strictness: float, rows: Rows) -> float:
    """The processor's time that `write_table` would take, by a few runs of those rows."""
    starts = np.linspace(0, len(rows), TIMED_RUNS, endpoint=False, dtype=np.int64)
    asked = np.concatenate([rows[start : start + TIMED_ROWS] for start in starts])
    before = time.thread_time()
    order.search(asked, strictness)
    return (time.thread_time() - before) * len(rows) / len(asked)


def write_table(
    order: TableOrder, strictness: float, rows: Rows, folder: Path, progress: Progress
) -> None:
    """`rows` are all that can be asked for. In the lists' order, each search finds most of what it
    reads still in the cache from the last."""
    count, width = order.scorer.vectors.count, order.width
    size, search = RESULTS_PER_WRITE // width, partial(order.search, strictness=strictness)
    # The spool's last entry is for all the other rows.
    places = np.full(count, len(rows))
    places[rows] = np.arange(len(rows))
    with tempfile.TemporaryFile(dir=folder) as spool:
        for start in range(0, len(rows), size):
            progress("Precomputing neighbours", start, len(rows))
            some = rows[start : start + size]
            for found, scores in in_threads(search, np.split(some, _cuts(len(some)))):
                spool.write(np.stack([found, scores.view(np.int32)], axis=1).tobytes())
        spool.write(np.repeat(np.array([-1, 0], np.int32), width).tobytes())
        spool.flush()
        spooled = np.memmap(spool, np.int32, "r", shape=(len(rows) + 1, 2, width))
        steps = np.split(places, range(size, count, size))
        write_array(folder / TABLE_ROWS, count, (spooled[it, 0] for it in steps))
        write_array(folder / TABLE_SCORES, count, (spooled[it, 1].view(np.float32) for it in steps))


def _cuts(count: int) -> range:
    return range(ROWS_PER_TASK, count, ROWS_PER_TASK)
