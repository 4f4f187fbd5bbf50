"""The pages of several shards, as the one page that a single index would give."""

from collections.abc import Mapping
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari._core.values import Floats
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.native import kernel
from tonari_index.search.metrics import COSINE, Metric

_SCORE = itemgetter(1)


def is_outage(error: TonariError) -> bool:
    return error.reason in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "OVERLOADED")


def failure_of(request: CheckedQuery, replies: Mapping[int, Any]) -> TonariError | None:
    """Gives the first shard's error that the request cannot do without."""
    errors = {shard: it for shard, it in replies.items() if isinstance(it, TonariError)}
    for _, error in sorted(errors.items()):
        if not (request.allow_partial and is_outage(error) and len(errors) < len(replies)):
            return error
    return None


def merge_pages(
    asked: CheckedQuery, replies: Mapping[int, Any], version: str, broadcast_keys: int
) -> Result:
    """Gives the best results of the shards that answered, with ties in source row order.

    `asked` is what each was asked, and `broadcast_keys` of its filters' keys went to every shard.
    """
    pages = [it for it in replies.values() if isinstance(it, Result)]
    pairs = sorted(chain.from_iterable(pages), key=_SCORE, reverse=True)
    # This is one more than the page, in case it ties with the last.
    best = pairs if asked.group_by or asked.pin else pairs[: asked.topn + 1]
    if len(set(map(_SCORE, best))) < len(best):
        pairs = list(chain.from_iterable(pages))
        rows = np.frombuffer(b"".join(it._source_rows for it in pages), "<i8")
        order = np.lexsort((rows, -np.fromiter(map(_SCORE, pairs), np.float64, len(pairs))))
        pairs = [pairs[at] for at in order[: len(best)].tolist()]
    shown = {key: row for it in pages for (key, _), row in zip(it, it.attributes, strict=False)}
    groups = None
    if name := asked.group_by:
        # A row that its own shard's cap left out could not have made the whole page either.
        numbers: dict[Any, int] = {None: -1}
        groups = [numbers.setdefault(shown[key][name], len(numbers)) for key, _ in pairs]
    if asked.group_by or asked.pin:
        pairs = [pairs[at] for at in collected(asked, pairs, groups=groups)]
    del pairs[asked.topn :]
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
    if (asked.boost or asked.has_words) and pairs:
        similarities = {pair: it for own in pages for pair, it in own._similarities.items()}
        result._similarities = {pair: similarities[pair] for pair in pairs}
    if asked.explain and pairs:
        result._reasons = {pair: it for own in pages for pair, it in own._reasons.items()}
    if shown:
        result.attributes = [shown[key] for key, _ in pairs]
    return result


def collected(
    query: CheckedQuery,
    pairs: list[tuple[str, float]],
    *,
    groups: list[int] | None = None,
    metric: Metric = COSINE,
    vectors: Floats | None = None,
) -> list[int]:
    """Gives the places of the pairs that the query's collector takes, as it does in a segment."""
    scores = np.fromiter(map(_SCORE, pairs), np.float64, len(pairs))
    numbers = None if groups is None else np.array(groups, np.int64)
    if query.pin:
        places = {key: at for at, (key, _) in enumerate(pairs)}
        pins: Any = tuple((rank, places[key]) for rank, key in query.pin if key in places)
        query = query._replace(pin=pins)
    named = kernel.native.metric_named(metric.name)
    return (
        memoryview(kernel.native.merge(query, scores, numbers, named, vectors)[2])
        .cast("i")
        .tolist()
    )
