"""Write to a default server for a long time, and see what that does to it. It needs Linux.

    python -m benchmarks.churn VECTORS.npy FOLDER [--keys N] [--upserts N] [--rate N] [--built]

The vectors are synthetic ones of 128 dimensions, made from the real ones. The index starts empty
and each key is written once, unless it starts `--built`. Then keys are drawn at random. Meanwhile
the same queries go in turn to this server and to one of an index that was built at once. FOLDER
keeps the vectors and that index for the next run.
"""

import argparse
import multiprocessing
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.measuring import print_table
from benchmarks.synthetic import write_npy
from harness.programs import Server
from tonari import Client, Query
from tonari_builder import build, create
from tonari_index import Index
from tonari_index.changes.compactor import LOCK
from tonari_index.changes.locks import is_locked

DIMENSIONS, BASE_ROWS, ITEMS_PER_CALL = 128, 40_000, 1_000
QUERY_SECONDS, QUERIES_PER_RECALL, EXCLUDED = 0.005, 100, 100
ROUNDS, QUERIES, AT_REST_SECONDS = 5, 300, 12


def prepare(source: Path, folder: Path, keys: int, upserts: int) -> np.ndarray:
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / f"rows-{upserts}.npy").exists():
        real = np.load(source, "r")
        base = real[:: len(real) // BASE_ROWS + 1].astype(np.float32)
        axes = np.linalg.eigh(base.T @ base).eigenvectors[:, -DIMENSIONS:]
        write_npy(path, base @ axes, upserts + ROUNDS * QUERIES)
    rows = np.load(path, "r")
    if not (folder / f"built-{keys}").exists():
        build(rows[:keys], folder / f"built-{keys}", keys=np.arange(keys), live=True)
    return rows


def calls(given: argparse.Namespace) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each call's first row, and its keys."""
    rng = np.random.default_rng(0)
    for start in range(0, given.upserts, ITEMS_PER_CALL):
        if start < given.keys and not given.built:
            yield start, np.arange(start, start + ITEMS_PER_CALL)
        else:
            # A build has the first rows, so they come last here.
            first = (start + given.keys * given.built) % given.upserts
            yield first, rng.choice(given.keys, ITEMS_PER_CALL, replace=False)


def write(address: str, rows: Path, given: argparse.Namespace, done: object) -> None:
    """A refusal ends this process, and so the benchmark."""
    client, vectors, began = Client(address), np.load(rows, "r"), time.monotonic()
    for start, keys in calls(given):
        time.sleep(max(began + done.value / given.rate - time.monotonic(), 0))
        client.upsert(keys, vectors[start : start + ITEMS_PER_CALL])
        done.value += ITEMS_PER_CALL


def from_proc(pid: int, file: str, field: str) -> int:
    return int(re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.M)[1])


def size_of(folder: Path) -> int:
    return sum({(own := it.stat()).st_ino: own.st_size for it in folder.rglob("*")}.values())


def timed(index: Client | Index, vector: np.ndarray) -> float:
    start = time.perf_counter()
    index.most_similar(vector)
    return time.perf_counter() - start


def recalls(client: Client, vector: np.ndarray) -> list[float]:
    """Give the recall of a plain page, and of one past the nearest. A batch has one snapshot."""
    nearest = [key for key, _ in client.most_similar(vector, topn=EXCLUDED, exact=True)]
    asked = [
        Query([vector], exclude=it, exact=exact) for it in ([], nearest) for exact in (False, True)
    ]
    pages = [set(dict(it)) for it in client.most_similar_batch(asked)]
    return [len(found & true) / 10 for found, true in zip(pages[::2], pages[1::2], strict=True)]


