"""The pages of several shards, as the one page that a single index would give."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from math import inf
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


class Merged:
    """The best results of the shards that answered, with any that tie for last."""

    def __init__(self, topn: int, replies: Mapping[int, Any]) -> None:
        self._topn, self._replies = topn, replies
        self._pages = [it for it in replies.values() if isinstance(it, Result)]
        pairs = sorted(chain.from_iterable(self._pages), key=_SCORE, reverse=True)
        end = min(topn, len(pairs))
        while 0 < end < len(pairs) and pairs[end][1] == pairs[end - 1][1]:
            end += 1
        self._pairs = pairs[:end]
        self._has_ties = len(set(map(_SCORE, self._pairs))) < end

    def unplaced(self) -> list[str]:
        """Tied keys whose source rows must be looked up, as an older shard does not send them."""
        if not self._has_ties or all(it._source_rows for it in self._pages if it):
            return []
        counts = Counter(map(_SCORE, self._pairs))
        return [key for key, score in self._pairs if counts[score] > 1]

    def page(self, version: str, rows: Mapping[str, int], repeated: int) -> Result:
        """`rows` are those of `unplaced`. `repeated` keys of the filters went to every shard."""
        pages, pairs = self._pages, self._pairs
        if self._has_ties:
            row_of = dict(rows)
            for page in pages:
                own = np.frombuffer(page._source_rows, "<i8").tolist()
                row_of.update(zip((key for key, _ in page), own, strict=False))
            pairs = sorted(pairs, key=lambda it: (-it[1], row_of.get(it[0], inf)))[: self._topn]
        # All but the shard that holds such a key count it as unknown.
        plan, unknown = "exact", repeated * (1 - len(pages))
        for page in pages:
            unknown += page.unknown_filtered
            if plan == "exact" and not page.exact:
                plan = page.plan
        result = Result(pairs, plan, version, (), max(unknown, 0))
        if len(pages) < len(self._replies):
            missing = (n for n, it in self._replies.items() if not isinstance(it, Result))
            result.missing_shards, result.exact = sorted(missing), False
        if boosted := [it._similarities for it in pages if it._similarities]:
            similarities = {pair: it for own in boosted for pair, it in own.items()}
            result._similarities = {pair: similarities[pair] for pair in pairs}
        if shown := [it for it in pages if it.attributes]:
            of = {key: row for it in shown for (key, _), row in zip(it, it.attributes, strict=True)}
            result.attributes = [of[key] for key, _ in pairs]
        return result
