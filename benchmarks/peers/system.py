"""This defines what the benchmark needs from a system, and caches the built indexes."""

import json
import math
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import xxhash

from benchmarks.costs import cost_of
from benchmarks.peers.corpus import Corpus, PeerQuery
from benchmarks.peers.processes import HOST
from benchmarks.peers.tap import tapping
from benchmarks.peers.workloads import SHOP, TOPN, Workload
from harness.replay import RawCaller, Script

Search = Callable[[PeerQuery], list[str]]
BatchSearch = Callable[[Sequence[PeerQuery]], list[list[str]]]

# The same graph for hnswlib, FAISS and Redis.
HNSW_LINKS, HNSW_BUILD_EFFORT = 24, 128


class Setting(NamedTuple):
    way: str
    """This names how the system excludes, and with which of its indexes."""
    fetch: int = 0
    """The system keeps this many candidates, where that is apart from the effort."""
    effort: int = 0
    """This is the number of lists to probe, or the breadth of a graph search."""

    def __str__(self) -> str:
        numbers = (("fetch", self.fetch), ("effort", self.effort))
        return ", ".join([self.way, *(f"{name} {value}" for name, value in numbers if value)])


class Way(NamedTuple):
    """A way is a family of settings to sweep. With no `max_effort`, it has only one."""

    name: str
    min_effort: int = 0
    max_effort: int = 0
    fetches: Sequence[int] = (0,)
    """The sweep tries these in order, so the longest comes first."""
    exact: bool = False


class Build(NamedTuple):
    recipe: str
    cpu_seconds: float
    bytes: int
    own_bytes: int = 0
    """This is the peak of the memory that the build took, besides the rows it was given."""


class Shape(NamedTuple):
    """These are the choices in one of LoRANN's indexes."""

    lists: int
    dimensions: int
    rank: int = 32

    def __str__(self) -> str:
        return "x".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Shape":
        return cls(*map(int, text.split("x")))


def usual_shapes(corpus: Corpus) -> list[Shape]:
    """List LoRANN's quickest good build, and then three with more lists or a higher rank."""
    lists = power_of_two_near(2 * math.sqrt(corpus.count))
    # It keeps a multiple of 32 dimensions, and its rank must be less than those of the rows.
    most, rank = corpus.dimensions // 32 * 32, 64 if corpus.dimensions > 64 else 32
    shapes = [(1, 192, 32), (2, 192, 32), (1, 256, rank), (2, 256, rank)]
    return list(dict.fromkeys(Shape(n * lists, min(d, most), r) for n, d, r in shapes))


class Given(NamedTuple):
    """A run may settle these in place of the systems."""

    index: Path | None = None
    """Tonari searches this index, and builds none."""
    boost: str | None = None
    """The corpus's counts have this name in that index."""
    lorann: Sequence[Shape] = ()
    memory: int | None = None
    """A system that can leave its rows on disk keeps this many bytes of its index in memory."""
    lazy: bool = False
    """If so, a system that can leaves each part of its index unread until a query needs it."""


def built_once(folder: Path, recipe: str, build: Callable[[], None], again: bool = False) -> Build:
    """Have `build` fill the folder, unless it has done so before."""
    record = folder / "built.json"
    if again or not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        # CPU time, a server's too once it has stopped, holds on a busy machine.
        cost = cost_of(build)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        record.write_text(json.dumps([cost.cpu_seconds, size, cost.own_bytes]))
    return Build(recipe, *json.loads(record.read_text()))


def margins(workload: Workload) -> list[int]:
    """List how many candidates to keep past the page. The deeper it lies, the closer the scores."""
    unit = math.sqrt(TOPN * (workload.topn + workload.depth))
    return [round(unit * times) for times in (32, 16, 8, 4, 2, 1, 0.5)]


def power_of_two_near(number: float) -> int:
    return 2 ** round(math.log2(number))


class System(ABC):
    label: ClassVar[str]
    packages: ClassVar[tuple[str, ...]]
    """These distributions' versions are reported, and an upgrade of one rebuilds the index."""
    served: ClassVar[bool] = False
    has_threads: ClassVar[bool] = False
    """If so, a search in process does its work in threads other than the caller's."""
    batches: ClassVar[bool] = False
    peer: ClassVar[bool] = True
    answers_shop: ClassVar[bool] = False
    port: int
    """A server listens on this port, once it is opened."""

    def __init__(self, corpus: Corpus, cache: Path, given: Given | None = None) -> None:
        self.corpus = corpus
        self.cache = cache
        self.given = given or Given()

    @abstractmethod
    def recipe(self) -> str:
        """Describe the build settings in words."""

    @abstractmethod
    def build(self, threads: int) -> None:
        """Write the index into `folder`."""

    def load(self) -> None:  # noqa: B027
        """Read the index from `folder`."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.load()
        yield

    def answers(self, workload: Workload) -> bool:
        return (self.answers_shop or workload.name != SHOP) and bool(self.ways(workload))

    @abstractmethod
    def ways(self, workload: Workload) -> list[Way]:
        """List the ways with the likeliest winner first: its time cuts the others' sweeps short."""

    def searcher(self, setting: Setting) -> Search:
        """The search is valid until the next call, as some libraries keep settings on the index."""
        raise NotImplementedError

    def connect(self, setting: Setting) -> AbstractContextManager[Search]:
        """A server overrides this, and opens a connection for each call."""
        return nullcontext(self.searcher(setting))

    def connect_batches(self, setting: Setting) -> AbstractContextManager[BatchSearch]:
        raise NotImplementedError

    @property
    def served_label(self) -> str:
        return self.label

    def script(self, setting: Setting, queries: Sequence[PeerQuery]) -> Script:
        """Record what the system's client sends for each query, and what comes back."""
        return self._record(lambda: self.connect(setting), queries)

    def batch_script(self, setting: Setting, batches: Sequence[Sequence[PeerQuery]]) -> Script:
        return self._record(lambda: self.connect_batches(setting), batches)

    def _record(self, connect: Callable[[], Any], requests: Sequence[Any]) -> Script:
        with tapping(own := self.port) as tap:
            self.port = tap.port
            try:
                with connect() as send:
                    # A first request may also prepare a statement.
                    send(requests[0])
                    greeting, conversations = tap.take(), []
                    for request in requests:
                        send(request)
                        conversations.append(tap.take())
            finally:
                self.port = own
        return Script(lambda: RawCaller(f"{HOST}:{own}", greeting), conversations)

    def versions(self) -> dict[str, str]:
        return {package: metadata.version(package) for package in self.packages}

    @property
    def folder(self) -> Path:
        digest = xxhash.xxh32_hexdigest(f"{self.recipe()} {self.versions()}".encode())
        return self.cache / self.corpus.digest / f"{type(self).__name__}-{digest}"

    def stale(self) -> bool:
        """Say whether other code than today's built the index in `folder`."""
        return False

    def built(self, threads: int, keep_stale: bool = False) -> Build:
        """Build the index unless the cache has it."""
        again = self.stale() and not keep_stale
        return built_once(self.folder, self.recipe(), partial(self.build, threads), again)
