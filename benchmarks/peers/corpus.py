"""The vectors and keys that every system is given."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rows = NDArray[np.integer]


class Corpus:
    """Unit vectors and their keys. Rows of zeros have no cosine, so they are left out."""

    def __init__(self, name: str, vectors: Floats, keys: Sequence[str]) -> None:
        if vectors.ndim != 2 or len(vectors) != len(keys) or len(set(keys)) != len(keys):
            raise ValueError(
                f"Give a matrix and one distinct key for each row: found the shape {vectors.shape} "
                f"and {len(keys):,} keys, {len(set(keys)):,} of them distinct."
            )
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float32))
        kept = np.flatnonzero(norms > 0)
        self.name = name
        self.unit: Floats = vectors[kept].astype(np.float32, copy=False)
        self.unit /= norms[kept, None]
        self.count, self.dimensions = self.unit.shape
        self.keys = [keys[row] for row in kept]
        self.row_of = {key: row for row, key in enumerate(self.keys)}
        self._key_array = np.array(self.keys, dtype=object)
        # Of the source: the last bit of a norm can differ from one processor to another.
        digest = xxhash.xxh3_64(np.ascontiguousarray(vectors))
        digest.update(json.dumps(self.keys).encode())
        self.digest = digest.hexdigest()

    @classmethod
    def load(cls, vectors: Path, keys: Path) -> "Corpus":
        """From a `.npy` file, and a JSON list of keys or one key a line."""
        text = keys.read_text(encoding="utf-8")
        names = json.loads(text) if keys.suffix == ".json" else text.removesuffix("\n").split("\n")
        return cls(vectors.stem, np.load(vectors, mmap_mode="r"), [str(name) for name in names])

    def spell(self, rows: Rows) -> list[str]:
        return self._key_array[rows].tolist()

    def rows(self, keys: Sequence[str]) -> NDArray[np.int64]:
        return np.fromiter(map(self.row_of.__getitem__, keys), np.int64, len(keys))

    def direction(self, positive: Sequence[str], negative: Sequence[str]) -> Floats:
        """The unit query vector."""
        if len(positive) == 1 and not negative:
            return self.unit[self.row_of[positive[0]]]
        total = self.unit[self.rows(positive)].sum(0)
        for key in negative:
            total -= self.unit[self.row_of[key]]
        return total / np.sqrt(total @ total)
