"""Work on every core. The kernel and BLAS release the GIL, so threads are enough."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

# Each may hold a block of scores from a matrix product.
MOST_THREADS = 8


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(core_count(), MOST_THREADS)) as pool:
        return list(pool.map(work, items))
