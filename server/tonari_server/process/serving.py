"""Starts a server: checks its settings, claims its ports, and runs its workers."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from tonari.errors import SettingsError
from tonari_index.format.directory import Directory
from tonari_server.admission import access
from tonari_server.observe.logs import log, start_logging
from tonari_server.process import ports
from tonari_server.process.supervisor import supervise
from tonari_server.process.worker import work
from tonari_server.settings import Settings


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. It must run on the main thread."""
    start_logging(settings.log_json)
    access.read_tls(settings.access)
    access.Tokens(settings.access)
    address = ports.parse(settings.listen, "--listen")
    if not address.is_loopback:
        access.check_exposure(settings.access, str(address))
    with ExitStack() as stack:
        address = stack.enter_context(ports.claimed(address, shared=settings.workers > 1))
        settings = replace(settings, listen=str(address))
        on_death = _start_metrics(settings, stack) if settings.metrics else lambda pid: None
        names = ", ".join(Directory(path).name for path in settings.indexes)
        if settings.route:
            names = f"a router of {len(settings.route.shards)} shards"

        def ready() -> None:
            log.info("Serving %s on %s", names, address)

        if settings.workers > 1:
            supervise(settings, ready, on_death)
        else:
            work(settings, ready)
    log.info("Stopped.")


def _start_metrics(settings: Settings, stack: ExitStack) -> Callable[[int], None]:
    address = ports.parse(settings.metrics or "", "--metrics")
    try:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tonari-metrics-"))
    except OSError:
        raise SettingsError("--metrics needs a writable temporary folder. Set TMPDIR.") from None
    # Read by prometheus_client when it is imported, here and in the workers.
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
    from tonari_server.observe import prometheus

    try:
        address = address._replace(port=prometheus.start_endpoint(*address, folder))
    except OSError as error:
        raise ports.cannot_listen(address, error, "--metrics") from None
    log.info("Metrics at http://%s/metrics", address)
    return prometheus.forget_worker
