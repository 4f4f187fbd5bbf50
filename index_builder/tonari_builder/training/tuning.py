"""Makes the search over staged vectors: approximate where that is faster and meets the target."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from tonari._core.boosts import Boost
from tonari._core.checked_query import METRIC_NAMES
from tonari._core.values import Floats
from tonari.errors import quote
from tonari_builder.paging import ROW_FILES, Paging
from tonari_builder.training import boosting, calibrate, judging, precompute
from tonari_builder.training.allowance import Allowance
from tonari_builder.training.calibrate import Calibration
from tonari_builder.training.centring import listed_rows, prepare_rows
from tonari_builder.training.drawing import Sampler, Samples
from tonari_builder.training.lists import train
from tonari_builder.training.lists.filling import write_lists
from tonari_builder.training.lists.fitting import never_stopping
from tonari_builder.training.searching import TrialSearch
from tonari_builder.training.truth import TruePages
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest, ShardEntry, StopRule
from tonari_index.format.reach import NO_REACH, write_dot_search
from tonari_index.format.residency import Size
from tonari_index.machine import give_back_memory
from tonari_index.native.kernel import Struct
from tonari_index.recall.drawing import Drawer
from tonari_index.recall.workloads import FAR, QUERIES, metrics_of, named_for
from tonari_index.search.engines.engine import open_engine
from tonari_index.search.metrics import COSINE, METRICS
from tonari_index.search.planner import TABLE_ROWS, TABLE_SCORES, Planner, open_table
from tonari_index.search.terms.scorer import Scorer
from tonari_index.search.vectors import read_vectors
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
MAX_TABLE_COST = 5.0
# A table costs a search for each row, and so grows faster than the rest. Past this many values,
# where it would take minutes, it may take only this share of that.
LARGE_VALUES, LARGE_SHARE = 1 << 28, 0.05
# Nor is it missed where the longest rows settle more of the keys' pages than this.
MAX_SETTLED_FOR_TABLE = 0.9
SEED = 0
LOWEST_RECALL = 0.5
MAX_PRECOMPUTED = 2_000


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The search that was asked for."""

    recall: float
    metric: str
    table_width: int = 0
    """At 0, the builder decides."""
    allow_low_recall: bool = False
    is_live: bool = False
    is_sharded: bool = False
    memory: Size | None = None
    """The bound on the process that makes it. By default, that is its own machine's."""

    @property
    def may_add_table(self) -> bool:
        """A shard is asked with vectors, which no table answers. A live index would have to fill
        its table again at each compaction."""
        return not self.is_live and not self.is_sharded

    @property
    def as_given(self) -> bool:
        """Says whether the index stores the source's own values, and not unit vectors."""
        return METRICS[self.metric].is_distance


def check_goal(recall: Any, metric: Any, precompute: Any) -> None:
    if metric is not None and not (isinstance(metric, str) and metric in METRICS):
        raise BuildError(f"--metric must be {METRIC_NAMES}, not {quote(metric)}.")
    is_number = isinstance(recall, Real) and not isinstance(recall, bool)
    if not is_number or not LOWEST_RECALL <= float(recall) <= 1:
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


