"""Ctrl-C on a Dask cluster, and a worker or a scheduler that stops without dying."""

import signal
import subprocess
import sys
import warnings
from contextlib import contextmanager

import pytest

from harness.dask_cluster import Cluster
from harness.programs import wait_for
from tonari_cluster.executors import executor

# Dask's `result()` never returns if it begins just as the client's loop stops. That happens to
# about one Ctrl-C in three, and here to every one.
INTERRUPTED = """
import os, signal, sys, threading
import distributed
from tonari_cluster.executors import executor

def result(_):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()

distributed.Future.result = result
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with executor(sys.argv[1]) as pool:
        pool.submit(int).result()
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

    if module := sys.modules.get("tonari_cluster.dask_tasks"):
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


def test_ctrl_c_does_not_wait_for_a_fetch(cluster):
    command = [sys.executable, "-c", INTERRUPTED, cluster.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 130, done.stderr
