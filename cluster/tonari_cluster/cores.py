"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def core_count() -> int:
    """The cores that this process may run on, or as many as its container's quota pays for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(math.ceil(it) for it in map(_quota, _cgroups()) if it)])


def _cgroups() -> list[Path]:
    """The folders of this process's cgroups, and of those above, whose quotas bind it too."""
    try:
        memberships, mounts = (
            Path("/proc/self", name).read_text(errors="replace").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return []
    # Version 1 has a tree for each controller. Version 2 has one, and names no controller.
    entries = (line.split(":", 2) for line in memberships)
    groups = {name: Path(path) for _, names, path in entries for name in names.split(",")}
    folders = []
    for fields in (line.split(" ") for line in mounts):
        root, place, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if kind == "cgroup2" or (kind == "cgroup" and "cpu" in options):
            group = groups.get("" if kind == "cgroup2" else "cpu")
            # In a container, only the branch of the tree below `root` is mounted.
            if group and group.is_relative_to(root):
                below = group.relative_to(root)
                folders += [place / it for it in (below, *below.parents)]
    return folders


def _quota(cgroup: Path) -> float | None:
    """Returns the quota in cores. A cgroup with none says `max` or -1, or lacks the files."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / it).read_text() for it in names).split())
            return quota / period if quota > 0 else None
    return None
