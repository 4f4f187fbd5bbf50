"""Puts changed rows into lists that are already trained, and measures that recall still holds."""

import math
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev

import numpy as np

from tonari_builder.training import calibrate, drawing, train, tuning
from tonari_builder.training.drawing import Samples, Workloads
from tonari_builder.training.rounding import write_bytes
from tonari_builder.training.searching import pages_of
from tonari_builder.training.tuning import Goal, Tuned
from tonari_index.format.attributes import Attributes
from tonari_index.format.files import Files
from tonari_index.format.manifest import ROTATION, Manifest
from tonari_index.format.reach import DOT_SEARCH, REACH
from tonari_index.native.kernel import Rows
from tonari_index.recall import workloads
from tonari_index.search.engines.faiss_lists import FaissLists
from tonari_index.search.planner import Planner
from tonari_index.search.segment import open_segment
from tonari_index.search.terms import Scorer
from tonari_index.search.vectors import read_vectors
from tonari_sources.progress import Progress

# A spot check asks this many of each workload, and this share of them is about the new rows.
SPOT_QUERIES, SPOT_NEW = 64, 0.25
# Past this many standard errors below the target, it gives way to the full measurement.
SUSPECT = 2.0


@dataclass(frozen=True)
class Kept:
    """The search that was made earlier."""

    folder: Path
    manifest: Manifest
    """Of a plain index, or of one shard."""
    rows: Rows
    """For each row now, the earlier row that had the same vector, or -1."""


def refill(
    folder: Path, kept: Kept, goal: Goal, samples: Samples, in_full: bool, progress: Progress
) -> tuple[Tuned, bool] | None:
    """Also returns whether recall was measured in full. `None` if it fell short."""
    write_bytes(read_vectors(Files(folder)), folder)
    vectors, rng, old = read_vectors(Files(folder)), np.random.default_rng(), Files(kept.folder)
    live = np.flatnonzero(vectors.norms).astype(np.int32)
    lists = FaissLists(old)
    owners = lists.list_of_each_row(kept.manifest.count)[kept.rows]
    owners[kept.rows < 0] = -1
    listed = train.ListedRows(vectors, old.array(ROTATION) if old.has(ROTATION) else None)
    index, ordered = train.emptied(lists), train.in_order(vectors, live, goal.metric)
    train.fill(index, listed, ordered, lambda done: progress("Indexing", done, len(live)), owners)
    train.write(index, listed, listed.take(rng.choice(live, train.CODEBOOK_ROWS)), folder)
    for name in filter(old.has, (REACH, DOT_SEARCH)):
        shutil.copyfile(kept.folder / name, folder / name)

    progress("Measuring recall", 0, None)
    plain = replace(kept.manifest, precomputed=0)
    segment = open_segment(plain, Files(folder), vectors, Attributes({}, {}, 0).numbers, "kernel")
    scorer, planners = segment.scorer, {it.name: own for it, own in segment.planners.items()}
    metrics, new = workloads.metrics_of(goal.metric), live[kept.rows[live] < 0]
    is_sound = partial(_passes_spot_check, scorer, live, new, samples, goal.recall, rng)
    recall, fresh = dict(kept.manifest.recall), Workloads()
    if in_full := in_full or not all(is_sound(planners[it], it) for it in metrics):
        for metric in reversed(metrics):
            fresh = drawing.draw(scorer, live, rng, metric, samples)
            found = calibrate.measure(planners[metric], scorer, fresh)
            if (
                min(found.values()) < goal.recall - workloads.SLACK / 2
                and not goal.allow_low_recall
            ):
                return None
            recall |= {workloads.named_for(it, metric, goal.metric): found[it] for it in found}
    tuned = Tuned(kept.manifest.stop_rule, recall)
    if goal.table_width:
        fresh = fresh or drawing.draw(scorer, live, rng, goal.metric, samples)
        search = planners[goal.metric], scorer, fresh
        tuned = tuning.add_table(tuned, *search, goal, folder, math.inf, rng, progress)
    return tuned, in_full


def _passes_spot_check(
    scorer: Scorer,
    live: Rows,
    new: Rows,
    samples: Samples,
    target: float,
    rng: np.random.Generator,
    planner: Planner,
    metric: str,
) -> bool:
    pool = rng.choice(live, workloads.DRAWN_FROM)
    if len(new):
        pool[: int(SPOT_QUERIES * SPOT_NEW)] = rng.choice(new, int(SPOT_QUERIES * SPOT_NEW))
    few = {name: it[: 2 * SPOT_QUERIES] for name, it in samples.items()}
    drawn = drawing.around(scorer, pool, rng, metric, few, SPOT_QUERIES, far=False)
    for cases in drawn.values():
        pages = pages_of(planner, scorer, cases)
        found = [it.recall(page.scores.tolist()) for it, page in zip(cases, pages, strict=True)]
        if fmean(found) < target - SUSPECT * pstdev(found) / math.sqrt(len(found)):
            return False
    return True
