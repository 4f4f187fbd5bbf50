"""One serving process. As a program, it is a worker that takes its orders on standard input."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable

import uvloop
from threadpoolctl import threadpool_limits

from tonari.errors import TonariError
from tonari_server.answers import Answers
from tonari_server.audit import Audit
from tonari_server.catalog import Catalog
from tonari_server.logs import start_logging
from tonari_server.metrics import open_metrics
from tonari_server.service import Service
from tonari_server.settings import Settings
from tonari_server.supervisor import READY

# A worker whose parent is gone frees the port soon, for the server that will replace them.
ORPHAN_GRACE = 1.0
# A thread that wants the GIL waits this long for it, at each step. The default is 5 ms.
SWITCH_INTERVAL = 0.0005


def work(
    settings: Settings,
    ready: Callable[[], None],
    worker: int = 0,
    restarted: bool = False,
    parent: int | None = None,
) -> None:
    """Serves until SIGTERM or SIGINT, or until the file descriptor `parent` ends."""
    metrics = open_metrics(settings.metrics is not None)
    catalog, stopped = Catalog(settings, metrics, restarted), threading.Event()
    answers = Answers(settings, catalog, metrics, Audit(settings.recall_cpu, metrics), worker)
    # A worker is one core. BLAS's own threads would only spin against the other workers.
    threadpool_limits(1)
    sys.setswitchinterval(SWITCH_INTERVAL)
    # Collections then skip the imported modules, and pause for far less.
    gc.freeze()
    watcher = threading.Thread(target=catalog.watch, args=[stopped], name="watcher")
    watcher.start()

    async def main() -> None:
        loop = asyncio.get_running_loop()
        graces: asyncio.Queue[float] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, graces.put_nowait, settings.grace)
        if parent is not None:
            threading.Thread(target=_outlive, args=[parent, loop, graces], daemon=True).start()
        service = Service(settings, answers, metrics)
        await service.start()
        ready()
        await service.stop(await graces.get())

    try:
        uvloop.run(main())
    finally:
        stopped.set()
        watcher.join()


def _outlive(parent: int, loop: asyncio.AbstractEventLoop, graces: asyncio.Queue[float]) -> None:
    """The pipe ends when the parent does, however it died."""
    os.read(parent, 1)
    timer = threading.Timer(3 * ORPHAN_GRACE, os._exit, [1])
    timer.daemon = True
    timer.start()
    if not loop.is_closed():
        loop.call_soon_threadsafe(graces.put_nowait, ORPHAN_GRACE)


def _main() -> None:
    # Tokens are among the settings, so they come by pipe, where other users cannot see them.
    settings = Settings.from_json(sys.stdin.buffer.readline())
    start_logging(settings.log_json)
    worker, restarted = int(sys.argv[1]), "restarted" in sys.argv
    try:
        work(settings, lambda: print(READY, flush=True), worker, restarted, sys.stdin.fileno())
    except TonariError as error:
        print(error, flush=True)
        sys.exit(1)


if __name__ == "__main__":
    _main()
