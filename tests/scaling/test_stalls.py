"""Ctrl-C on a Dask cluster, and a worker or a scheduler that stops without dying."""

import os
import signal
import subprocess
import sys
import warnings
from contextlib import contextmanager

import pytest

from harness.dask_cluster import Cluster
from harness.programs import wait_for
from tonari_builder.cluster import executor

# The task's result is ready, but cannot be fetched: the worker stops as it is asked for it.
INTERRUPTED = """
import os, signal, sys
from tonari_builder.cluster import executor

class Stopper:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGSTOP)
        return int, ()

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with executor(sys.argv[1]) as pool:
        pool.submit(lambda: Stopper()).result()
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.add_workers([])
        yield cluster


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_stall_is_named_and_can_end(cluster, monkeypatch):
    def is_told(text):
        return any(text in str(it.message) for it in told)

    if module := sys.modules.get("tonari_builder.dask_tasks"):
        monkeypatch.setattr(module, "SILENT_SECONDS", 1.0)
    ((address, worker),) = cluster.workers.items()
    with warnings.catch_warnings(record=True) as told, executor(cluster.address) as pool:
        warnings.simplefilter("always")
        with stopped(worker):
            task = pool.submit(abs, -3)
            wait_for(lambda: is_told(f"worker at {address} has been silent"), 30)
        assert task.result(60) == 3
        with stopped(cluster.scheduler):
            wait_for(lambda: is_told("scheduler does not answer"), 30)


def test_ctrl_c_ends_a_fetch_that_is_under_way(cluster):
    (worker,) = cluster.workers.values()
    command = [sys.executable, "-c", INTERRUPTED, cluster.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            # Stops that an earlier test caused were undone, so they are not reported.
            wait_for(lambda: os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WNOHANG))
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
            worker.send_signal(signal.SIGCONT)
    assert (process.returncode, errors) == (130, "")
