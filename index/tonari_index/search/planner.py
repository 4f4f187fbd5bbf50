"""Picks the cheapest way to search that keeps the promise, and runs it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tonari_index.native import kernel
from tonari_index.native.kernel import Page
from tonari_index.search.engines import Engine
from tonari_index.search.vectors import Probe, Vectors

# What an approximate search costs, counted in rows scored exactly.
# Codes are a sixteenth of a vector's size, and a search for rare rows reads over a third of them.
COST_PER_ROW = 1 / 40
# Centroids are a quarter of a vector's size, and are then put in order.
COST_PER_LIST = 1 / 2
# Each result has several rivals, which pass through two heaps and are read from far apart.
COST_PER_RESULT = 30
# Those are scattered rows. Rows that lie in one run cost less.
COST_IN_ORDER = 0.6

# A row read at random costs about three in a scan. Past this share of the eligible rows, the
# candidates lie too close together for the codes to tell apart, and the search gives way.
MOST_RESCORED = 1 / 3


@dataclass(frozen=True)
class Planner:
    """A segment's ways to search, and the choice among them."""

    vectors: Vectors
    engine: Engine | None = None
    """`None` in a flat index."""
    table: kernel.Struct | None = None

    def choose(self, probe: Probe) -> str:
        if probe.exact or self.engine is None:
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

    def run_all(self, probes: Sequence[Probe]) -> list[tuple[Page, str]]:
        """Like `run`, but the exact scans share their passes over the vectors."""
        if len(probes) == 1:
            return [self.run(probes[0])]
        answers = [self._shortcut(probe) for probe in probes]
        left = [probe for probe, answer in zip(probes, answers, strict=True) if not answer]
        pages = iter(self.vectors.scan_all(left))
        return [answer or (next(pages), "exact") for answer in answers]

    def _shortcut(self, probe: Probe) -> tuple[Page, str] | None:
        """An answer without an exact scan, if there is a cheaper one."""
        if self.table and probe.row >= 0 and not probe.exact:
            page = kernel.read_table(self.table, probe.row, probe.eligible, probe.topn)
            if page:
                return page, "table"
        plan = self.choose(probe)
        if plan == "exact" or self.engine is None:
            return None
        page = self.engine.search(probe, int(probe.eligible.about * MOST_RESCORED))
        return (page, plan) if page else None
