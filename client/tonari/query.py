"""A query as the user writes it."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

Key: TypeAlias = str | int | np.integer[Any]
Keys: TypeAlias = Key | Iterable[Key]
Members: TypeAlias = Key | Iterable[Key | tuple[Key, float] | list[tuple[str, float]]]
"""Keys, of which any may be given as a `(key, score)` pair or a whole page."""
Input: TypeAlias = Key | NDArray[np.floating[Any]] | list[float]
Inputs: TypeAlias = Input | Iterable[Input | tuple[Input, float]] | None
Names: TypeAlias = str | Iterable[str] | None
Boosts: TypeAlias = Mapping[str, float | Mapping[str, Any]]
Time: TypeAlias = date | np.datetime64 | str | float


def with_flag(default: T, text: str, metavar: str | None = None, **more: object) -> T:
    """A field that the command offers as a flag, with this help. `more` is for the command."""
    return field(default=default, metadata={"flag": text, "metavar": metavar, **more})


@dataclass(frozen=True)
class Query:
    """One query of a batch. It is checked when it is asked, so that a bad one fails alone."""

    positive: Inputs = None
    """Keys or NumPy vectors to be similar to. Inside a list, `(key, weight)` sets a strength."""
    negative: Inputs = None
    """The same, to be unlike."""
    topn: int = with_flag(10, "How many results.")
    _: KW_ONLY
    exclude: Members | None = None
    """Keys that are never returned. An earlier page stands for its keys."""
    allow: Members | None = None
    """The only keys that may be returned. `None` allows all, and `[]` none."""
    exact: bool = with_flag(False, "Give the true answer, by a full scan.")
    ignore_unknown: bool = False
    """Skip unknown input keys, and list them in `Result.unknown`."""
    restrict_vocab: int | None = with_flag(None, "Search only this many of the first rows.")
    min_score: float | None = with_flag(None, "The lowest score to return.")
    where: Mapping[str, Any] | None = None
    """Conditions on attributes, such as `{"kind": "entity", "price": {"lt": 20}}`."""
    with_attributes: Names | bool = None
    """The attributes to return, or `True` for all."""
    exclude_sets: Names = None
    """Named key sets whose members are never returned."""
    allow_sets: Names = None
    """Named key sets. A result must be in every one."""
    strategy: Literal["mean", "best"] = with_flag("mean", "With best, score by the closest input.")
    group_by: str | None = with_flag(None, "An attribute to limit results by.")
    group_size: int | None = with_flag(None, "The most results for one value of it; 1 if unset.")
    diversity: float = with_flag(0.0, "From 0 to 1: the weight of variety.")
    offset: int = 0
    """How many results to skip."""
    version: str | None = None
    """Answer from this index version, or fail."""
    allow_partial: bool = False
    """Through a router, accept an answer from the shards that are up."""
    metric: Literal["cosine", "dot", "euclidean"] | None = with_flag(
        None, "If not the index's own."
    )
    user: Key | tuple[Key, float] | None = None
    """One of the index's users, whose vector is one more positive."""
    boost: Boosts | None = None
    """What attributes add to the score, such as `{"count": {"log": 0.05}, "new": 0.1}`.

    A date takes `{"recent": 0.1, "half_life": "7d"}`, and text or tags `{"values": {"mug": 0.2}}`.
    """
    explain: bool = False
    """Fill `Result.because`."""
    optional_exclude_sets: Names = None
    """Like `exclude_sets`, but a set that does not exist is empty."""
    pin: Mapping[Any, int] | None = None
    """Keys, and the ranks at which to put them, from 1."""
    now: Time | None = None
    """The present, for a `recent` boost: a date, a time, ISO text or seconds since 1970."""
    text: str | None = None
    """One more positive input, which the index's model embeds."""
    keywords: str | None = None
    """Words that add from 0 to 1 to the score. With no other input, only matches are eligible."""
    keyword_weight: float = with_flag(1.0, "What the keywords' score is multiplied by.")

    def __post_init__(self) -> None:
        # A generator would be empty the second time, and the query would then exclude nothing.
        for name, value in vars(self).items():
            if hasattr(value, "__next__"):
                object.__setattr__(self, name, list(value))