def watch(live: Server, built: Server, rows: np.ndarray, given: argparse.Namespace) -> None:
    """Query both servers while another process writes, and print a row for each fifth of that."""
    spawn, asked = multiprocessing.get_context("spawn"), np.array(rows[given.upserts :])
    done, clients = spawn.Value("q", 0), [Client(it.address) for it in (live, built)]
    writer = spawn.Process(target=write, args=(live.address, rows.filename, given, done))

    every: list[list[float]] = []

    def parts() -> Iterator[list[str]]:
        number = 0
        for part in range(1, 6):
            began, first, times, found, memory = time.monotonic(), done.value, [], [], 0
            while done.value < part * given.upserts // 5:
                assert writer.is_alive() or done.value == given.upserts, live.log
                vector = asked[(number := number + 1) % len(asked)]
                # In either order, since the first after a pause is the slower.
                step = 1 if number % 2 else -1
                times.append([timed(it, vector) for it in clients[::step]][::step])
                if number % QUERIES_PER_RECALL == 0 and done.value:
                    found.append(recalls(clients[0], vector))
                memory = max(memory, from_proc(live.process.pid, "status", "RssAnon"))
                time.sleep(QUERY_SECONDS)
            every.extend(times)
            own, other = 1e6 * np.median(times, axis=0)
            yield [
                f"{done.value:,}",
                f"{(done.value - first) / (time.monotonic() - began):,.0f}",
                f"{own:,.0f} µs, {own / other:.2f}x",
                " and ".join(f"{it:.3f}" for it in np.mean(found, axis=0)),
                f"{memory / 1024:,.0f} MB",
            ]

    writer.start()
    while not done.value and writer.is_alive():
        time.sleep(0.001)
    print_table(
        ["Upserts", "Each second", "Median query", "Recall", "Worker's own memory"], parts()
    )
    writer.join()
    print(f"In all, the median query took {np.divide(*np.median(every, axis=0)):.2f}x as long.")


def at_rest(path: Path, built: Path, rows: np.ndarray, given: argparse.Namespace) -> None:
    """Judge the index by NumPy, and time it in this process."""
    latest = np.arange(given.keys)
    for start, keys in calls(given):
        latest[keys] = np.arange(start, start + len(keys))
    unit = rows[latest]
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    index, other, asked = Index.open(path), Index.open(built), np.array(rows[given.upserts :])
    true = (set(map(str, np.argpartition(-(unit @ it), 10)[:10])) for it in asked[:QUERIES])
    recall = fmean(
        len(own & set(dict(index.most_similar(it)))) / 10
        for own, it in zip(true, asked, strict=False)
    )
    own, its = map(
        median, zip(*([timed(index, it), timed(other, it)] for it in asked), strict=True)
    )
    print(f"At rest: recall {recall:.3f}; in process, {1e6 * own:.0f} µs, {own / its:.2f}x.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("vectors", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--upserts", type=int, default=5_000_000)
    parser.add_argument("--rate", type=float, default=10_500, help="the most upserts a second")
    parser.add_argument("--built", action="store_true")
    given = parser.parse_args()
    rows = prepare(given.vectors, given.folder, given.keys, given.upserts)
    shutil.rmtree(path := given.folder / "live", ignore_errors=True)
    built = given.folder / f"built-{given.keys}"
    shutil.copytree(built, path) if given.built else create(path, DIMENSIONS)
    with Server(path) as live, Server(built) as other:
        began = time.monotonic()
        watch(live, other, rows, given)
        print(f"In all: {given.upserts / (time.monotonic() - began):,.0f} upserts a second.")
        # A process's count takes in its children's once they have ended.
        idle_since = time.monotonic()
        while time.monotonic() < idle_since + AT_REST_SECONDS:
            if is_locked(path / LOCK):
                idle_since = time.monotonic()
            time.sleep(0.5)
        written = from_proc(live.process.pid, "io", "write_bytes")
        print(
            f"Each byte of a vector was written {written / (4 * DIMENSIONS * given.upserts):.1f}x."
        )
        print(f"The directory and its store take {size_of(path) / size_of(built):.2f}x a build.")
        print(live.log, end="")
    at_rest(path, built, rows, given)


if __name__ == "__main__":
    main()
