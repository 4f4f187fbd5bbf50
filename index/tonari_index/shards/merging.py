"""The pages of several shards, as the one page that a single index would give."""

from collections.abc import Mapping
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari.errors import TonariError
from tonari.result import Result

_SCORE = itemgetter(1)


def is_outage(error: TonariError) -> bool:
    return error.reason in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "OVERLOADED")


def failure_of(request: CheckedQuery, replies: Mapping[int, Any]) -> TonariError | None:
    """The first shard's error that the request cannot do without."""
    errors = {shard: it for shard, it in replies.items() if isinstance(it, TonariError)}
    for _, error in sorted(errors.items()):
        if not (request.allow_partial and is_outage(error) and len(errors) < len(replies)):
            return error
    return None


def merge_pages(topn: int, replies: Mapping[int, Any], version: str, broadcast_keys: int) -> Result:
    """Gives the best results of the shards that answered, with ties in source row order.

    `broadcast_keys` is how many keys of the filters went to every shard.
    """
    pages = [it for it in replies.values() if isinstance(it, Result)]
    pairs = sorted(chain.from_iterable(pages), key=_SCORE, reverse=True)
    # One more than the page, in case it ties with the last.
    if len(set(map(_SCORE, best := pairs[: topn + 1]))) < len(best):
        row_of: dict[str, int] = {}
        for page in pages:
            rows = np.frombuffer(page._source_rows, "<i8").tolist()
            row_of.update(zip((key for key, _ in page), rows, strict=False))
        pairs.sort(key=lambda it: (-it[1], row_of[it[0]]))
    del pairs[topn:]
    # All but the shard that holds such a key count it as unknown.
    plan, unknown = "exact", broadcast_keys * (1 - len(pages))
    for page in pages:
        unknown += page.unknown_filtered
        if plan == "exact" and not page.exact:
            plan = page.plan
    result = Result(pairs, plan, version, (), max(unknown, 0))
    if len(pages) < len(replies):
        missing = (n for n, it in replies.items() if not isinstance(it, Result))
        result.missing_shards, result.exact = sorted(missing), False
    if boosted := [it._similarities for it in pages if it._similarities]:
        similarities = {pair: it for own in boosted for pair, it in own.items()}
        result._similarities = {pair: similarities[pair] for pair in pairs}
    if shown := [it for it in pages if it.attributes]:
        of = {key: row for it in shown for (key, _), row in zip(it, it.attributes, strict=True)}
        result.attributes = [of[key] for key, _ in pairs]
    return result
