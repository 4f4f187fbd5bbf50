"""One serving process. As a program, it is a worker that takes its orders on standard input."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

import uvloop
from threadpoolctl import threadpool_limits

from tonari._wire.rpc import Responder
from tonari.errors import TonariError
from tonari_server.backends.catalog import Catalog
from tonari_server.backends.local import LocalAnswerer
from tonari_server.backends.router import Router
from tonari_server.dispatch import Answerer, Dispatch
from tonari_server.observe.health import Health
from tonari_server.observe.logs import start_logging
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.recall_gauge import RecallGauge
from tonari_server.process.ports import cannot_listen
from tonari_server.process.supervisor import READY
from tonari_server.settings import Settings
from tonari_server.transport.grpc_server import GrpcServer

# A worker whose parent is gone frees the port soon, for the server that will replace them.
ORPHAN_SECONDS = 2.0
# A thread that wants the GIL waits this long for it, at each step. The default is 5 ms.
SWITCH_INTERVAL = 0.0005


def work(
    settings: Settings,
    ready: Callable[[], None],
    worker: int = 0,
    restarted: bool = False,
) -> None:
    """Serves until SIGTERM or SIGINT."""
    metrics = _open_metrics(settings)
    catalog, stopped = Catalog(settings, metrics, restarted), threading.Event()
    responder = Responder(worker, settings.workers)
    answerer: Answerer
    if settings.route:
        answerer = Router(settings.limits, settings.route, metrics, responder)
    else:
        gauge = RecallGauge(settings.recall_cpu, metrics)
        answerer = LocalAnswerer(settings.limits, catalog, metrics, gauge, responder)
    # A worker is one core. BLAS's own threads would only spin against the other workers.
    threadpool_limits(1)
    sys.setswitchinterval(SWITCH_INTERVAL)
    # Collections then skip the imported modules, and pause for far less.
    gc.freeze()
    watcher = threading.Thread(target=catalog.watch, args=[stopped], name="watcher")
    watcher.start()

    async def main() -> None:
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        if isinstance(answerer, Router):
            await answerer.start()
        health = Health()
        server = GrpcServer(settings, Dispatch(settings, answerer, metrics), health)
        try:
            await server.start()
        except OSError as error:
            raise cannot_listen(settings.listen, error, "--listen") from None
        ready()
        await signalled.wait()
        health.stop()
        await server.stop(settings.grace)

    try:
        uvloop.run(main())
    finally:
        stopped.set()
        watcher.join()


def _open_metrics(settings: Settings) -> Metrics:
    if settings.metrics is None:
        return Metrics()
    # prometheus_client decides where to keep its values when it is imported, so not before now.
    from tonari_server.observe.prometheus import PrometheusMetrics

    return PrometheusMetrics()


def _end_with_parent() -> None:
    """Standard input ends when the parent does, however it died."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


def _main() -> None:
    # Tokens are among the settings, so they come by pipe, where other users cannot see them.
    settings = Settings.from_json(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    start_logging(settings.log_json)
    worker, restarted = int(sys.argv[1]), "restarted" in sys.argv
    try:
        work(settings, lambda: print(READY, flush=True), worker, restarted)
    except TonariError as error:
        print(error, flush=True)
        sys.exit(1)


if __name__ == "__main__":
    _main()
