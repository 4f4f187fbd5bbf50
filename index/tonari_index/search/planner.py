"""Picks the cheapest way to search that keeps the promise, and runs it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tonari._core.callers import stop_if_gone
from tonari_index.format.files import Files
from tonari_index.format.reach import NO_REACH, Reach
from tonari_index.native import kernel
from tonari_index.native.kernel import Factor, Page, Probe, Scoring
from tonari_index.search import eligible
from tonari_index.search.engines import Engine
from tonari_index.search.engines.kernel_engine import KernelEngine
from tonari_index.search.scoring import among_longest, fits_lists, is_listed
from tonari_index.search.vectors import Vectors, best_rows

TABLE_ROWS, TABLE_SCORES = "table.rows.npy", "table.scores.npy"

# What an approximate search costs, counted in rows scored exactly.
# Codes are a sixteenth of a vector's size, and a search for rare rows reads over a third of them.
COST_PER_ROW = 1 / 40
# Centroids are a quarter of a vector's size, and are then put in order.
COST_PER_LIST = 1
# Each result has several rivals, which pass through two heaps and are read from far apart.
COST_PER_RESULT = 30
# Those are scattered rows. Rows that lie in one run cost less.
COST_IN_ORDER = 0.6
# So do those that can be ruled out by their bytes.
COST_BY_BYTES = 0.45

# A row read at random costs about three in a scan. Past this share of the eligible rows, the
# candidates lie too close together for the codes to tell apart, and the search gives way.
MAX_RESCORED = 1 / 3
# Estimates make a page seem up to this much deeper than it is.
DEPTH_OVERSTATED = 1.25
# Passing over an excluded row costs a fraction of scoring one. With more above the page than this
# share of the eligible rows, giving way any later would cost too much beside the scan itself.
MAX_PASSED_OVER = 1 / 5

# Enough probes for exact scans to share a matrix product, and few enough to be soon over.
PROBES_PER_STEP, RESULTS_PER_STEP = 64, 1 << 20


def open_table(files: Files) -> kernel.Struct:
    """The precomputed table of each key's nearest neighbours."""
    rows = files.array(TABLE_ROWS)
    return kernel.Struct("Table", rows=rows, scores=files.array(TABLE_SCORES), width=rows.shape[1])


