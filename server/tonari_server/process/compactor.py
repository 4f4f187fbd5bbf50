"""`--compact`: runs `tonari compact` for an index whose pending changes have come to slow it."""

import os
import subprocess
import sys
import tempfile
import time
from typing import IO

from tonari_index.changes.merge_policy import needs_compacting
from tonari_index.opening import live_parts
from tonari_server.backends.catalog import Catalog, ServedIndex
from tonari_server.observe.logs import log

# Trying queries takes at most this share of the worker's time.
SHARE_OF_TIME, MIN_PAUSE = 0.01, 0.5
FIRST_RETRY, LAST_RETRY = 5.0, 300.0


class Compactor:
    """One at a time, and in a process of its own, so that no call waits for it or dies with it."""

    def __init__(self, catalog: Catalog, sets: str | None) -> None:
        self._served, self._sets = list(catalog.served.values()), sets
        self._running: tuple[subprocess.Popen[bytes], IO[bytes], ServedIndex] | None = None
        self._look_at, self._retry_in = 0.0, FIRST_RETRY
        self._retry_at: dict[str, float] = {}

    def tend(self) -> None:
        """For one thread, to call often."""
        if self._running:
            if self._running[0].poll() is not None:
                self._finish(*self._running)
        elif (start := time.monotonic()) >= self._look_at:
            for served in self._served:
                if start >= self._retry_at.get(served.name, 0) and self._begin_if_needed(served):
                    break
            now = time.monotonic()
            self._look_at = now + max((now - start) / SHARE_OF_TIME, MIN_PAUSE)

    def stop(self) -> None:
        if self._running:
            self._running[0].terminate()
            self._running[0].wait()

    def _begin_if_needed(self, served: ServedIndex) -> bool:
        try:
            if not any(map(needs_compacting, live_parts(served.current.backend))):
                return False
            said = tempfile.TemporaryFile()  # noqa: SIM115 (it outlives this call)
            # The place may hold a password, which other users could read among the arguments.
            variables = os.environ | ({"TONARI_SETS": self._sets} if self._sets else {})
            command = [sys.executable, "-m", "tonari_cli", "compact", served.path]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": said}
            self._running = subprocess.Popen(command, env=variables, **pipes), said, served  # type: ignore[call-overload]
        except Exception as error:
            self._failed(served, str(error))
            return False
        log.info("Compacting %s.", served.name)
        # Another index gets the next turn.
        self._served.sort(key=lambda it: it is served)
        return True

    def _finish(
        self, process: subprocess.Popen[bytes], said: IO[bytes], served: ServedIndex
    ) -> None:
        self._running = None
        with said:
            said.seek(0)
            last = said.read().decode(errors="replace").strip().rpartition("\n")[2]
        if process.returncode:
            self._failed(served, f"It ended with the status {process.returncode}. {last}")
        else:
            self._retry_in = FIRST_RETRY
            served.refresh()

    def _failed(self, served: ServedIndex, cause: str) -> None:
        log.error("Could not compact %s. %s", served.name, cause)
        self._retry_at[served.name] = time.monotonic() + self._retry_in
        self._retry_in = min(2 * self._retry_in, LAST_RETRY)
