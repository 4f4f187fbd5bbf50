"""Measure the processor time and the memory that some work takes, with the processes it starts."""

import os
import select
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import psutil

SAMPLE_SECONDS, SAMPLES_PER_CENSUS = 0.02, 25


class Cost(NamedTuple):
    cpu_seconds: float
    own_bytes: int
    """This is the peak of anonymous memory over its level at the start. Mapped files are free."""


def cost_of(work: Callable[[], object]) -> Cost:
    """Do the work. A process that it starts is counted in CPU time only if it has ended."""
    # The kernel keeps no peak of anonymous memory, and a thread could not sample it under the GIL.
    command = [sys.executable, "-P", __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watcher:
        watcher.stdout.readline()
        before = sum(os.times()[:4])
        work()
        seconds = sum(os.times()[:4]) - before
        return Cost(seconds, int(watcher.communicate()[0]))


def _own_bytes(family: list[psutil.Process]) -> int:
    total = 0
    for process in family:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


def _watch_parent() -> None:
    """Sample the parent and its other descendants until the input closes, and print the rise."""
    parent, watcher = psutil.Process(os.getppid()), psutil.Process()
    start = peak = 0
    for sample in count():
        if sample % SAMPLES_PER_CENSUS == 0:
            family = [parent, *(it for it in parent.children(recursive=True) if it != watcher)]
        peak = max(peak, _own_bytes(family))
        if sample == 0:
            start = peak
            print(flush=True)
        if select.select([sys.stdin], [], [], SAMPLE_SECONDS)[0]:
            break
    print(peak - start)


if __name__ == "__main__":
    _watch_parent()
