"""Running independent tasks on a Dask cluster, or in local processes."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tonari.errors import quote
from tonari_cluster.cores import core_count
from tonari_cluster.dask_tasks import OnDask
from tonari_sources.errors import BuildError, require

CONNECT_SECONDS = 10
WORKERS_SECONDS = 60
CLOSE_SECONDS = 2


@contextmanager
def executor(scheduler: str | None) -> Iterator[Executor]:
    """Dask runs a dead worker's tasks again, so a task must be safe to run twice, even at once."""
    if scheduler is None:
        spawn = multiprocessing.get_context("spawn")
        try:
            with ProcessPoolExecutor(core_count(), spawn, _follow_parent) as pool:
                yield pool
        except BrokenExecutor:
            raise BuildError(
                "A worker process was killed, most likely for want of memory. "
                "Nothing was published."
            ) from None
        return
    distributed = require("distributed", "cluster")
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BuildError(f"Cannot reach a Dask scheduler at {quote(scheduler)}: {error}") from None
    try:
        try:
            client.wait_for_workers(1, timeout=WORKERS_SECONDS)
        except TimeoutError:
            raise BuildError(f"The Dask scheduler at {scheduler} has no workers.") from None
        with OnDask(client) as tasks:
            yield tasks
    except distributed.KilledWorker:
        raise BuildError(
            "One task killed every Dask worker that tried it, most likely by running out of "
            "memory. Nothing was published. Give the workers more, or use more shards."
        ) from None
    except Exception as error:
        if isinstance(error, RuntimeError) and "deserialization of the task graph" in str(error):
            raise BuildError(
                f"The Dask scheduler at {scheduler} cannot load Tonari's tasks. Install the same "
                f"Tonari there and on every worker."
            ) from None
        lost = isinstance(error, CancelledError | distributed.comm.CommClosedError)
        if client.status == "running" and not lost:
            raise
        raise BuildError(
            f"Lost the Dask scheduler at {scheduler}. Nothing was published, and any earlier "
            f"version is as it was. Restart the cluster, and run this again."
        ) from None
    finally:
        _close(client)


def _close(client: Any) -> None:
    """Dask logs a traceback for whatever this cuts short, such as a fetch or a reconnection."""
    loggers = [logging.getLogger(f"distributed.{it}") for it in ("client", "batched")]
    with ExitStack() as stack:
        for logger in loggers:
            logger.addFilter(silence := lambda record: False)
            stack.callback(logger.removeFilter, silence)
        # A scheduler that does not answer drops our tasks when it sees the connection gone.
        with suppress(TimeoutError):
            client.close(timeout=CLOSE_SECONDS)


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent. If that is killed, its workers would otherwise wait for ever."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
