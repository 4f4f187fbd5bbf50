"""Picks the cheapest way to search that keeps the promise, and runs it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tonari._core.callers import stop_if_gone
from tonari_index.native import kernel
from tonari_index.native.kernel import Page, Probe, Scoring
from tonari_index.search.engines import Engine
from tonari_index.search.reach import NO_REACH, Reach
from tonari_index.search.scoring import fits_lists
from tonari_index.search.vectors import Vectors, best_rows

# What an approximate search costs, counted in rows scored exactly.
# Codes are a sixteenth of a vector's size, and a search for rare rows reads over a third of them.
COST_PER_ROW = 1 / 40
# Centroids are a quarter of a vector's size, and are then put in order.
COST_PER_LIST = 1
# Each result has several rivals, which pass through two heaps and are read from far apart.
COST_PER_RESULT = 30
# Those are scattered rows. Rows that lie in one run cost less.
COST_IN_ORDER = 0.6

# A row read at random costs about three in a scan. Past this share of the eligible rows, the
# candidates lie too close together for the codes to tell apart, and the search gives way.
MOST_RESCORED = 1 / 3
# Estimates make a page seem up to this much deeper than it is.
DEPTH_OVERSTATED = 1.25
# Passing over an excluded row costs a fraction of scoring one. With more above the page than this
# share of the eligible rows, giving way any later would cost too much beside the scan itself.
MOST_PASSED_OVER = 1 / 5

# Enough probes for exact scans to share a matrix product, and few enough to be soon over.
PROBES_PER_STEP, RESULTS_PER_STEP = 64, 1 << 20


@dataclass(frozen=True)
class Planner:
    """A segment's ways to search under one metric, and the choice among them."""

    vectors: Vectors
    engine: Engine | None = None
    """`None` in a flat index."""
    reach: Reach = NO_REACH
    table: kernel.Struct | None = None

    def choose(self, probe: Probe) -> str:
        if probe.exact or self.engine is None or probe.strictness > self.reach.strictness:
            return "exact"
        if (scoring := probe.scoring) and not self._serves(scoring):
            return "exact"
        cost = self.vectors.count * COST_PER_ROW + self.engine.list_count * COST_PER_LIST
        scan = probe.eligible.about * (COST_IN_ORDER if probe.eligible.bitmap is None else 1)
        if scan <= cost + probe.topn * COST_PER_RESULT:
            return "exact"
        # Both widen through the lists until few misses are likely. One leaves out a few listed
        # rows; the other selects rows by a bitmap.
        return "overfetch" if probe.eligible.bitmap is None else "selector"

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

    def _shortcut(self, probe: Probe) -> tuple[Page, str] | None:
        """An answer without an exact scan, if there is a cheaper one."""
        # The table was filled no more strictly than a plain page needs, unless by scans.
        lenient = probe.strictness == 1 or self.engine is None
        if self.table and probe.row >= 0 and not probe.exact and lenient:
            page = kernel.read_table(self.table, probe.row, probe.eligible, probe.topn)
            if page:
                return page, "table"
        plan = self.choose(probe)
        if plan == "exact" or self.engine is None:
            return None
        eligible, deepest = probe.eligible.about, int(self.reach.depth * DEPTH_OVERSTATED)
        if self.vectors.count - eligible <= deepest:
            # So few exclusions cannot put the page past the reach, however crowded the rows are.
            deepest = self.vectors.count
        else:
            deepest = min(deepest, int(eligible * MOST_PASSED_OVER))
        search = self.engine.search if probe.scoring is None else self._weighed_search
        page = search(probe, int(eligible * MOST_RESCORED), deepest)
        return (page, plan) if page else None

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
