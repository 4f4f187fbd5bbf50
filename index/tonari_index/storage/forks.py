"""Making a forked child's requests in a new process.

obstore's threads do not survive a fork. A child that used it would hang, and its parent too.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, ParamSpec, TypeVar

from tonari_index.storage.faults import BucketError

P = ParamSpec("P")
T = TypeVar("T")

is_forked = False
"""Whether this process was forked from one that may have started obstore's threads."""
_idle: list[tuple[Connection, subprocess.Popen[bytes]]] = []


def call(request: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    if not is_forked:
        return request(*arguments, **keywords)
    try:
        link, process = _idle.pop()
    except IndexError:
        link, process = _start()
    try:
        link.send((request, arguments, keywords))
        outcome: T | Exception = link.recv()
    except (EOFError, OSError):
        raise BucketError("The process that reaches the bucket for this one has ended.") from None
    _idle.append((link, process))
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _start() -> tuple[Connection, subprocess.Popen[bytes]]:
    ours, theirs = Pipe()
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=theirs.fileno(),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )


def _answer() -> None:
    """Ends with the link, and so with the process that it works for."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    link: Any = Connection(0)
    while True:
        try:
            request, arguments, keywords = link.recv()
            try:
                outcome = request(*arguments, **keywords)
            except Exception as error:
                outcome = error
            link.send(outcome)
        except (EOFError, OSError):
            return


def _after_fork() -> None:
    global is_forked
    is_forked = "obstore" in sys.modules
    while _idle:
        _idle.pop()[0].close()


os.register_at_fork(after_in_child=_after_fork)

if __name__ == "__main__":
    _answer()
