"""The deadline of the call that is being answered."""

import math
from contextvars import ContextVar
from typing import Any

call_context: ContextVar[Any] = ContextVar("call_context")
"""Set by the service, in each call's own task."""


def seconds_left() -> float:
    left: float | None = call_context.get().time_remaining()
    return math.inf if left is None else left
