"""How an index turns a user's history into a query."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import Boost

MAX_INPUTS = 1_000
"""The earlier keys of a longer history are only excluded."""
# At a decay of 1, an event with this many after it has half the weight of the latest.
AGE_SCALE = 3.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What `tonari train` chose. The defaults serve an index that it did not make."""

    decay: float = 0.5
    """An event's weight falls as this power of its age, which is counted in later events."""
    fresh_weight: float = 2.0
    """The events since the build count this many times as much again."""
    attribute: str = ""
    """The attribute that holds each item's popularity."""
    popularity: float = 0.0
    """The weight of that attribute in a score, for a history of one key or none."""
    shrink: float = 0.0
    """That weight falls as this power of the history's weight."""

    def weights(self, count: int, fresh: int) -> NDArray[np.float64]:
        """Weighs a history's keys, oldest first. The last `fresh` came since the build."""
        weights = (np.arange(count - 1 + AGE_SCALE, AGE_SCALE - 1, -1) / AGE_SCALE) ** -self.decay
        if 0 < fresh < count:
            weights[:-fresh] /= self.fresh_weight
        return weights

    def boost(self, total_weight: float) -> tuple[Boost, ...]:
        """Gives the boost for a history whose weights add up so, which is 0 for an empty one."""
        if not self.attribute:
            return ()
        weight = self.popularity * max(float(total_weight), 1.0) ** -self.shrink
        return (Boost(self.attribute, False, weight),)
