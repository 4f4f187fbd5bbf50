"""From a query's inputs to the vectors that are searched for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.checked_query import CheckedQuery
from tonari._core.values import Floats
from tonari.errors import (
    InvalidQueryError,
    UnknownKeyError,
    quote,
    unknown_keys,
    wrong_dimensions,
    zero_row,
)
from tonari_index.native.kernel import Rows
from tonari_index.search.vectors import VectorSource

# What is left of inputs that cancel is float32 rounding, which points nowhere in particular.
CANCELLED = 1e-6
ROUNDING = 3e-7
LONGEST, SHORTEST = 1e38, 1e-37
SKIP_THEM = " Pass ignore_unknown=True (--ignore-unknown) to skip such keys."


class QueryVectors(NamedTuple):
    """What a query searches for. Under "cosine" they are unit vectors."""

    vectors: Sequence[Floats]
    """One; with "best", one for each positive; with cosmul, every input as it was given. None at
    all, where the boost alone ranks."""
    positives: int
    """How many of them, from the first, are to be similar to."""
    unknown: Sequence[str] = ()
    """The input keys that were skipped."""
    row: int = -1
    """The row that the one vector is, if it is one."""
    weights: Sequence[float] = ()
    """With "best", each one's."""
    norm: float = 1.0
    """Under "dot", what the one vector is still to be multiplied by."""


class Stored(NamedTuple):
    """A vector as an index holds it."""

    unit: Floats
    norm: float

    def under(self, dot: bool) -> Floats:
        return _in_float32(self.unit * np.float64(self.norm), self.norm) if dot else self.unit


class _KnownInputs(NamedTuple):
    """A query's inputs, less the keys that the index lacks."""

    vectors: NDArray[np.floating]
    """A row for each known input, the positives first."""
    weights: list[float]
    """Below zero for a negative."""
    positives: int
    unknown: list[str]


def input_keys(request: CheckedQuery) -> list[str]:
    return [value for value, _ in request.positive + request.negative if isinstance(value, str)]


def is_dot(request: CheckedQuery, own_metric: str) -> bool:
    return (request.metric or own_metric) == "dot" and request.strategy != "cosmul"


def no_users() -> InvalidQueryError:
    return InvalidQueryError("This index has no users. Build it with --users and --user-keys.")


def is_one_key(request: CheckedQuery) -> bool:
    """The commonest query, if its input is a key: it needs no arithmetic."""
    if len(request.positive) != 1 or request.negative or request.user:
        return False
    weight = request.positive[0][1]
    return weight == 1 or (weight > 0 and request.strategy == "mean")


def _is_one_user(request: CheckedQuery) -> bool:
    return bool(request.user and request.user[1] == 1) and not request.positive + request.negative


def of_rows(
    request: CheckedQuery,
    rows: Rows,
    vectors: VectorSource,
    dot: bool = False,
    user: Stored | None = None,
) -> QueryVectors:
    """`rows` follows `input_keys`, with -1 for an unknown key."""
    if len(rows) == 1 and is_one_key(request):
        if (row := rows.item()) >= 0 and (own := vectors.one(row))[1]:
            return QueryVectors(own[:1], 1, (), row, (), _in_range(own[1]) if dot else 1)
    elif user and user.norm and _is_one_user(request):
        return QueryVectors((user.unit,), 1, norm=_in_range(user.norm) if dot else 1)
    known = rows >= 0
    return of_vectors(request, known.tolist(), *vectors.take(rows[known]), dot, user)


def of_vectors(
    request: CheckedQuery,
    known: Sequence[bool],
    unit: Floats,
    norms: NDArray[np.float64],
    dot: bool = False,
    user: Stored | None = None,
) -> QueryVectors:
    """`known` follows `input_keys`; `unit` and `norms` have a row for each known key.

    `user` is the vector of the request's user, if that is known.
    """
    asks_for, skipped = bool(request.positive or request.user), []
    if request.user and user and user.norm:
        request = request._replace(positive=[*request.positive, (user.under(dot), request.user[1])])
    elif request.user and not request.ignore_unknown:
        raise _unknown_user(request.user[0], user, SKIP_THEM)
    elif request.user:
        skipped = [request.user[0]]
    inputs = _gather(request, known, unit * norms[:, None] if dot else unit, norms)
    unknown = inputs.unknown + skipped
    # The negatives alone would give a page of opposites, which nobody asked for.
    if not inputs.weights or (asks_for and not inputs.positives):
        return _cold_start(request, unknown, user)
    if request.strategy == "cosmul":
        return QueryVectors(list(inputs.vectors.astype(np.float32)), inputs.positives, unknown)
    if request.strategy == "mean":
        return QueryVectors((_mean(inputs.vectors, inputs.weights, dot),), 1, unknown)
    each = _each_positive(inputs, dot)
    return QueryVectors(each, len(each), unknown, -1, inputs.weights[: inputs.positives])


