"""TARGET: an index directory or a server, and the options for reaching it."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tonari import Client, SettingsError, Tls
from tonari._wire.remote import DEFAULT_TIMEOUT
from tonari.errors import quote
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_cli.options.sharing import sharing
from tonari_cli.output.printing import remark
from tonari_sources.float_keys import Known, refuse_floats

_ADDRESS = re.compile(r"(\[[^\]]+\]|[^/:,]+):\d+|(?i:https?)://.*")


def setting(name: str, text: str, panel: str, **more: Any) -> Any:
    """An option that a TONARI_* variable can set too."""
    variable = "TONARI_" + name.removeprefix("--").upper().replace("-", "_")
    return Option(name, help=text, envvar=variable, rich_help_panel=panel, **more)


EngineName = Literal["kernel", "faiss"]
ENGINE_HELP = "What searches the lists. faiss is FAISS's own API, and slower."
EngineOption = Annotated[EngineName | None, Option(help=ENGINE_HELP, show_default="kernel")]
Encoding = Annotated[str | None, Option(help="Of that file, if not UTF-8.")]

_reach = functools.partial(setting, panel="Reaching the target")


@dataclass(frozen=True)
class Target:
    """What a command acts on."""

    target: Annotated[
        str,
        Argument(
            metavar="TARGET",
            help="An index directory, or [http[s]://]HOST:PORT[,REPLICA...].",
        ),
    ]
    index: Annotated[str | None, _reach("--index", "Which of a server's indexes.")] = None
    timeout: Annotated[float, _reach("--timeout", "Seconds for each call.")] = DEFAULT_TIMEOUT
    token_file: Annotated[
        Path | None, _reach("--token-file", "Holds the token. Or set TONARI_TOKEN.")
    ] = None
    tls: Annotated[bool, _reach("--tls", "Use TLS, trusting the public authorities.")] = False
    ca: Annotated[Path | None, _reach("--ca", "Use TLS, trusting this authority.")] = None
    cert: Annotated[Path | None, _reach("--cert", "This end's certificate, for mutual TLS.")] = None
    cert_key: Annotated[Path | None, _reach("--cert-key", "That certificate's key.")] = None
    sets: Annotated[
        str | None, _reach("--sets", "Where a directory's key sets are, if not beside it.")
    ] = None

    @property
    def is_server(self) -> bool:
        addresses = self.target.split(",")
        return all(map(_ADDRESS.fullmatch, addresses)) and not Path(self.target).exists()

    def open(self, engine: str | None = None) -> BlockingKeyedVectors:
        if not self.is_server:
            from tonari_index import Index

            return Index.open(self.target, sets=self.sets, engine=engine or "kernel")
        client = self._connect()
        if engine and engine != (running := client.info().engine):
            raise SettingsError(
                f"{self.target} searches with the engine {quote(running)}. A server's is set when "
                f"it starts: tonari serve --engine {engine}"
            )
        return client

    def _connect(self) -> Client:
        tokens = read_tokens(self.token_file, "TONARI_TOKEN")
        files = Tls(self.ca, self.cert, self.cert_key)
        return Client(
            self.target.split(","),
            self.index,
            timeout=self.timeout,
            token=tokens[0] if tokens else None,
            tls=self.tls if files == Tls() else files,
        )


with_target = sharing(Target)


def read_tokens(file: Path | None, variable: str) -> list[str]:
    """Reads one token a line. None is ever an argument, where other users could see it."""
    try:
        text = file.read_text("utf-8-sig") if file else os.environ.get(variable)
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SettingsError(f"Cannot read the token file {file}: {cause}.") from None
    if text is None:
        return []
    # An empty secret must not quietly turn access control off.
    if not (tokens := [line.strip() for line in text.splitlines() if line.strip()]):
        raise SettingsError(f"{file or variable} holds no token.")
    return tokens


def read_key_file(
    file: Path, encoding: str | None, known: Known, owner: str = "the index"
) -> list[str]:
    """`known` says what keys `owner` has, so that `2.0` is refused where it has only `2`."""
    from tonari_sources.key_files import place_of, read_keys

    keys = read_keys(file, encoding, remark)
    refuse_floats(keys, known, owner, functools.partial(place_of, file, encoding))
    return keys


def known_to(index: BlockingKeyedVectors) -> Known:
    return lambda keys: [key is not None for key in index.resolve(keys)]


@dataclass(frozen=True)
class KeyArguments:
    """The keys that a command acts on."""

    keys: Annotated[list[str] | None, Argument(metavar="[KEY]...", help="The keys.")] = None
    file: Annotated[Path | None, Option(help="More keys: one a line, or a JSON list.")] = None
    encoding: Encoding = None

    def read(self, known: Known, owner: str = "the index") -> list[str]:
        filed = read_key_file(self.file, self.encoding, known, owner) if self.file else []
        return [*(self.keys or ()), *filed]


with_keys = sharing(KeyArguments)
