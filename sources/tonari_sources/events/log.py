"""A table of events in memory, as a few arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class EventLog:
    """The events that count, repeats included, oldest first.

    Events at one time keep the table's order, and so do all of them if it has no times.
    """

    users: list[str]
    keys: list[str]
    user: NDArray[np.int32]
    """Each event's position in `users`."""
    item: NDArray[np.int32]
    """Each event's position in `keys`."""
    time: NDArray[np.float64] | None = None
    """Each event's time in seconds since 1970, if the table has times."""
    weight: NDArray[np.float32] | None = None
    """Each event's weight, above 0, if a column of weights was named."""
