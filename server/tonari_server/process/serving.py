"""Starts a server: checks its settings, claims its ports, and runs its workers.

As a program, it is what a lone worker turns into in order to start afresh.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec

from tonari.errors import SettingsError, TonariError
from tonari_index.buckets import name_of
from tonari_server.admission import access
from tonari_server.admission.origins import Origins
from tonari_server.observe.logs import log, start_logging
from tonari_server.observe.shared_memory import SharedFiles, nameless_file
from tonari_server.process import ports
from tonari_server.process.recovery import become_supervisor
from tonari_server.process.supervisor import supervise
from tonari_server.process.worker import work
from tonari_server.settings import Held, Settings


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. It must run on the main thread."""
    start_logging(settings.log_json)
    # Bad settings are refused here, before any index is opened or any worker started.
    access.read_tls(settings.access)
    access.Tokens(settings.access)
    Origins(settings.access, is_loopback=True)
    if settings.grpc_stack == "native" and not find_spec("ngh2"):
        raise SettingsError(
            "--grpc-stack native needs ngh2, which is not installed. "
            'In a clone of Tonari, run: pip install ".[native]"'
        )
    with ExitStack() as stack:
        settings = _claim_ports(settings, stack)
        files = (stack.enter_context(nameless_file()) for _ in SharedFiles._fields)
        shared = SharedFiles(*(it.fileno() for it in files))
        if settings.metrics:
            settings = replace(settings, metrics=_start_metrics(settings, shared.metrics))
        run = supervise if settings.workers > 1 or settings.held is not None else _work_alone
        run(settings, shared, lambda: _announce(settings))
    log.info("Stopped.")


def _announce(settings: Settings) -> None:
    if settings.http:
        scheme = "https" if settings.access.tls_cert else "http"
        log.info("The console is at %s://%s/", scheme, settings.http)
        log.info("HTTP at %s://%s", scheme, settings.http)
    names = ", ".join(map(name_of, settings.indexes))
    if settings.route:
        names = f"a router of {len(settings.route.shards)} shards"
    log.info("Serving %s on %s", names, settings.listen)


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


def _work_alone(settings: Settings, shared: SharedFiles, ready: Callable[[], None]) -> None:
    held: Held | None = None

    def report(now: Held) -> None:
        nonlocal held
        before, held = held, now
        if before is None:
            ready()

    work(settings, 0, shared, report, lambda it: become_supervisor(settings, held, it))


def _start_metrics(settings: Settings, file: int) -> str:
    """Returns the endpoint's address, with the port that was chosen."""
    from tonari_server.observe.prometheus import AllWorkers

    address = ports.parse(settings.metrics or "", "--metrics")
    try:
        address = address._replace(port=AllWorkers(settings, file).serve(*address))
    except OSError as error:
        raise ports.cannot_listen(address, error, "--metrics") from None
    log.info("Metrics at http://%s/metrics", address)
    return str(address)


if __name__ == "__main__":
    try:
        serve(Settings.from_json(sys.stdin.buffer.read()))
    except TonariError as error:
        log.error("%s", error)
        sys.exit(1)
