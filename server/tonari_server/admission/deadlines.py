"""The deadline of the call that is being answered."""

import math

from tonari._core.callers import caller

# If calls waited until their deadlines, each would expire just after its work had begun.
MAX_OF_DEADLINE = 0.5


def seconds_left() -> float:
    return waiting.seconds_left() if (waiting := caller.get()) else math.inf
