"""Time the reading of word2vec text: against gensim's loader, and at ten times the rows.

    python benchmarks/reading.py write FOLDER VECTORS.npy KEYS.json
    python benchmarks/reading.py speed FOLDER
    python benchmarks/reading.py scale FOLDER
    python benchmarks/reading.py keys FOLDER

Each measurement runs in a fresh process. Memory is the growth of its peak resident set (Linux).
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors

from tonari_sources.ingest import ingest
from tonari_sources.key_files import read_keys
from tonari_sources.reader import ReadOptions

COPIES = 10
MIN_SPEEDUP = 3
MAX_TIME_GROWTH = 12


def write(folder: Path, vectors_file: Path, keys_file: Path) -> None:
    """Write `once.txt` as gensim would, and `tenfold.txt` with its rows again under new keys."""
    vectors = np.load(vectors_file, mmap_mode="r")
    # gensim cannot load a key with white space in it.
    keys = [re.sub(r"\s", lambda space: f"<{ord(space[0])}>", key) for key in read_keys(keys_file)]
    rows, dimensions = vectors.shape
    folder.mkdir(parents=True, exist_ok=True)
    with (
        (folder / "once.txt").open("w", encoding="utf-8") as once,
        (folder / "tenfold.txt").open("w", encoding="utf-8") as tenfold,
    ):
        once.write(f"{rows} {dimensions}\n")
        tenfold.write(f"{rows * COPIES} {dimensions}\n")
        for key, vector in zip(keys, vectors, strict=True):
            line = f"{key} {' '.join(map(str, np.asarray(vector)))}\n"
            once.write(line)
            tenfold.writelines(f"{copy}:{line}" for copy in range(COPIES))


def tonari(path: Path) -> int:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        return len(ingest(path, ReadOptions(), Path(folder)).keys)


def gensim(path: Path) -> int:
    return len(KeyedVectors.load_word2vec_format(str(path)))


def keys_alone(path: Path) -> int:
    """Measure what it costs to hold the keys in order and to know a repeated one."""
    with path.open("rb") as file:
        next(file)
        return len(list(dict.fromkeys(line[: line.index(b" ")].decode() for line in file)))


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def timed(reader: Callable[[Path], int], path: Path) -> tuple[int, float, float]:
    before, start = peak_megabytes(), time.perf_counter()
    rows = reader(path)
    return rows, time.perf_counter() - start, peak_megabytes() - before


def measure(reader: Callable[[Path], int], path: Path) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        rows, seconds, megabytes = pool.submit(timed, reader, path).result()
    print(f"{reader.__name__:<10} {rows:>10,} rows {seconds:>6.1f} s {megabytes:>6.0f} MB")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["write", "speed", "scale", "keys"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("inputs", type=Path, nargs="*")
    arguments = parser.parse_args()
    if len(arguments.inputs) != (2 if arguments.step == "write" else 0):
        parser.error("write takes VECTORS.npy and KEYS.json; the other steps take only the folder")
    once, tenfold = arguments.folder / "once.txt", arguments.folder / "tenfold.txt"
    if arguments.step == "write":
        write(arguments.folder, *arguments.inputs)
        return 0
    if arguments.step == "keys":
        measure(keys_alone, tenfold)
        return 0
    # This pass also brings the file into the page cache, for both readers alike.
    measure(keys_alone, once)
    seconds = measure(tonari, once)
    if arguments.step == "speed":
        speedup = measure(gensim, once) / seconds
        print(f"{speedup:.1f}x as fast as gensim (target: at least {MIN_SPEEDUP}x)")
        return int(speedup < MIN_SPEEDUP)
    growth = measure(tonari, tenfold) / seconds
    print(f"{growth:.1f}x the time for {COPIES}x the rows (target: at most {MAX_TIME_GROWTH}x)")
    return int(growth > MAX_TIME_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
