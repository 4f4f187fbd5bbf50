"""Every system is given the same vectors, keys and queries, in these forms."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from benchmarks import shop

Floats = NDArray[np.float32]
Rows = NDArray[np.integer]


class PeerQuery(NamedTuple):
    positive: list[str]
    negative: list[str]
    exclude: list[str]
    allow: list[str] | None
    user: str | None = None
    vector: Floats | None = None
    offset: int = 0
    where: tuple[str, str] | None = None
    """A result must have this value or tag in this attribute."""
    boost: float = 0
    """This is the weight of a `log` boost on the corpus's counts."""
    shop: bool = False
    """If true, the query has the options of the shop's page."""


class Users(NamedTuple):
    """A user's key is their row number."""

    vectors: Floats
    seen: Any
    """This SciPy matrix has a row for each user and a column for each item."""


class Passing(NamedTuple):
    """The rows that pass one `where` are found once, and kept in each form that a peer can use."""

    mask: NDArray[np.bool_]
    rows: NDArray[np.int64]
    bitmap: NDArray[np.uint8]


class ShopItems:
    """This holds the attributes and the excluded set of the shop's page, by row."""

    def __init__(self, columns: Mapping[str, list[Any]]) -> None:
        self.columns = columns
        self.groups = np.unique(columns[shop.GROUPED_BY], return_inverse=True)[1]
        self.bonus = (shop.WEIGHT * np.log1p(columns[shop.BOOSTED_BY])).astype(np.float32)
        self.in_set = np.zeros(len(self.groups), np.bool_)
        self.in_set[shop.set_rows(len(self.groups))] = True
        self.on_offer = (np.array(columns[shop.FILTERED_BY]) < shop.LIMIT) & ~self.in_set


class Extras(NamedTuple):
    """A corpus may have these besides its vectors and keys."""

    users: Users | None = None
    query_vectors: Floats | None = None
    """Queries may ask with these vectors, which are not rows."""
    labels: Mapping[str, Sequence[str | list[str]]] = {}
    """These give each row's value, or its tags, by attribute."""
    counts: Sequence[float] | None = None
    """Queries boost by these. Without them, the counts follow Zipf's law in row order."""
    shop_columns: Mapping[str, Sequence[Any]] = {}
    """These give each row's value of each attribute of the shop's page."""


class Corpus:
    """A corpus has unit vectors and their keys. With users, rows keep their lengths for "dot".

    Rows of zeros are never returned, so they are left out.
    """

    def __init__(
        self, name: str, vectors: Floats, keys: Sequence[str], extras: Extras | None = None
    ) -> None:
        users, self.query_vectors, labels, counts, shop_columns = extras or Extras()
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
        self.labels = {name: [it[row] for row in kept] for name, it in labels.items()}
        zipf = len(vectors) // np.arange(1, len(vectors) + 1)
        self.counts = np.asarray(zipf if counts is None else counts, np.float64)[kept]
        self.log_counts = np.log1p(self.counts).astype(np.float32)
        columns = {name: [it[row] for row in kept] for name, it in shop_columns.items()}
        self.shop = ShopItems(columns) if columns else None
        digest.update(json.dumps([labels, counts, columns]).encode())
        self._passing: dict[tuple[str, str], Passing] = {}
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
    def load(cls, vectors: Path, keys: Path, extras: Callable[[list[str]], Extras]) -> "Corpus":
        """Read a `.npy` file, and a JSON list of keys or one key a line."""
        text = keys.read_text(encoding="utf-8")
        names = json.loads(text) if keys.suffix == ".json" else text.removesuffix("\n").split("\n")
        names = list(map(str, names))
        return cls(vectors.stem, np.load(vectors, mmap_mode="r"), names, extras(names))

    def passing(self, where: tuple[str, str]) -> Passing:
        if where not in self._passing:
            name, wanted = where
            own = self.labels[name]
            mask = np.array([wanted in it if isinstance(it, list) else it == wanted for it in own])
            bitmap = np.packbits(mask, bitorder="little")
            self._passing[where] = Passing(mask, np.flatnonzero(mask), bitmap)
        return self._passing[where]

    def keys_of(self, rows: Rows) -> list[str]:
        return self._key_array[rows].tolist()

    def rows(self, keys: Sequence[str]) -> NDArray[np.int64]:
        return np.fromiter(map(self.row_of.__getitem__, keys), np.int64, len(keys))

    def direction(self, query: PeerQuery) -> Floats:
        """Make the query vector: of unit length by cosine, and the inputs' mean by "dot"."""
        positive, negative = query.positive, query.negative
        if not positive:
            return self.users.vectors[int(query.user)] if query.user else query.vector
        if len(positive) == 1 and not negative:
            return self.vectors[self.row_of[positive[0]]]
        total = self.vectors[self.rows(positive)].sum(0)
        for key in negative:
            total -= self.vectors[self.row_of[key]]
        return total / (len(positive) + len(negative) if self.users else np.sqrt(total @ total))
