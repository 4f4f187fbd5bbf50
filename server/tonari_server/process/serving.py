"""Starts a server: checks its settings, claims its ports, and runs its workers.

As a program, it is what a lone worker turns into in order to start afresh.
"""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from tonari.errors import SettingsError, TonariError
from tonari_index.format.directory import Directory
from tonari_server.admission import access
from tonari_server.admission.origins import Origins
from tonari_server.observe.logs import log, start_logging
from tonari_server.observe.metrics import MetricFiles
from tonari_server.process import ports
from tonari_server.process.recovery import become_supervisor
from tonari_server.process.supervisor import supervise
from tonari_server.process.worker import work
from tonari_server.settings import Held, Settings
from tonari_server.transport.servers import check_stack


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. It must run on the main thread."""
    start_logging(settings.log_json)
    access.read_tls(settings.access)
    access.Tokens(settings.access)
    Origins(settings.access, is_loopback=True)
    check_stack(settings)
    with ExitStack() as stack:
        settings, files = _claim_ports(settings, stack), MetricFiles()
        if settings.metrics:
            settings, files = _start_metrics(settings)
        names = ", ".join(Directory(path).name for path in settings.indexes)
        if settings.route:
            names = f"a router of {len(settings.route.shards)} shards"

        def ready() -> None:
            if settings.http:
                scheme = "https" if settings.access.tls_cert else "http"
                log.info("The console is at %s://%s/", scheme, settings.http)
                log.info("HTTP at %s://%s", scheme, settings.http)
            log.info("Serving %s on %s", names, settings.listen)

        if settings.workers > 1 or settings.held is not None:
            supervise(settings, ready, files)
        else:
            _work_alone(settings, ready, files)
    log.info("Stopped.")


def _claim_ports(settings: Settings, stack: ExitStack) -> Settings:
    """Returns the settings, with the ports that were chosen."""

    def claim(text: str, option: str) -> str:
        if not (address := ports.parse(text, option)).is_loopback:
            access.check_exposure(settings.access, str(address))
        return str(stack.enter_context(ports.claimed(address, settings.workers > 1, option)))

    listen = claim(settings.listen, "--listen")
    http = None if settings.http is None else claim(settings.http, "--http")
    if http == listen:
        raise SettingsError(f"--http and --listen are both {http}. Give each a port of its own.")
    return replace(settings, listen=listen, http=http)


def _work_alone(settings: Settings, ready: Callable[[], None], files: MetricFiles) -> None:
    held: list[Held] = []

    def report(now: Held) -> None:
        first, held[:] = not held, [now]
        if first:
            files.adopt(scratch)
            ready()

    os.environ.update(scratch := files.new_folder())
    try:
        work(settings, report, lambda cause: become_supervisor(settings, held[0], cause))
    finally:
        files.forget(scratch)


def _start_metrics(settings: Settings) -> tuple[Settings, MetricFiles]:
    """Also returns the settings, with the port that was chosen."""
    address = ports.parse(settings.metrics or "", "--metrics")
    # prometheus_client keeps its values in files only if this is set when it is imported.
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = ""
    from tonari_server.observe import prometheus

    files = prometheus.AllWorkers()
    try:
        address = address._replace(port=prometheus.start_endpoint(*address, files))
    except OSError as error:
        raise ports.cannot_listen(address, error, "--metrics") from None
    log.info("Metrics at http://%s/metrics", address)
    return replace(settings, metrics=str(address)), files


if __name__ == "__main__":
    try:
        serve(Settings.from_json(sys.stdin.buffer.read()))
    except TonariError as error:
        log.error("%s", error)
        sys.exit(1)
