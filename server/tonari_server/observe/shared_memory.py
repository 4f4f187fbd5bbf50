"""Memory that all the processes of a server map, and that outlasts any one worker."""

import mmap
import os
import tempfile
from typing import IO, Any, NamedTuple

import numpy as np


class SharedFiles(NamedTuple):
    """The descriptors of the files in which the workers count."""

    recent_calls: int
    metrics: int


def nameless_file() -> IO[bytes]:
    """Opens a file that no cleaner can delete. Where Python can, it needs no folder to be in."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("tonari"), "w+b")
    return tempfile.TemporaryFile()


def shared_array(file: int, layout: np.dtype[Any]) -> Any:
    """Maps a descriptor as an array of that layout. With -1, the memory is this process's own."""
    if file >= 0:
        os.ftruncate(file, layout.itemsize)
    return np.frombuffer(mmap.mmap(file, layout.itemsize), layout)
