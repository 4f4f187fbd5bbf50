"""What a server's work owes to the call that it is for: to stop in time, and to stay in bounds.

Neither can be known when a call is admitted, so the code that does the work asks as it goes.
Outside a server there is no caller, and nothing to hold to.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tonari.errors import LimitError

BYTES_PER_VALUE = 64
"""What an attribute's value, or one tag, counts for besides its text."""


class CallerGoneError(Exception):
    """Ends the work. Nobody is left to be told, so it is no `TonariError`."""


class Caller:
    """Whoever waits for one call's reply."""

    max_message_mb: int
    attribute_bytes = 0
    gone = False

    def seconds_left(self) -> float:
        return math.inf

    def header(self, name: str) -> str:
        """Gives one of the request's headers, or nothing. The name is in lower case."""
        return ""


caller: ContextVar[Caller | None] = ContextVar("caller", default=None)
"""A server sets it as each call begins, and in the thread that runs one of its steps."""


def stop_if_gone() -> None:
    """Ends a long loop if its caller has left, since a thread cannot be stopped from outside."""
    waiting = caller.get()
    if waiting and waiting.gone:
        raise CallerGoneError


def count_attributes(values: int = 0, text_bytes: int = 0) -> None:
    """Counts attributes against the reply's limit. Call it before they are made."""
    if not (waiting := caller.get()):
        return
    total = waiting.attribute_bytes + values * BYTES_PER_VALUE + text_bytes
    if total > waiting.max_message_mb << 20:
        raise LimitError(
            f"The call asks for more than {waiting.max_message_mb:,} MB of attributes, the most "
            f"that this server allows (--max-message-mb). Ask for fewer results or attributes at "
            f"a time, or raise the limit."
        )
    waiting.attribute_bytes = total


@contextmanager
def keeping() -> Iterator[list[dict[str, Any]]]:
    """Of the attributes that are made within, only those put in the list stay counted."""
    kept: list[dict[str, Any]] = []
    before = waiting.attribute_bytes if (waiting := caller.get()) else 0
    try:
        yield kept
    finally:
        if waiting:
            waiting.attribute_bytes = before + sum(_size(it) for row in kept for it in row.values())


def _size(value: Any) -> int:
    if isinstance(value, list):
        return BYTES_PER_VALUE + sum(map(_size, value))
    return BYTES_PER_VALUE + (len(value.encode()) if isinstance(value, str) else 0)
