"""`--compact`: compacts an index whose pending changes have come to slow it."""

import multiprocessing
import os
import pkgutil
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from tonari_index.changes.merge_policy import needs_compacting
from tonari_index.opening import live_parts
from tonari_server.backends.catalog import Catalog, ServedIndex
from tonari_server.observe.logs import log

# Trying queries takes at most this share of the worker's time.
SHARE_OF_TIME, MIN_PAUSE = 0.01, 0.5
FIRST_RETRY, LAST_RETRY = 5.0, 300.0


class Compactor:
    """Compacts one index at a time, in another process, so that no call waits or dies with it."""

    def __init__(self, catalog: Catalog, function: str, sets: str | None) -> None:
        self._served, self._function, self._sets = list(catalog.served.values()), function, sets
        self._running: tuple[BaseProcess, Connection, ServedIndex] | None = None
        self._look_at, self._retry_in = 0.0, FIRST_RETRY
        self._retry_at: dict[str, float] = {}

    def poll(self) -> None:
        """Ends a compaction, or begins one that is needed. One thread calls this often."""
        if self._running:
            if self._running[1].poll():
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
            self._running[0].join()

    def _begin_if_needed(self, served: ServedIndex) -> bool:
        try:
            if not any(map(needs_compacting, live_parts(served.current.backend))):
                return False
            # A new program, not a fork: OpenMP and gRPC can both hang after one.
            spawn = multiprocessing.get_context("spawn")
            errors, report = spawn.Pipe(duplex=False)
            with report:
                arguments = self._function, served.path, self._sets, report
                (process := spawn.Process(target=_compact, args=arguments)).start()
            self._running = process, errors, served
        except Exception as error:
            self._failed(served, str(error))
            return False
        log.info("Compacting %s.", served.name)
        # Another index gets the next turn.
        self._served.sort(key=lambda it: it is served)
        return True

    def _finish(self, process: BaseProcess, errors: Connection, served: ServedIndex) -> None:
        self._running = cause = None
        with errors, suppress(EOFError):
            cause = errors.recv_bytes().decode()
        process.join()
        if cause is not None or process.exitcode:
            self._failed(served, cause or f"It ended with the status {process.exitcode}.")
        else:
            self._retry_in = FIRST_RETRY
            served.refresh()

    def _failed(self, served: ServedIndex, cause: str) -> None:
        log.error("Could not compact %s. %s", served.name, cause)
        self._retry_at[served.name] = time.monotonic() + self._retry_in
        self._retry_in = min(2 * self._retry_in, LAST_RETRY)


def _compact(function: str, path: str, sets: str | None, report: Connection) -> None:
    # What a library prints would break the worker's reports, or a JSON log.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        pkgutil.resolve_name(function)(path, sets=sets)
    except Exception as error:
        report.send_bytes(str(error).encode(errors="replace"))
