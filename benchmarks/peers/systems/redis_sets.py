"""Search the vector sets of Redis 8, through redis-py with hiredis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np
import redis

from benchmarks.peers import processes
from benchmarks.peers.corpus import Floats, PeerQuery
from benchmarks.peers.processes import HOST
from benchmarks.peers.system import (
    HNSW_BUILD_EFFORT,
    HNSW_LINKS,
    BatchSearch,
    Search,
    Setting,
    System,
    Way,
)
from benchmarks.peers.systems.library import fetch_needed, survivors
from benchmarks.peers.workloads import TOPN, Workload

SET, ROW = "items", "row:"
LOAD_BATCH = 500
RERANK = 2 * TOPN
MAX_EFFORT = 1_000_000


class Redis(System):
    """Beside the set lie the float32 rows: one MGET gives a query's inputs, or an exact re-rank."""

    label = "Redis"
    packages = ()
    served = batches = True

    def recipe(self) -> str:
        return f"vector set, Q8, M {HNSW_LINKS}, EF {HNSW_BUILD_EFFORT}, and the float32 rows"

    def versions(self) -> dict[str, str]:
        return {"Redis": processes.database_version(self.cache, "redis-server")}

    @contextmanager
    def opened(self, cores: Sequence[int] = processes.SERVER_CORES) -> Iterator[None]:
        self.port = processes.free_port()
        program = processes.database_prefix(self.cache) / "bin" / "redis-server"
        command = [program, "--bind", HOST, "--port", self.port, "--dir", self.folder, "--save", ""]
        with processes.server(command, self.folder / "log", self._ready, cores):
            yield

    def _ready(self) -> bool:
        try:
            with self._connection() as connection:
                return bool(_pipeline(connection, [("DBSIZE",)]))
        except redis.ConnectionError:
            return False

    @contextmanager
    def _connection(self) -> Iterator[redis.Connection]:
        connection = redis.Connection(HOST, self.port, socket_timeout=None, protocol=2)
        try:
            yield connection
        finally:
            connection.disconnect()

    def build(self, threads: int) -> None:
        graph = ("M", HNSW_LINKS, "EF", HNSW_BUILD_EFFORT)
        with self.opened(processes.CORES), self._connection() as connection:
            for start in range(0, self.corpus.count, LOAD_BATCH):
                commands: list[tuple[Any, ...]] = []
                for key in self.corpus.keys[start : start + LOAD_BATCH]:
                    row = self.corpus.vectors[self.corpus.row_of[key]].tobytes()
                    attributes = f'{{"tag":{_tag(key)}}}'
                    commands.append(("VADD", SET, "FP32", row, key, "SETATTR", attributes, *graph))
                    commands.append(("SET", ROW + key, row))
                _pipeline(connection, commands)
            _pipeline(connection, [("SAVE",)])

    def ways(self, workload: Workload) -> list[Way]:
        least = TOPN + workload.depth
        ways = [
            Way("over-fetch", least, MAX_EFFORT),
            Way("over-fetch, re-rank", least, MAX_EFFORT),
        ]
        if workload.queries[0].exclude:
            ways += [Way("filter", TOPN, MAX_EFFORT), Way("filter, re-rank", TOPN, MAX_EFFORT)]
        return ways

    @contextmanager
    def connect(self, setting: Setting) -> Iterator[Search]:
        with self.connect_batches(setting) as search:
            yield lambda query: search([query])[0]

    @contextmanager
    def connect_batches(self, setting: Setting) -> Iterator[BatchSearch]:
        with self._connection() as connection:
            yield partial(_search, connection, setting)


def _search(
    connection: redis.Connection, setting: Setting, queries: Sequence[PeerQuery]
) -> list[list[str]]:
    rerank = setting.way.endswith("re-rank")
    keep = RERANK if rerank else TOPN
    if all(len(query.positive) == 1 for query in queries):
        targets = [("ELE", query.positive[0]) for query in queries]
    else:
        inputs = _rows(connection, [query.positive for query in queries])
        targets = [("FP32", rows.sum(0).tobytes()) for rows in inputs]
    commands = [_vsim(t, q, setting, keep) for t, q in zip(targets, queries, strict=True)]
    pages = [
        survivors([key.decode() for key in reply], query, keep)
        for reply, query in zip(_pipeline(connection, commands), queries, strict=True)
    ]
    if not rerank:
        return pages
    members = [query.positive + page for query, page in zip(queries, pages, strict=True)]
    for page, rows in zip(pages, _rows(connection, members), strict=True):
        given = len(rows) - len(page)
        scores = rows[given:] @ rows[:given].sum(0)
        page[:] = [page[at] for at in np.argsort(-scores)[:TOPN]]
    return pages


def _vsim(target: tuple[str, Any], query: PeerQuery, setting: Setting, keep: int) -> tuple:
    command = ("VSIM", SET, *target, "EF", setting.effort)
    if setting.way.startswith("filter"):
        tags = [_tag(key) for key in {*query.positive, *query.exclude}]
        command += ("COUNT", keep, "FILTER", f"not (.tag in {tags})", "FILTER-EF", MAX_EFFORT)
    else:
        command += ("COUNT", min(setting.effort, keep - TOPN + fetch_needed(query, setting.effort)))
    # Redis starts a thread for each search, which on one core is only a cost.
    return (*command, "NOTHREAD") if len(processes.SERVER_CORES) == 1 else command


def _tag(key: str) -> int:
    """A filter sees attributes only. A number needs no quoting, and compares faster than text."""
    return crc32(key.encode())


def _rows(connection: redis.Connection, lists: Sequence[Sequence[str]]) -> list[Floats]:
    replies = _pipeline(connection, [("MGET", *(ROW + key for key in keys)) for keys in lists])
    return [np.frombuffer(b"".join(reply), np.float32).reshape(len(reply), -1) for reply in replies]


def _pipeline(connection: redis.Connection, commands: Sequence[tuple]) -> list[Any]:
    connection.send_packed_command(connection.pack_commands(commands))
    return [connection.read_response() for _ in commands]