@dataclass
class Planner:
    """A segment's ways to search under one metric, and the choice among them."""

    vectors: Vectors
    engine: Engine | None = None
    """`None` in a flat index."""
    reach: Reach = NO_REACH
    table: kernel.Struct | None = None
    tries_longest: bool = False
    """Whether to search the longest rows first."""
    _costs: kernel.Struct = field(init=False)

    def __post_init__(self) -> None:
        count, lists = self.vectors.count, self.engine.list_count if self.engine else 0
        self._costs = kernel.Struct(
            "Costs",
            lists=count * COST_PER_ROW + lists * COST_PER_LIST,
            per_result=COST_PER_RESULT,
            in_order=COST_IN_ORDER,
            selected=1 if self.vectors.bytes is None else COST_BY_BYTES,
            most_rescored=MAX_RESCORED,
            most_passed_over=MAX_PASSED_OVER,
            rows=count,
            deepest=int(self.reach.depth * DEPTH_OVERSTATED),
            most_masked=eligible.MAX_MASKED,
        )

    def in_kernel(self, lengths: Factor | None, strictness: float = 1.0) -> kernel.Struct | None:
        """These plans, for the kernel to choose among by itself; with `lengths`, under "dot".

        `None` where it cannot.
        """
        engine, lists, rule = self.engine, None, None
        if lengths and not is_listed(lengths.largest):
            return None
        if isinstance(engine, KernelEngine) and strictness <= self.reach.strictness:
            _, lists, rule = engine.structs(strictness, bool(lengths))
        elif engine and not isinstance(engine, KernelEngine):
            return None
        return kernel.Struct(
            "Plans",
            vectors=self.vectors.struct,
            costs=self._costs,
            lists=lists,
            rule=rule,
            table=self.table if self._table_serves(strictness) else None,
            lengths=lengths,
            longest=self.vectors.longest() if self.tries_longest else None,
        )

    def scans(self, probe: Probe) -> bool:
        """Whether it would do so from the start, but for the table and the longest rows."""
        return not self._bounds(probe)

    def run(self, probe: Probe) -> tuple[Page, str]:
        return self._shortcut(probe) or (self.vectors.scan(probe), "exact")

    def run_each(self, probes: Sequence[Probe]) -> Iterator[tuple[Page, str]]:
        """Like `run`, a few at a time, whose exact scans share their passes over the vectors."""
        longest = max((probe.topn for probe in probes), default=0)
        size = min(RESULTS_PER_STEP // (longest + 1) + 1, PROBES_PER_STEP)
        for start in range(0, len(probes), size):
            some, answers = probes[start : start + size], []
            for probe in some:
                stop_if_gone()
                answers.append(self._shortcut(probe))
            left = [probe for probe, answer in zip(some, answers, strict=True) if not answer]
            pages = iter(self.vectors.scan_all(left))
            yield from (answer or (next(pages), "exact") for answer in answers)

    def from_table(self, probe: Probe) -> Page | None:
        table = self._table_serves(probe.strictness) and self.table
        if table and probe.row >= 0 and not probe.exact:
            return kernel.read_table(table, probe.row, probe.eligible, probe.topn)
        return None

    def _table_serves(self, strictness: float) -> bool:
        # It was filled no more strictly than a plain page needs, unless by scans.
        return strictness == 1 or self.engine is None

    def _shortcut(self, probe: Probe) -> tuple[Page, str] | None:
        """An answer without an exact scan, if there is a cheaper one."""
        if page := self.from_table(probe):
            return page, "table"
        # `exact` is there to check the other plans, so it takes no short cut at all.
        if self.tries_longest and not probe.exact and (page := among_longest(self.vectors, probe)):
            return page, "exact"
        if self.engine is None or not (bounds := self._bounds(probe)):
            return None
        search = self.engine.search if probe.scoring is None else self._weighed_search
        # Both widen through the lists until few misses are likely. One leaves out a few listed
        # rows; the other selects rows by a bitmap.
        plan = "overfetch" if probe.eligible.bitmap is None else "selector"
        return (page, plan) if (page := search(probe, *bounds)) else None

    def _bounds(self, probe: Probe) -> tuple[int, int] | None:
        if probe.exact or self.engine is None or probe.strictness > self.reach.strictness:
            return None
        if (scoring := probe.scoring) and not self._serves(scoring):
            return None
        return kernel.bound_search(self._costs, probe)

    def _serves(self, scoring: Scoring) -> bool:
        return bool(self.reach.boosted or not scoring.bonus.terms) and fits_lists(scoring)

    def _weighed_search(self, probe: Probe, *bounds: int) -> Page | None:
        scoring, engine = probe.scoring, self.engine
        assert scoring is not None
        assert engine is not None
        if scoring.bonus.terms and self.reach.boosted != 1:
            probe = probe._replace(strictness=probe.strictness * self.reach.boosted)
        elif not (scoring.bonus.terms or scoring.lengths):
            # A weight alone changes no order.
            page = engine.search(probe._replace(scoring=None), *bounds)
            return page and best_rows(
                page.rows, self.vectors.weigh(probe, page.rows)[1], probe.topn
            )
        if scoring.least == -math.inf:
            return engine.search(probe, *bounds)
        # No rule says how far to search for rows that are similar enough, only for the best.
        page = engine.search(probe._replace(scoring=scoring.without_least()), *bounds)
        passes = page and self.vectors.weigh(probe, page.rows)[1].min(initial=0) > -math.inf
        return page if passes else None
