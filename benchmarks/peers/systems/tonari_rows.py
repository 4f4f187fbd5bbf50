"""Tonari with its defaults, with and without the precomputed table, in process and served."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar

import xxhash

import tonari_builder
import tonari_index
from benchmarks.peers import processes
from benchmarks.peers.questions import TOPN, Question, Workload
from benchmarks.peers.system import BatchSearch, Search, Setting, System, Way
from tonari import Client, Query, TonariError

COMMAND = (sys.executable, "-m", "tonari_cli")


def _code_digest() -> str:
    """Of the code that decides what an index holds."""
    digest = xxhash.xxh32()
    for package in (tonari_builder, tonari_index):
        for path in sorted(Path(package.__file__).parent.rglob("*")):
            if path.suffix in {".py", ".so"}:
                digest.update(path.read_bytes())
    return digest.hexdigest()


# Taken as the code is imported: its files can change during a long build.
CODE = _code_digest()


class InProcess(System):
    label = "Tonari"
    packages = ()
    peer = False
    options: ClassVar[dict[str, int]] = {}

    def recipe(self) -> str:
        return ", ".join(["defaults", *(f"{name}={n}" for name, n in self.options.items())])

    @property
    def folder(self) -> Path:
        return self.cache / self.corpus.digest / "-".join(["Tonari", *self.options])

    def stale(self) -> bool:
        stamp = self.folder / "code"
        return not stamp.exists() or stamp.read_text() != CODE

    def build(self, threads: int) -> None:
        corpus = self.corpus
        tonari_builder.build(corpus.unit, self.folder / "index", keys=corpus.keys, **self.options)
        (self.folder / "code").write_text(CODE)

    def load(self) -> None:
        self.index = tonari_index.Index.open(self.folder / "index")

    def ways(self, workload: Workload) -> list[Way]:
        return [Way("defaults")]

    def searcher(self, setting: Setting) -> Search:
        return partial(_search, self.index)


class InProcessWithTable(InProcess):
    label = "Tonari with table"
    options: ClassVar[dict[str, int]] = {"precompute": 128}


class Served(InProcess):
    served = batches = True

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.address = f"{processes.HOST}:{processes.free_port()}"
        cores = processes.SERVER_CORES
        command = [*COMMAND, "serve", self.folder / "index", "--listen", self.address]
        if len(cores) > 1:
            command += ["--workers", len(cores)]
        with processes.server(command, self.folder / "log", self._ready, cores):
            yield

    def _ready(self) -> bool:
        try:
            with Client(self.address) as client:
                client.info()
        except TonariError:
            return False
        return True

    @contextmanager
    def connect(self, setting: Setting) -> Iterator[Search]:
        with Client(self.address) as client:
            yield partial(_search, client)

    @contextmanager
    def connect_batches(self, setting: Setting) -> Iterator[BatchSearch]:
        with Client(self.address) as client:
            yield partial(_search_batch, client)


class ServedWithTable(Served, InProcessWithTable):
    pass


def _search(target: Client | tonari_index.Index, question: Question) -> list[str]:
    positive, negative, exclude, allow = question
    result = target.most_similar(positive, negative, TOPN, exclude=exclude, allow=allow)
    return [key for key, _ in result]


def _search_batch(client: Client, questions: Sequence[Question]) -> list[list[str]]:
    queries = [
        Query(q.positive, q.negative, TOPN, exclude=q.exclude, allow=q.allow) for q in questions
    ]
    return [[key for key, _ in result] for result in client.most_similar_batch(queries)]
