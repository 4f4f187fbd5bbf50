"""Keeping up with a bucket in a thread, so that no call waits for a download."""

import os
import threading
import time
import weakref

from tonari_index.buckets.directory import BucketDirectory
from tonari_index.format.directory import Directory, version_number
from tonari_index.storage.faults import BucketError

POLL_SECONDS = 1.0
# A version that cannot be fetched may be large.
FIRST_RETRY, LAST_RETRY = 1.0, 60.0


class Watcher:
    """Shows a directory each new pointer once the current version's files are in the cache.

    For a directory on disk it does nothing. A forked child may go on using it.
    """

    def __init__(self, directory: Directory, shard: int | None = None, build: str = "") -> None:
        """Given a `build`, it fetches only that one's compactions."""
        self._directory = directory if isinstance(directory, BucketDirectory) else None
        self._shard, self._build = shard, version_number(build)
        self.fault = ""
        """Why it is not keeping up, if it is not."""
        self.is_away = False
        """Whether that is because the bucket does not answer, or refuses to."""
        self._settled: list[str] = []
        self._failed, self._retry_at, self._retry_in = "", 0.0, FIRST_RETRY
        self._process, self._lock, self._looked_at = 0, threading.Lock(), 0.0

    def start(self) -> None:
        """Starts the thread, unless this process has it. It ends with this object."""
        if self._directory and self._process != os.getpid():
            self._process, self._lock = os.getpid(), threading.Lock()
            own = weakref.ref(self)
            threading.Thread(target=_poll, args=[own], name="bucket", daemon=True).start()

    def catch_up(self) -> None:
        """Looks at once, for a caller that has heard of a new version, and waits for its files."""
        self.start()
        if not self.is_away:
            self.look()

    def look(self) -> None:
        if not self._directory:
            return
        asked_at = time.monotonic()
        with self._lock:
            if self._looked_at > asked_at:
                return
            self._looked_at = time.monotonic()
            try:
                self._follow(self._directory)
            except Exception as error:
                self.is_away, self.fault = isinstance(error, BucketError), str(error)

    def _follow(self, directory: BucketDirectory) -> None:
        while (new := directory.peek(is_patient=False)).pointer.history != self._settled:
            if not (history := new.pointer.history):
                break
            wanted = next((it for it in history if self._build in (0, version_number(it))), "")
            if wanted == self._failed and wanted and time.monotonic() < self._retry_at:
                return
            try:
                if wanted:
                    directory.fetch(wanted, self._shard, new.pointer)
            except BucketError:
                raise
            except Exception:
                # Its objects may have gone with it.
                if directory.peek(is_patient=False).pointer.history != history:
                    continue
                self._back_off(wanted)
                raise
            directory.adopt(new)
            directory.tidy(wanted)
            self._settled = history
            break
        if not new.pointer.history:
            raise directory.no_index()
        directory.adopt(new)
        self.is_away, self.fault, self._failed = False, "", ""

    def _back_off(self, version: str) -> None:
        is_again = version == self._failed
        self._retry_in = min(2 * self._retry_in, LAST_RETRY) if is_again else FIRST_RETRY
        self._failed, self._retry_at = version, time.monotonic() + self._retry_in


def _poll(own: weakref.ref[Watcher]) -> None:
    while True:
        time.sleep(POLL_SECONDS)
        if not (watcher := own()):
            return
        watcher.look()
        del watcher
