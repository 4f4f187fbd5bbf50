"""Trying a new segment before it is published, since its rows may be unlike the trained ones."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari._core.values import Floats
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.format import bitmaps
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Bitmap, Resolved
from tonari_index.search.metrics import METRICS, Metric
from tonari_index.search.searcher import KernelQuery, Positions, Searcher
from tonari_index.search.segment import Segment

# It is asked for a few of its own rows, and for many more if those leave a doubt.
ROUNDS, PAGE, EXCLUDED = (16, 240), 10, 100
# A false alarm makes every query scan the segment, so the misses must be this many s.e. too many.
SURE = 3.0


def lists_find_last_segment(stack: Stack, manifest: Manifest) -> bool:
    """Says whether a search through the lists misses few enough of that segment's rows."""
    *earlier, last = (it.among(stack.current) for it in stack.segments)
    metric, vectors, rng = METRICS[manifest.metric], last.scorer.vectors, np.random.default_rng()
    positions = Positions(stack.positions, stack.count, stack.end)
    listed, scanned = (
        Searcher([*earlier, it], stack.count, {}, metric, positions)
        for it in (last, last._replace(codes=None))
    )
    assert last.rows is not None
    is_own, allowed = bitmaps.of_rows(last.rows, stack.count), 1 - manifest.recall_target
    for count in ROUNDS:
        asked = vectors.values(rng.integers(vectors.count, size=count, dtype=np.int32))
        each = zip(asked, _narrowed(last, metric, asked, stack.count), strict=True)
        missed, wanted = np.transpose([_misses(listed, scanned, is_own, *it) for it in each])
        # One miss in all proves nothing, however few of its rows are on these pages.
        excess = missed - allowed * wanted - 1 / count
        if (excess.mean(axis=1) <= 0).all():
            return True
    return bool((excess.mean(axis=1) <= SURE * excess.std(axis=1) / math.sqrt(count)).all())


def _narrowed(last: Segment, metric: Metric, asked: Floats, count: int) -> Iterator[Resolved]:
    """Rules out the segment's rows that cannot be on each true page, if they lie on disk.

    That takes one pass over them for all the queries, where a scan would take one for each.
    """
    if not last.scorer.vectors.on_disk:
        yield from [Resolved()] * len(asked)
        return
    assert last.rows is not None
    alone = Searcher([Segment(last.scorer, last.planners)], len(last.rows), {}, metric)
    for found in alone.find_all([KernelQuery(_true_page(it), Resolved()) for it in asked]):
        others = np.delete(last.rows, np.frombuffer(b"" if found[0] else found[2], np.int32))
        yield Resolved(forbidden=[bitmaps.of_rows(others, count)])


def _true_page(vector: Floats) -> CheckedQuery:
    inputs: Any = [(vector, 1.0)]
    return CheckedQuery(inputs, [], EXCLUDED + PAGE + 1)


def _misses(
    listed: Searcher, scanned: Searcher, is_own: Bitmap, vector: Floats, narrowed: Resolved
) -> list[tuple[int, int]]:
    """Counts its missed and its wanted rows, on a plain page and on one past an exclusion."""
    inputs: Any = [(vector, 1.0)]
    if (true := scanned.find(_true_page(vector), narrowed))[0]:
        return [(0, 0)] * 2
    rows: Any = np.frombuffer(true[2], np.int32)
    counts = []
    for first in (1, 1 + EXCLUDED):
        found = listed.find(CheckedQuery(inputs, [], PAGE, rows[:first]), Resolved())
        page, lowest = slice(first, first + PAGE), np.frombuffer(found[1]).min(initial=np.inf)
        are_own = bitmaps.holds(is_own, rows[page]) > 0
        # Of rows that tie, any will do.
        are_missed = ~np.isin(rows[page], np.frombuffer(found[2], np.int32))
        are_missed &= np.frombuffer(true[1])[page] > lowest
        counts.append((int(np.count_nonzero(are_own & are_missed)), int(are_own.sum())))
    return counts