class Tuner:
    """Makes the search over the vectors that are staged in a folder."""

    def __init__(
        self,
        folder: Path,
        goal: Goal,
        samples: Samples,
        progress: Progress,
        centre: Floats | None = None,
    ) -> None:
        self.folder, self.goal, self.progress = folder, goal, progress
        self._began, self._rng = time.process_time(), np.random.default_rng(SEED)
        staged = read_vectors(Files(folder))
        self._allowance = Allowance.of(goal.memory, staged.count, staged.dimensions, goal.metric)
        self._is_paged = not self._allowance.holds_rows(goal.table_width or OWN_TABLE_WIDTH)
        on_disk = ROW_FILES if self._is_paged else frozenset()
        prepare_rows(folder, centre, on_disk)
        self.files = Files(folder, None, on_disk)
        """A search that is to be measured opens its lists from these."""
        self.vectors = listed_rows(self.files)
        self.live = np.flatnonzero(self.vectors.norms).astype(np.int32)
        self.sampler = Sampler(self.live, samples, self._rng)
        if self._is_paged:
            oracle_for = partial(_paged_oracle, folder, self.files, self._allowance)
            self.sampler = replace(self.sampler, oracle_for=oracle_for)
        self.numbers = partial(boosting.drawn_attribute, self.vectors)

    def tune(self) -> Tuned:
        if reason := self._train():
            return self.flat(Tuned(notes=(_scans(reason),)))
        goal, never = self.goal, never_stopping(self.goal.recall)
        engine = open_engine("kernel", self.files, self.vectors, never, goal.recall)
        scorer, results = Scorer(self.vectors, self.numbers, engine.listing), {}
        metrics = metrics_of(goal.metric)
        # The index's own comes last, and its workloads stay for the table.
        for done, metric in enumerate(reversed(metrics)):
            untuned = TrialSearch(scorer, metric, Planner(self.vectors, engine))
            self.progress("Calibrating", 3 * done, 3 * len(metrics))
            # Left to their first use, the columns would be made by every thread at once.
            untuned.terms([Boost(it, False, 1) for it in boosting.SHAPES])
            give_back_memory()
            fitting = self.sampler.fitting(untuned)
            self.progress("Calibrating", 3 * done + 1, 3 * len(metrics))
            names = (fresh := self.sampler.fresh(untuned)).measured
            # Drawn together, they share their queries' products with the rows.
            judging.first_look(fresh, (*names, *boosting.NAMES))
            self.progress("Calibrating", 3 * done + 2, 3 * len(metrics))
            result = calibrate.calibrate(untuned, goal.recall, fitting, fresh, not goal.is_sharded)
            results[metric] = boosting.with_boosts(result, fresh, goal.recall)
        tuned, own = _keep(results, goal, self.folder), results[goal.metric]
        return self.flat(tuned) if _fault(own, goal) else self.add_table(tuned, own.trial, fresh)

    def flat(self, tuned: Tuned) -> Tuned:
        """Finishes a search that is a scan under the index's own metric."""
        scorer, scan = Scorer(self.vectors, self.numbers), Planner(self.vectors)
        return self.add_table(tuned, TrialSearch(scorer, self.goal.metric, scan), None)

    def add_table(self, tuned: Tuned, trial: TrialSearch, fresh: Drawer | None) -> Tuned:
        """Adds one if it was asked for, or if it is of use and takes little time.

        A flat index has no `fresh` queries, since its table is exact.
        """
        goal, rows, strictness = self.goal, self.live, 1.0
        budget = MAX_TABLE_COST * (time.process_time() - self._began)
        budget *= LARGE_SHARE if self.vectors.unit.size > LARGE_VALUES else 1
        may_add = goal.may_add_table and not self._is_paged
        is_missed = may_add and fresh and _misses_table(trial, fresh)
        unasked = OWN_TABLE_WIDTH if is_missed else 0
        if (width := min(goal.table_width or unasked, len(rows) - 1)) <= 0:
            return tuned
        filler = precompute.TableFiller(trial := trial.changed(tries_longest=True), width)
        if (engine := trial.planner.engine) and not self._is_paged:
            listed = (ids := engine.listing(COSINE).ids)[ids >= 0]
            rows = listed[np.sort(np.unique(listed, return_index=True)[1])]

        def is_too_dear() -> bool:
            return not goal.table_width and filler.seconds_for(strictness, rows) > budget

        # The first trial spares a table that is too dear at any strictness its true pages.
        if is_too_dear():
            return tuned
        if engine:
            anchors = self.sampler.rows(QUERIES)
            strictness = filler.strictness_for(goal.recall, anchors, self.sampler.oracle_for(trial))
        if strictness > 1 and is_too_dear():
            return tuned
        write = filler.write_in_order if self._is_paged else filler.write
        write(strictness, rows, self.folder, self.progress)
        table = open_table(self.files)
        recall = _recall_with_table(trial, fresh, table, goal.recall) if fresh else {}
        if goal.allow_low_recall or judging.meets(recall, goal.recall):
            return replace(tuned, recall=tuned.recall | recall, precomputed=width)
        if goal.table_width:
            raise BuildError(
                f"With the precomputed table, recall fell to {min(recall.values()):.3f}. Build "
                f"without --precompute, or pass --allow-low-recall."
            )
        for name in (TABLE_ROWS, TABLE_SCORES):
            (self.folder / name).unlink()
        return tuned

    def _train(self) -> str | None:
        """Writes the lists, or returns why there is no use in them."""
        if self.goal.recall == 1:
            return "the recall target is 1"
        if self.vectors.dimensions < train.MIN_DIMENSIONS:
            return "there are too few dimensions to compress"
        if is_too_small(len(self.live), self.vectors.dimensions):
            return "that is fastest at this size"
        self.progress("Training", 0, None)
        vectors, live, progress = self.vectors, self.live, self.progress
        sampled = train.training_rows(vectors, live, self._rng)
        if len(sampled) < MIN_ROWS // 2:
            return "too few of the vectors differ"
        # A sealed segment has each row in one list, and must be found by the first one's rule.
        may_spill = not self.goal.is_live and self._allowance.holds_second_lists
        room = self._allowance.for_sample
        give_back_memory()
        trained = train.train(vectors.unit, live, sampled, may_spill, self._rng, progress, room)
        give_back_memory()
        write_lists(*trained, vectors, live, METRICS[self.goal.metric], self.folder, progress)
        return None


