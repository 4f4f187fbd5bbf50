"""Locks on files, which the system lets go of when the last copy of the open file is closed.

Unlike filelock's, they can be shared, handed to a child process, and seen from a read-only mount.
"""

import fcntl
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO


def await_lock(path: Path, is_shared: bool = False) -> BinaryIO:
    return _locked(path, "ab", fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX)


def try_lock(path: Path) -> BinaryIO | None:
    with suppress(BlockingIOError):
        return _locked(path, "ab", fcntl.LOCK_EX | fcntl.LOCK_NB)
    return None


def is_locked(path: Path) -> bool:
    try:
        _locked(path, "rb", fcntl.LOCK_SH | fcntl.LOCK_NB).close()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _locked(path: Path, mode: str, how: int) -> BinaryIO:
    with ExitStack() as unless_locked:
        fcntl.flock(file := unless_locked.enter_context(path.open(mode)), how)
        unless_locked.pop_all()
    return file  # type: ignore[return-value]
