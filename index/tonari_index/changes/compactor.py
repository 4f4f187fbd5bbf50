"""Keeping a live index compacted, by a process of its own, and slowing writers who outrun that."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tonari._core.callers import stop_if_gone
from tonari.errors import LimitError, TonariError
from tonari_index.changes import merge_policy
from tonari_index.changes.backend import LiveBackend
from tonari_index.changes.locks import is_locked, try_lock
from tonari_index.changes.log.records import END
from tonari_index.format.directory import Directory
from tonari_index.format.residency import Budget

LOCK, WANTED = ".compaction.lock", ".compaction.wanted"
"""A directory's one compactor holds the first. Whoever waits for its turn holds the second."""
# It trains with FAISS, which a worker never imports. And OpenMP can hang after a mere fork.
PROGRAM = "tonari_builder.live.background"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# Past either, a write waits for a seal, since every worker holds the tail in memory.
SLOWED_AT, SLOWED_AT_BYTES = 20_000, 16 << 20
MAX_PENDING = 250_000
"""Where nothing compacts the directory, a tail this long takes only deletions."""
PAUSE_SECONDS = 0.02
# What falls due with time alone is looked for this often.
LOOK_SECONDS = 600.0
FIRST_RETRY, LAST_RETRY = 5.0, 300.0


class Compactor:
    """Starts the process when there is work, unless one is running. Threads may share it."""

    def __init__(
        self,
        directory: Directory,
        sets: str | None,
        report: Callable[[str], None],
        may_run: bool = True,
        budget: Budget | None = None,
    ) -> None:
        self._directory, self._sets, self._report = directory, sets, report
        self._may_run, self._has_warned, self._budget = may_run, False, budget
        self._look_at, self._retry_at, self._retry_in = 0.0, 0.0, FIRST_RETRY
        self._process: subprocess.Popen[bytes] | None = None
        self._owner, self._lock = os.getpid(), threading.Lock()

    def poll(self, parts: Sequence[LiveBackend]) -> None:
        """Is called often, with the index or its shards as they are now open."""
        if self._owner != os.getpid():
            # A forked child has neither its parent's process nor the thread that held the lock.
            self._process, self._owner, self._lock = None, os.getpid(), threading.Lock()
        with self._lock:
            if self._process and self._process.poll() is not None:
                self._collect(self._process)
            if parts and self._may_run and not self._process and time.monotonic() >= self._retry_at:
                try:
                    if self._has_work(parts[0]):
                        self._start()
                except (OSError, TonariError) as error:
                    self._failed(str(error))

    def make_room(
        self,
        parts: Callable[[], Sequence[LiveBackend]],
        refresh: Callable[[], bool],
        change: object,
    ) -> None:
        """Waits before a write while the tail is long. `refresh` opens newer files, if any."""
        while now := parts():
            changes, size = now[0].tail
            if changes < SLOWED_AT and size < SLOWED_AT_BYTES:
                self._has_warned = False
                return
            self.poll(now)
            # Asked first, since a compactor publishes before it lets go.
            is_running = self._is_running() or self._directory.is_leased()
            if refresh():
                continue
            if self._directory.stored_as(now[0].version) != self._directory.history()[0]:
                # The log refuses a write to a build that has been replaced.
                return
            if not is_running:
                self._check_backlog(changes, getattr(change, "action", "") != "delete")
                return
            stop_if_gone()
            time.sleep(PAUSE_SECONDS)

    def finish(self) -> None:
        """Waits for the process to do the work that is due, and to end."""
        if self._owner == os.getpid() and (process := self._process):
            self._collect(process, b"finish\n")

    def stop(self) -> None:
        """Ends the process at once. That loses only its work in hand."""
        with self._lock:
            self._may_run, process, self._process = False, self._process, None
        if process:
            process.kill()
            process.communicate()

    def _is_running(self) -> bool:
        return any(is_locked(self._directory.path / it) for it in (LOCK, WANTED))

    def _has_work(self, part: LiveBackend) -> bool:
        if merge_policy.needs_seal(part.manifest, part.follower.ledger.mark[0], part.tail[1]):
            return True
        if time.monotonic() < self._look_at:
            return False
        self._look_at, directory = time.monotonic() + LOOK_SECONDS, self._directory
        head = part.follower.log.read(END)[0]
        kept = directory.with_current(lambda _: list(map(directory.manifest, directory.history())))
        return any(
            merge_policy.needs_seal(it, head.position, is_current=False)
            or merge_policy.needs_full_merge(it)
            or (head.id and merge_policy.expired(it.live.compactions) > head.trimmed)
            for it in kept
            if it.live
        )

    def _start(self) -> None:
        """The lock is taken here and handed on, so that of many workers only one starts it."""
        if self._is_running() or not (held := try_lock(self._directory.path / LOCK)):
            return
        with held:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", "-m", PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # What a library prints would break a worker's reports, or a JSON log.
                stderr=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=[held.fileno()],
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                # Ctrl-C is for its parent. In a new session, Linux would ignore its low priority.
                process_group=0,
            )
        assert process.stdin
        # By pipe, since a URL may hold a password. The process ends with the pipe.
        memory = self._budget and self._budget.share(self._directory.name)
        orders = [str(self._directory), self._sets, memory, self._directory.cache_root]
        process.stdin.write(json.dumps(orders).encode() + b"\n")

    def _collect(self, process: subprocess.Popen[bytes], last_word: bytes = b"") -> None:
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(last_word)
        with process.stdin, process.stdout:
            cause, status = process.stdout.read().decode(errors="replace").strip(), process.wait()
        self._process = None
        if status:
            self._failed(cause or f"It ended with the status {status}.")
        else:
            self._retry_in = FIRST_RETRY

    def _failed(self, cause: str) -> None:
        self._report(f"Could not compact {self._directory.name}. {cause}")
        self._retry_at, self._look_at = time.monotonic() + self._retry_in, 0.0
        self._retry_in = min(2 * self._retry_in, LAST_RETRY)

    def _check_backlog(self, changes: int, grows: bool) -> None:
        state = (
            f"{changes:,} changes to {self._directory.name} are pending, and nothing is compacting "
            f"it. From {MAX_PENDING:,} on, it takes only deletions. Run `tonari compact`, or serve "
            f"it without --no-compact from a directory that can be written to."
        )
        if grows and changes >= MAX_PENDING:
            raise LimitError(state)
        if not self._has_warned:
            self._has_warned = True
            self._report(state)
