"""How much the pending changes slow a query, by trying some with them and without."""

import time

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari_index.changes.backend import LiveBackend
from tonari_index.changes.writes import MAX_PENDING
from tonari_index.search.snapshot import AnySnapshot
from tonari_index.sets.cache import KeySets

QUERIES, ROUNDS = 16, 3
MAX_SLOWDOWN = 1.5
# In a small index even one change adds half, but no caller could tell.
UNNOTICED_SECONDS = 25e-6


def needs_compacting(live: LiveBackend) -> bool:
    """Also well before writes would be refused."""
    if not 0 < (changes := live.view().changes) < MAX_PENDING // 2:
        return changes > 0
    (snapshot, sets, _), stored, rng = live.follower.moment(), live.stored, np.random.default_rng()
    vectors = stored.items.vectors
    asked = 0.01 * rng.standard_normal((QUERIES, vectors.dimensions), np.float32)
    if vectors.count:
        asked += vectors.unit[rng.integers(vectors.count, size=QUERIES)]
    requests = [CheckedQuery([(it, 1.0)], [], 10) for it in asked]
    rounds = [[_seconds(it, requests, sets) for it in (stored, snapshot)] for _ in range(ROUNDS)]
    without, now = np.min(rounds, axis=0)
    return bool(now > max(MAX_SLOWDOWN * without, without + UNNOTICED_SECONDS))


def _seconds(snapshot: AnySnapshot, requests: list[CheckedQuery], sets: KeySets) -> float:
    # This thread's own time, so that a busy server does not decide.
    start = time.thread_time()
    for request in requests:
        snapshot.search(request, sets)
    return (time.thread_time() - start) / len(requests)
