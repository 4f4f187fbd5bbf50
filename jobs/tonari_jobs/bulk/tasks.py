"""A piece of a bulk job: some queries in, their rows out. It can run in any process."""

import functools
from collections import defaultdict
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa
from threadpoolctl import threadpool_limits

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import run
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index import Index
from tonari_jobs.asking import recommended, request_for, why_skipped
from tonari_jobs.histories import History
from tonari_sources.reader import batched

# Results that live longer than this cost the garbage collector more than they cost to make.
QUERIES_PER_STEP = 64


class Plan(NamedTuple):
    """What every task of one run has in common."""

    index_dir: str
    sets: str | None
    engine: str
    template: CheckedQuery
    """What every query asks, but for its inputs. It names the version."""
    as_users: bool
    memory: str | None = None
    """The tasks on one machine share what they hold of the index, so each has the whole bound."""
    cache: str | None = None
    recommends: bool = False
    searches: bool = False
    """Whether each history is only a name, which is searched for as text."""

    @property
    def is_boosted(self) -> bool:
        return self.recommends or self.searches or bool(self.template.boost)

    @property
    def schema(self) -> Any:
        columns = {"query": pa.string(), "rank": pa.int32(), "key": pa.string()}
        # A large boost would leave float32 no digits for the similarity.
        columns["score"] = pa.float64() if self.is_boosted else pa.float32()
        if self.is_boosted:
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


def run_task(plan: Plan, piece: range | list[History]) -> Done:
    """`piece` is a range of the index's rows, or some histories."""
    opening = plan.index_dir, plan.sets, plan.engine, plan.memory, plan.cache
    index = _opened(*opening, plan.template.version)
    if isinstance(piece, range):
        piece = [History(key, (key,)) for key in index.list_keys(piece.start, len(piece))]
    columns, failures, unknown = defaultdict[str, list[Any]](list), list[str](), list[str]()
    for step in batched(piece, QUERIES_PER_STEP):
        if plan.recommends:
            answers = [recommended(index._backend, plan.template, it) for it in step]
        else:
            requests = [
                plan.template._replace(search=it.user)
                if plan.searches
                else request_for(plan.template, it, plan.as_users)
                for it in step
            ]
            answers = run(index._backend.answer(BATCH_MOST_SIMILAR, requests))
        for history, page in zip(step, answers, strict=True):
            if not isinstance(page, Result):
                failures.append(why_skipped(history, plan.as_users, page))
                continue
            columns["query"] += [history.user] * len(page)
            columns["rank"] += range(1, len(page) + 1)
            columns["key"] += map(itemgetter(0), page)
            columns["score"] += map(itemgetter(1), page)
            columns["similarity"] += page.similarities if plan.is_boosted else ()
            columns["because"] += page.because
            is_of_user = plan.as_users or plan.recommends
            unknown += (it for it in page.unknown if not (is_of_user and it == history.user))
    rows = pa.record_batch([columns[name] for name in plan.schema.names], schema=plan.schema)
    return Done(rows, len(piece), failures, unknown)


@functools.lru_cache(1)
def _opened(
    index_dir: str,
    sets: str | None,
    engine: str,
    memory: str | None,
    cache: str | None,
    version: str,
) -> Index:
    """Opens the index once in each worker, and again only for another job."""
    index = Index.open(index_dir, sets=sets, engine=engine, memory=memory, cache=cache)
    if index.info().version != version:
        raise TonariError(f"{index_dir} changed version while the job was starting. Run it again.")
    # There is a worker for each core already.
    threadpool_limits(1)
    return index
