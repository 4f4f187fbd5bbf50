"""Starting afresh when a mapped file is written over.

Its pages are then gone or wrong, under searches that cannot be called back. So the process ends
on the spot, and its callers try elsewhere.
"""

import ctypes
import gc
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn, TypeAlias

from tonari_server.observe.logs import log
from tonari_server.observe.shared_memory import nameless_file
from tonari_server.settings import Held, Settings

GiveUp: TypeAlias = Callable[[str], NoReturn]
"""Logs a cause, and never returns. It may be called on any thread."""

CUT_SHORT = "A mapped file was cut short or cannot be read (SIGBUS), as when `cp` writes over it."
ADVICE = (
    "This worker must start afresh. To publish with no gap, copy only the new version's folder, "
    "and then rename a copy of CURRENT into place."
)

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_handlers: list[object] = []


def on_sigbus(give_up: GiveUp) -> None:
    """Handles SIGBUS in C, since Python's handlers wait for the faulting read, which never ends."""

    def handle(_: int) -> None:
        # The thread was stopped anywhere, so its objects must not be looked at.
        gc.disable()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGBUS])
        give_up(CUT_SHORT)

    _handlers.append(handler := _Handler(handle))
    ctypes.CDLL(None).signal(signal.SIGBUS, handler)


def leave(cause: str) -> NoReturn:
    """Ends a worker that a supervisor will replace."""
    log.error("%s %s", cause, ADVICE)
    os._exit(1)


def become_supervisor(settings: Settings, held: Held | None, cause: str) -> NoReturn:
    """Turns a lone worker into a supervisor, under the process id that its owner watches."""
    try:
        log.error("%s %s", cause, ADVICE)
        with nameless_file() as orders:
            orders.write(replace(settings, held=held).to_json().encode())
            orders.seek(0)
            os.dup2(orders.fileno(), 0)
            os.set_inheritable(0, True)
            os.execv(sys.executable, [sys.executable, "-P", "-m", "tonari_server.process.serving"])
    finally:
        os._exit(1)
