"""Run Tonari with its defaults, with and without the precomputed table, in process and served."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar

import xxhash

import tonari_builder
import tonari_index
from benchmarks import shop
from benchmarks.measuring import borrowed
from benchmarks.peers import processes
from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import Build, Search, Setting, System, Way, built_once
from benchmarks.peers.workloads import COUNT, Workload
from harness.replay import Script, query_message, tonari_script
from tonari import Client, TonariError
from tonari.v1 import search_pb2 as pb

COMMAND = (sys.executable, "-m", "tonari_cli")


def _code_digest() -> str:
    """Hash the code that decides what an index holds."""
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
    answers_shop = True
    options: ClassVar[dict[str, int]] = {}

    def recipe(self) -> str:
        return ", ".join(["defaults", *(f"{name}={n}" for name, n in self.options.items())])

    @property
    def borrows(self) -> bool:
        return bool(self.given.index and not self.options)

    @property
    def folder(self) -> Path:
        name = "-".join(["Tonari", *self.options, *["given"] * self.borrows])
        return self.cache / self.corpus.digest / name

    @property
    def boosted_by(self) -> str:
        return (self.borrows and self.given.boost) or COUNT

    def built(self, threads: int, keep_stale: bool = False) -> Build:
        if not self.borrows:
            return super().built(threads, keep_stale)
        link = partial(borrowed, self.given.index, self.folder, "index")
        built_once(self.folder, "", link, again=True)
        return Build(f"given, in {self.given.index}", 0, 0)

    def stale(self) -> bool:
        stamp = self.folder / "code"
        return not stamp.exists() or stamp.read_text() != CODE

    def build(self, threads: int) -> None:
        corpus, options = self.corpus, self.options
        if users := corpus.users:
            names = range(len(users.vectors))
            options = options | {"metric": "dot", "users": users.vectors, "user_keys": names}
        else:
            options = options | {"items": self._write_items()}
        tonari_builder.build(corpus.vectors, self.folder / "index", keys=corpus.keys, **options)
        (self.folder / "items.jsonl").unlink(missing_ok=True)
        (self.folder / "code").write_text(CODE)

    def _write_items(self) -> Path:
        columns = {
            "key": self.corpus.keys,
            COUNT: self.corpus.counts.tolist(),
            **self.corpus.labels,
            **(self.corpus.shop.columns if self.corpus.shop else {}),
        }
        records = (
            dict(zip(columns, it, strict=True)) for it in zip(*columns.values(), strict=True)
        )
        (path := self.folder / "items.jsonl").write_text("\n".join(map(json.dumps, records)))
        return path

    def load(self) -> None:
        self.index = tonari_index.Index.open(self.folder / "index", sets=self.folder)
        self._store_set(self.index)

    def _store_set(self, target: Client | tonari_index.Index) -> None:
        if self.corpus.shop:
            target.replace_set(shop.SET_NAME, self.corpus.keys_of(self.corpus.shop.in_set))

    def ways(self, workload: Workload) -> list[Way]:
        unable = self.borrows and not self.given.boost and workload.queries[0].boost
        return [] if unable else [Way("defaults")]

    def searcher(self, setting: Setting) -> Search:
        return partial(ask, self.index, self.boosted_by)


class InProcessWithTable(InProcess):
    label = "Tonari with table"
    options: ClassVar[dict[str, int]] = {"precompute": 128}


class OnDisk(InProcess):
    @contextmanager
    def opened(self) -> Iterator[None]:
        """It is closed afterwards, since pages that are still mapped cannot be evicted."""
        with tonari_index.Index.open(self.folder / "index", memory=self.given.memory) as self.index:
            yield


class Served(InProcess):
    served = batches = True
    transport = "grpcio"

    @property
    def served_label(self) -> str:
        return f"{self.label}, {self.transport}"

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.address = f"{processes.HOST}:{processes.free_port()}"
        cores, log = processes.SERVER_CORES, self.folder / f"{type(self).__name__}.log"
        command = [*COMMAND, "serve", self.folder / "index", "--workers", len(cores)]
        command += ["--sets", self.folder]
        if self.transport.startswith("HTTP"):
            command += ["--listen", f"{processes.HOST}:0", "--http", self.address]
            self.address = f"http://{self.address}"
        else:
            command += ["--listen", self.address, "--grpc-stack", self.transport.split()[0]]
        with processes.server(command, log, self._ready, cores):
            with Client(self.address) as client:
                self._store_set(client)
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
            yield partial(ask, client, self.boosted_by)

    def script(self, setting: Setting, queries: Sequence[PeerQuery]) -> Script:
        messages = [pb.MostSimilarRequest(query=_message(it)) for it in queries]
        return tonari_script(self.address, "MostSimilar", messages, "JSON" in self.transport)

    def batch_script(self, setting: Setting, batches: Sequence[Sequence[PeerQuery]]) -> Script:
        messages = [pb.BatchMostSimilarRequest(queries=map(_message, it)) for it in batches]
        return tonari_script(self.address, "BatchMostSimilar", messages, "JSON" in self.transport)


class ServedNatively(Served):
    transport = "native gRPC"


class ServedOverHttp(Served):
    transport = "HTTP"


class ServedAsJson(Served):
    transport = "HTTP JSON"


class ServedWithTable(ServedOverHttp, InProcessWithTable):
    pass


def ask(target: Client | tonari_index.Index, counts: str, query: PeerQuery) -> list[str]:
    positive, negative, exclude, allow, user, vector, offset, where, boost, is_shop, topn = query
    if is_shop:
        result = target.most_similar(positive, topn=topn, exclude=exclude, **shop.PAGE)
        return [key for (key, _), _ in zip(result, result.attributes, strict=True)]
    if where:
        result = target.most_similar(vector, topn=topn, where=dict([where]))
    elif boost:
        result = target.most_similar(positive, exclude=exclude, boost={counts: {"log": boost}})
    elif offset:
        options = {"exclude": exclude, "allow": allow, "offset": offset}
        result = target.most_similar(positive or vector, negative, topn, **options)
    elif user:
        result = target.most_similar(user=user, topn=topn, exclude=exclude)
    else:
        asked = positive or vector
        result = target.most_similar(asked, negative, topn, exclude=exclude, allow=allow)
    return [key for key, _ in result]


def _message(query: PeerQuery) -> pb.Query:
    positive, negative, exclude, allow = query[:4]
    options = shop.PAGE if query.shop else {}
    return query_message(positive, negative, allow, topn=query.topn, exclude=exclude, **options)
