"""`tonari route`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from tonari_cli.commands.serving import with_settings
from tonari_cli.options.targets import read_tokens, setting
from tonari_server.settings import Route, Settings

_shards = partial(setting, panel="Reaching the shards")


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
