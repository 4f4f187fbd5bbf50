"""What the methods return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari.errors import TonariError


class Result(list[tuple[str, float]]):
    """A page of `(key, score)` pairs, best first, and how it was found."""

    def __init__(
        self,
        pairs: Iterable[tuple[str, float]] = (),
        plan: str = "exact",
        version: str = "",
        unknown: Sequence[str] = (),
        unknown_filtered: int = 0,
    ) -> None:
        list.__init__(self, pairs)
        self.plan = plan
        """"exact", "overfetch", "selector" or "table"."""
        self.exact = plan == "exact"
        """Whether this is known to be the true answer."""
        self.version = version
        """The index version that answered."""
        self.unknown = list(unknown)
        """The input keys that `ignore_unknown` skipped."""
        self.unknown_filtered = unknown_filtered
        """How many keys of `exclude` and `allow` were unknown."""
        self.attributes: list[dict[str, Any]] = []
        """A dict for each result, where `with_attributes` asked for any."""
        self.missing_shards: list[int] = []
        """The shards that did not answer, where `allow_partial` was set."""

    def to_pandas(self) -> Any:
        """A DataFrame with the columns `key` and `score`, then the attributes."""
        try:
            import pandas as pd
        except ImportError:
            raise TonariError("to_pandas() needs pandas. Run: pip install pandas") from None
        pairs = pd.DataFrame(list(self), columns=["key", "score"])
        attributes = pd.DataFrame(self.attributes)
        clashes = {name: f"{name}_attribute" for name in pairs}
        return pairs.join(attributes.rename(columns=clashes))


class MeanVectors(np.ndarray[Any, np.dtype[np.float32]]):
    """An array with one mean for each list of keys."""

    empty: NDArray[np.bool_]
    """True for each list in which no key was known. Its row is zeros."""


@dataclass(frozen=True, kw_only=True)
class IndexInfo:
    """One version of an index."""

    name: str
    version: str
    created: str
    source: str
    count: int
    dimensions: int
    kind: str
    """"ivf" for an approximate index, "flat" where every query is an exact scan."""
    recall_target: float
    recall: dict[str, float]
    """What the builder measured on each workload. Empty for a flat index."""
    attributes: dict[str, str]
    """Each attribute's type: "text", "integer", "number", "boolean" or "tags"."""
    aliases: int
    precomputed: int
    """How many neighbours of each key are stored."""
    shards: int
    notes: list[str]
    """What the builder dropped or decided, and why."""
    engine: str = "kernel"
    """What runs the approximate search: "kernel", or "faiss" for FAISS's own API."""
