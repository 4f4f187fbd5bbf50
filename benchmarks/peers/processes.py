"""Give cores and ports to the servers of the benchmark, and start and stop them."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
DATABASES = ("redis-server>=8,<9", "postgresql", "pgvector>=0.8")
START_SECONDS, STOP_SECONDS = 300, 120

CORES = sorted(os.sched_getaffinity(0))
# The load generator gets cores of its own, so that a client's cost is not charged to its server.
CLIENT_CORES = CORES[: len(CORES) // 2] or CORES
SERVER_CORES = CORES[len(CORES) // 2 :]


@contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Pin the calling thread, and the threads and processes that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def all_pinned(cores: Sequence[int]) -> Iterator[None]:
    """Pin every thread of this process, and so a library's pools of threads too."""

    def pin(to: Sequence[int]) -> None:
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), to)

    pin(cores)
    try:
        yield
    finally:
        pin(CORES)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def database_prefix(cache: Path) -> Path:
    """Return where Redis and PostgreSQL are. They are installed from conda-forge on first use."""
    prefix = cache / "servers"
    if not (prefix / "bin" / "postgres").exists():
        if not shutil.which("micromamba"):
            raise RuntimeError(
                "Redis and PostgreSQL are installed with micromamba, which is not on PATH. "
                "Install it, or leave them out with --only."
            )
        command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *DATABASES]
        subprocess.run(command, check=True)
    return prefix


def database_version(cache: Path, package: str) -> str:
    record = next((database_prefix(cache) / "conda-meta").glob(f"{package}-[0-9]*.json"))
    return record.name.split("-")[-2]


@contextmanager
def server(
    command: Sequence[object],
    log: Path,
    ready: Callable[[], bool],
    cores: Sequence[int],
    stop: signal.Signals = signal.SIGTERM,
    **options: Any,
) -> Iterator[None]:
    with log.open("wb") as output, pinned(cores):
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace")[-2000:]
                raise RuntimeError(f"{' '.join(words)} did not start:\n{said}")
            time.sleep(0.1)
        yield
    finally:
        process.send_signal(stop)
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
