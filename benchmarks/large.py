"""Build and serve an index that is far larger than the memory it is given.

    python -m benchmarks.large FOLDER [--rows 10000000] [--dimensions 256] [--memory 3GB]

It makes the rows, finds the true pages by a scan in NumPy, runs `tonari build`, and then asks
`tonari serve`. A step whose output FOLDER already has is not run again. The disk needs about 2.7
times the rows' size. It runs only on Linux.
"""

import argparse
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measuring import print_table
from benchmarks.synthetic import clustered_rows
from harness.programs import TONARI, Server
from tonari import Client
from tonari_index.format.files import write_array
from tonari_index.format.residency import parse_size

QUERIES, PAGE, EXCLUDED = 300, 10, 100
SHELVES = 100
ROWS_PER_PRODUCT = 50_000
# A result counts if it scores within this of the true page's last, which float32 cannot tell apart.
TIE = 1e-6
# A server's --memory bounds the index's files, and its processes need this much beside them.
SERVER_BYTES = 200_000_000


def key_of(row: int) -> str:
    return f"item-{row:09}"


def make(folder: Path, count: int, dimensions: int) -> None:
    """Write the rows with their keys and a `shelf` for each, and further rows to ask with."""
    parts = clustered_rows(dimensions, count, QUERIES)
    np.save(folder / "asked.npy", next(parts))
    write_array(folder / "rows.npy", count, parts)
    keys = pa.array(map(key_of, range(count)), size=count)
    pq.write_table(
        pa.table({"key": keys, "shelf": np.arange(count) % SHELVES}), folder / "items.parquet"
    )
    with (folder / "keys.txt").open("w") as file:
        file.writelines(f"{key_of(row)}\n" for row in range(count))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Nearest:
    """Keeps each query's best rows, as the rows go by."""

    def __init__(self, width: int) -> None:
        self.rows, self.scores = np.zeros((QUERIES, width), int), np.full((QUERIES, width), -2.0)

    def offer(self, rows: np.ndarray, scores: np.ndarray) -> None:
        for at, own in enumerate(scores):
            better = own > self.scores[at, -1]
            both = np.append(self.scores[at], own[better])
            order = np.argsort(-both)[: self.rows.shape[1]]
            self.rows[at], self.scores[at] = (
                np.append(self.rows[at], rows[better])[order],
                both[order],
            )


def find_truth(folder: Path) -> None:
    """Save the true order for keys, for the same keys on shelf 0, and for vectors."""
    matrix = np.load(folder / "rows.npy", mmap_mode="r")
    own = np.random.default_rng(1).choice(len(matrix), QUERIES, replace=False)
    asked = _unit(np.vstack([matrix[own], np.load(folder / "asked.npy")]))
    found = {it: Nearest(EXCLUDED + 2 * PAGE) for it in ("key", "shelf", "vector")}
    for first in range(0, len(matrix), ROWS_PER_PRODUCT):
        scores = asked @ _unit(matrix[first : first + ROWS_PER_PRODUCT]).T
        rows = first + np.arange(scores.shape[1])
        of_keys, of_vectors = np.split(scores, 2)
        of_keys[own[:, None] == rows] = -2
        found["key"].offer(rows, of_keys)
        found["shelf"].offer(rows[rows % SHELVES == 0], of_keys[:, rows % SHELVES == 0])
        found["vector"].offer(rows, of_vectors)
    arrays = {f"{name}.{part}": it for name, of in found.items() for part, it in vars(of).items()}
    np.savez(folder / "truth.npz", own=own, **arrays)


def build(folder: Path, memory: str) -> None:
    words = ["build", "rows.npy", "index", "--keys", "keys.txt", "--items", "items.parquet"]
    start = time.monotonic()
    # A child's ru_maxrss starts from its parent's, so the steps before this ran in children too.
    with subprocess.Popen([*TONARI, *words, "--memory", memory], cwd=folder) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The build failed.")
    figures = {
        "Peak memory, MB": usage.ru_maxrss * 1024 / 1e6,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "Seconds": time.monotonic() - start,
    }
    (folder / "build.json").write_text(json.dumps(figures))


