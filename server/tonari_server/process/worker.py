"""One serving process. As a program, it is a worker that takes its orders on standard input."""

import asyncio
import gc
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import uvloop
from threadpoolctl import threadpool_limits

from tonari._wire.rpc import RPCS
from tonari.errors import TonariError
from tonari.v1 import search_pb2 as pb
from tonari_server.admission.origins import Origins
from tonari_server.backends.about import AboutServer
from tonari_server.backends.catalog import WATCH_EVERY, Catalog
from tonari_server.backends.local import LocalAnswerer
from tonari_server.backends.overwrites import WriteAlarm
from tonari_server.backends.router import Router
from tonari_server.dispatch import Answerer, Dispatch
from tonari_server.observe.health import Health
from tonari_server.observe.logs import log, start_logging
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.recall_gauge import RecallGauge
from tonari_server.observe.recent import RecentCalls
from tonari_server.observe.shared_memory import SharedFiles
from tonari_server.process import ports
from tonari_server.process.recovery import GiveUp, leave, on_sigbus
from tonari_server.settings import Held, Settings
from tonari_server.transport.calls import CallQueue
from tonari_server.transport.grpc.grpcio_stack import GrpcioServer
from tonari_server.transport.grpc.standard import standard_services
from tonari_server.transport.listener import Listener

# A worker whose parent is gone frees the port soon, for the server that will replace them.
ORPHAN_SECONDS = 2.0
# A thread that wants the GIL waits this long for it, at each step. The default is 5 ms.
SWITCH_INTERVAL = 0.0005
RETRY_SECONDS = 1.0
HEALTH_EVERY = 0.05


def work(
    settings: Settings,
    worker: int,
    shared: SharedFiles,
    report: Callable[[Held], None],
    give_up: GiveUp,
) -> None:
    """Serves until SIGTERM or SIGINT. It reports once it serves, and after each swap."""
    metrics = Metrics(settings, worker, shared.metrics)
    alarm, stopped = WriteAlarm(), threading.Event()
    catalog = _open_catalog(settings, metrics, alarm)
    recent = RecentCalls(settings, worker, shared.recent_calls)
    answerer: Answerer
    if settings.route:
        answerer = Router(settings.limits, settings.route, metrics)
    else:
        names = list(catalog.served)
        gauge = RecallGauge(settings.recall_cpu, metrics, recent, names, settings.workers)
        answerer = LocalAnswerer(settings.limits, catalog, metrics, gauge)
    source = answerer if isinstance(answerer, Router) else catalog
    about = AboutServer(source, recent)
    answerers = {it: about if it in about.rpcs else answerer for it in RPCS.values()}
    # A worker is one core. BLAS's own threads would only spin against the other workers.
    threadpool_limits(1)
    sys.setswitchinterval(SWITCH_INTERVAL)

    health = Health()

    def end(cause: str) -> NoReturn:
        # One that was told to stop must not come back.
        (leave if health.stopping else give_up)(cause)

    def check_files() -> None:
        if path := catalog.overwritten():
            end(f"{path} was written over while it was being served.")

    def check_files_unmodified() -> None:
        # An error, such as an unknown key, could be as wrong as a page.
        if alarm.may_have_changed():
            check_files()

    def watch(held: Held) -> None:
        while not stopped.wait(WATCH_EVERY):
            # The alarm does not hear of another machine's writes to a network file system.
            check_files()
            catalog.refresh()
            if held != (held := catalog.held()):
                report(held)
        catalog.stop_compacting()

    watcher = threading.Thread(target=watch, args=[catalog.held()], name="watcher")

    async def tell_health() -> None:
        # Not the watcher's job, since that is busy while it recovers.
        while not isinstance(answerer, Router):
            health.set_able(catalog.is_able())
            await asyncio.sleep(HEALTH_EVERY)

    async def main() -> None:
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        if isinstance(answerer, Router):
            await answerer.upstream.start(health, restarted=settings.held is not None)
        chores = [asyncio.create_task(it) for it in (recent.keep_flushing(), tell_health())]
        port = _offered_port(settings)
        own = pb.GetInfoResponse(worker=worker, workers=settings.workers, http_port=port)
        servers = await _listen(
            Dispatch(settings, health, answerers, metrics, recent, check_files_unmodified, own)
        )
        # Collections then skip the imported modules, and pause for far less.
        gc.freeze()
        report(catalog.held())
        on_sigbus(end)
        watcher.start()
        await signalled.wait()
        health.stop()
        await asyncio.gather(*(it.stop(settings.grace) for it in servers))
        for chore in chores:
            chore.cancel()

    try:
        uvloop.run(main())
    finally:
        stopped.set()
        if watcher.is_alive():
            watcher.join()


async def _listen(dispatch: Dispatch) -> list[GrpcioServer | Listener]:
    """Starts the transports that the settings ask for. Each is imported only then."""
    settings, queue = dispatch.settings, CallQueue(dispatch)
    standard = standard_services(dispatch.health, dispatch.tokens)
    servers: dict[tuple[str, str], GrpcioServer | Listener] = {}
    if settings.grpc_stack == "native":
        from tonari_server.transport.grpc.native_stack import NativeConnection, NativeServices

        native = partial(NativeConnection, services=NativeServices(settings, queue, standard))
        servers["--listen", settings.listen] = Listener(settings.listen, "h2", dispatch, native)
    else:
        servers["--listen", settings.listen] = GrpcioServer(dispatch, standard)
    if settings.http:
        from tonari_server.transport.http.connection import HttpConnection
        from tonari_server.transport.http.site import Site

        origins = Origins(settings.access, ports.parse(settings.http, "--http").is_loopback)
        http = partial(HttpConnection, site=Site(origins, dispatch), queue=queue)
        servers["--http", settings.http] = Listener(settings.http, "http/1.1", dispatch, http)
    for (option, address), server in servers.items():
        try:
            await server.start()
        except OSError as error:
            raise ports.cannot_listen(address, error, option) from None
    return list(servers.values())


def _offered_port(settings: Settings) -> int:
    """Returns the port at which a caller that reached gRPC's host can reach HTTP, or else 0."""
    if not settings.http:
        return 0
    http = ports.parse(settings.http, "--http")
    return http.port if http.covers(ports.parse(settings.listen, "--listen")) else 0


def _open_catalog(settings: Settings, metrics: Metrics, alarm: WriteAlarm) -> Catalog:
    """A new server refuses a damaged index. One that has served it waits for the copy to end."""
    said = ""
    while True:
        try:
            return Catalog(settings, metrics, alarm)
        except TonariError as error:
            if settings.held is None:
                raise
            if str(error) != said:
                log.error("Waiting for a whole index. %s", said := str(error))
        time.sleep(RETRY_SECONDS)


def _end_with_parent() -> None:
    """Stops this worker once its standard input ends, which it does however the parent died."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


def _main() -> None:
    # Tokens are among the settings, so they come by pipe, where other users cannot see them.
    settings = Settings.from_json(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    start_logging(settings.log_json)
    # Whatever a library prints must not pass for a report.
    reports = os.dup(1)
    os.dup2(2, 1)

    def report(news: Held | str) -> None:
        os.write(reports, json.dumps(news).encode() + b"\n")

    number, *files = map(int, sys.argv[1:])
    try:
        work(settings, number, SharedFiles(*files), report, leave)
    except TonariError as error:
        report(str(error))
        sys.exit(1)


if __name__ == "__main__":
    _main()
