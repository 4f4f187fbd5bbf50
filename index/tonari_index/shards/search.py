"""A search over several shards: each gets the query's vectors and its own keys, and pages merge."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tonari._core.callers import keeping
from tonari._core.request import Request
from tonari._core.steps import Steps
from tonari._core.values import Floats, Term
from tonari._wire.fields import UnknownFieldError
from tonari._wire.rpc import Answer
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR, Batch
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.search import inputs, ranking
from tonari_index.shards.lookups import Located, ShardedLookups, answers


class _Split(NamedTuple):
    """A request, divided among the shards."""

    request: Request
    unknown: Sequence[str]
    parts: list[Request]
    """One for each shard."""


class _Entry(NamedTuple):
    """One result of one shard."""

    key: str
    score: float
    shard: int
    attributes: dict[str, Any] | None


class Shards(ShardedLookups):
    """A `Backend` over shards, which answers as one index would."""

    @answers(MOST_SIMILAR)
    def _search(self, request: Request) -> Steps[Result]:
        if _goes_alone(request):
            return ranking.page(self, request, self.about.attributes)
        return self.plain_page(request)

    @answers(BATCH_MOST_SIMILAR)
    def _search_batch(self, queries: Batch) -> Steps[list[Answer]]:
        requests = [it for it in queries if isinstance(it, Request)]
        plain = iter((yield from self._plain([it for it in requests if not _goes_alone(it)])))
        found: list[Answer] = []
        for query in queries:
            if isinstance(query, TonariError):
                found.append(query)
            elif not _goes_alone(query):
                found.append(next(plain))
            else:
                try:
                    found.append((yield from self._search(query)))
                except TonariError as error:
                    # Its frames would keep the shards' replies for as long as the batch runs.
                    found.append(error.with_traceback(None))
        return found

    def plain_page(self, request: Request) -> Steps[Result]:
        try:
            (answer,) = yield from self._plain([request])
        except UnknownFieldError:
            if request.strictness == 1:
                raise
            # A shard of the first release cannot search more strictly, but it can scan.
            (answer,) = yield from self._plain([request._replace(strictness=1.0, exact=True)])
        if isinstance(answer, TonariError):
            raise answer
        return answer

    def unit_vectors(self, keys: Sequence[str]) -> Steps[Floats]:
        return (yield from self._locate(keys, keys_only=False)).found(keys).unit

    def _plain(self, requests: Sequence[Request]) -> Steps[list[Answer]]:
        with keeping() as kept:
            pages = yield from self._merged(requests)
            kept += (row for it in pages if isinstance(it, Result) for row in it.attributes)
        return pages

    def _merged(self, requests: Sequence[Request]) -> Steps[list[Answer]]:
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
        splits = [split for split in begun if isinstance(split, _Split)]
        # A shard that missed a look-up may hold an excluded alias, so it is not asked again.
        up = [shard for shard in self._all if splits and shard not in located.down]
        own: dict[int, Batch] = {shard: [split.parts[shard] for split in splits] for shard in up}
        replies = located.down | (yield from self._ask(BATCH_MOST_SIMILAR, own, hurry))
        merged = [
            _merge(
                split,
                {n: it if isinstance(it, TonariError) else it[at] for n, it in replies.items()},
            )
            for at, split in enumerate(splits)
        ]
        tied = [key for it in merged if not isinstance(it, TonariError) for key in _tied(it[1])]
        rows = yield from self._locate(tied, True, hurry)
        pages = iter(_page(split, it, rows) for split, it in zip(splits, merged, strict=True))
        return [next(pages) if isinstance(split, _Split) else split for split in begun]

    def _begin(self, request: Request, located: Located) -> _Split | TonariError:
        try:
            self._check_version(request.version)
            vectors, positives, unknown, _ = located.query_vectors(request)
        except TonariError as error:
            return error
        terms: list[Term] = [(vector, 1.0) for vector in vectors]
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
        return _Split(request, unknown, parts)


def _goes_alone(request: Request) -> bool:
    """Each shard sends a whole page, so most of a long one's attributes would be thrown away."""
    return ranking.is_ranked(request) or ranking.has_late_attributes(request)


def _merge(split: _Split, replies: dict[int, Any]) -> tuple[Result, list[_Entry]] | TonariError:
    """An empty result that describes the answer; and its entries, with any that tie for last."""
    pages = {shard: it for shard, it in replies.items() if isinstance(it, Result)}
    for shard in sorted(replies.keys() - pages.keys()):
        error: TonariError = replies[shard]
        if not (pages and split.request.allow_partial and is_outage(error)):
            return error
    plan = next((page.plan for page in pages.values() if not page.exact), "exact")
    filtered = sum(page.unknown_filtered for page in pages.values())
    result = Result((), plan, split.parts[0].version, split.unknown, filtered)
    result.missing_shards = sorted(replies.keys() - pages.keys())
    result.exact &= not result.missing_shards
    entries = [
        _Entry(key, score, shard, page.attributes[at] if page.attributes else None)
        for shard, page in pages.items()
        for at, (key, score) in enumerate(page)
    ]
    entries.sort(key=lambda entry: -entry.score)
    last = entries[: split.request.topn][-1].score if entries else 0
    return result, [entry for entry in entries if entry.score >= last]


def is_outage(error: TonariError) -> bool:
    return error.reason in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "OVERLOADED")


def _tied(entries: list[_Entry]) -> list[str]:
    """Keys whose order only their source rows can settle. Within one shard it already is."""
    scores = {a.score for a, b in pairwise(entries) if a.score == b.score and a.shard != b.shard}
    return [entry.key for entry in entries if entry.score in scores] if scores else []


def _page(
    split: _Split, merged: tuple[Result, list[_Entry]] | TonariError, rows: Located
) -> Answer:
    if isinstance(merged, TonariError):
        return merged
    result, entries = merged
    if tied := set(_tied(entries)):
        if rows.down and not split.request.allow_partial:
            return next(iter(rows.down.values()))
        row_of = {key: rows.items[key].row for key in tied if key in rows.items}
        entries.sort(key=lambda entry: (-entry.score, row_of.get(entry.key, math.inf)))
    entries = entries[: split.request.topn]
    result += [(entry.key, entry.score) for entry in entries]
    result.attributes = [entry.attributes for entry in entries if entry.attributes]
    return result
