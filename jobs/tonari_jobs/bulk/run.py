"""A bulk job: cut into tasks, run a bounded number at a time, and written in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tonari._core.request import check
from tonari._core.steps import run
from tonari._wire.rpcs.lookups import GET_INFO
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari.errors import DamagedIndexError, SettingsError, TonariError
from tonari_builder import cluster
from tonari_builder.progress import Progress
from tonari_builder.threads import core_count
from tonari_index.format.directory import Directory
from tonari_index.format.files import Stamps
from tonari_jobs.bulk.output import open_output
from tonari_jobs.bulk.tasks import BulkJob, Done, open_backend, run_task
from tonari_jobs.histories import History, HistoryTable, read_histories

Portion: TypeAlias = range | list[History]

# A task takes some tenths of a second, far more than it costs to send, and is a few megabytes.
QUERIES_PER_TASK = 2_048
KEYS_PER_TASK = 50_000
# So many are in flight that one slow task at the head of the line leaves no core idle.
TASKS_PER_CORE = 4
TASKS_ON_CLUSTER = 512
MOST_REPORTED = 20
UNKNOWN_EXAMPLES = 3


@dataclass
class Summary:
    """What a whole run wrote, and what it passed over."""

    version: str = ""
    answered: int = 0
    rows: int = 0
    skipped: int = 0
    """Rows of the histories that could not be read, and queries that have no answer."""
    unknown: int = 0
    """Keys that answered histories did without."""
    unknown_examples: list[str] = field(default_factory=list)

    def count(self, done: Done) -> None:
        self.answered += done.queries - len(done.failures)
        self.rows += len(done.rows)
        self.unknown += len(done.unknown)
        examples = dict.fromkeys(self.unknown_examples + done.unknown)
        self.unknown_examples = list(islice(examples, UNKNOWN_EXAMPLES))


def bulk(
    index_dir: Path,
    output: Path,
    options: Mapping[str, Any],
    *,
    histories: HistoryTable | None,
    sets: str | None,
    engine: str,
    scheduler: str | None,
    progress: Progress,
    report: Callable[[str], None],
) -> Summary:
    """`options` are keywords of `most_similar`. `report` is told of the first few rows skipped."""
    if histories and output.exists() and histories.path.resolve() == output.resolve():
        raise SettingsError(f"The output would replace the histories, {output}. Name another file.")
    summary = Summary()

    def skip(reason: str) -> None:
        summary.skipped += 1
        if summary.skipped <= MOST_REPORTED:
            report(reason)

    with open_output(output) as write, ExitStack() as stack:
        job, total = _prepare(index_dir, sets, engine, options)
        summary.version = job.template.version
        stack.enter_context(_unchanged(Directory(index_dir).folder(summary.version)))
        pieces: Iterator[Portion] = _ranges(total, job.template.topn)
        if histories:
            progress("Reading the histories", 0, None)
            total, users = stack.enter_context(read_histories(histories, skip))
            pieces = _chunks(users, job.template.topn)
        progress("Recommending", asked := 0, total)
        for done in _run(job, pieces, scheduler, stack):
            write(done.rows)
            summary.count(done)
            for reason in done.failures:
                skip(reason)
            progress("Recommending", asked := asked + done.queries, total)
        if not summary.answered:
            cause = "every row was skipped" if summary.skipped else "there are no histories"
            raise TonariError(f"Nothing was written to {output}: {cause}.")
    return summary


def _prepare(
    index_dir: Path, sets: str | None, engine: str, options: Mapping[str, Any]
) -> tuple[BulkJob, int]:
    """Also returns how many keys the index has."""
    # Workers may start in another folder.
    if sets and "://" not in sets:
        sets = os.path.join(Path.cwd(), sets)  # noqa: PTH118 (a Path would drop a closing slash)
    backend = open_backend(str(index_dir), sets, engine)
    info = run(backend.answer(GET_INFO, None))
    keywords = {**options, "ignore_unknown": True, "version": info.version}
    trial = check(np.ones(info.dimensions), None, keywords.pop("topn"), keywords)
    # A mistake in the options then fails once, and not for every row.
    run(backend.answer(MOST_SIMILAR, trial))
    template = trial._replace(positive=[], topn=min(trial.topn, info.count))
    return BulkJob(str(index_dir.absolute()), sets, engine, template), info.count


@contextmanager
def _unchanged(folder: Path) -> Iterator[None]:
    """A write to a mapped file spoils pages, or kills a worker, whose error would mislead."""
    stamps = Stamps(folder.rglob("*.*"))
    try:
        yield
    finally:
        if path := stamps.overwritten():
            raise DamagedIndexError(
                f"{path} was written over during the job. Run it again once the index is whole."
            )


def _ranges(count: int, topn: int) -> Iterator[range]:
    size = max(min(KEYS_PER_TASK // (topn + 1), QUERIES_PER_TASK), 1)
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def _chunks(histories: Iterable[History], topn: int) -> Iterator[list[History]]:
    chunk: list[History] = []
    keys = 0
    for history in histories:
        chunk.append(history)
        keys += len(history.keys) + topn
        if keys >= KEYS_PER_TASK or len(chunk) == QUERIES_PER_TASK:
            yield chunk
            chunk, keys = [], 0
    if chunk:
        yield chunk


def _run(
    job: BulkJob, pieces: Iterator[Portion], scheduler: str | None, stack: ExitStack
) -> Iterator[Done]:
    first = list(islice(pieces, 2))
    if len(first) < 2 and not scheduler:
        # One task is over before a worker could start.
        return (run_task(job, piece) for piece in first)
    pool = stack.enter_context(cluster.executor(scheduler))
    room = TASKS_ON_CLUSTER if scheduler else TASKS_PER_CORE * core_count()
    return stack.enter_context(closing(_in_order(pool, job, chain(first, pieces), room)))


def _in_order(
    pool: Executor, job: BulkJob, pieces: Iterable[Portion], room: int
) -> Generator[Done, None, None]:
    running: deque[Future[Done]] = deque()
    try:
        for piece in pieces:
            # Wrapped, or Dask would search every list of keys for other tasks' results.
            running.append(pool.submit(partial(run_task, job, piece)))
            if len(running) == room:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
