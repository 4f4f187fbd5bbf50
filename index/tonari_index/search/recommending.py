"""The query that a call of `recommend` stands for, on one index or over shards."""

import functools
import json
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.callers import caller
from tonari._core.checked_query import MIN_WEIGHT, CheckedQuery
from tonari._wire.rpcs.users import KnownUser, Recommendation
from tonari.result import Result
from tonari_index.format.manifest import known_fields
from tonari_index.format.users.recipe import MAX_INPUTS, Recipe
from tonari_index.search.metrics import metric_of
from tonari_index.search.users import with_weights

Lengths: TypeAlias = NDArray[np.float64]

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


class PersonalQuery:
    """Makes the plain query for one call, once its `keys` have been looked up."""

    def __init__(self, call: Recommendation, history: KnownUser, model: Model) -> None:
        self._call, self._model, self._vector_length = call, model, history.vector_length
        self._metric = metric_of(call.query, model.metric)
        is_unknown = call.user and not history.keys and history.vector_length is None
        self._unknown, self._excluded = [call.user] if is_unknown else [], list[str]()
        if call.recent:
            fresh = {*history.keys[len(history.keys) - history.fresh :], *call.recent}
            history = with_weights(history, [*history.keys, *call.recent], len(fresh))
        self.keys, self._fresh, self._own_weights = history.keys, history.fresh, history.weights

    def query(self, rows: NDArray[Any], lengths: Lengths, has_aliases: bool) -> CheckedQuery:
        """`rows` has each key's, or -1 for an unknown one, and `lengths` has each known key's."""
        if has_aliases or not len(lengths) == len(rows) <= MAX_INPUTS or not lengths.all():
            lengths = self._keep_to_inputs(rows, lengths)
        call, query, recipe = self._call, self._call.query, self._model.recipe
        weights = recipe.weights(len(self.keys), self._fresh)
        if len(self._own_weights):
            weights = weights * self._own_weights
        if query.strategy == "best":
            weights = weights.clip(MIN_WEIGHT)
        if call.repeat:
            self._excluded = [key for key, _ in query.positive if isinstance(key, str)]
        query = query._replace(
            positive=[*query.positive, *zip(self.keys, weights.tolist(), strict=True)],
            user=self._user_input(weights, lengths),
            boost=query.boost if call.has_boost else recipe.boost(float(weights.sum())),
            exclude=[*query.exclude, *self._excluded] if self._excluded else query.exclude,
            ignore_unknown=True,
            keep_inputs=call.repeat,
        )
        self._query = query if query.positive or query.user else _popular(query, self._model)
        return self._query

    def finish(self, page: Result) -> Result:
        if self._unknown:
            page.unknown = [*page.unknown, *self._unknown]
        if caller.get():
            page._query = self._query
        return page

    def _keep_to_inputs(self, rows: NDArray[Any], lengths: Lengths) -> Lengths:
        """Sets aside the keys that cannot be inputs, and gives the lengths of the rest."""
        is_known, is_input = rows >= 0, np.zeros(len(rows), bool)
        # A key and its alias are one item, which counts at its last place.
        is_input[len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]] = True
        is_input &= is_known
        is_input[is_known] &= (lengths > 0) | self._metric.is_distance
        is_input[np.flatnonzero(is_input)[:-MAX_INPUTS]] = False
        self._unknown[:0] = compress(self.keys, (~is_known).tolist())
        self._excluded = list(compress(self.keys, (is_known & ~is_input).tolist()))
        self._fresh = int(is_input[len(rows) - self._fresh :].sum())
        self.keys = list(compress(self.keys, marks := is_input.tolist()))
        self._own_weights = list(compress(self._own_weights, marks))
        return lengths[is_input[is_known]]

    def _user_input(self, weights: NDArray[Any], lengths: Lengths) -> tuple[str, float] | None:
        if self._vector_length is None:
            return None
        weight = 1.0
        if len(weights):
            weight = weights[-1] * (1 if self._call.query.strategy == "best" else EVENTS_PER_VECTOR)
            if self._metric.weighs_lengths and not self._metric.is_distance:
                # Users' vectors may be of quite another length than the items'.
                weight *= lengths.mean() / (self._vector_length or 1)
        return self._call.user, float(weight)


def _popular(query: CheckedQuery, model: Model) -> CheckedQuery:
    """With no usual user the boost ranks the page, and with no boost the source's order does."""
    usual = [(np.array(model.usual_user, np.float32), 1.0)] if any(model.usual_user) else []
    unliked = [key for key, _ in query.negative if isinstance(key, str)]
    exclude = [*query.exclude, *unliked]
    return query._replace(positive=[*usual], negative=[], exclude=exclude, min_score=None)
