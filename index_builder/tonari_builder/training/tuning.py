"""Makes the search over staged vectors: approximate where that is faster and meets the target."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from tonari._core.checked_query import METRICS
from tonari.errors import quote
from tonari_builder.training import boosting, calibrate, drawing, precompute, train
from tonari_builder.training.calibrate import Calibration
from tonari_builder.training.drawing import Samples, Workloads
from tonari_builder.training.rounding import write_bytes
from tonari_builder.training.searching import CaseSearcher
from tonari_index.format.files import Files
from tonari_index.format.manifest import ROTATION, StopRule
from tonari_index.format.reach import NO_REACH, write_dot_search
from tonari_index.native.kernel import Rows
from tonari_index.recall.workloads import FAR, QUERIES, metrics_of, named_for
from tonari_index.search.engines.engine import open_engine
from tonari_index.search.engines.faiss_lists import CODE_FIT, FAISS_INDEX, SPREADS
from tonari_index.search.engines.packed_lists import PACKED
from tonari_index.search.metrics import COSINE
from tonari_index.search.planner import TABLE_ROWS, TABLE_SCORES, Planner, open_table
from tonari_index.search.terms import Scorer
from tonari_index.search.vectors import Vectors, read_vectors
from tonari_sources.errors import BuildError
from tonari_sources.progress import Progress

# Below either, a scan takes about as long as the Python around it, so there is nothing to measure.
MIN_ROWS, MIN_VALUES = 2_000, 400_000
# An exact answer is worth a little time.
MIN_SPEED_UP = 1.25
# Unasked, a table is this wide: a page of 10, and room for a few exclusions.
OWN_TABLE_WIDTH = 16
# With fewer values a search is too short for a table to be missed.
MIN_VALUES_FOR_TABLE = 4_000_000
# And it may take this many times the processor's time of the rest of the search's making.
MAX_TABLE_COST = 2.0
# Nor is it missed where the longest rows settle more of the keys' pages than this.
MAX_SETTLED_FOR_TABLE = 0.9
SEED = 0
LOWEST_RECALL = 0.5
MAX_PRECOMPUTED = 2_000
UNFITTED = (
    "The kernel could not read this FAISS's lists, so recall was measured through FAISS's own API. "
    "Where the kernel can read them it scans every list, until the index is built again there."
)


@dataclass(frozen=True)
class Goal:
    """The search that was asked for."""

    recall: float
    metric: str
    table_width: int
    """At 0, the builder decides."""
    allow_low_recall: bool
    may_add_table: bool = True
    """A shard is asked with vectors, which no table answers. A live index would have to fill its
    table again at each compaction."""


def check_goal(recall: Any, metric: Any, precompute: Any) -> None:
    if metric is not None and not (isinstance(metric, str) and metric in METRICS):
        raise BuildError(f'--metric must be "cosine" or "dot", not {quote(metric)}.')
    if (
        not isinstance(recall, Real)
        or isinstance(recall, bool)
        or not LOWEST_RECALL <= float(recall) <= 1
    ):
        raise BuildError(f"--recall must be from {LOWEST_RECALL} to 1, not {quote(recall)}.")
    if not isinstance(precompute, Integral) or not 0 <= int(precompute) <= MAX_PRECOMPUTED:
        raise BuildError(
            f"--precompute must be from 0 to {MAX_PRECOMPUTED:,}, not {quote(precompute)}."
        )


@dataclass(frozen=True)
class Tuned:
    """What the manifest says of the search that was made. With no rule, it is flat."""

    rule: StopRule | None = None
    recall: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    precomputed: int = 0


def tune(folder: Path, goal: Goal, samples: Samples, progress: Progress) -> Tuned:
    began = time.process_time()
    write_bytes(read_vectors(Files(folder)), folder)
    vectors, rng = read_vectors(Files(folder)), np.random.default_rng(SEED)
    live = np.flatnonzero(vectors.norms).astype(np.int32)
    numbers = partial(boosting.drawn_attribute, vectors)
    planner, scorer, fresh = Planner(vectors), Scorer(vectors, numbers), Workloads()
    if reason := _train(vectors, live, goal, folder, rng, progress):
        tuned = Tuned(notes=(_scans(reason),))
    else:
        never = calibrate.never_stopping(goal.recall)
        untuned = open_engine("kernel", Files(folder), vectors, never, goal.recall)
        scorer, results = Scorer(vectors, numbers, untuned.listing), {}
        metrics = metrics_of(goal.metric)
        # The index's own comes last, and its workloads stay for the table.
        for done, metric in enumerate(reversed(metrics)):
            progress("Calibrating", 3 * done, 3 * len(metrics))
            fitting = drawing.draw(scorer, live, rng, metric, samples, fresh=False)
            progress("Calibrating", 3 * done + 1, 3 * len(metrics))
            fresh = drawing.draw(scorer, live, rng, metric, samples)
            progress("Calibrating", 3 * done + 2, 3 * len(metrics))
            result = calibrate.calibrate(scorer, untuned, goal.recall, fitting, fresh)
            results[metric] = boosting.with_boosts(result, scorer, fresh, goal.recall, rng)
        tuned = _keep(results, goal, folder)
        if not _fault(own := results[goal.metric], goal):
            planner = Planner(vectors, own.engine, own.reach)
    budget = MAX_TABLE_COST * (time.process_time() - began)
    return add_table(tuned, planner, scorer, fresh, goal, folder, budget, rng, progress)


def tune_flat(folder: Path, goal: Goal, progress: Progress) -> Tuned:
    """For rows like those for which lists were of no use."""
    write_bytes(read_vectors(Files(folder)), folder)
    vectors, rng = read_vectors(Files(folder)), np.random.default_rng(SEED)
    search = (
        Planner(vectors),
        Scorer(vectors, partial(boosting.drawn_attribute, vectors)),
        Workloads(),
    )
    return add_table(Tuned(), *search, goal, folder, math.inf, rng, progress)


def add_table(
    tuned: Tuned,
    planner: Planner,
    scorer: Scorer,
    fresh: Workloads,
    goal: Goal,
    folder: Path,
    budget: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Tuned:
    """If one was asked for, or is of use and takes no more seconds than the `budget`."""
    planner = replace(planner, tries_longest=goal.metric == "dot")
    live = np.flatnonzero(planner.vectors.norms).astype(np.int32)
    unasked = OWN_TABLE_WIDTH if goal.may_add_table and _misses_table(planner, scorer, fresh) else 0
    if (width := min(goal.table_width or unasked, len(live) - 1)) <= 0:
        return tuned
    order, strictness = precompute.TableOrder(planner, scorer, goal.metric, width), 1.0
    if planner.engine:
        strictness = precompute.strictness_for(order, goal.recall, rng.choice(live, QUERIES))
        live = (listed := planner.engine.listing(COSINE).ids)[listed >= 0]
    if not goal.table_width and precompute.seconds_for(order, strictness, live) > budget:
        return tuned
    precompute.write_table(order, strictness, live, folder, progress)
    return _with_table(tuned, order, goal, fresh, folder)


def _misses_table(planner: Planner, scorer: Scorer, fresh: Workloads) -> bool:
    """Whether a query for one key takes long without one."""
    if not planner.engine or planner.vectors.unit.size < MIN_VALUES_FOR_TABLE:
        return False
    longest = Planner(planner.vectors, tries_longest=True)
    searcher = CaseSearcher(longest, scorer, fresh["plain"][0].metric)
    return (
        fmean(searcher.is_answered_by("exact", it) for it in fresh["plain"]) < MAX_SETTLED_FOR_TABLE
    )


def _with_table(
    tuned: Tuned, order: precompute.TableOrder, goal: Goal, fresh: Workloads, folder: Path
) -> Tuned:
    """Measures again the workloads that it could answer."""
    planner = replace(order.planner, table=open_table(Files(folder)))
    # With no lists, it gives up at once on a query that the table does not answer.
    only_table = Planner(planner.vectors, table=planner.table)
    is_served = partial(CaseSearcher(only_table, order.scorer, goal.metric).is_answered_by, "table")
    served = {
        name: cases
        for name, cases in fresh.items()
        if planner.engine and name not in FAR and any(map(is_served, cases))
    }
    recall = calibrate.measure(planner, order.scorer, served)
    if not recall or goal.allow_low_recall or calibrate.meets(recall, goal.recall):
        return replace(tuned, recall=tuned.recall | recall, precomputed=order.width)
    if goal.table_width:
        raise BuildError(
            f"With the precomputed table, recall fell to {min(recall.values()):.3f}. Build without "
            f"--precompute, or pass --allow-low-recall."
        )
    for name in (TABLE_ROWS, TABLE_SCORES):
        (folder / name).unlink()
    return tuned


def _train(
    vectors: Vectors,
    live: Rows,
    goal: Goal,
    folder: Path,
    rng: np.random.Generator,
    progress: Progress,
) -> str | None:
    """Writes the FAISS index, or returns why there is no use in one."""
    if goal.recall == 1:
        return "the recall target is 1"
    if vectors.dimensions < train.MIN_DIMENSIONS:
        return "there are too few dimensions to compress"
    if is_too_small(len(live), vectors.dimensions):
        return "that is fastest at this size"
    progress("Training", 0, None)
    sample = train.training_rows(vectors, live, rng)
    if len(sample) < MIN_ROWS // 2:
        return "too few of the vectors differ"
    listed = train.ListedRows(vectors, train.rotation_for(sample, rng))
    index = train.train(sample := listed.turned(sample), len(live))
    live = train.in_order(vectors, live, goal.metric)
    train.fill(index, listed, live, lambda done: progress("Indexing", done, len(live)))
    train.write(index, listed, sample, folder)
    return None


def is_too_small(rows: int, dimensions: int) -> bool:
    return rows < MIN_ROWS or rows * dimensions < MIN_VALUES


def is_about_search(note: str) -> bool:
    return any(it in note for it in (" is an exact scan: ", "Published although ", UNFITTED))


def _keep(results: dict[str, Calibration], goal: Goal, folder: Path) -> Tuned:
    """Writes the search under each metric for which the lists are of use, or else removes them."""
    faults = {metric: _fault(result, goal) for metric, result in results.items()}
    if all(faults.values()):
        for name in (FAISS_INDEX, SPREADS, CODE_FIT, ROTATION, *PACKED):
            (folder / name).unlink(missing_ok=True)
        return Tuned(notes=(_scans(faults[goal.metric]),))
    cosine = results["cosine"]
    recall: dict[str, float] = {}
    (NO_REACH if faults["cosine"] else cosine.reach).write(folder)
    if "dot" in results and not faults["dot"]:
        write_dot_search(folder, results["dot"].rule, results["dot"].reach)
    notes = [] if cosine.engine.name == "kernel" else [UNFITTED]
    for metric, result in results.items():
        if faults[metric]:
            notes.append(_scans(faults[metric], f" by {metric}"))
            continue
        recall |= {named_for(name, metric, goal.metric): it for name, it in result.recall.items()}
        if not result.met:
            notes.append(f"Published although {_miss(result)}.")
    return Tuned(cosine.rule, recall, tuple(notes))


def _fault(result: Calibration, goal: Goal) -> str:
    """Why a scan is the better search, if it is."""
    if result.speed_up < MIN_SPEED_UP:
        return f"an approximate search measured only {result.speed_up:.1f}x as fast"
    if result.met or goal.allow_low_recall:
        return ""
    return f"{_miss(result)} (--allow-low-recall keeps it all the same)"


def _miss(result: Calibration) -> str:
    worst = min(result.recall, key=result.recall.__getitem__)
    return f"the approximate search missed its target, with {result.recall[worst]:.3f} on {worst}"


def _scans(reason: str, which: str = "") -> str:
    return f"Every search{which} is an exact scan: {reason}."
