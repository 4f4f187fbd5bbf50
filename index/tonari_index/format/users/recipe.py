"""How an index turns a user's history into a query."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import Boost

MAX_INPUTS = 1_000
"""The earlier keys of a longer history are only excluded."""
# At a decay of 1, an event with this many after it has half the weight of the latest.
AGE_SCALE = 3.0
# The weight of popularity among a history's, which keeps its boost finite for a light one.
PRIOR = 0.5


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What `tonari train` chose. The defaults serve an index that it did not make."""

    decay: float = 0.5
    """An event's weight falls as this power of its age, which is counted in later events."""
    fresh_weight: float = 2.0
    """The latest event counts this many times as much if it came since the build."""
    fresh_decay: float = 1.0
    """That surplus falls as this power of the age."""
    attribute: str = ""
    """The attribute that holds each item's popularity."""
    popularity: float = 0.0
    """The weight of that attribute in a score, for a history of one fresh event."""
    shrink: float = 0.0
    """That weight falls as this power of the history's weight."""

    def weights(self, count: int, fresh: int) -> NDArray[np.float64]:
        """Weighs a history's keys, oldest first. The last `fresh` came since the build."""
        ages = np.arange(count - 1 + AGE_SCALE, AGE_SCALE - 1, -1) / AGE_SCALE
        weights = ages**-self.decay / self.fresh_weight
        if fresh := min(fresh, count):
            weights[-fresh:] += (1 - 1 / self.fresh_weight) * ages[-fresh:] ** -self.fresh_decay
        return weights

    def boost(self, total_weight: float) -> tuple[Boost, ...]:
        """Gives the boost for a history whose weights add up so, which is 0 for an empty one."""
        if not self.attribute:
            return ()
        weight = self.popularity * ((PRIOR + 1) / (PRIOR + total_weight)) ** self.shrink
        return (Boost(self.attribute, False, float(weight)),)
