"""How an index turns a user's history into a query."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonari._core.boosts import Boost, as_boosts


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What `tonari train` chose. The defaults serve an index that it did not make."""

    half_life: float = 10.0
    """An event's weight halves with every so many later ones."""
    floor: float = 0.1
    """This share of the weight never fades."""
    attribute: str = ""
    """The attribute that holds each item's popularity."""
    popularity: float = 0.0
    """The weight of its logarithm in a score."""

    def weights(self, count: int, fresh: int) -> NDArray[np.float64]:
        """Weighs a history's keys, oldest first. The last `fresh` came since the build."""
        return self.floor + (1 - self.floor) * 0.5 ** (np.arange(count)[::-1] / self.half_life)

    def boost(self, total_weight: float) -> tuple[Boost, ...]:
        """Gives the boost for a history whose weights add up so, which is 0 for an empty one."""
        return as_boosts({self.attribute: {"log": self.popularity}}) if self.attribute else ()
