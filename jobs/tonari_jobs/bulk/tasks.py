"""A piece of a bulk job: some queries in, their rows out. It can run in any process."""

import functools
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from tonari._core.request import Request
from tonari._core.steps import run
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.lookups import GET_INFO, LIST_KEYS, RowRange
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR
from tonari.errors import InvalidQueryError, TonariError, UnknownKeyError, quote, quote_some
from tonari.result import Result
from tonari_index import Index
from tonari_jobs.histories import History

SCHEMA = pa.schema(
    [("query", pa.string()), ("rank", pa.int32()), ("key", pa.string()), ("score", pa.float32())]
)
# Results that live longer than this cost the garbage collector more than they cost to make.
QUERIES_PER_STEP = 64


class BulkJob(NamedTuple):
    """What every task of one run has in common."""

    index_dir: str
    sets: str | None
    engine: str
    template: Request
    """What every query asks, but for its inputs. It names the version."""


class Done(NamedTuple):
    """What one task found."""

    rows: Any
    """A record batch of `SCHEMA`."""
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
    histories: Iterable[tuple[str, Sequence[str]]]
    if isinstance(piece, range):
        listed = run(backend.answer(LIST_KEYS, RowRange(piece.start, len(piece))))
        histories = ((key, (key,)) for key in listed.keys)
    else:
        histories = iter(piece)
    rows, rest = _OutputRows(), job.template[1:]
    while step := list(islice(histories, QUERIES_PER_STEP)):
        requests = [Request([(key, 1.0) for key in keys], *rest) for _, keys in step]
        answers = run(backend.answer(BATCH_MOST_SIMILAR, requests))
        for (name, keys), answer in zip(step, answers, strict=True):
            if isinstance(answer, Result):
                rows.add(name, answer)
            else:
                rows.failures.append(_failure(name, keys, answer))
    return Done(rows.batch(), len(piece), rows.failures, rows.unknown)


@functools.lru_cache(1)
def _backend(index_dir: str, sets: str | None, engine: str, version: str) -> Backend:
    """Opened once in each worker, and again only for another job."""
    backend = open_backend(index_dir, sets, engine)
    if run(backend.answer(GET_INFO, None)).version != version:
        raise TonariError(f"{index_dir} changed version while the job was starting. Run it again.")
    # There is a worker for each core already.
    threadpool_limits(1)
    return backend


def _failure(name: str, keys: Sequence[str], error: TonariError) -> str:
    if isinstance(error, UnknownKeyError):
        return f"Skipped {quote(name)}: the index has none of its keys ({quote_some(keys, 3)})."
    if isinstance(error, InvalidQueryError):
        return f"Skipped {quote(name)}: {error}"
    # Not this query's fault: the store of sets is down, say, and the output would have a hole.
    raise error


class _OutputRows:
    """A task's pages, gathered column by column."""

    def __init__(self) -> None:
        self.failures: list[str] = []
        self.unknown: list[str] = []
        self._names: list[str] = []
        self._lengths: list[int] = []
        self._keys: list[str] = []
        self._scores: list[float] = []

    def add(self, name: str, result: Result) -> None:
        self._names.append(name)
        self._lengths.append(len(result))
        self._keys += map(_KEY, result)
        self._scores += map(_SCORE, result)
        self.unknown += result.unknown

    def batch(self) -> Any:
        lengths = np.array(self._lengths, np.int64)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        ranks = np.arange(1, len(owners) + 1) - (lengths.cumsum() - lengths)[owners]
        names = pa.array(self._names, pa.string()).take(owners)
        return pa.record_batch([names, ranks, self._keys, self._scores], schema=SCHEMA)


_KEY, _SCORE = itemgetter(0), itemgetter(1)
