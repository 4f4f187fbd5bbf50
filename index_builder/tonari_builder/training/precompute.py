"""Fills the table of each key's nearest neighbours."""

from pathlib import Path
from statistics import fmean

import numpy as np

from tonari_builder.progress import Progress
from tonari_builder.threads import in_threads
from tonari_builder.training import calibrate
from tonari_index.native.kernel import Page, Rows
from tonari_index.recall.workloads import TIE, Case
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.planner import Planner
from tonari_index.search.table import TABLE_ROWS, TABLE_SCORES
from tonari_index.search.vectors import Probe

ROWS_PER_TASK, ROWS_PER_WRITE = 64, 8_192
# A query that excludes nearly all of a key's entries gets the last few, where misses gather.
TAIL = 10
STRICTER = 1.5


def strictness_for(planner: Planner, width: int, target: float, anchors: Rows) -> float:
    """At which the last few of `width` results meet the target, with half its misses to spare."""
    rows, strictness = anchors.reshape(-1, 1), STRICTER
    truths = calibrate.true_pages(planner.vectors, [Case(own, topn=width) for own in rows])
    # Past the planner's reach, every search is a scan.
    while strictness <= planner.reach.strictness:
        found = planner.run_each([_probe(planner, own, width, strictness) for own in rows])
        if fmean(map(_tail_recall, (page for page, _ in found), truths)) >= (1 + target) / 2:
            break
        strictness *= STRICTER
    return strictness


def _tail_recall(page: Page, truth: Page) -> float:
    tail = page.scores[~np.isin(page.rows, truth.rows[:-TAIL])][:TAIL]
    return float(np.mean(tail >= truth.scores[-1] - TIE))


def write_table(
    planner: Planner, width: int, strictness: float, folder: Path, progress: Progress
) -> None:
    count = planner.vectors.count

    def search(start: int) -> list[tuple[Page, str]]:
        rows = np.arange(start, min(start + ROWS_PER_TASK, count), dtype=np.int32).reshape(-1, 1)
        return list(planner.run_each([_probe(planner, own, width, strictness) for own in rows]))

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
                for (rows, scores), _ in found:
                    spare = width - len(rows)
                    rows_file.write(rows.tobytes() + np.full(spare, -1, np.int32).tobytes())
                    scores_file.write(scores.tobytes() + bytes(4 * spare))


def _probe(planner: Planner, own: Rows, width: int, strictness: float) -> Probe:
    vectors = planner.vectors
    eligible = eligible_rows(vectors.count, vectors.count, own, [])
    topn = width if vectors.norms[own[0]] else 0
    return Probe(vectors.unit[own[0]], eligible, topn, strictness=strictness)
