"""Workloads in which the page's size, the kind of query, depth, filter and offset vary together."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tonari_index.format.reach import FITTED_ROWS, FITTED_SHARE
from tonari_index.recall.workloads import RANDOM_SETS, Case, WorkloadRecipe, capped, random_sets

# A search goes differently for a query that lies among the rows, and for one far from them all.
KINDS = {
    "mixed": ("key", "popular", "history", "analogy", "user", "vector"),
    "remote": ("scattered", "scattered-many", "opposite", "random-vector"),
}
"""These are the kinds of query that each group asks with."""
# The least and the greatest page, and their share of the usual queries. Short pages vary most.
PAGES = {(1, 10): 1, (11, 100): 0.5, (101, 1_000): 0.5}
BOOSTED = {f"{it}-boosted": tuple(f"{it}-{most}" for _, most in PAGES) for it in KINDS}
"""Each takes its queries from these workloads in turn."""
NAMES = tuple(name for names in BOOSTED.values() for name in names)

FILTERED_SHARE, OFFSET_SHARE = 0.2, 0.25
# A filter is a list of keys, which `validate` must send with each query.
MAX_ALLOWED = 50_000
PAGES_PASSED, MAX_OFFSET = (1, 2, 5, 10), 1_000


def recipes(count: int, rng: np.random.Generator) -> dict[str, WorkloadRecipe]:
    """Gives the workloads in `NAMES`, for an index of `count` rows."""
    depths = [capped(it, count) for it in (0, 100, FITTED_ROWS, count * FITTED_SHARE)]
    filters = random_sets(count, lambda: min(int(rng.uniform(0.1, 0.6) * count), MAX_ALLOWED), rng)

    def varied(least: int, most: int, case: Case, _: int) -> Case:
        size, filtered, among, paged, pages, depth = rng.random(6).tolist()
        topn = round(least * (most / least) ** min(1.5 * size, 1))
        passed = PAGES_PASSED[int(pages * len(PAGES_PASSED))] if paged < OFFSET_SHARE else 0
        return case._replace(
            exclude=case.exclude[:0],
            depth=depths[int(depth * len(depths))],
            allow=filters(int(among * RANDOM_SETS)) if filtered < FILTERED_SHARE else None,
            topn=topn,
            offset=min(passed * topn, MAX_OFFSET),
        )

    return {
        f"{group}-{most}": WorkloadRecipe(
            kinds, partial(varied, least, most), share, is_long=least > 1
        )
        for group, kinds in KINDS.items()
        for (least, most), share in PAGES.items()
    }


def in_turn(sources: Sequence[Sequence[Case]], count: int) -> list[Case]:
    """Takes that many cases, one from each source after another."""
    taken = (sources[at % len(sources)] for at in range(count))
    return [source[at % len(source)] for at, source in enumerate(taken)]
