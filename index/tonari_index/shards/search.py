"""A search over several shards: each gets the query's vectors and its own keys, and pages merge."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tonari._core import calls
from tonari._core.request import Request
from tonari._core.steps import Steps, operation
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.search import inputs, ranking
from tonari_index.shards.lookups import Located, ShardedLookups


class _Job(NamedTuple):
    request: Request
    unknown: list[str]
    parts: list[Request]
    """One for each shard."""


class _Entry(NamedTuple):
    key: str
    score: float
    shard: int
    attributes: dict[str, Any] | None


class Shards(ShardedLookups):
    """A `calls.Backend`."""

    @operation
    def search(self, request: Request) -> Steps[Result]:
        (answer,) = yield from self._answers([request])
        if isinstance(answer, TonariError):
            raise answer
        return answer

    @operation
    def search_batch(self, requests: Sequence[Request]) -> Steps[list[calls.Answer]]:
        return self._answers(requests)

    def _answers(self, requests: Sequence[Request]) -> Steps[list[calls.Answer]]:
        plain = iter((yield from self._plain([it for it in requests if not ranking.is_ranked(it)])))
        answers: list[calls.Answer] = []
        for request in requests:
            if not ranking.is_ranked(request):
                answers.append(next(plain))
                continue
            try:
                answers.append((yield from ranking.page(self, request, self.about.attributes)))
            except TonariError as error:
                answers.append(error)
        return answers

    def _plain(self, requests: Sequence[Request]) -> Steps[list[calls.Answer]]:
        """However many requests there are, each step is one call to each shard."""
        hurry = any(request.allow_partial for request in requests)
        keys = [key for request in requests for key in inputs.input_keys(request)]
        located = yield from self._locate(keys, False, hurry)
        if self.about.aliases:
            keys = [key for it in requests for key in (*it.exclude, *(it.allow or ()))]
            filtered = yield from self._locate(keys, True, hurry)
            located = Located(
                self.about, filtered.items | located.items, filtered.down | located.down
            )
        begun = [self._begin(request, located) for request in requests]
        jobs = [job for job in begun if isinstance(job, _Job)]
        # A shard that missed a look-up may hold an excluded alias, so it is not asked again.
        up = [shard for shard in self._all if jobs and shard not in located.down]
        own = {shard: [job.parts[shard] for job in jobs] for shard in up}
        replies = located.down | ((yield self._ask("search_batch", own, hurry)) if own else {})
        merged = [
            _merge(
                job, {n: it if isinstance(it, TonariError) else it[at] for n, it in replies.items()}
            )
            for at, job in enumerate(jobs)
        ]
        tied = [key for it in merged if not isinstance(it, TonariError) for key in _tied(it[1])]
        rows = yield from self._locate(tied, True, hurry)
        pages = iter(_page(job, it, rows) for job, it in zip(jobs, merged, strict=True))
        return [next(pages) if isinstance(job, _Job) else job for job in begun]

    def _begin(self, request: Request, located: Located) -> _Job | TonariError:
        try:
            self._check_version(request.version)
            gathered = located.inputs(request)
            if request.strategy == "cosmul":
                vectors, positives = list(gathered.vectors), gathered.positives
            else:
                vectors = inputs.directions(gathered, request.strategy)
                positives = len(vectors)
        except TonariError as error:
            return error
        terms: list[Any] = [(vector, 1.0) for vector in vectors]
        shared = request._replace(
            positive=terms[:positives], negative=terms[positives:], version=self.version
        )
        own_keys = [key for key in inputs.input_keys(request) if key in located.items]
        excluded = located.by_shard([*own_keys, *request.exclude])
        allowed = None if request.allow is None else located.by_shard(request.allow)
        parts = [
            shared._replace(
                exclude=excluded.get(shard, ()),
                allow=None if allowed is None else allowed.get(shard, []),
            )
            for shard in self._all
        ]
        return _Job(request, gathered.unknown, parts)


def _merge(job: _Job, replies: dict[int, Any]) -> tuple[Result, list[_Entry]] | TonariError:
    """An empty result that describes the answer; and its entries, with any that tie for last."""
    pages = {shard: it for shard, it in replies.items() if isinstance(it, Result)}
    for shard in sorted(replies.keys() - pages.keys()):
        error: TonariError = replies[shard]
        if not (pages and job.request.allow_partial and is_outage(error)):
            return error
    plan = next((page.plan for page in pages.values() if not page.exact), "exact")
    filtered = sum(page.unknown_filtered for page in pages.values())
    result = Result((), plan, job.parts[0].version, job.unknown, filtered)
    result.missing_shards = sorted(replies.keys() - pages.keys())
    result.exact &= not result.missing_shards
    entries = [
        _Entry(key, score, shard, page.attributes[at] if page.attributes else None)
        for shard, page in pages.items()
        for at, (key, score) in enumerate(page)
    ]
    entries.sort(key=lambda entry: -entry.score)
    last = entries[: job.request.topn][-1].score if entries else 0
    return result, [entry for entry in entries if entry.score >= last]


def is_outage(error: TonariError) -> bool:
    return error.reason in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "OVERLOADED")


def _tied(entries: list[_Entry]) -> list[str]:
    """Keys whose order only their source rows can settle. Within one shard it already is."""
    scores = {a.score for a, b in pairwise(entries) if a.score == b.score and a.shard != b.shard}
    return [entry.key for entry in entries if entry.score in scores] if scores else []


def _page(
    job: _Job, merged: tuple[Result, list[_Entry]] | TonariError, rows: Located
) -> calls.Answer:
    if isinstance(merged, TonariError):
        return merged
    result, entries = merged
    if tied := set(_tied(entries)):
        if rows.down and not job.request.allow_partial:
            return next(iter(rows.down.values()))
        row_of = {key: rows.items[key].row for key in tied if key in rows.items}
        entries.sort(key=lambda entry: (-entry.score, row_of.get(entry.key, math.inf)))
    entries = entries[: job.request.topn]
    result += [(entry.key, entry.score) for entry in entries]
    result.attributes = [entry.attributes for entry in entries if entry.attributes]
    return result
