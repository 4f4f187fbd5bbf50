"""A piece of a bulk job: some queries in, their rows out. It can run in any process."""

import functools
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import run
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.lookups import GET_INFO, LIST_KEYS, RowRange
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index import Index
from tonari_jobs.asking import request_for, why_skipped
from tonari_jobs.histories import History
from tonari_sources.reader import batched

# Results that live longer than this cost the garbage collector more than they cost to make.
QUERIES_PER_STEP = 64


class BulkJob(NamedTuple):
    """What every task of one run has in common."""

    index_dir: str
    sets: str | None
    engine: str
    template: CheckedQuery
    """What every query asks, but for its inputs. It names the version."""
    as_users: bool

    @property
    def schema(self) -> Any:
        columns = {"query": pa.string(), "rank": pa.int32(), "key": pa.string()}
        # A large boost would leave float32 no digits for the similarity.
        columns["score"] = pa.float64() if self.template.boost else pa.float32()
        if self.template.boost:
            columns["similarity"] = pa.float32()
        if self.template.explain:
            columns["because"] = pa.string()
        return pa.schema(columns)


class Done(NamedTuple):
    """What one task found."""

    rows: Any
    """A record batch of the job's schema."""
    queries: int
    failures: list[str]
    """A sentence for each query that has no answer."""
    unknown: list[str]
    """The keys that answered queries did without, once for each query."""


def open_backend(index_dir: str, sets: str | None, engine: str) -> Backend:
    return Index.open(index_dir, sets=sets, engine=engine)._backend


def run_task(job: BulkJob, piece: range | list[History]) -> Done:
    """`piece` is a range of the index's rows, or some histories."""
    backend = _backend(job.index_dir, job.sets, job.engine, job.template.version)
    if isinstance(piece, range):
        listed = run(backend.answer(LIST_KEYS, RowRange(piece.start, len(piece))))
        piece = [History(key, (key,)) for key in listed.keys]
    rows = _OutputRows(job)
    for step in batched(piece, QUERIES_PER_STEP):
        requests = [request_for(job.template, it, job.as_users) for it in step]
        answers = run(backend.answer(BATCH_MOST_SIMILAR, requests))
        for history, answer in zip(step, answers, strict=True):
            if isinstance(answer, Result):
                rows.add(history.user, answer)
            else:
                rows.failures.append(why_skipped(history, job.as_users, answer))
    return Done(rows.batch(), len(piece), rows.failures, rows.unknown)


@functools.lru_cache(1)
def _backend(index_dir: str, sets: str | None, engine: str, version: str) -> Backend:
    """Opens the index once in each worker, and again only for another job."""
    backend = open_backend(index_dir, sets, engine)
    if run(backend.answer(GET_INFO, None)).version != version:
        raise TonariError(f"{index_dir} changed version while the job was starting. Run it again.")
    # There is a worker for each core already.
    threadpool_limits(1)
    return backend


class _OutputRows:
    """A task's pages, gathered column by column."""

    def __init__(self, job: BulkJob) -> None:
        self._job = job
        self.failures: list[str] = []
        self.unknown: list[str] = []
        self._names: list[str] = []
        self._lengths: list[int] = []
        self._keys: list[str] = []
        self._scores: list[float] = []
        self._similarities: list[float] = []
        self._reasons: list[str | None] = []

    def add(self, name: str, result: Result) -> None:
        self._names.append(name)
        self._lengths.append(len(result))
        self._keys += map(itemgetter(0), result)
        self._scores += map(itemgetter(1), result)
        if self._job.template.boost:
            self._similarities += result.similarities
        self._reasons += result.because
        if not self._job.as_users:
            self.unknown += result.unknown

    def batch(self) -> Any:
        lengths = np.array(self._lengths, np.int64)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        ranks = np.arange(1, len(owners) + 1) - (lengths.cumsum() - lengths)[owners]
        names = pa.array(self._names, pa.string()).take(owners)
        columns = {"query": names, "rank": ranks, "key": self._keys, "score": self._scores}
        columns |= {"similarity": self._similarities, "because": self._reasons}
        schema = self._job.schema
        return pa.record_batch([columns[name] for name in schema.names], schema=schema)
