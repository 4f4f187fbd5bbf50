"""A bulk job: cut into tasks, run a bounded number at a time, and written in order."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, TypeAlias

from tonari.errors import DamagedIndexError, SettingsError, TonariError, quote_some
from tonari.result import IndexInfo
from tonari_cluster.cores import core_count
from tonari_cluster.executors import executor
from tonari_index import Index
from tonari_index.buckets import anchored_place, directory_at
from tonari_index.format.files import Stamps
from tonari_index.search.users import listed_users
from tonari_index.sets import anchored, open_store
from tonari_index.sets.store import SetStore
from tonari_index.storage.address import is_address, shown
from tonari_jobs.asking import Job
from tonari_jobs.bulk.output import SUFFIXES, write_output
from tonari_jobs.bulk.tasks import Done, Plan, run_task
from tonari_jobs.histories import Histories, History, read_histories
from tonari_jobs.output import check_output
from tonari_sources.reader import batched
from tonari_sources.texts.queries import TextFile

Portion: TypeAlias = range | list[History]

# A task takes some tenths of a second, far more than it costs to send, and is a few megabytes.
QUERIES_PER_TASK = 2_048
TEXTS_PER_TASK = 256
KEYS_PER_TASK = 50_000
# So many are in flight that one slow task at the head of the line leaves no core idle.
TASKS_PER_CORE = 4
TASKS_ON_CLUSTER = 512
UNKNOWN_EXAMPLES = 3


@dataclass
class Summary:
    """What a whole run wrote, and what it passed over."""

    version: str = ""
    answered: int = 0
    rows: int = 0
    unknown: int = 0
    """How many keys of the answered histories the index lacks."""
    unknown_examples: list[str] = field(default_factory=list)

    def count(self, done: Done) -> None:
        self.answered += done.queries - len(done.failures)
        self.rows += len(done.rows)
        self.unknown += len(done.unknown)
        examples = dict.fromkeys(self.unknown_examples + done.unknown)
        self.unknown_examples = list(islice(examples, UNKNOWN_EXAMPLES))


def bulk(
    job: Job,
    index_dir: str,
    output: Path,
    *,
    sets: str | None,
    engine: str,
    scheduler: str | None,
    memory: str | None = None,
    cache: str | None = None,
    texts: TextFile | None = None,
) -> Summary:
    histories, progress = job.histories, job.progress
    check_output(output, *SUFFIXES)
    given, what = texts or histories, "texts" if texts else "histories"
    if given and _is_same(given.source, output):
        raise SettingsError(
            f"The output would replace the {what}, {shown(output)}. Name another file."
        )
    # Workers may start in another folder.
    sets, index_dir = anchored(sets), anchored_place(index_dir)
    index = Index.open(index_dir, sets=sets, engine=engine, memory=memory, cache=cache)
    info = index.info()
    template = job.template(index, info, search="any" if texts else None)
    # Opening has already warned of a bucket that is away.
    directory = directory_at(index_dir, cache, if_away=lambda _: None)
    # A cluster's machines each know where their own cache is.
    theirs = None if scheduler else directory.cache_root
    plan = Plan(index_dir, sets, engine, template, job.as_users, memory, theirs, job.recommends)
    plan = plan._replace(searches=texts is not None)
    job.check_exclusions(index, plan.template)
    summary = Summary(info.version)

    def batches() -> Generator[Any, None, None]:
        nonlocal index
        if histories:
            progress("Reading the histories", 0, None)
        folder = directory.folder(directory.stored_as(info.version))
        with _unchanged(folder), read_histories(histories, job.skip) as table:
            job.check_histories(index, table)
            if job.recommends and histories:
                _leave_out_forgotten(table, open_store(directory, sets), job)
            if texts:
                total = len(typed := texts.read(job.skip))
                portions: Iterator[Portion] = batched(map(History, typed), TEXTS_PER_TASK)
            else:
                total, portions = _portions(plan, index, info, table, histories is not None)
            # Unless it lists the users, only the tasks need the index now.
            del index
            progress(stage := "Searching" if texts else "Recommending", asked := 0, total)
            with closing(_run(plan, portions, scheduler)) as results:
                for done in results:
                    yield done.rows
                    summary.count(done)
                    for reason in done.failures:
                        job.skip(reason)
                    progress(stage, asked := asked + done.queries, total)
            if job.as_users and histories:
                _report_unknown_users(table, output, job)
            if not summary.answered:
                cause = "every row was skipped" if job.skipped else f"there are no {what}"
                raise TonariError(f"Nothing was written to {shown(output)}: {cause}.")

    with closing(batches()) as rows:
        write_output(output, plan.schema, rows)
    return summary


def _is_same(histories: Path, output: Path) -> bool:
    if is_address(output):
        return shown(histories) == shown(output)
    return output.exists() and histories.resolve() == output.resolve()


def _portions(
    plan: Plan, index: Index, info: IndexInfo, table: Histories, has_histories: bool
) -> tuple[int, Iterator[Portion]]:
    """Returns how many queries there are, and the portion of them for each task."""
    topn = plan.template.topn

    def divided(histories: Iterable[History]) -> Iterator[Portion]:
        return batched(histories, KEYS_PER_TASK, lambda it: len(it.keys) + topn, QUERIES_PER_TASK)

    if plan.as_users:
        return info.users, divided(map(table.claim, listed_users(index._backend, info)))
    if has_histories:
        return table.users, divided(table)
    if plan.recommends:
        if not (total := info.users or info.histories):
            raise SettingsError("This index was built with no users. Name them with --histories.")
        return total, divided(map(History, listed_users(index._backend, info)))
    if info.live:
        # A deletion during the job would move the rows from under the tasks.
        keys = index.list_keys()
        return len(keys), divided(History(it, (it,)) for it in keys)
    rows, size = range(info.count), max(min(KEYS_PER_TASK // (topn + 1), QUERIES_PER_TASK), 1)
    return info.count, (rows[start : start + size] for start in rows[::size])


def _leave_out_forgotten(table: Histories, store: SetStore, job: Job) -> None:
    """An old export would otherwise bring their histories back."""
    steps = batched(table.unclaimed(), KEYS_PER_TASK)
    if forgotten := [it for some in steps for it in compress(some, store.forgotten(some))]:
        table.remove(forgotten)
        job.report(f"Users left out because they were forgotten: {len(forgotten):,}.")


def _report_unknown_users(table: Histories, output: Path, job: Job) -> None:
    """If names are spelt otherwise than in the index, every page would repeat its history."""
    unknown = table.unclaimed()
    examples = list(islice(unknown, UNKNOWN_EXAMPLES))
    total, such = len(examples) + sum(1 for _ in unknown), f", such as {quote_some(examples)}"
    if total == table.users:
        cause = f"the index has none of the histories' users{such}"
        cause = cause if total else "there are no histories"
        raise TonariError(f"Nothing was written to {shown(output)}: {cause}.")
    if total:
        job.report(f"Users in histories that the index lacks, with no page: {total:,}{such}.")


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


def _run(
    plan: Plan, portions: Iterator[Portion], scheduler: str | None
) -> Generator[Done, None, None]:
    first = list(islice(portions, 2))
    if len(first) < 2 and not scheduler:
        # One task is over before a worker could start.
        yield from (run_task(plan, it) for it in first)
        return
    room = TASKS_ON_CLUSTER if scheduler else TASKS_PER_CORE * core_count()
    running: deque[Future[Done]] = deque()
    with executor(scheduler) as pool:
        try:
            for portion in chain(first, portions):
                # Wrapped, or Dask would search every list of keys for other tasks' results.
                running.append(pool.submit(partial(run_task, plan, portion)))
                if len(running) == room:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()
