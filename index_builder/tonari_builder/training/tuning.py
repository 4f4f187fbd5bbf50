"""Makes the search over staged vectors: approximate where that is faster and meets the target."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from tonari_builder.errors import BuildError
from tonari_builder.progress import Progress
from tonari_builder.training import boosting, calibrate, drawing, precompute, train
from tonari_builder.training.calibrate import Calibration
from tonari_builder.training.drawing import Samples, Workloads
from tonari_index.format.files import Files
from tonari_index.format.manifest import ROTATION, StopRule
from tonari_index.native.kernel import Rows
from tonari_index.recall.workloads import QUERIES, metrics_of, named_for
from tonari_index.search.engines.choice import open_engine
from tonari_index.search.engines.faiss_lists import CODE_FIT, FAISS_INDEX, SPREADS
from tonari_index.search.planner import Planner
from tonari_index.search.reach import NO_REACH, write_dot_search
from tonari_index.search.scoring import Scorer
from tonari_index.search.table import open_table
from tonari_index.search.vectors import Vectors

# Below either, a scan takes about as long as the Python around it, so there is nothing to measure.
FEWEST_ROWS, FEWEST_VALUES = 2_000, 400_000
# An exact answer is worth a little time.
LEAST_SPEED_UP = 1.25
SEED = 0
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
    allow_low_recall: bool


@dataclass(frozen=True)
class Tuned:
    """What the manifest says of the search that was made. With no rule, it is flat."""

    rule: StopRule | None = None
    recall: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    precomputed: int = 0


def tune(folder: Path, goal: Goal, samples: Samples, progress: Progress) -> Tuned:
    vectors, rng = Vectors(Files(folder)), np.random.default_rng(SEED)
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
    if not (width := min(goal.table_width, len(live) - 1)):
        return tuned
    order, strictness = precompute.TableOrder(planner, scorer, goal.metric, width), 1.0
    if planner.engine:
        strictness = precompute.strictness_for(order, goal.recall, rng.choice(live, QUERIES))
    precompute.write_table(order, strictness, folder, progress)
    recall = {}
    if planner.engine:
        recall = calibrate.measure(replace(planner, table=open_table(Files(folder))), scorer, fresh)
    if recall and not (goal.allow_low_recall or calibrate.meets(recall, goal.recall)):
        raise BuildError(
            f"With the precomputed table, recall fell to {min(recall.values()):.3f}. Build without "
            f"--precompute, or pass --allow-low-recall."
        )
    return replace(tuned, recall=tuned.recall | recall, precomputed=width)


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
    if vectors.dimensions < train.FEWEST_DIMENSIONS:
        return "there are too few dimensions to compress"
    if len(live) < FEWEST_ROWS or len(live) * vectors.dimensions < FEWEST_VALUES:
        return "that is fastest at this size"
    progress("Training", 0, None)
    sample = train.training_rows(vectors, live, rng)
    if len(sample) < FEWEST_ROWS // 2:
        return "too few of the vectors differ"
    listed = train.ListedRows(vectors, train.rotation_for(sample, rng))
    index = train.train(sample := listed.turned(sample), len(live))
    if goal.metric == "dot":
        # A search can then leave a list at the first row that is too short to make the page.
        live = live[np.argsort(-vectors.norms[live], kind="stable")]
    train.fill(index, listed, live, lambda done: progress("Indexing", done, len(live)))
    train.write(index, listed, sample, folder)
    return None


def _keep(results: dict[str, Calibration], goal: Goal, folder: Path) -> Tuned:
    """Writes the search under each metric for which the lists are of use, or else removes them."""
    faults = {metric: _fault(result, goal) for metric, result in results.items()}
    if all(faults.values()):
        for name in (FAISS_INDEX, SPREADS, CODE_FIT, ROTATION):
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
    if result.speed_up < LEAST_SPEED_UP:
        return f"an approximate search measured only {result.speed_up:.1f}x as fast"
    if result.met or goal.allow_low_recall:
        return ""
    return f"{_miss(result)} (--allow-low-recall keeps it all the same)"


def _miss(result: Calibration) -> str:
    worst = min(result.recall, key=result.recall.__getitem__)
    return f"the approximate search missed its target, with {result.recall[worst]:.3f} on {worst}"


def _scans(reason: str, which: str = "") -> str:
    return f"Every search{which} is an exact scan: {reason}."
