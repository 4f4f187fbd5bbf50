"""The process that compacts a directory for a server or an `Index`, which hands it the lock."""

import io
import json
import os
import sys
import threading
import time
from contextlib import suppress

from tonari_builder import leases, threads
from tonari_builder.live.compaction import POLL_SECONDS, Compaction, compacting
from tonari_index.buckets import directory_at
from tonari_index.changes.compactor import WANTED
from tonari_index.changes.locks import is_locked
from tonari_index.format.directory import Directory
from tonari_index.sets import open_store
from tonari_sources.progress import silently

# Starting again costs about a second of the processor's time.
IDLE_SECONDS = 5.0
# Queries come first. If it falls behind, writers wait.
NICENESS = 5
# A seal lets go of the GIL thousands of times, and must not wait long for a merge to give it back.
SWITCH_SECONDS = 0.0002


def run(
    directory: Directory,
    sets: str | None,
    should_finish: threading.Event,
    memory: int | None = None,
) -> None:
    def waits() -> bool:
        is_wanted = is_locked(directory.path / WANTED)
        return not is_wanted and not should_finish.wait(leases.LOOK_SECONDS)

    # In a bucket, one machine compacts for all. The others stand by, and fetch what it writes.
    with suppress(leases.LostLeaseError), leases.sole_compactor(directory, waits) as has_lease:
        if has_lease:
            _compact(directory, sets, should_finish, memory)


def _compact(
    directory: Directory, sets: str | None, should_finish: threading.Event, memory: int | None
) -> None:
    with compacting(directory):
        compaction = Compaction(directory, open_store(directory, sets), silently, memory)
        busy_at = time.monotonic()
        while not is_locked(directory.path / WANTED):
            is_last = should_finish.is_set()
            if compaction.seal() | compaction.merge():
                busy_at = time.monotonic()
            elif not is_last:
                should_finish.wait(POLL_SECONDS)
            if is_last or time.monotonic() > busy_at + IDLE_SECONDS:
                if compaction.trim(is_idle=True) or is_last:
                    return
                busy_at = time.monotonic()


def _listen(should_finish: threading.Event) -> None:
    """A line asks it to finish. The input ends when its parent does, however that died."""
    while os.read(0, 1):
        should_finish.set()
    os._exit(1)


def _main() -> None:
    path, sets, memory, cache = json.loads(io.FileIO(0, closefd=False).readline())
    threading.Thread(target=_listen, args=[asked := threading.Event()], daemon=True).start()
    # Only the cause of a failure goes to the parent, who reads nothing before the end.
    report = os.dup(1)
    os.dup2(2, 1)
    os.nice(NICENESS)
    threads.leave_a_core()
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        run(directory_at(path, cache), sets, asked, memory)
    except Exception as error:
        os.write(report, (str(error) or repr(error)).encode(errors="replace")[:4_096])
        sys.exit(1)


if __name__ == "__main__":
    _main()