def _paged_oracle(
    folder: Path, files: Files, allowance: Allowance, trial: TrialSearch
) -> TruePages:
    copies = trial.planner.engine.lists.copies if trial.planner.engine else 1
    return TruePages(trial, Paging(folder, files, allowance.products(copies)))


def _misses_table(trial: TrialSearch, fresh: Drawer) -> bool:
    """Whether a query for one key takes long without one."""
    if trial.scorer.vectors.unit.size < MIN_VALUES_FOR_TABLE:
        return False
    is_settled = partial(trial.exact().is_answered_by, "exact")
    plain = judging.first_look(fresh, ["plain"])["plain"]
    return fmean(map(is_settled, plain)) < MAX_SETTLED_FOR_TABLE


def _recall_with_table(
    trial: TrialSearch, fresh: Drawer, table: Struct, target: float
) -> dict[str, float]:
    """Measures again the workloads that it could answer."""
    # With no lists, it gives up at once on a query that the table does not answer.
    only_table = trial.exact().changed(table=table, tries_longest=False)
    is_served = partial(only_table.is_answered_by, "table")
    drawn = judging.first_look(fresh, [it for it in fresh.measured if it not in FAR])
    served = [name for name, cases in drawn.items() if any(map(is_served, cases))]
    return judging.measure(trial.changed(table=table), fresh, served, target)


def with_searches(manifest: Manifest, counts: list[int], searches: list[Tuned]) -> Manifest:
    """Describes the search of a plain index, or of each shard, but for its notes."""
    if len(searches) == 1:
        rule, recall, width = searches[0].rule, searches[0].recall, searches[0].precomputed
        return replace(manifest, count=counts[0], stop_rule=rule, recall=recall, precomputed=width)
    shards, lowest = [], dict[str, float]()
    for count, tuned in zip(counts, searches, strict=True):
        shards.append(ShardEntry(count=count, recall=tuned.recall, stop_rule=tuned.rule))
        lowest |= {name: min(it, lowest.get(name, 1)) for name, it in tuned.recall.items()}
    return replace(manifest, count=sum(counts), shards=shards, recall=lowest)


def is_too_small(rows: int, dimensions: int) -> bool:
    return rows < MIN_ROWS or rows * dimensions < MIN_VALUES


def is_about_search(note: str) -> bool:
    return any(it in note for it in (" is an exact scan: ", "Published although "))


def _keep(results: dict[str, Calibration], goal: Goal, folder: Path) -> Tuned:
    """Writes the search under each metric for which the lists are of use, or else removes them."""
    faults = {metric: _fault(result, goal) for metric, result in results.items()}
    if all(faults.values()):
        for path in list(folder.glob("lists.*")):
            path.unlink()
        return Tuned(notes=(_scans(faults[goal.metric]),))
    *others, stated = metrics_of(goal.metric)
    ruled = results[stated].trial
    recall: dict[str, float] = {}
    (NO_REACH if faults[stated] else ruled.planner.reach).write(folder)
    for trial in (results[it].trial for it in others if not faults[it]):
        write_dot_search(folder, trial.engine.rule, trial.planner.reach)
    notes = []
    for metric, result in results.items():
        if faults[metric]:
            notes.append(_scans(faults[metric], f" by {metric}"))
            continue
        recall |= {named_for(name, metric, goal.metric): it for name, it in result.recall.items()}
        if not result.met:
            notes.append(f"Published although {_miss(result)}.")
    return Tuned(ruled.engine.rule, recall, tuple(notes))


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
