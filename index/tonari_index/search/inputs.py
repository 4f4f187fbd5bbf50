"""From a query's inputs to the unit vectors that are searched for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.request import Request
from tonari._core.values import Floats
from tonari.errors import InvalidQueryError, unknown_keys, wrong_dimensions, zero_row
from tonari_index.native.kernel import Rows
from tonari_index.search.vectors import Vectors

# What is left of inputs that cancel is float32 rounding, which points nowhere in particular.
CANCELLED = 1e-6
ROUNDING = 3e-7


class QueryVectors(NamedTuple):
    """What a query searches for."""

    vectors: Sequence[Floats]
    """One; with "best", one for each positive; with cosmul, every input as it was given."""
    positives: int
    """How many of them, from the first, are to be similar to."""
    unknown: Sequence[str] = ()
    """The input keys that were skipped."""
    row: int = -1
    """The row that the one vector is, if it is one."""


class _KnownInputs(NamedTuple):
    """A query's inputs, less the keys that the index lacks."""

    vectors: Floats
    """A row for each known input, the positives first."""
    weights: list[float]
    """Below zero for a negative."""
    positives: int
    unknown: list[str]


def input_keys(request: Request) -> list[str]:
    return [value for value, _ in request.positive + request.negative if isinstance(value, str)]


def of_rows(request: Request, rows: Rows, vectors: Vectors) -> QueryVectors:
    """`rows` follows `input_keys`, with -1 for an unknown key."""
    if len(request.positive) == len(rows) == 1 and not request.negative:
        # The commonest query needs no arithmetic, and may be in the precomputed table.
        row = rows.item()
        if row >= 0 and request.positive[0][1] > 0 and vectors.norms.item(row):
            return QueryVectors((vectors.unit[row],), 1, (), row)
    known = rows >= 0
    rows = rows[known]
    return of_vectors(
        request, known.tolist(), vectors.unit.take(rows, axis=0), vectors.norms.take(rows)
    )


def of_vectors(
    request: Request, known: Sequence[bool], unit: Floats, norms: NDArray[np.float64]
) -> QueryVectors:
    """`known` follows `input_keys`; `unit` and `norms` have a row for each known key."""
    inputs = _gather(request, known, unit, norms)
    if request.strategy == "cosmul":
        return QueryVectors(list(inputs.vectors), inputs.positives, inputs.unknown)
    directions = _directions(inputs, request.strategy)
    return QueryVectors(directions, len(directions), inputs.unknown)


def _gather(
    request: Request, known: Sequence[bool], unit: Floats, norms: NDArray[np.float64]
) -> _KnownInputs:
    terms = request.positive + [(value, -weight) for value, weight in request.negative]
    if len(unit) == len(terms) and norms.all():
        return _KnownInputs(unit, [weight for _, weight in terms], len(request.positive), [])
    keys = input_keys(request)
    unknown = list(dict.fromkeys(key for key, it in zip(keys, known, strict=True) if not it))
    if unknown and not request.ignore_unknown:
        raise unknown_keys(
            unknown, " Pass ignore_unknown=True (--ignore-unknown) to skip such keys."
        )
    if not norms.all():
        raise zero_row([key for key, it in zip(keys, known, strict=True) if it][norms.argmin()])
    is_known, rows = iter(known), iter(unit)
    vectors, weights, positives = [], [], 0
    for at, (value, weight) in enumerate(terms):
        if not isinstance(value, str) and len(value) != unit.shape[1]:
            raise wrong_dimensions(len(value), unit.shape[1])
        if not isinstance(value, str) or next(is_known):
            vectors.append(next(rows) if isinstance(value, str) else value)
            weights.append(weight)
            positives += at < len(request.positive)
    # The negatives alone would give a page of opposites, which nobody asked for.
    if not vectors or (request.positive and not positives):
        raise unknown_keys(unknown, " No input is left to search for.")
    return _KnownInputs(np.stack(vectors), weights, positives, unknown)


def _directions(inputs: _KnownInputs, strategy: str) -> list[Floats]:
    """One for "mean". For "best", one for each positive, less the negatives."""
    # Only the weights' ratios matter, and huge ones would overflow.
    largest = max(map(abs, inputs.weights)) or 1
    weights = np.array(inputs.weights) / largest
    vectors = inputs.vectors.astype(np.float64)
    sizes = np.abs(weights) * np.sqrt(np.vecdot(vectors, vectors))
    if strategy != "best":
        return [_direction(weights @ vectors, sum(sizes.tolist()))]
    cut = inputs.positives
    away, size = weights[cut:] @ vectors[cut:], sizes[cut:].sum()
    return [_direction(weights[at] * vectors[at] + away, sizes[at] + size) for at in range(cut)]


def _direction(total: NDArray[np.float64], size: float) -> Floats:
    length = float(total @ total) ** 0.5
    if length <= size * CANCELLED:
        raise InvalidQueryError("The inputs add up to zero, so there is no direction to search in.")
    # A unit vector is left as it is, so that a router's shards score as one index would.
    return np.asarray(total if abs(length - 1) < ROUNDING else total / length, np.float32)
