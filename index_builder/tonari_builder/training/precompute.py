"""Fills the table of each key's nearest neighbours."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from tonari_builder.progress import Progress
from tonari_builder.threads import in_threads
from tonari_builder.training import calibrate
from tonari_index.native.kernel import Page, Rows
from tonari_index.recall.workloads import QUERIES, TIE, Case
from tonari_index.search.eligible import eligible_rows
from tonari_index.search.engines.faiss_engine import FaissEngine
from tonari_index.search.engines.kernel_engine import KernelEngine
from tonari_index.search.planner import Planner
from tonari_index.search.table import TABLE_ROWS, TABLE_SCORES
from tonari_index.search.vectors import Probe, Vectors

ROWS_PER_TASK, ROWS_PER_WRITE = 64, 8_192
# A query that excludes nearly all of a key's entries gets the last few, where misses gather.
TAIL = 10
FEWER_MISSES, WIDER_MARGIN, ATTEMPTS = 0.6, 0.25, 6


def careful_planner(
    vectors: Vectors, engine: KernelEngine | FaissEngine, width: int, target: float, anchors: Rows
) -> Planner:
    """One whose last few of `width` results meet the target, with half its misses to spare."""
    cases = [Case(anchor, topn=width) for anchor in anchors[:QUERIES].reshape(-1, 1)]
    truths = calibrate.true_pages(vectors, cases)
    for _ in range(ATTEMPTS):
        careful = Planner(vectors, engine := _stricter(engine))
        pages = [page for page, _ in careful.run_all([case.probe(vectors) for case in cases])]
        if fmean(map(_tail_recall, pages, truths)) >= (1 + target) / 2:
            return careful
    return Planner(vectors)


def _stricter(engine: KernelEngine | FaissEngine) -> KernelEngine | FaissEngine:
    if isinstance(engine, FaissEngine):
        target = 1 - (1 - engine.target) * FEWER_MISSES
        return FaissEngine(engine.lists, engine.vectors, target, engine.margin + WIDER_MARGIN)
    tolerance = engine.rule.tolerance + math.log(FEWER_MISSES)
    rule = replace(engine.rule, tolerance=tolerance, margin=engine.rule.margin + WIDER_MARGIN)
    return KernelEngine(engine.lists, rule)


def _tail_recall(page: Page, truth: Page) -> float:
    tail = page.scores[~np.isin(page.rows, truth.rows[:-TAIL])][:TAIL]
    return float(np.mean(tail >= truth.scores[-1] - TIE))


def write_table(planner: Planner, width: int, folder: Path, progress: Progress) -> None:
    count = planner.vectors.count

    def search(start: int) -> list[tuple[Page, str]]:
        rows = np.arange(start, min(start + ROWS_PER_TASK, count), dtype=np.int32).reshape(-1, 1)
        return planner.run_all([_probe(planner, own, width) for own in rows])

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


def _probe(planner: Planner, own: Rows, width: int) -> Probe:
    vectors = planner.vectors
    eligible = eligible_rows(vectors.count, vectors.count, own, [])
    return Probe(vectors.unit[own[0]], eligible, width if vectors.norms[own[0]] else 0)
