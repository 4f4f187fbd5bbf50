"""Work on every core. The kernel and BLAS release the GIL, so threads are enough."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from tonari_cluster.cores import core_count

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S", Sequence[Any], NDArray[Any])

# Each may hold a block of scores from a matrix product.
MAX_THREADS = 8
_spare_cores = 0


def leave_a_core() -> None:
    """For a process beside a server, whose queries would otherwise wait for a core each time."""
    global _spare_cores
    _spare_cores = 1


@contextmanager
def within_quota() -> Iterator[None]:
    """OpenMP and BLAS count the cores for themselves, and know nothing of a quota."""
    cores, pools = core_count(), ThreadpoolController()
    over = [it["filepath"] for it in pools.info() if it["num_threads"] > cores]
    with pools.select(filepath=over).limit(limits=cores):
        yield


def batches(items: S, size: int) -> list[S]:
    """Cuts items into runs of that size. No items make one run, which is empty."""
    return [items[at : at + size] for at in range(0, len(items) or 1, size)]


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds, which is longer than much of the work."""
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    return max(min(core_count() - _spare_cores, MAX_THREADS), 1)


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    if (count := thread_count()) == 1 and _spare_cores:
        return list(map(work, items))
    with _blas().limit(limits=1), ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, items))
