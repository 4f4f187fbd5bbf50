"""The query that a call of `recommend` stands for, on one index or over shards."""

import functools
import json
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.callers import caller
from tonari._core.checked_query import MIN_WEIGHT, CheckedQuery
from tonari._core.values import Term
from tonari._wire.rpcs.users import History, Recommendation
from tonari.result import Result
from tonari_index.format.manifest import known_fields
from tonari_index.format.recipe import Recipe
from tonari_index.search.metrics import metric_of
from tonari_index.search.users import with_weights

MAX_INPUTS = 1_000
"""The earlier keys of a longer history are only excluded."""
# A stored vector sums up a whole history, yet one new event must still move the page.
EVENTS_PER_VECTOR = 3.0


class Model(NamedTuple):
    """What all of an index's recommendations share."""

    metric: str
    recipe: Recipe
    usual_user: Sequence[float]

    def as_json(self) -> str:
        return json.dumps(self, default=vars)


@functools.lru_cache(16)
def read_model(text: str) -> Model:
    metric, recipe, usual_user = json.loads(text)
    return Model(metric, known_fields(Recipe, recipe), usual_user)


class PersonalQuery(NamedTuple):
    """A plain query, and the keys that it had to do without."""

    query: CheckedQuery
    unknown: list[str]

    def finish(self, page: Result) -> Result:
        if self.unknown:
            page.unknown = [*page.unknown, *self.unknown]
        if caller.get():
            page._query = self.query
        return page


def with_recent(history: History, recent: Sequence[str]) -> History:
    if not recent:
        return history
    fresh = {*history.keys[len(history.keys) - history.fresh :], *recent}
    return with_weights(history, [*history.keys, *recent], len(fresh))


def last_of_each(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the last place of each row, since a key and its alias are one item."""
    is_last = np.zeros(len(rows), bool)
    is_last[len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]] = True
    return is_last


def personal_query(
    call: Recommendation,
    history: History,
    model: Model,
    rows: NDArray[Any],
    lengths: NDArray[np.float64],
    has_aliases: bool,
) -> PersonalQuery:
    """`rows` has each key's, or -1 for an unknown one, and `lengths` has each known key's."""
    query, keys, fresh = call.query, history.keys, history.fresh
    metric, own = metric_of(query, model.metric), np.array(history.weights or 1.0)
    unknown, only_excluded = list[str](), list[str]()
    if has_aliases or not len(lengths) == len(keys) <= MAX_INPUTS or not lengths.all():
        is_known = rows >= 0
        is_input = is_known & last_of_each(rows)
        is_input[is_known] &= (lengths > 0) | metric.is_distance
        is_input[np.flatnonzero(is_input)[:-MAX_INPUTS]] = False
        unknown = list(compress(keys, (~is_known).tolist()))
        only_excluded = [] if call.repeat else list(compress(keys, (is_known > is_input).tolist()))
        fresh, lengths = int(is_input[len(keys) - fresh :].sum()), lengths[is_input[is_known]]
        keys, own = list(compress(keys, is_input.tolist())), own[is_input] if own.ndim else own
    weights = model.recipe.weights(len(keys), fresh) * own
    if query.strategy == "best":
        weights = weights.clip(MIN_WEIGHT)
    positive: list[Term] = [*query.positive, *zip(keys, weights.tolist(), strict=True)]
    boost = query.boost if call.has_boost else model.recipe.boost(float(weights.sum()))
    user = None
    if history.vector_length is not None:
        user = call.user, 1.0
        if keys:
            weight = weights[-1] * (1 if query.strategy == "best" else EVENTS_PER_VECTOR)
            # Users' vectors may be of quite another length than the items'.
            is_scaled = metric.weighs_lengths and not metric.is_distance and history.vector_length
            user = call.user, weight * (lengths.mean() / history.vector_length if is_scaled else 1)
    elif call.user and not history.keys:
        unknown.append(call.user)
    if call.repeat:
        only_excluded += (key for key, _ in query.positive if isinstance(key, str))
    query = query._replace(
        positive=positive,
        user=user,
        boost=boost,
        exclude=[*query.exclude, *only_excluded] if only_excluded else query.exclude,
        ignore_unknown=True,
        keep_inputs=call.repeat,
    )
    return PersonalQuery(query if positive or user else _popular(query, model), unknown)


def _popular(query: CheckedQuery, model: Model) -> CheckedQuery:
    """With no usual user the boost ranks the page, and with no boost the source's order does."""
    usual = [(np.array(model.usual_user, np.float32), 1.0)] if any(model.usual_user) else []
    unliked = [key for key, _ in query.negative if isinstance(key, str)]
    exclude = [*query.exclude, *unliked]
    return query._replace(positive=[*usual], negative=[], exclude=exclude, min_score=None)
