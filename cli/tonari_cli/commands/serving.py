"""`tonari serve`, `tonari route` and `tonari proto`."""

import os
from dataclasses import fields, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument

from tonari import SettingsError
from tonari.client import DEFAULT_ADDRESS
from tonari_cli.options.sharing import sharing
from tonari_cli.options.targets import ENGINE_HELP, EngineName, read_tokens, setting
from tonari_server.settings import ONE_THREAD, Access, Limits, Route, Settings

DAY = 86_400

_serving = partial(setting, panel="Serving")
_access = partial(setting, panel="Access")
_watching = partial(setting, panel="Watching")
_limit = partial(setting, panel="Limits", min=1)
_shards = partial(setting, panel="Reaching the shards")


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
    given = dict(locals())
    if http is None and (allow_origin or allow_host):
        raise SettingsError("--allow-origin and --allow-host are about HTTP, and need --http.")
    given |= {
        "read_tokens": read_tokens(read_token_file, "TONARI_READ_TOKEN"),
        "write_tokens": read_tokens(write_token_file, "TONARI_WRITE_TOKEN"),
        "allow_origins": allow_origin or [],
        "allow_hosts": allow_host or [],
    }

    def own(kind: Any) -> dict[str, Any]:
        return {it.name: given[it.name] for it in fields(kind) if it.name in given}

    return Settings(**own(Settings), limits=Limits(**own(Limits)), access=Access(**own(Access)))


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


@with_settings
def route(
    settings: Settings,
    shards: Annotated[
        list[str],
        Argument(
            metavar="SHARD...",
            help="In order, from shard 0. Each is an address, with commas between replicas.",
        ),
    ],
    index: Annotated[str | None, _shards("--index", "Which of their indexes.")] = None,
    token_file: Annotated[
        Path | None, _shards("--token-file", "Holds their token. Or set TONARI_TOKEN.")
    ] = None,
    tls: Annotated[bool, _shards("--tls", "Use TLS, trusting the public authorities.")] = False,
    ca: Annotated[str | None, _shards("--ca", "Use TLS, trusting this authority.")] = None,
    cert: Annotated[str | None, _shards("--cert", "The router's client certificate.")] = None,
    cert_key: Annotated[str | None, _shards("--cert-key", "That certificate's key.")] = None,
) -> None:
    """Answer for a sharded index, by asking the servers of its shards."""
    from tonari_server.process.serving import serve

    upstream = Route(
        shards=[shard.split(",") for shard in shards],
        index=index,
        token=next(iter(read_tokens(token_file, "TONARI_TOKEN")), None),
        tls=tls,
        ca=ca,
        cert=cert,
        cert_key=cert_key,
    )
    serve(replace(settings, route=upstream))


def proto() -> None:
    """Print the service's .proto file, to make a client from in any language."""
    print(files("tonari.v1").joinpath("search.proto").read_text("utf-8"), end="")
