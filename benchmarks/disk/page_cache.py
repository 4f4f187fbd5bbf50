"""Drop files from Linux's page cache, and count what is then read. Neither needs privileges."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

PROBE_BYTES = 1 << 16


def bytes_read() -> int:
    """Count the bytes that this process's threads have had from a disk, read-ahead included."""
    return psutil.Process().io_counters().read_bytes


@contextmanager
def evicting(folder: Path) -> Iterator[Callable[[], None]]:
    """Give a function that drops every file under `folder`, but for the pages that are mapped."""
    walk = os.walk(folder, followlinks=True)
    paths = [Path(parent, name) for parent, _, names in walk for name in names]
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        for file in files:
            # A page that is yet to be written cannot be dropped.
            os.fsync(file)

        def evict() -> None:
            for file in files:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        yield evict


def can_evict(folder: Path) -> bool:
    """Say whether a dropped file is counted when it is read again, which on a tmpfs it is not."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as probe:
        (path := Path(probe, "file")).write_bytes(os.urandom(PROBE_BYTES))
        with evicting(path.parent) as evict:
            evict()
        before = bytes_read()
        path.read_bytes()
        return bytes_read() - before >= PROBE_BYTES
