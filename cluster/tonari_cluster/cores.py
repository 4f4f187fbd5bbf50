"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

from tonari_index.machine import cgroups


def core_count() -> int:
    """The cores that this process may run on, or as many as its container's quota pays for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(math.ceil(it) for it in map(_quota, cgroups("cpu")) if it)])


def _quota(cgroup: Path) -> float | None:
    """Returns the quota in cores. A cgroup with none says `max` or -1, or lacks the files."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / it).read_text() for it in names).split())
            return quota / period if quota > 0 else None
    return None
