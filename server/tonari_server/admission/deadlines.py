"""The deadline of the call that is being answered."""

import math
from collections.abc import Callable
from contextvars import ContextVar

clock: ContextVar[Callable[[], float | None]] = ContextVar("clock")
"""Gives the seconds left, or `None` with no deadline. Dispatch sets it in each call's own task."""


def seconds_left() -> float:
    left = clock.get()()
    return math.inf if left is None else left
