"""When a tail is sealed, which segments are merged, and how much of the log is kept."""

import time
from datetime import datetime

from tonari_index.format.layout import DELETED, is_about_model
from tonari_index.format.manifest import Live, Manifest

DAY = 86_400
KEPT_SECONDS = 7 * DAY
"""For so long, the log keeps a change that is sealed, and the files keep what it replaced."""

# Every query scans the tail's vectors, and every worker holds the tail in its own memory.
TAIL_VALUES, MIN_TAIL, MAX_TAIL, MAX_TAIL_BYTES = 1 << 19, 1_024, 4_096, 8 << 20
# No query reads an earlier build, but a rollback should have little to replay.
MAX_BEHIND = 100_000

# A row is written once for each time that its segment grows this many times.
FAN_IN = 8
# A query reads a run of rows in each, for every list that it visits.
MAX_SEGMENTS = 12
# All segments become one when the later ones weigh this share of the first. A smaller share
# would mean fewer dead rows to pass over, but more rewriting.
MAX_LATER = 0.4
# Unlisted rows are scanned, and this share of the rows costs about as much as a search of lists.
MAX_UNLISTED = 0.05

# The log may take this share of the first segment's bytes, or else this many.
LOG_SHARE, MIN_LOG_BYTES = 0.4, 32 << 20
# A manifest remembers one seal in so many seconds.
COARSEST = 3_600


def needs_seal(manifest: Manifest, position: int, size: int = 0, is_current: bool = True) -> bool:
    """Says so of a tail that reaches that position, and whose records take `size` bytes."""
    live = _live(manifest)
    limit = min(max(TAIL_VALUES // manifest.dimensions, MIN_TAIL), MAX_TAIL)
    if (changes := position - live.position) >= (limit if is_current else MAX_BEHIND):
        return True
    is_old = time.time() - max((when for when, _ in live.compactions), default=0) > DAY
    return changes > 0 and (is_old or size >= MAX_TAIL_BYTES)


def first_to_merge(manifest: Manifest, tail_bytes: int, frozen: int = 0) -> int:
    """Picks the later segments that the tail is sealed together with: those from this one on.

    The first `frozen` are being merged with the first segment, and are left alone.
    """
    weights = [*_weights(manifest)[1 + frozen :], tail_bytes]
    growth = [sum(weights[at:]) / max(*weights[at:], 1) for at in range(len(weights))]
    worthwhile = [at for at, it in enumerate(growth) if it >= FAN_IN - 1]
    if not worthwhile and len(weights) > MAX_SEGMENTS:
        worthwhile = [max(range(len(weights) - 1), key=growth.__getitem__)]
    return frozen + min(worthwhile, default=len(weights) - 1)


def has_waste(manifest: Manifest) -> bool:
    """Says whether merging all its segments would change anything."""
    return bool(_live(manifest).segments) or any(it.endswith(DELETED) for it in manifest.files)


def needs_full_merge(manifest: Manifest) -> bool:
    live, (first, *later) = _live(manifest), _weights(manifest)
    written_at = live.merged_at or datetime.fromisoformat(manifest.created).timestamp()
    return has_waste(manifest) and (
        sum(later) > MAX_LATER * first
        or sum(it.unlisted for it in live.segments) > MAX_UNLISTED * manifest.count
        or time.time() - written_at > KEPT_SECONDS
    )


def log_bytes(manifest: Manifest) -> int:
    return max(int(LOG_SHARE * _weights(manifest)[0]), MIN_LOG_BYTES)


def with_compaction(earlier: list[list[int]], position: int) -> list[list[int]]:
    """Records a seal. Of those that are past keeping, only the last is still of use."""
    now, line = int(time.time()), expired(earlier)
    kept = [it for it in earlier if it[1] >= line]
    is_dense = len(kept) > 1 and kept[-1][0] - kept[-2][0] < COARSEST
    return [*kept[: len(kept) - is_dense], [now, position]]


def expired(compactions: list[list[int]]) -> int:
    """Gives the position before which the log is too old to keep."""
    return max((it for when, it in compactions if when <= time.time() - KEPT_SECONDS), default=0)


def _weights(manifest: Manifest) -> list[int]:
    """Gives each segment's bytes. A deletion weighs as much as the row that it leaves dead."""
    later = _live(manifest).segments
    sizes = dict.fromkeys(["", *(it.name for it in later)], 0)
    for path, it in manifest.files.items():
        folder = path.rpartition("/")[0].rpartition("/")[2]
        sizes[folder if folder in sizes else ""] += 0 if is_about_model(path) else it["size"]
    per_row = sizes[""] // max(manifest.count, 1)
    return [sizes[""], *(sizes[it.name] + it.deleted * per_row for it in later)]


def _live(manifest: Manifest) -> Live:
    assert manifest.live
    return manifest.live
