"""Stopping a long piece of work once nobody waits for it.

A thread cannot be stopped from outside, so each loop whose length the caller chooses asks.
"""

from contextvars import ContextVar


class CallerGoneError(Exception):
    """Ends the work. Nobody is left to be told, so it is no `TonariError`."""


class Caller:
    """Whoever waits for the work that a thread is doing."""

    gone = False


caller: ContextVar[Caller | None] = ContextVar("caller", default=None)
"""A server sets it in the thread that runs a call's step."""


def stop_if_gone() -> None:
    waiting = caller.get()
    if waiting and waiting.gone:
        raise CallerGoneError
