"""`tonari serve`, `tonari route` and `tonari proto`."""

import os
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument

from tonari import SettingsError
from tonari_cli.options.targets import CACHE_HELP, ENGINE_HELP, MEMORY_HELP, EngineName, read_tokens
from tonari_server import settings
from tonari_server.settings import Route, Settings, access_flag, serving_flag, watching_flag


@dataclass(frozen=True)
class Serving:
    """The flags that `Settings` declares, and those that it holds in another form."""

    declared: Settings
    read_token_file: Path | None = access_flag(None, "Tokens that may read. Or TONARI_READ_TOKEN.")
    write_token_file: Path | None = access_flag(
        None, "Tokens that may write. Or TONARI_WRITE_TOKEN."
    )
    allow_origin: list[str] | None = access_flag(None, "Web pages of this origin may call HTTP.")
    allow_host: list[str] | None = access_flag(None, "HTTP on loopback may be called by this name.")

    def start(self, given: Settings) -> None:
        """Runs a server. `given` is `declared`, with what only one of the commands has."""
        from tonari_server.process.serving import serve

        if given.http is None and (self.allow_origin or self.allow_host):
            raise SettingsError("--allow-origin and --allow-host are about HTTP, and need --http.")
        access = replace(
            given.access,
            read_tokens=read_tokens(self.read_token_file, "TONARI_READ_TOKEN"),
            write_tokens=read_tokens(self.write_token_file, "TONARI_WRITE_TOKEN"),
            allow_origins=self.allow_origin or [],
            allow_hosts=self.allow_host or [],
        )
        serve(replace(given, access=access))


def serve(
    serving: Serving,
    index_dirs: Annotated[
        list[str], Argument(metavar="INDEX_DIR...", help="Each is served under its own name.")
    ],
    sets: str | None = serving_flag(None, "Where key sets are kept, if not beside each index."),
    shard: int | None = serving_flag(None, "Serve only this shard, from 0, to a router.", min=0),
    shards: int | None = serving_flag(
        None, "With --shard: refuse any other number of shards.", min=2
    ),
    engine: EngineName = serving_flag("kernel", ENGINE_HELP),
    memory: str | None = serving_flag(None, MEMORY_HELP.format("all the indexes"), "SIZE"),
    cache: str | None = serving_flag(None, CACHE_HELP, "DIR"),
    compact: bool = serving_flag(
        True,
        "Seal and merge the segments of live indexes, which writes to their directories.",
        negatable=True,
    ),
    recall_cpu: float = watching_flag(
        Settings.recall_cpu, "The share of CPU for live recall.", min=0, max=1
    ),
) -> None:
    """Serve indexes over gRPC and HTTP, and follow their new versions."""
    if shards is not None and shard is None:
        raise SettingsError("--shards needs --shard, which says which of them to serve.")
    os.environ.update(settings.ONE_THREAD)
    given = replace(serving.declared, indexes=index_dirs, shard=shard, shards=shards, sets=sets)
    given = replace(given, engine=engine, memory=memory, compact=compact, recall_cpu=recall_cpu)
    serving.start(replace(given, cache=cache))


def route(
    serving: Serving,
    upstream: Route,
    shards: Annotated[
        list[str],
        Argument(
            metavar="SHARD...",
            help="In order, from shard 0. Each is an address, with commas between replicas.",
        ),
    ],
    token_file: Path | None = settings.shards_flag(None, "Holds their token. Or set TONARI_TOKEN."),
) -> None:
    """Answer for a sharded index, by asking the servers of its shards."""
    replicas = [shard.split(",") for shard in shards]
    token = next(iter(read_tokens(token_file, "TONARI_TOKEN")), None)
    serving.start(replace(serving.declared, route=replace(upstream, shards=replicas, token=token)))


def proto() -> None:
    """Print the service's .proto file, to make a client from in any language."""
    print(files("tonari.v1").joinpath("search.proto").read_text("utf-8"), end="")
