"""`tonari serve`."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from tonari import SettingsError
from tonari.client import DEFAULT_ADDRESS
from tonari_cli.options.sharing import sharing
from tonari_cli.options.targets import ENGINE_HELP, EngineName, read_tokens, setting
from tonari_server.settings import ONE_THREAD, Access, Limits, Settings

DAY = 86_400

_serving = partial(setting, panel="Serving")
_access = partial(setting, panel="Access")
_watching = partial(setting, panel="Watching")
_limit = partial(setting, panel="Limits", min=1)


def _settings(
    listen: Annotated[
        str, _serving("--listen", "HOST:PORT for gRPC; 0 picks a port.")
    ] = DEFAULT_ADDRESS,
    http: Annotated[
        str | None, _serving("--http", "HOST:PORT for HTTP, in JSON or protobuf.")
    ] = None,
    idle_timeout: Annotated[
        int, _serving("--idle-timeout", "Seconds to keep an idle HTTP connection.", min=1, max=DAY)
    ] = Settings.idle_timeout,
    grpc_stack: Annotated[
        Literal["grpcio", "native"],
        _serving("--grpc-stack", "What serves gRPC. native is faster, and younger."),
    ] = "grpcio",
    workers: Annotated[int, _serving("--workers", "Processes; one a core.", min=1, max=256)] = 1,
    grace: Annotated[
        float,
        _serving(
            "--grace", "Seconds left to a replaced version, and after SIGTERM.", min=0, max=DAY
        ),
    ] = Settings.grace,
    tls_cert: Annotated[str | None, _access("--tls-cert", "The server's certificate.")] = None,
    tls_key: Annotated[str | None, _access("--tls-key", "Its key.")] = None,
    tls_client_ca: Annotated[
        str | None, _access("--tls-client-ca", "Demand client certificates from this authority.")
    ] = None,
    read_token_file: Annotated[
        Path | None, _access("--read-token-file", "Tokens that may read. Or TONARI_READ_TOKEN.")
    ] = None,
    write_token_file: Annotated[
        Path | None, _access("--write-token-file", "Tokens that may write. Or TONARI_WRITE_TOKEN.")
    ] = None,
    insecure: Annotated[
        bool, _access("--insecure", "Listen beyond loopback with neither TLS nor tokens.")
    ] = False,
    allow_origin: Annotated[
        list[str] | None, _access("--allow-origin", "Web pages of this origin may call HTTP.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, _access("--allow-host", "HTTP on loopback may be called by this name.")
    ] = None,
    metrics: Annotated[str | None, _watching("--metrics", "HOST:PORT for Prometheus.")] = None,
    log_json: Annotated[bool, _watching("--log-json", "Log one JSON object a line.")] = False,
    max_topn: Annotated[int, _limit("--max-topn", "Results of a query.")] = Limits.max_topn,
    max_inputs: Annotated[int, _limit("--max-inputs", "Inputs of a query.")] = Limits.max_inputs,
    max_keys: Annotated[
        int, _limit("--max-keys", "Keys to exclude, allow, look up or store.")
    ] = Limits.max_keys,
    max_batch: Annotated[int, _limit("--max-batch", "Queries of a call.")] = Limits.max_batch,
    max_message_mb: Annotated[
        int, _limit("--max-message-mb", "The size of a request.", max=2047)
    ] = Limits.max_message_mb,
    max_work: Annotated[int, _limit("--max-work", "Rows that a call may cost.")] = Limits.max_work,
    max_queued: Annotated[
        int, _limit("--max-queued", "Calls waiting in a lane of a worker.")
    ] = Limits.max_queued,
    max_uploads: Annotated[
        int, _limit("--max-uploads", "Large requests that a worker receives at once.")
    ] = Limits.max_uploads,
    max_wait: Annotated[
        float, _limit("--max-wait", "Seconds of queue past which calls are shed.", min=0, max=DAY)
    ] = Limits.max_wait,
) -> Settings:
    limits = Limits(**{name: it for name, it in locals().items() if name.startswith("max_")})
    if http is None and (allow_origin or allow_host):
        raise SettingsError("--allow-origin and --allow-host are about HTTP, and need --http.")
    access = Access(
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        read_tokens=read_tokens(read_token_file, "TONARI_READ_TOKEN"),
        write_tokens=read_tokens(write_token_file, "TONARI_WRITE_TOKEN"),
        insecure=insecure,
        allow_origins=allow_origin or [],
        allow_hosts=allow_host or [],
    )
    return Settings(
        listen=listen,
        http=http,
        idle_timeout=idle_timeout,
        grpc_stack=grpc_stack,
        workers=workers,
        grace=grace,
        metrics=metrics,
        log_json=log_json,
        limits=limits,
        access=access,
    )


with_settings = sharing(_settings)


@with_settings
def serve(
    settings: Settings,
    index_dirs: Annotated[
        list[str], Argument(metavar="INDEX_DIR...", help="Each is served under its own name.")
    ],
    sets: Annotated[
        str | None, _serving("--sets", "Where key sets are kept, if not beside each index.")
    ] = None,
    shard: Annotated[
        int | None, _serving("--shard", "Serve only this shard, from 0, to a router.", min=0)
    ] = None,
    shards: Annotated[
        int | None, _serving("--shards", "With --shard: refuse any other number of shards.", min=2)
    ] = None,
    engine: Annotated[EngineName, _serving("--engine", ENGINE_HELP)] = "kernel",
    compact: Annotated[
        bool, _serving("--compact", "Compact a live index once its changes slow queries by half.")
    ] = False,
    recall_cpu: Annotated[
        float, _watching("--recall-cpu", "The share of CPU for live recall.", min=0, max=1)
    ] = Settings.recall_cpu,
) -> None:
    """Serve indexes over gRPC and HTTP, and follow their new versions."""
    if shards is not None and shard is None:
        raise SettingsError("--shards needs --shard, which says which of them to serve.")
    os.environ.update(ONE_THREAD)
    from tonari_server.process.serving import serve

    settings = replace(settings, shard=shard, shards=shards, recall_cpu=recall_cpu)
    function = "tonari_builder:compact" if compact else None
    serve(replace(settings, indexes=index_dirs, sets=sets, engine=engine, compact=function))
