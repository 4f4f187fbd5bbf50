"""The vectors and keys that every system is given."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import xxhash
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rows = NDArray[np.integer]


class Question(NamedTuple):
    positive: list[str]
    negative: list[str]
    exclude: list[str]
    allow: list[str] | None
    user: str | None = None


class Users(NamedTuple):
    """Their keys are their row numbers."""

    vectors: Floats
    seen: Any
    """A SciPy matrix, with a row for each user and a column for each item."""


class Corpus:
    """Unit vectors and their keys. With users the metric is "dot", and rows keep their lengths.

    Rows of zeros are never returned, so they are left out.
    """

    def __init__(
        self, name: str, vectors: Floats, keys: Sequence[str], users: Users | None = None
    ) -> None:
        if vectors.ndim != 2 or len(vectors) != len(keys) or len(set(keys)) != len(keys):
            raise ValueError(
                f"Give a matrix and one distinct key for each row: found the shape {vectors.shape} "
                f"and {len(keys):,} keys, {len(set(keys)):,} of them distinct."
            )
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float32))
        kept = np.flatnonzero(norms > 0)
        self.name, self.users = name, None
        self.vectors: Floats = vectors[kept].astype(np.float32, copy=False)
        self.count, self.dimensions = self.vectors.shape
        self.keys = [keys[row] for row in kept]
        self.row_of = {key: row for row, key in enumerate(self.keys)}
        self._key_array = np.array(self.keys, dtype=object)
        # Of the source: the last bit of a norm can differ from one processor to another.
        digest = xxhash.xxh3_64(np.ascontiguousarray(vectors))
        digest.update(json.dumps(self.keys).encode())
        if users is None:
            self.vectors /= norms[kept, None]
        elif users.seen.shape != (len(users.vectors), len(vectors)):
            raise ValueError(f"What users have seen has the wrong shape, {users.seen.shape}.")
        else:
            self.users = Users(users.vectors.astype(np.float32), users.seen.tocsr()[:, kept])
            digest.update(self.users.vectors)
            digest.update(self.users.seen.indices)
        self.digest = digest.hexdigest()

    @classmethod
    def load(cls, vectors: Path, keys: Path, users: Sequence[Path] | None = None) -> "Corpus":
        """From a `.npy` file, and a JSON list of keys or one key a line."""
        text = keys.read_text(encoding="utf-8")
        names = json.loads(text) if keys.suffix == ".json" else text.removesuffix("\n").split("\n")
        read = Users(np.load(users[0]), scipy.sparse.load_npz(users[1])) if users else None
        return cls(vectors.stem, np.load(vectors, mmap_mode="r"), list(map(str, names)), read)

    def spell(self, rows: Rows) -> list[str]:
        return self._key_array[rows].tolist()

    def rows(self, keys: Sequence[str]) -> NDArray[np.int64]:
        return np.fromiter(map(self.row_of.__getitem__, keys), np.int64, len(keys))

    def direction(self, question: Question) -> Floats:
        """The query vector: a user's own, or else of unit length."""
        positive, negative, _, _, user = question
        if self.users:
            return self.users.vectors[int(user)]
        if len(positive) == 1 and not negative:
            return self.vectors[self.row_of[positive[0]]]
        total = self.vectors[self.rows(positive)].sum(0)
        for key in negative:
            total -= self.vectors[self.row_of[key]]
        return total / np.sqrt(total @ total)
