"""Run a Dask scheduler and its workers as real processes on loopback."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import distributed

from harness.programs import wait_for

DASK = [sys.executable, "-m", "dask"]
# Without a dashboard Dask still answers health checks over HTTP, by default on every interface.
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
ONE_TASK = ["--nthreads", "1", "--no-nanny", "--memory-limit", "0"]


class Cluster:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="tonari-dask-")
        self._processes, self.workers = [], {}

    def __enter__(self):
        file = Path(self._folder.name) / "scheduler.json"
        try:
            self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
            wait_for(lambda: file.exists() and file.read_text().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            self._client = distributed.Client(self.address, set_as_default=False)
        except BaseException:
            self._end()
            raise
        return self

    def __exit__(self, *_):
        try:
            self._client.close()
        finally:
            self._end()

    def add_workers(self, *prefixes):
        """Start a worker for each prefix of a command, such as `taskset`'s, or an empty one."""
        started = [self._start("worker", self.address, *ONE_TASK, prefix=it) for it in prefixes]
        by_pid = {it.pid: it for it in self._processes}
        wait_for(lambda: {it.pid for it in started} <= set(self._client.run(os.getpid).values()))
        self.workers = {address: by_pid[it] for address, it in self._client.run(os.getpid).items()}

    def is_busy(self, worker):
        return bool(self._client.processing().get(worker))

    def kill_scheduler(self):
        self._client.close()
        self.scheduler.kill()

    def _start(self, *arguments, prefix=()):
        process = subprocess.Popen(
            [*prefix, *DASK, *arguments, *ON_LOOPBACK],
            cwd=self._folder.name,
            env=os.environ | {"DASK_TEMPORARY_DIRECTORY": self._folder.name},
            stderr=subprocess.DEVNULL,
        )
        self._processes.append(process)
        return process

    def _end(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self._folder.cleanup()
