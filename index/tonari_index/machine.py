"""What this process may use of its machine, as its cgroups limit it."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path


def memory_limit() -> int:
    """Gives the machine's memory in bytes, or less where a container's limit says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for cgroup in cgroups("memory"):
        # With no limit, version 2 says `max`, and version 1 gives a huge number.
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((cgroup / name).read_text()))
    return min(limits)


def give_back_memory() -> None:
    """glibc keeps what each thread has freed, so one step's peak would add to the next one's."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def cgroups(controller: str) -> list[Path]:
    """Lists the folders of this process's cgroups, and of those above, whose limits bind it too."""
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
        if kind == "cgroup2" or (kind == "cgroup" and controller in options):
            group = groups.get("" if kind == "cgroup2" else controller)
            # In a container, only the branch of the tree below `root` is mounted.
            if group and group.is_relative_to(root):
                below = group.relative_to(root)
                folders += [place / it for it in (below, *below.parents)]
    return folders
