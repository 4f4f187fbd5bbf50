"""Keeps several workers running on one port."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tonari.errors import TonariError
from tonari_server.observe.logs import log
from tonari_server.observe.shared_memory import SharedFiles
from tonari_server.settings import ONE_THREAD, Settings

POLL_SECONDS = 0.05
PAUSE_AFTER_FAILED_START = 1.0
SECONDS_TO_EXIT = 5.0


class _Worker:
    """A worker's process, and the pipes to it.

    It reports in lines of JSON: what it holds, once it serves and after each swap; or else a
    string that says why it cannot start.
    """

    def __init__(self, settings: Settings, number: int, shared: SharedFiles) -> None:
        self.held = settings.held
        arguments = map(str, (number, *shared))
        # A new program, not a fork: OpenMP and gRPC can both hang after one. In a session of its
        # own, so that Ctrl-C reaches it once, through us.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tonari_server.process.worker", *arguments],
            pass_fds=shared,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            env=os.environ | ONE_THREAD,
            bufsize=0,
        )
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        self._stdin, self._reports = self.process.stdin, self.process.stdout
        with suppress(BrokenPipeError):
            self._stdin.write(settings.to_json().encode() + b"\n")

    def failure(self, signals: list[int]) -> str | None:
        """Waits until it serves or a signal comes, or returns why it does not serve."""
        while not select.select([self._reports], [], [], POLL_SECONDS)[0]:
            if signals:
                return None
        if not (line := self._reports.readline()):
            return f"A worker {_ending(self.process.wait())} before it could serve."
        if isinstance(report := json.loads(line), str):
            return report
        self.held = report
        return None

    def has_ended(self) -> bool:
        """Tells whether its process has ended, after reading its reports of swaps."""
        ended = self.process.poll() is not None
        while select.select([self._reports], [], [], 0)[0] and (line := self._reports.readline()):
            self.held = json.loads(line)
        return ended

    def close(self, timeout: float) -> None:
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._stdin.close()
        self._reports.close()


def supervise(settings: Settings, shared: SharedFiles, ready: Callable[[], None]) -> None:
    """Returns after SIGTERM or SIGINT, once the workers have finished their calls."""
    signals: list[int] = []
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda received, _: signals.append(received))
    workers = [_Worker(settings, number, shared) for number in range(settings.workers)]
    try:
        for worker in workers:
            if (failure := worker.failure(signals)) and settings.held is None:
                raise TonariError(failure)
            if failure:
                log.error("%s", failure)
            elif worker is workers[-1] and not signals:
                ready()
        while not signals:
            time.sleep(POLL_SECONDS)
            for number, old in enumerate(workers):
                if not old.has_ended() or signals:
                    continue
                log.error("Worker %d %s.", old.process.pid, _ending(old.process.returncode))
                old.close(0)
                new = workers[number] = _Worker(replace(settings, held=old.held), number, shared)
                if failure := new.failure(signals):
                    log.error("Its replacement cannot start. %s", failure)
                    time.sleep(PAUSE_AFTER_FAILED_START)
                elif not signals:
                    log.info("Worker %d took its place.", new.process.pid)
    finally:
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.close(settings.grace + SECONDS_TO_EXIT)


def _ending(status: int) -> str:
    cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
    return f"ended with status {status}{cause}"