def workloads(folder: Path) -> Iterator[tuple[str, list[tuple[dict, set[str]]]]]:
    """Yield each one's name, and its queries with the keys that count as hits."""
    truth, vectors = dict(np.load(folder / "truth.npz")), np.load(folder / "asked.npy")
    keys = list(map(key_of, truth["own"]))

    def cases(kind: str, inputs: list | np.ndarray, depth: int = 0, **options: object) -> list:
        found = []
        for it, rows, scores in zip(
            inputs, truth[f"{kind}.rows"], truth[f"{kind}.scores"], strict=True
        ):
            hits = rows[depth:][scores[depth:] >= scores[depth + PAGE - 1] - TIE]
            query = {"positive": [it], "exclude": list(map(key_of, rows[:depth])), **options}
            found.append((query, set(map(key_of, hits))))
        return found

    yield "A key", cases("key", keys)
    yield f"A key, less its nearest {EXCLUDED}", cases("key", keys, EXCLUDED)
    yield "A vector", cases("vector", vectors)
    yield f"A vector, less its nearest {EXCLUDED}", cases("vector", vectors, EXCLUDED)
    yield f"A key, among {1 / SHELVES:.0%} of the items", cases("shelf", keys, where={"shelf": 0})


def _family(pid: int) -> list[int]:
    children = " ".join(it.read_text() for it in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(it for child in children.split() for it in _family(int(child)))]


def _total(pids: list[int], file: str, field: str) -> int:
    texts = (Path(f"/proc/{it}/{file}").read_text() for it in pids)
    return sum(int(re.findall(rf"^{field}:\s*(\d+)", it, re.MULTILINE)[0]) for it in texts)


def _evict(files: list[Path]) -> None:
    """Drop them from the page cache, but for the pages that the server has mapped."""
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def serve(folder: Path, memory: str) -> None:
    files = list((folder / "index").glob("versions/*/*"))
    _evict(files)
    on_disk = [it for it in files if it.name.startswith("vectors.") and it.suffix == ".npy"]
    start = time.monotonic()
    options = "--memory", memory, "--workers", 1
    with Server(folder / "index", *options, transport="http") as server:
        client, pids = Client(server.address), _family(server.process.pid)
        count = client.info().count
        opening = [time.monotonic() - start, _total(pids, "io", "read_bytes") / 1e6]

        def ask(query: dict, hits: set[str]) -> tuple[float, float]:
            start = time.perf_counter()
            page = client.most_similar(**query, topn=PAGE)
            taken = time.perf_counter() - start
            return sum(key in hits for key, _ in page) / PAGE, 1e3 * taken

        def measure(name: str, cases: list) -> list[str]:
            before, cold = _total(pids, "io", "read_bytes"), []
            for case in cases:
                _evict(on_disk)
                cold.append((*ask(*case), ask(*case)[1]))
            read = (_total(pids, "io", "read_bytes") - before) / len(cases) / 1e6
            recalls, *times = zip(*cold, strict=True)
            spans = (f"{np.median(it):.1f} ({np.quantile(it, 0.99):.1f})" for it in times)
            return [name, f"{fmean(recalls):.3f}", f"{read:.2f}", *spans]

        header = ["Query", "Recall", "MB read", "Evicted, ms (99th)", "Cached, ms (99th)"]
        print_table(header, (measure(*it) for it in workloads(folder)))
        peak = _total(pids, "status", "VmHWM") * 1024 / 1e6
    header = ["Server's peak memory, MB", "Seconds to open", "MB read to open"]
    print_table(header, [[f"{it:,.0f}" for it in (peak, *opening)]])
    sizes = {it.name: it.stat().st_size / count for it in sorted(files)}
    sizes["All"] = sum(sizes.values())
    print_table(["File", "Bytes a row"], ([a, f"{b:,.1f}"] for a, b in sizes.items() if b >= 0.05))


def _apart(step, *arguments: object) -> None:
    with ProcessPoolExecutor(1) as pool:
        pool.submit(step, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--dimensions", type=int, default=256)
    parser.add_argument("--memory", default="3GB", help="for the build, and for the server")
    given = parser.parse_args()
    (folder := given.folder).mkdir(parents=True, exist_ok=True)
    if not (folder / "truth.npz").exists():
        _apart(make, folder, given.rows, given.dimensions)
        _apart(find_truth, folder)
    if not (folder / "build.json").exists():
        build(folder, given.memory)
    figures = json.loads((folder / "build.json").read_text())
    print_table([f"Build: {it}" for it in figures], [[f"{it:,.0f}" for it in figures.values()]])
    serve(folder, str(parse_size(given.memory) - SERVER_BYTES))


if __name__ == "__main__":
    main()
