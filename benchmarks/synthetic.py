"""Make any number of synthetic vectors that are distributed like a set of real ones.

Each row is a randomly weighted sum of a real row and two of its 50 nearest, plus a little noise.
Row i has the key `s<i>`.
"""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import faiss
import numpy as np

NEAREST = 50
NOISE = 0.1
"""This is the expected length of the noise. The rows that are summed have length 1."""
ROWS_PER_CHUNK = 50_000

TOPICS, ROWS_PER_STORY, ANGLES = 300, 100, 24
SHARES = {"mean": 0.1, "topic": 0.2, "story": 0.25, "angles": 0.25, "noise": 0.2}
"""These are the parts of a clustered row, with their shares of its squared length."""


def synthetic_rows(base: np.ndarray, count: int, seed: int = 0) -> Iterator[np.ndarray]:
    """Yield `count` rows, in float32 chunks. Rows of zeros in `base` are left out."""
    unit = np.array(base[np.any(base, axis=1)], np.float32, order="C")
    if len(unit) < 3:
        raise ValueError("The base needs at least 3 rows that are not zeros.")
    faiss.normalize_L2(unit)
    rng, width = np.random.default_rng(seed), min(NEAREST, len(unit) - 1)
    nearest = np.full((len(unit), width), -1, np.int32)
    for start in range(0, count, ROWS_PER_CHUNK):
        size = min(ROWS_PER_CHUNK, count - start)
        anchors = rng.integers(len(unit), size=size)
        # Neighbours are most of the cost, so they are found only for the rows that are drawn.
        if len(new := np.unique(anchors[nearest[anchors, 0] < 0])):
            found = faiss.knn(unit[new], unit, width + 1, faiss.METRIC_INNER_PRODUCT)[1]
            nearest[new] = found[:, 1:]
        first = rng.integers(width, size=size)
        second = (first + rng.integers(1, width, size=size)) % width
        parts = anchors, nearest[anchors, first], nearest[anchors, second]
        rows = rng.standard_normal((size, unit.shape[1]), np.float32)
        rows *= NOISE / unit.shape[1] ** 0.5
        weights = rng.dirichlet(np.ones(len(parts)), size).astype(np.float32)
        for part, weight in zip(parts, weights.T, strict=True):
            rows += weight[:, None] * unit[part]
        yield rows


def clustered_rows(dimensions: int, count: int, more: int, seed: int = 0) -> Iterator[np.ndarray]:
    """Yield `more` rows to ask with, and then `count` in chunks. They need no real ones.

    Like embedded texts, they share a mean, and fall into topics and stories of very unequal sizes.
    Each topic varies along a few angles of its own, and the n-th axis has a variance of about 1/n.
    """
    rng, stories = np.random.default_rng(seed), count // ROWS_PER_STORY + 1
    spectrum = 1 / (np.arange(dimensions, dtype=np.float32) + 8)
    axes = np.linalg.qr(rng.standard_normal((dimensions, dimensions), np.float32)).Q

    def drawn(part: str, *shape: int) -> np.ndarray:
        spread = np.sqrt(SHARES[part] * spectrum / spectrum.sum())
        return rng.standard_normal((*shape, dimensions), np.float32) * spread

    popularity, sizes = 1 / (np.arange(TOPICS) + 10), rng.lognormal(0, 1.2, stories)
    topic_of = rng.choice(TOPICS, stories, p=popularity / popularity.sum())
    centres = drawn("mean") + drawn("topic", TOPICS)[topic_of] + drawn("story", stories)
    angles = drawn("angles", TOPICS, ANGLES) / ANGLES**0.5
    for size in (more, *np.diff([*range(0, count, ROWS_PER_CHUNK), count])):
        own = rng.choice(stories, size, p=sizes / sizes.sum())
        rows, topics = centres[own] + drawn("noise", size), topic_of[own]
        for topic in np.unique(topics):
            some = np.flatnonzero(topics == topic)
            rows[some] += rng.standard_normal((len(some), ANGLES), np.float32) @ angles[topic]
        yield rows @ axes


def write_npy(path: Path, base: np.ndarray, count: int, seed: int = 0) -> None:
    matrix = np.lib.format.open_memmap(path, "w+", np.float32, (count, base.shape[1]))
    start = 0
    for rows in synthetic_rows(base, count, seed):
        matrix[start : start + len(rows)] = rows
        start += len(rows)
    matrix.flush()


def write_parts(folder: Path, base: np.ndarray, count: int, parts: int, seed: int = 0) -> None:
    """Write the same rows as `write_npy`, with the columns `key` and `vector`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(exist_ok=True)
    schema = pa.schema({"key": pa.string(), "vector": pa.list_(pa.float32(), base.shape[1])})
    chunks, left = synthetic_rows(base, count, seed), base[:0]
    bounds = [count * part // parts for part in range(parts + 1)]
    for part, (start, end) in enumerate(pairwise(bounds)):
        path = folder / f"part-{part:05}.parquet"
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            while start < end:
                rows, left = np.split(left if len(left) else next(chunks), [end - start])
                keys = [f"s{row}" for row in range(start, start + len(rows))]
                vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
                writer.write_table(pa.table([keys, vectors], schema=schema))
                start += len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.synthetic", description=__doc__)
    parser.add_argument("base", type=Path, help="a .npy file of real vectors")
    parser.add_argument("count", type=int, help="how many rows to make")
    parser.add_argument("out", type=Path, help="writes OUT.npy and OUT.keys.txt")
    parser.add_argument("--parts", type=int, help="make OUT a folder of this many Parquet files")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if not 1 <= (1 if given.parts is None else given.parts) <= given.count:
        parser.error("count must be at least 1, and --parts from 1 to count")
    if given.parts and any(given.out.glob("*.parquet")):
        parser.error(f"{given.out} already holds Parquet files. Name a new folder.")
    try:
        base = np.load(given.base, mmap_mode="r")
        given.out.parent.mkdir(parents=True, exist_ok=True)
        if given.parts:
            write_parts(given.out, base, given.count, given.parts, given.seed)
        else:
            write_npy(Path(f"{given.out}.npy"), base, given.count, given.seed)
            with Path(f"{given.out}.keys.txt").open("w", encoding="utf-8") as keys:
                keys.writelines(f"s{row}\n" for row in range(given.count))
    except (OSError, ValueError) as error:
        parser.exit(1, f"Error: {error}\n")


if __name__ == "__main__":
    main()