def _unknown_user(key: str, user: Stored | None, remedy: str) -> UnknownKeyError:
    """A model gives zeros to a user whom it has not seen, so that one is as good as unknown."""
    fault = "has a vector of zeros" if user else "is not in the index"
    return UnknownKeyError(f"User {quote(key)} {fault}.{remedy}")


def _cold_start(request: CheckedQuery, unknown: list[str], user: Stored | None) -> QueryVectors:
    if not request.boost or request.strategy == "cosmul":
        remedy = " No input is left to search for."
    elif request.min_score is not None:
        remedy = " No input is left, and min_score needs one."
    else:
        return QueryVectors((), 0, unknown)
    if request.user:
        raise _unknown_user(request.user[0], user, remedy)
    raise unknown_keys(unknown, remedy)


def _gather(
    request: CheckedQuery,
    known: Sequence[bool],
    held: NDArray[np.floating],
    norms: NDArray[np.float64],
) -> _KnownInputs:
    terms = request.positive + [(value, -weight) for value, weight in request.negative]
    if len(held) == len(terms) and norms.all():
        return _KnownInputs(held, [weight for _, weight in terms], len(request.positive), [])
    keys = input_keys(request)
    unknown = list(dict.fromkeys(key for key, it in zip(keys, known, strict=True) if not it))
    if unknown and not request.ignore_unknown:
        raise unknown_keys(unknown, SKIP_THEM)
    if not norms.all():
        raise zero_row([key for key, it in zip(keys, known, strict=True) if it][norms.argmin()])
    is_known, rows = iter(known), iter(held)
    vectors, weights, positives = [], [], 0
    for at, (value, weight) in enumerate(terms):
        if not isinstance(value, str) and len(value) != held.shape[1]:
            raise wrong_dimensions(len(value), held.shape[1])
        if not isinstance(value, str) or next(is_known):
            vectors.append(next(rows) if isinstance(value, str) else value)
            weights.append(weight)
            positives += at < len(request.positive)
    return _KnownInputs(np.array(vectors), weights, positives, unknown)


def _mean(vectors: NDArray[np.floating], given: list[float], dot: bool) -> Floats:
    weights, vectors, sizes = _scaled(vectors, given)
    strength = float(np.abs(weights).sum()) if dot else None
    return _direction(weights @ vectors, sum(sizes.tolist()), strength)


def _each_positive(inputs: _KnownInputs, dot: bool) -> list[Floats]:
    """Less the negatives. A positive's own weight is for its scores, not for this."""
    cut = inputs.positives
    weights, vectors, sizes = _scaled(inputs.vectors, [1.0] * cut + inputs.weights[cut:])
    away, size = weights[cut:] @ vectors[cut:], sizes[cut:].sum()
    strength = float(np.abs(weights[cut - 1 :]).sum()) if dot else None
    return [
        _direction(weights[at] * vectors[at] + away, sizes[at] + size, strength)
        for at in range(cut)
    ]


def _scaled(vectors: NDArray[np.floating], given: list[float]) -> tuple[NDArray[np.float64], ...]:
    """The weights, the vectors in float64, and the length of each one's part in the sum."""
    # Only the weights' ratios matter, and huge ones would overflow.
    weights = np.array(given) / (max(map(abs, given)) or 1)
    wide = vectors.astype(np.float64)
    return weights, wide, np.abs(weights) * np.sqrt(np.vecdot(wide, wide))


def _direction(total: NDArray[np.float64], size: float, strength: float | None) -> Floats:
    """Over the weights' `strength` under "dot", and otherwise over its own length."""
    length = float(total @ total) ** 0.5
    if length <= size * CANCELLED < np.inf:
        raise InvalidQueryError("The inputs add up to zero, so there is no direction to search in.")
    if strength:
        return _in_float32(total / strength, length / strength)
    # A unit vector is left as it is, so that a router's shards score as one index would.
    return np.asarray(total if abs(length - 1) < ROUNDING else total / length, np.float32)


def _in_float32(vector: NDArray[np.floating], length: float) -> Floats:
    _in_range(length)
    return vector.astype(np.float32)


def _in_range(length: float) -> float:
    if not SHORTEST < length < LONGEST:
        raise InvalidQueryError(
            f"The query's vector has the length {length:g}, so its inner products are past "
            f'float32\'s range. Scale the vectors, or pass metric="cosine".'
        )
    return length
