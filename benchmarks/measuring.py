"""The benchmarks share these ways of timing and printing."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

Arguments = dict[str, Any]
"""These are the keyword arguments of one call."""


def keep_to_one_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threadpool_limits(1)


def borrowed(index: str | Path, folder: str | Path, name: str = "") -> Path:
    """Give another directory of the same files, since an index keeps to the first store it uses."""
    (path := Path(folder, name or Path(index).resolve().name)).mkdir()
    (path / "versions").symlink_to(Path(index, "versions").resolve())
    shutil.copyfile(Path(index, "CURRENT"), path / "CURRENT")
    return path


def seconds_each(call: Callable[..., Any], queries: Sequence[Arguments]) -> float:
    start = time.perf_counter()
    for query in queries:
        call(**query)
    return (time.perf_counter() - start) / len(queries)


def in_turns(timers: Mapping[Any, Callable[[], float]], rounds: int) -> dict[Any, float]:
    """Return each timer's lowest time. Taking turns keeps a noisy neighbour out of the ratios."""
    times = [[timer() for timer in timers.values()] for _ in range(rounds)]
    return dict(zip(timers, np.min(times, axis=0), strict=True))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
