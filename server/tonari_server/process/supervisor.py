"""Keeps several workers running on one port."""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from tonari.errors import TonariError
from tonari_server.observe.logs import log
from tonari_server.settings import Settings

READY = "ready"
POLL_SECONDS = 0.05
PAUSE_AFTER_FAILED_START = 1.0
SECONDS_TO_EXIT = 5.0
# Otherwise each worker's libraries start a thread for every core, only to be limited to one.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class _Worker:
    """A worker's process, and the pipes to it."""

    def __init__(self, settings: Settings, number: int, *flags: str) -> None:
        # A new program, not a fork: OpenMP and gRPC can both hang after one. In a session of its
        # own, so that Ctrl-C reaches it once, through us.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tonari_server.process.worker", str(number), *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            env=os.environ | ONE_THREAD,
            bufsize=0,
        )
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        self._orders, self._reports = self.process.stdin, self.process.stdout
        with suppress(BrokenPipeError):
            self._orders.write(settings.to_json().encode() + b"\n")

    def failure(self, signals: list[int]) -> str | None:
        """Waits until it serves or a signal comes, or returns why it does not serve."""
        while not select.select([self._reports], [], [], POLL_SECONDS)[0]:
            if signals:
                return None
        report = self._reports.readline().decode(errors="replace").strip()
        if report == READY:
            return None
        return report or f"A worker ended with status {self.process.wait()} before it could serve."

    def close(self, timeout: float) -> None:
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._orders.close()
        self._reports.close()


def supervise(
    settings: Settings, ready: Callable[[], None], on_death: Callable[[int], None]
) -> None:
    """Returns after SIGTERM or SIGINT, once the workers have finished their calls."""
    signals: list[int] = []
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda received, _: signals.append(received))
    workers = [_Worker(settings, number) for number in range(settings.workers)]
    try:
        for worker in workers:
            if failure := worker.failure(signals):
                raise TonariError(failure)
        if not signals:
            ready()
        while not signals:
            time.sleep(POLL_SECONDS)
            for number, worker in enumerate(workers):
                if (status := worker.process.poll()) is not None and not signals:
                    log.error("Worker %d ended with status %d.", worker.process.pid, status)
                    worker.close(0)
                    on_death(worker.process.pid)
                    workers[number] = _replacement(settings, number, signals)
    finally:
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.close(settings.grace + SECONDS_TO_EXIT)


def _replacement(settings: Settings, number: int, signals: list[int]) -> _Worker:
    worker = _Worker(settings, number, "restarted")
    if failure := worker.failure(signals):
        log.error("Its replacement cannot start. %s", failure)
        time.sleep(PAUSE_AFTER_FAILED_START)
    elif not signals:
        log.info("Worker %d took its place.", worker.process.pid)
    return worker
