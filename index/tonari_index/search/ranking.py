"""Groups, diversity, paging and reasons, on top of the plain pages of a segment or of shards."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tonari._core.callers import keeping, stop_if_gone
from tonari._core.checked_query import (
    FETCHED_PER_GROUPED,
    POOL_PER_PICK,
    SMALLEST_POOL,
    CheckedQuery,
)
from tonari._core.steps import Steps
from tonari._core.values import MAX_ROWS, Floats
from tonari._core.where import Condition, as_scalar
from tonari._wire.rpc import Answer, Backend
from tonari._wire.rpcs.lookups import GET_VECTORS, Found, LookUp
from tonari._wire.rpcs.searches import MOST_SIMILAR, Batch, excluding
from tonari.errors import InvalidQueryError, TonariError, quote
from tonari.result import Result
from tonari_index.format.attributes import names_of
from tonari_index.format.conditions import type_of
from tonari_index.search.inputs import is_dot

MAX_VARIED = 1_000
# A longer search leaves the attributes out, and they are then fetched for the final rows alone.
MAX_WITH_ATTRIBUTES = 1_000
SCORES_PER_STEP = 1 << 20


class PlainPages(Backend, Protocol):
    """What ranking is built on."""

    def plain_page(self, request: CheckedQuery) -> Steps[Result]: ...


class _Item(NamedTuple):
    """One result, with the attributes that were fetched for it."""

    key: str
    score: float
    similarity: float
    attributes: dict[str, Any]


def is_ranked(request: CheckedQuery) -> bool:
    """A segment can pass over an offset by itself, but shards cannot."""
    return bool(request.group_by or request.diversity or request.explain)


def has_late_attributes(request: CheckedQuery) -> bool:
    return bool(request.with_attributes) and request.topn > MAX_WITH_ATTRIBUTES


def distinct_pages(source: Backend, queries: Batch) -> Steps[list[Answer]]:
    """Each page excludes those before it."""
    answers: list[Answer] = []
    shown: list[str] = []
    for query in queries:
        stop_if_gone()
        if isinstance(query, TonariError):
            answers.append(query)
            continue
        try:
            found = yield from source.answer(MOST_SIMILAR, excluding(query, shown))
        except TonariError as error:
            answers.append(error.with_traceback(None))
        else:
            answers.append(found)
            shown += (key for key, _ in found)
    return answers


def page(
    source: PlainPages, request: CheckedQuery, types: Mapping[str, str], metric: str
) -> Steps[Result]:
    """`types` are those of the index's attributes, and `metric` is its own."""
    end = min(request.offset + request.topn, MAX_ROWS)
    if request.diversity and end > MAX_VARIED:
        raise InvalidQueryError(f"With diversity, offset + topn is at most {MAX_VARIED:,}.")
    wanted = _pool(end) if request.diversity else end
    plain = request.from_the_top(wanted)._replace(
        group_by="", group_size=1, diversity=0.0, offset=0, explain=False
    )
    if late := has_late_attributes(plain):
        names_of(types, request.with_attributes)
        plain = plain._replace(with_attributes=())
    with keeping() as kept:
        if request.group_by:
            items, rounds = yield from _grouped(source, plain, request, types)
        else:
            rounds = [(yield from source.plain_page(plain))]
            items = _items(rounds[0])
        if request.diversity and items:
            unit = (yield from _look_up(source, [item.key for item in items])).unit
            scores = np.array([item.score for item in items])
            items = [items[at] for at in _varied(scores, unit, request.diversity, end)]
        items = items[request.offset : end]
        if late and items:
            rounds.append((yield from _attributes_of(source, items, request)))
            found = {it.key: it.attributes for it in _items(rounds[-1])}
            # With allow_partial, a shard may have gone since the search.
            items = [it._replace(attributes=found[it.key]) for it in items if it.key in found]
        result = _result(items, rounds, request)
        kept += result.attributes
    if request.explain and result:
        reasons = yield from _reasons(source, items, request, is_dot(request, metric))
        result._reasons = dict(zip(result, reasons, strict=True))
    return result


def _look_up(source: Backend, keys: Sequence[str]) -> Steps[Found]:
    return source.answer(GET_VECTORS, LookUp(keys))


