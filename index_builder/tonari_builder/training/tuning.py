"""Makes the search over staged vectors: approximate where that is faster and meets the target."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tonari_builder.errors import BuildError
from tonari_builder.progress import Progress
from tonari_builder.training import calibrate, precompute, train
from tonari_index.format.files import Files
from tonari_index.format.manifest import ROTATION, StopRule
from tonari_index.native.kernel import Rows
from tonari_index.recall.workloads import QUERIES
from tonari_index.search.engines.choice import open_engine
from tonari_index.search.engines.faiss_lists import CODE_FIT, FAISS_INDEX, SPREADS
from tonari_index.search.planner import Planner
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
class Tuned:
    """What the manifest says of the search that was made. With no rule, it is flat."""

    rule: StopRule | None = None
    recall: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    precomputed: int = 0


def tune(
    folder: Path, target: float, table_width: int, allow_low_recall: bool, progress: Progress
) -> Tuned:
    vectors, rng = Vectors(Files(folder)), np.random.default_rng(SEED)
    live = np.flatnonzero(vectors.norms).astype(np.int32)
    planner, fresh = Planner(vectors), {}
    if reason := _train(vectors, live, target, folder, rng, progress):
        tuned = _flat(reason)
    else:
        untuned = open_engine(
            "kernel", Files(folder), vectors, calibrate.never_stopping(target), target
        )
        progress("Calibrating", 0, 3)
        fitting = calibrate.draw(vectors, live, rng, far=False)
        progress("Calibrating", 1, 3)
        fresh = calibrate.draw(vectors, live, rng)
        progress("Calibrating", 2, 3)
        calibration = calibrate.calibrate(vectors, untuned, target, fitting, fresh)
        tuned = _judge(calibration, allow_low_recall)
        if tuned.rule:
            planner = Planner(vectors, calibration.engine, calibration.reach)
            calibration.reach.write(folder)
        else:
            for name in (FAISS_INDEX, SPREADS, CODE_FIT, ROTATION):
                (folder / name).unlink(missing_ok=True)
    if not (width := min(table_width, len(live) - 1)):
        return tuned
    strictness = 1.0
    if planner.engine:
        strictness = precompute.strictness_for(planner, width, target, rng.choice(live, QUERIES))
    precompute.write_table(planner, width, strictness, folder, progress)
    recall = tuned.recall and calibrate.measure(
        replace(planner, table=open_table(Files(folder))), fresh
    )
    if recall and not (allow_low_recall or calibrate.meets(recall, target)):
        raise BuildError(
            f"With the precomputed table, recall fell to {min(recall.values()):.3f}. Build without "
            f"--precompute, or pass --allow-low-recall."
        )
    return replace(tuned, recall=recall, precomputed=width)


def _train(
    vectors: Vectors,
    live: Rows,
    target: float,
    folder: Path,
    rng: np.random.Generator,
    progress: Progress,
) -> str | None:
    """Writes the FAISS index, or returns why there is no use in one."""
    if target == 1:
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
    train.fill(index, listed, live, lambda done: progress("Indexing", done, len(live)))
    train.write(index, listed, sample, folder)
    return None


def _judge(result: calibrate.Calibration, allow_low_recall: bool) -> Tuned:
    if result.speed_up < LEAST_SPEED_UP:
        return _flat(f"an approximate search measured only {result.speed_up:.1f}x as fast")
    notes = () if result.engine.name == "kernel" else (UNFITTED,)
    if result.met:
        return Tuned(result.rule, result.recall, notes)
    worst = min(result.recall, key=result.recall.__getitem__)
    miss = f"the approximate search missed its target, with {result.recall[worst]:.3f} on {worst}"
    if allow_low_recall:
        return Tuned(result.rule, result.recall, (*notes, f"Published although {miss}."))
    return _flat(f"{miss} (--allow-low-recall keeps it all the same)")


def _flat(reason: str) -> Tuned:
    return Tuned(notes=(f"Every search is an exact scan: {reason}.",))
