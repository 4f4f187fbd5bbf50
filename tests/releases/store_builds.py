"""Has the release d5a59a0 store two builds of one model, and compact the changes to them.

PYTHONPATH=.releases/d5a59a0 python tests/releases/store_builds.py tests/stored/two-builds
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from tonari_builder import build, compact
from tonari_index import Index

KEYS = [f"k{row}" for row in range(8)]
VECTORS = np.sin(np.arange(32, dtype=np.float32) ** 2).reshape(8, 4)


def store(path, shards):
    build(VECTORS, path, keys=KEYS, live=True, shards=shards)
    with Index.open(path) as index:
        index.delete(["k0", "k1"])
        index.upsert("k1", VECTORS[1])
    compact(path)
    build(VECTORS[1:], path, keys=KEYS[1:], shards=shards, replay_since=datetime.now(UTC))
    with Index.open(path) as index:
        index.delete("k2")
        index.upsert("new", np.ones(4), {"price": 1})
    compact(path)
    for lock in path.glob(".*lock"):
        lock.unlink()
    # The place of a log is only for messages.
    (note := path / "CHANGES").write_text(f"{note.read_text().split()[0]} sqlite\n")


if __name__ == "__main__":
    for name, shards in (("plain", 1), ("sharded", 2)):
        store(Path(sys.argv[1], name), shards)