def _reasons(
    source: Backend, items: Sequence[_Item], request: CheckedQuery, dot: bool
) -> Steps[list[str | None]]:
    """The positive key that is most similar to each item, as the query spelt it."""
    liked = [key for key, weight in request.positive if isinstance(key, str) and weight > 0]
    if not liked:
        return [None] * len(items)
    found = yield from _look_up(source, [*liked, *(item.key for item in items)])
    known = [key for key, row in zip(liked, found.rows.tolist(), strict=False) if row >= 0]
    if not known:
        return [None] * len(items)
    positives = found.unit[: len(known)] * (found.norms[: len(known), None] if dot else 1)
    reasons: list[str | None] = []
    size = SCORES_PER_STEP // len(known) + 1
    for start in range(len(known), len(found.unit), size):
        stop_if_gone()
        # Not BLAS, which can score equal rows differently and so break ties at random.
        scores = np.einsum("ij,kj->ik", found.unit[start : start + size], positives)
        reasons += (known[at] for at in scores.argmax(axis=1).tolist())
    return reasons


def _attributes_of(
    source: PlainPages, items: Sequence[_Item], request: CheckedQuery
) -> Steps[Result]:
    """By a search that allows only these items, which a shard of any release can answer."""
    keys = [item.key for item in items]
    (anything,) = (yield from _look_up(source, keys[:1])).unit
    search = CheckedQuery([(anything, 1.0)], [], len(keys), allow=keys, exact=True)._replace(
        with_attributes=request.with_attributes, allow_partial=request.allow_partial
    )
    return (yield from source.plain_page(search))


def _grouped(
    source: PlainPages, plain: CheckedQuery, request: CheckedQuery, types: Mapping[str, str]
) -> Steps[tuple[list[_Item], list[Result]]]:
    """Each round rules out the groups that are full, so a few large groups cost no deep search."""
    name, shown = request.group_by, plain.with_attributes
    if type_of(types, name) == "tags":
        raise InvalidQueryError(f"{quote(name)} holds tags, so an item has no one group.")
    search = plain._replace(with_attributes=shown if isinstance(shown, bool) else (*shown, name))
    items: list[_Item] = []
    rounds: list[Result] = []
    taken: Counter[Any] = Counter()
    while True:
        asked = min((plain.topn - len(items)) * FETCHED_PER_GROUPED, MAX_ROWS)
        with keeping() as kept:
            found = yield from source.plain_page(search._replace(topn=asked))
            for item in _items(found):
                group = item.attributes[name]
                if len(items) < plain.topn and (group is None or taken[group] < request.group_size):
                    taken[group] += 1
                    items.append(item)
                    kept.append(item.attributes)
        rounds.append(found[:0])
        if len(items) == plain.topn or len(found) < asked:
            # An approximate round can find what an earlier one missed.
            return sorted(items, key=lambda item: -item.score), rounds
        full = [it for it, size in taken.items() if it is not None and size == request.group_size]
        # As a caller's would be, so that a long integer keeps its digits.
        operands = tuple(as_scalar(it, name) for it in full)
        search = search._replace(
            where=(*plain.where, Condition(name, "not", operands)),
            exclude=[*plain.exclude, *(item.key for item in items)],
        )


def _pool(picks: int) -> int:
    return max(SMALLEST_POOL, POOL_PER_PICK * picks)


def _varied(scores: Floats, unit: Floats, diversity: float, count: int) -> list[int]:
    """Maximal marginal relevance: the best first, then whatever best trades score for novelty."""
    unit = unit.astype(np.float64)
    worth, nearest, picks = (1 - diversity) * scores, np.full(len(scores), -np.inf), [0]
    while len(picks) < min(count, len(scores)):
        stop_if_gone()
        # Not BLAS, which can score equal rows differently and so break ties at random.
        np.maximum(nearest, np.einsum("ij,j->i", unit, unit[picks[-1]]), out=nearest)
        worth[picks[-1]] = -np.inf
        picks.append(int((worth - diversity * nearest)[: _pool(len(picks) + 1)].argmax()))
    return picks


def _items(result: Result) -> list[_Item]:
    attributes = result.attributes or [{}] * len(result)
    each = zip(result, result.similarities, attributes, strict=True)
    return [_Item(key, score, similarity, values) for (key, score), similarity, values in each]


def _result(items: Sequence[_Item], rounds: Sequence[Result], request: CheckedQuery) -> Result:
    """The first round's result, with the final items."""
    result, shown = rounds[0][:0], request.with_attributes
    result += [(item.key, item.score) for item in items]
    if request.boost and items:
        result._similarities = {(item.key, item.score): item.similarity for item in items}
    result.plan = next((it.plan for it in rounds if it.plan != "exact"), "exact")
    result.exact = all(it.exact for it in rounds)
    result.missing_shards = sorted({shard for it in rounds for shard in it.missing_shards})
    result.attributes = [item.attributes for item in items] if shown else []
    if not isinstance(shown, bool):
        # Grouping fetched its attribute, whether or not it was asked for.
        result.attributes = [{name: it[name] for name in sorted(shown)} for it in result.attributes]
    elif not any(result.attributes):
        result.attributes = []
    return result
