"""Fills the table of each key's nearest neighbours."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from tonari.errors import InvalidQueryError
from tonari_builder.progress import Progress
from tonari_builder.threads import in_threads
from tonari_builder.training import drawing
from tonari_index.native.kernel import Page, Probe, Rows
from tonari_index.recall.workloads import Case
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.inputs import LONGEST, SHORTEST
from tonari_index.search.planner import Planner
from tonari_index.search.scoring import Scorer
from tonari_index.search.table import TABLE_ROWS, TABLE_SCORES

ROWS_PER_TASK, ROWS_PER_WRITE = 64, 8_192
# A query that excludes nearly all of a key's entries gets the last few, where misses gather.
TAIL = 10
STRICTER = 1.5


@dataclass(frozen=True)
class TableOrder:
    """How each key's nearest are found, and how many."""

    planner: Planner
    scorer: Scorer
    metric: str
    width: int

    def case(self, own: Rows) -> Case:
        return Case(own, topn=self.width, metric=self.metric)

    def search(self, rows: Rows, strictness: float) -> list[Page]:
        probes = [self._probe(own)._replace(strictness=strictness) for own in rows.reshape(-1, 1)]
        return [page for page, _ in self.planner.run_each(probes)]

    def _probe(self, own: Rows) -> Probe:
        """Of the very vector that a query for this key searches with."""
        vectors, dot = self.scorer.vectors, self.metric == "dot"
        unit, norm = vectors.unit[own[0]], vectors.norms.item(own[0])
        eligible = eligible_rows(vectors.count, vectors.count, own, [])
        # A query for any other key is refused.
        if SHORTEST < norm < LONGEST if dot else norm:
            with suppress(InvalidQueryError):
                vector, scoring = self.scorer.aim(unit, dot, norm=norm)
                return Probe(vector, eligible, self.width, scoring=scoring)
        return Probe(unit, eligible, 0)


def strictness_for(order: TableOrder, target: float, anchors: Rows) -> float:
    """At which the last few results meet the target, with half its misses to spare."""
    cases, strictness = list(map(order.case, anchors.reshape(-1, 1))), STRICTER
    truths = drawing.true_pages(order.scorer, cases)
    # Past the planner's reach, every search is a scan.
    while strictness <= order.planner.reach.strictness:
        found = order.search(anchors, strictness)
        if fmean(map(_tail_recall, cases, found, truths)) >= (1 + target) / 2:
            break
        strictness *= STRICTER
    return strictness


def _tail_recall(case: Case, page: Page, truth: Page) -> float:
    tail = page.scores[~np.isin(page.rows, truth.rows[:-TAIL])][:TAIL]
    return case.answered(truth.scores[-TAIL:].tolist()).recall(tail.tolist())


def write_table(order: TableOrder, strictness: float, folder: Path, progress: Progress) -> None:
    count, width = order.scorer.vectors.count, order.width

    def search(start: int) -> list[Page]:
        rows = np.arange(start, min(start + ROWS_PER_TASK, count), dtype=np.int32)
        return order.search(rows, strictness)

    # Written, not mapped: a full disk must be an error, not a signal.
    with (
        (folder / TABLE_ROWS).open("wb") as rows_file,
        (folder / TABLE_SCORES).open("wb") as scores_file,
    ):
        for file, kind in ((rows_file, "<i4"), (scores_file, "<f4")):
            header = {"descr": kind, "fortran_order": False, "shape": (count, width)}
            np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, count, ROWS_PER_WRITE):
            progress("Precomputing neighbours", start, count)
            starts = range(start, min(start + ROWS_PER_WRITE, count), ROWS_PER_TASK)
            for found in in_threads(search, starts):
                for rows, scores in found:
                    spare = width - len(rows)
                    rows_file.write(rows.tobytes() + np.full(spare, -1, np.int32).tobytes())
                    scores_file.write(scores.astype(np.float32).tobytes() + bytes(4 * spare))
