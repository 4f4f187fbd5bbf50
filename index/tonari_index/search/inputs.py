"""What is wrong with a query's inputs, and what is left of them when the unknown are skipped."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari._core.values import Floats, Term
from tonari.errors import (
    InvalidQueryError,
    UnknownKeyError,
    quote,
    unknown_keys,
    wrong_dimensions,
    zero_row,
)
from tonari_index.native import kernel
from tonari_index.native.kernel import Found, Struct
from tonari_index.search.metrics import COSINE, Metric

# Past these, native/scoring/metric.c refuses a query's vector.
LONGEST, SHORTEST = 1e38, 1e-37
SKIP_THEM = " Pass ignore_unknown=True (--ignore-unknown) to skip such keys."

_FAULTS = {
    kernel.native.INPUTS_CANCEL: (
        'The inputs add up to zero, so there is no direction to search in. With strategy="best", '
        "that is so if the negatives cancel any one positive."
    ),
    kernel.native.QUERY_OUT_OF_RANGE: (
        "The query's vector has the length {:g}, so its inner products are past float32's range. "
        'Scale the vectors, or pass metric="cosine".'
    ),
    kernel.native.SCORES_OUT_OF_RANGE: (
        "The scores would be past float32's range. Use smaller weights, or shorter vectors."
    ),
    kernel.native.COSMUL_OUT_OF_RANGE: (
        "The cosmul scores are past float32's range. Pass fewer inputs, of about unit length."
    ),
}


class Stored(NamedTuple):
    """A vector as an index holds it."""

    unit: Floats
    norm: float
    point: Floats | None = None
    """The source's own values, where those are stored and were asked for."""

    def under(self, metric: Metric) -> Floats:
        if self.point is not None and metric.weighs_lengths:
            return self.point
        return np.asarray(self.unit * np.float64(self.norm if metric.weighs_lengths else 1), "f4")


def input_keys(query: CheckedQuery) -> list[str]:
    return [value for value, _ in query.positive + query.negative if isinstance(value, str)]


def located_keys(query: CheckedQuery) -> list[str]:
    """Gives the keys that a router must look up before it asks its shards for pages."""
    return [*input_keys(query), *(key for _, key in query.pin)]


def unwanted_inputs(query: CheckedQuery) -> list[str]:
    """Gives the input keys that are never returned."""
    return input_keys(query._replace(positive=[]) if query.keep_inputs else query)


def no_users(has_histories: bool = False) -> InvalidQueryError:
    if has_histories:
        return InvalidQueryError(
            "This index has its users' histories, and no vectors for them. Call recommend, or on "
            "the command line use `tonari recommend` or --recommend."
        )
    return InvalidQueryError("This index has no users. Build it with --users and --user-keys.")


def no_keywords() -> InvalidQueryError:
    return InvalidQueryError("This index has no keywords. Build it with --keywords key,NAME,...")


def error_for(found: Found) -> InvalidQueryError:
    """Puts the kernel's reason for giving no page into words."""
    return InvalidQueryError(_FAULTS[found[0]].format(found[1]))


def without_unknown(
    query: CheckedQuery,
    items: Mapping[str, Stored],
    user: Stored | None,
    metric: Metric,
    dimensions: int,
) -> tuple[CheckedQuery, list[str]]:
    """Gives the query without the inputs that it may skip, and their keys, or raises its error.

    `items` has the known input keys, and `user` is the query's user, if that is known.
    """
    # A model gives zeros to a user whom it has not seen, so that one is as good as unknown.
    has_user = user and (user.norm or metric.is_distance)
    lost_user = query.user[0] if query.user and not has_user else None
    if lost_user is not None and not query.ignore_unknown:
        raise _unknown_user(lost_user, user, SKIP_THEM)
    keys = input_keys(query)
    unknown = list(dict.fromkeys(key for key in keys if key not in items))
    if unknown and not query.ignore_unknown:
        raise unknown_keys(unknown, SKIP_THEM)
    for key in keys:
        if key in items and not (items[key].norm or metric.is_distance):
            raise zero_row(key)
    for value, _ in query.positive + query.negative + list(query.explained_by):
        if not isinstance(value, str) and len(value) != dimensions:
            raise wrong_dimensions(len(value), dimensions)
    if not unknown and lost_user is None:
        return query, []
    positive, negative = (
        [it for it in terms if not isinstance(it[0], str) or it[0] in items]
        for terms in (query.positive, query.negative)
    )
    left = query._replace(
        positive=positive, negative=negative, user=query.user if lost_user is None else None
    )
    unknown += [] if lost_user is None else [lost_user]
    # The negatives alone would give a page of opposites, unless that is what was asked for.
    if positive or left.user or (negative and not (query.positive or query.user)):
        return left, unknown
    if not (query.boost or query.has_words) or query.strategy == "cosmul":
        remedy = " No input is left to search for."
    elif query.min_score is not None:
        remedy = " No input is left, and min_score needs one."
    else:
        return left._replace(negative=[]), unknown
    if query.user:
        raise _unknown_user(query.user[0], user, remedy)
    raise unknown_keys(unknown, remedy)


def _unknown_user(key: str, user: Stored | None, remedy: str) -> UnknownKeyError:
    fault = "has a vector of zeros" if user else "is not in the index"
    return UnknownKeyError(f"User {quote(key)} {fault}.{remedy}")


def as_vectors(
    query: CheckedQuery,
    items: Mapping[str, Stored],
    user: Stored | None,
    metric: Metric,
    dimensions: int,
) -> tuple[list[Term], list[Term]]:
    """Gives the positive and negative vectors that are searched for. All inputs must be known."""

    def as_input(stored: Stored) -> Any:
        return stored.under(metric) if metric.is_distance else tuple(stored)

    positive, negative = (
        [(as_input(items[it]) if isinstance(it, str) else it, weight) for it, weight in terms]
        for terms in (query.positive, query.negative)
    )
    positive += [(as_input(user), query.user[1])] if query.user and user else []
    given = CheckedQuery(cast(Any, positive), cast(Any, negative), 0, strategy=query.strategy)
    room = 2 if query.strategy == "mean" else len(positive) + len(negative)
    vectors = np.empty((room, dimensions), np.float32)
    found = kernel.native.query_vectors(_no_segments(metric, dimensions), given, vectors)
    if found[0]:
        raise error_for(found)
    if query.strategy == "best":
        return [(vectors[at], weight) for at, (_, weight) in enumerate(positive)], []
    terms: list[Term] = [(vectors[at], 1.0) for at in range(found[1])]
    cut = len(positive) if query.strategy == "cosmul" else len(terms)
    return terms[:cut], terms[cut:]


def direction(term: Term, items: Mapping[str, Stored], dimensions: int) -> Floats:
    """Gives the unit vector of one known key, or of a vector."""
    query, _ = without_unknown(CheckedQuery([term], [], 0), items, None, COSINE, dimensions)
    return cast(Floats, as_vectors(query, items, None, COSINE, dimensions)[0][0][0])


@functools.lru_cache(64)
def _no_segments(metric: Metric, dimensions: int) -> Struct:
    named = kernel.native.metric_named(metric.name)
    return Struct("Searcher", snapshot=Struct("Snapshot", metric=named, dim=dimensions))
