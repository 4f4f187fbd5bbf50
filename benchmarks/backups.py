"""Measure a first backup, a second one after 1% has changed, and a restore.

python -m benchmarks.backups [--rows 1000000] [--dimensions 128] [--users 20000] [--sets URL]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_table
from tonari_builder import BackupInfo, backup, build, restore
from tonari_builder.live.compaction import seal
from tonari_index import Index

CHANGED, SET_SIZE, ITEMS_PER_CALL = 0.01, 50, 1_000


def timed(step: str, work: Callable[[], BackupInfo]) -> list[str]:
    start, processor = time.perf_counter(), time.process_time()
    info = work()
    seconds = f"{time.perf_counter() - start:.1f}", f"{time.process_time() - processor:.1f}"
    return [step, f"{info.copied / 1e6:,.1f}", f"{info.copied / info.size:.1%}", *seconds]


def measure(
    folder: Path, rows: int, dimensions: int, users: int, sets: str | None
) -> Iterator[list[str]]:
    rng, path, dest = np.random.default_rng(0), folder / "shop", folder / "backup"
    vectors = rng.standard_normal((rows, dimensions), np.float32)
    # Lists would make the build far longer, and be only more files to copy.
    build(vectors, path, keys=np.arange(rows), live=True, sets=sets, recall=1)
    with Index.open(path, sets=sets) as index:
        for user in range(users):
            index.replace_set(f"seen:{user}", rng.integers(rows, size=SET_SIZE))
        yield timed("The first backup", lambda: backup(path, dest, sets=sets))
        changed = rng.choice(rows, int(rows * CHANGED), replace=False)
        for keys in np.array_split(changed, len(changed) // ITEMS_PER_CALL or 1):
            index.upsert(keys, -vectors[keys], [{"price": 5}] * len(keys))
        for user in rng.choice(users, int(users * CHANGED), replace=False):
            index.replace_set(f"seen:{user}", rng.integers(rows, size=SET_SIZE))
    seal(path, sets=sets)
    yield timed("Again, after 1% has changed", lambda: backup(path, dest, sets=sets))
    yield timed("A restore", lambda: restore(dest, folder / "copy", sets=sets))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dimensions", type=int, default=128)
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--sets")
    with tempfile.TemporaryDirectory() as folder:
        header = "Step", "Copied, MB", "Of the backup", "Seconds", "Of the processor"
        print_table(header, measure(Path(folder), **vars(parser.parse_args())))
