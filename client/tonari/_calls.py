"""Dividing a long job among several calls."""

import math
from collections.abc import Sequence
from typing import TypeVar

from tonari._core.checked_query import CheckedQuery

T = TypeVar("T")

# Each call stays well inside a server's default limits and a call's deadline.
QUERIES_PER_CALL = 1_000
SCANS_PER_CALL = 64
KEYS_PER_CALL = 200_000
VECTORS_PER_CALL = 2_000
EMBEDDED_CHARACTERS_PER_CALL = 20_000


def share_of_call(request: CheckedQuery) -> float:
    """Says how much of one call a query takes up, by whichever measure it fills fastest."""
    terms = request.positive + request.negative
    searches = len(request.positive) + 1 if request.user else len(request.positive)
    searches = max(searches, 1) if request.strategy == "best" else 1
    scans = request.exact or request.strategy == "cosmul"
    return max(
        searches / (SCANS_PER_CALL if scans else QUERIES_PER_CALL),
        (request.key_count + request.topn + request.offset) / KEYS_PER_CALL,
        sum(not isinstance(value, str) for value, _ in terms) / VECTORS_PER_CALL,
        len(request.text) / EMBEDDED_CHARACTERS_PER_CALL,
    )


def in_slices(keys: list[str], size: int) -> list[list[str]]:
    """Gives at least one, so that even a call with no keys reaches the index."""
    return [keys[at : at + size] for at in range(0, len(keys) or 1, size)]


def in_pieces(items: Sequence[T], shares: Sequence[float]) -> list[list[T]]:
    """Divides the items among calls, given the share of a call that each takes."""
    pieces: list[list[T]] = []
    filled = math.inf
    for item, share in zip(items, shares, strict=True):
        if filled + share > 1 + 1e-9:
            pieces.append([])
            filled = 0.0
        pieces[-1].append(item)
        filled += share
    return pieces
