"""Workloads in which the page's size, the kind of query, depth, filter and offset vary together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from tonari_index.format.reach import FITTED_ROWS, FITTED_SHARE
from tonari_index.native.kernel import Rows
from tonari_index.recall.workloads import RANDOM_SETS, Case, Oracle, answered

# A search goes differently for a query that lies among the rows, and for one far from them all.
KINDS = {
    "mixed": ("plain", "popular", "history", "analogy", "user", "vector"),
    "remote": ("scattered", "scattered-many", "opposite", "random-vector"),
}
"""The workloads that each group takes its queries from, where an index has them."""
# The least and the greatest page, and how often each query asks for one. Short pages vary most.
PAGES = {(1, 10): 2, (11, 100): 1, (101, 1_000): 1}
BOOSTED = {f"{it}-boosted": tuple(f"{it}-{most}" for _, most in PAGES) for it in KINDS}
"""Each takes its queries from these workloads in turn."""
NAMES = tuple(name for names in BOOSTED.values() for name in names)

FILTERED_SHARE, OFFSET_SHARE = 0.2, 0.25
# A filter is a list of keys, which `validate` must send with each query.
MAX_ALLOWED = 50_000
PAGES_PASSED, MAX_OFFSET = (1, 2, 5, 10), 1_000


def draw(
    oracle: Oracle, plain: Mapping[str, Sequence[Case]], count: int, rng: np.random.Generator
) -> dict[str, list[Case]]:
    """Varies the queries of the `plain` workloads, for an index of `count` rows."""
    # In a small index, half the rows stay eligible.
    depths = [min(int(it), count // 2) for it in (0, 100, FITTED_ROWS, count * FITTED_SHARE)]
    sizes = [min(int(rng.uniform(0.1, 0.6) * count), MAX_ALLOWED) for _ in range(RANDOM_SETS)]
    filters = [rng.choice(count, it, replace=False).astype(np.int32) for it in sizes]

    def varied(case: Case, nearest: Rows, least: int, most: int) -> Case:
        topn = round(least * (most / least) ** min(rng.uniform(0, 1.5), 1))
        allow = filters[rng.integers(len(filters))] if rng.random() < FILTERED_SHARE else None
        passed = int(rng.choice(PAGES_PASSED)) if rng.random() < OFFSET_SHARE else 0
        exclude, offset = nearest[: rng.choice(depths)], min(passed * topn, MAX_OFFSET)
        return case._replace(exclude=exclude, allow=allow, topn=topn, offset=offset)

    drawn: dict[str, list[Case]] = {}
    for group, kinds in KINDS.items():
        sources = [plain[it] for it in kinds if it in plain]
        asked = in_turn(sources, len(sources[0]) // 2 + 1)
        bare = [it._replace(exclude=it.exclude[:0], topn=max(*depths, 1)) for it in asked]
        # A query's cases lie together, so that the oracle can share their work.
        each = product(zip(asked, oracle(bare), strict=True), Counter(PAGES).elements())
        cases = answered(oracle, [varied(it, near.rows, *page) for (it, near), page in each])
        for least, most in PAGES:
            drawn[f"{group}-{most}"] = [it for it in cases if least <= it.topn <= most]
    return drawn


def in_turn(sources: Sequence[Sequence[Case]], count: int) -> list[Case]:
    """Takes that many cases, one from each source after another."""
    taken = (sources[at % len(sources)] for at in range(count))
    return [source[at % len(source)] for at, source in enumerate(taken)]
