"""TARGET: an index directory or a server, and the options for reaching it."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tonari import Client, SettingsError, Tls
from tonari._wire.remote import DEFAULT_TIMEOUT
from tonari.errors import quote
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import with_flag
from tonari_cli.output.printing import remark
from tonari_sources.float_keys import Known, refuse_floats

_ADDRESS = re.compile(r"(\[[^\]]+\]|[^/:,]+):\d+|(?i:https?)://.*")


EngineName = Literal["kernel", "faiss"]
ENGINE_HELP = "What searches the lists. faiss is FAISS's own API, and slower."
CACHE_HELP = "Where a bucket's files are kept. By default, ~/.cache/tonari."
EngineOption = Annotated[EngineName | None, Option(help=ENGINE_HELP, show_default="kernel")]
MEMORY_HELP = "How much of {} may stay in memory, as in 4GB. The rest is read from disk."
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str | None, Option(help="Of that file, if not UTF-8.")]

_reach = functools.partial(with_flag, panel="Reaching the target", variable=True)


@dataclass(frozen=True)
class Target:
    """What a command acts on."""

    target: Annotated[
        str,
        Argument(
            metavar="TARGET",
            help="An index directory or address, or [http[s]://]HOST:PORT[,REPLICA...].",
        ),
    ]
    index: str | None = _reach(None, "Which of a server's indexes.")
    timeout: float = _reach(DEFAULT_TIMEOUT, "Seconds for each call.")
    token_file: Path | None = _reach(None, "Holds the token. Or set TONARI_TOKEN.")
    tls: bool = _reach(False, "Use TLS, trusting the public authorities.")
    ca: Path | None = _reach(None, "Use TLS, trusting this authority.")
    cert: Path | None = _reach(None, "This end's certificate, for mutual TLS.")
    cert_key: Path | None = _reach(None, "That certificate's key.")
    sets: str | None = _reach(None, "Where a directory's key sets are, if not beside it.")
    memory: str | None = _reach(None, MEMORY_HELP.format("a directory"), "SIZE")
    cache: str | None = _reach(None, CACHE_HELP, "DIR")

    @property
    def is_server(self) -> bool:
        addresses = self.target.split(",")
        return all(map(_ADDRESS.fullmatch, addresses)) and not Path(self.target).exists()

    def open(self, engine: str | None = None) -> BlockingKeyedVectors:
        if not self.is_server:
            from tonari_index import Index

            engine = engine or "kernel"
            return Index.open(
                self.target, sets=self.sets, engine=engine, memory=self.memory, cache=self.cache
            )
        token = next(iter(read_tokens(self.token_file, "TONARI_TOKEN")), None)
        files = Tls(self.ca, self.cert, self.cert_key)
        tls = self.tls if files == Tls() else files
        client = Client(
            self.target.split(","), self.index, timeout=self.timeout, token=token, tls=tls
        )
        if engine and engine != (running := client.info().engine):
            raise SettingsError(
                f"{self.target} searches with the engine {quote(running)}. A server's is set when "
                f"it starts: tonari serve --engine {engine}"
            )
        return client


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
    file: Path | None = with_flag(None, "More keys: one a line, or a JSON list.")
    encoding: Encoding = None

    def read(self, known: Known, owner: str = "the index") -> list[str]:
        filed = read_key_file(self.file, self.encoding, known, owner) if self.file else []
        return [*(self.keys or ()), *filed]
