"""Time the training of a generated file of events, beside one fit of implicit's ALS."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.measuring import print_table
from harness.programs import TONARI

ALS_FACTORS = 128
START, YEAR = 1_700_000_000, 365 * 86_400
ITEMS_PER_TOPIC, TOPICS_PER_USER = 100, 3
UNTARGETED = 0.3


def generate(events: int, users: int, items: int) -> pd.DataFrame:
    """Draw a year of a shop: a few users are busy, a few items sell, and each user has topics."""
    random = np.random.default_rng(0)
    activity, appeal = random.lognormal(0, 1.2, users), 1 / (np.arange(items) + 20.0)
    user = random.choice(users, events, p=activity / activity.sum())
    # A topic is a stretch of the items, so that one search of their running total draws from it.
    total = np.append(0, random.permutation(appeal).cumsum())
    bounds = total[np.append(np.arange(0, items, ITEMS_PER_TOPIC), items)]
    tastes = random.choice(len(bounds) - 1, (users, TOPICS_PER_USER), p=np.diff(bounds) / total[-1])
    topic = tastes[user, random.integers(TOPICS_PER_USER, size=events)]
    is_any = random.random(events) < UNTARGETED
    low, high = np.where(is_any, 0, bounds[topic]), np.where(is_any, total[-1], bounds[topic + 1])
    item = np.searchsorted(total[1:-1], random.uniform(low, high))
    times = np.sort(random.integers(START, START + YEAR, events))
    return pd.DataFrame({"user": user, "key": item, "time": times})


def run(folder: Path, events: int, users: int, items: int) -> None:
    subprocess.run(_calling("write", folder, events, users, items), check=True)
    peer = _measured(_calling("fit_als", folder))
    # The peer's reading and imports are left out of its time.
    peer[:2] = map(float, (folder / "seconds").read_text().split())
    ours = _measured([*TONARI, "train", folder / "events.csv", folder / "index"])
    rows = {f"One fit of ALS with {ALS_FACTORS} factors": peer, "`tonari train`": ours}
    print_table(
        [f"{events:,} events", "Seconds", "CPU seconds", "Peak, GB", "Time over ALS's"],
        (
            [name, f"{wall:.1f}", f"{cpu:.1f}", f"{peak / 1e9:.2f}", f"{wall / peer[0]:.2f}"]
            for name, (wall, cpu, peak) in rows.items()
        ),
    )


def write(folder: str, *shape: str) -> None:
    events = generate(*map(int, shape))
    events.to_csv(Path(folder, "events.csv"), index=False)
    pairs = events.drop_duplicates(["user", "key"])
    matrix = sparse.csr_matrix((np.ones(len(pairs), np.float32), (pairs["user"], pairs["key"])))
    sparse.save_npz(Path(folder, "matrix.npz"), matrix, compressed=False)


def fit_als(folder: str) -> None:
    matrix = sparse.load_npz(Path(folder, "matrix.npz"))
    with threadpool_limits(1, "blas"):
        wall, cpu = time.perf_counter(), time.process_time()
        AlternatingLeastSquares(ALS_FACTORS, random_state=0).fit(matrix, show_progress=False)
    Path(folder, "seconds").write_text(f"{time.perf_counter() - wall} {time.process_time() - cpu}")


def _calling(function: str, *arguments: object) -> list[object]:
    """A child's peak counts its parent's memory, so the large steps run in processes apart."""
    code = f"import sys, {__name__} as cost; cost.{function}(*sys.argv[1:])"
    return [sys.executable, "-c", code, *map(str, arguments)]


def _measured(command: list[object]) -> list[float]:
    """Give a command's seconds, its CPU seconds and its peak in bytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=sys.__stderr__) as process:
        _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return [time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024]
