"""Every system is given the same vectors, keys and queries, in these forms."""

import json
import mmap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from benchmarks import shop

Floats = NDArray[np.float32]
Rows = NDArray[np.integer]

TOPN = 10
ROWS_PER_CHUNK = 16_384
MAX_BYTES_IN_MEMORY = 2**30
"""A larger corpus is written to the cache once, and mapped."""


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
    topn: int = TOPN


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
        self,
        name: str,
        vectors: Floats,
        keys: Sequence[str],
        extras: Extras | None = None,
        cache: Path | None = None,
    ) -> None:
        users, self.query_vectors, labels, counts, shop_columns = extras or Extras()
        if vectors.ndim != 2 or len(vectors) != len(keys) or len(set(keys)) != len(keys):
            raise ValueError(
                f"Give a matrix and one distinct key for each row: found the shape {vectors.shape} "
                f"and {len(keys):,} keys, {len(set(keys)):,} of them distinct."
            )
        if (asked := self.query_vectors) is not None and users is None:
            # The true pages have cosines, which an answer's scores are held against.
            self.query_vectors = (asked / np.linalg.norm(asked, axis=1)[:, None]).astype(np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float32))
        kept = np.flatnonzero(norms > 0)
        self.name, self.users, self.metric = name, None, "dot" if users else "cosine"
        self.count, self.dimensions = len(kept), vectors.shape[1]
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
        if users is not None:
            if users.seen.shape != (len(users.vectors), len(vectors)):
                raise ValueError(f"What users have seen has the wrong shape, {users.seen.shape}.")
            self.users = Users(users.vectors.astype(np.float32), users.seen.tocsr()[:, kept])
            digest.update(self.users.vectors)
            digest.update(self.users.seen.indices)
        self.digest = digest.hexdigest()
        parts = np.split(kept, range(ROWS_PER_CHUNK, len(kept), ROWS_PER_CHUNK))
        chunks = (
            vectors[it].astype(np.float32, copy=False) / (1 if users else norms[it, None])
            for it in parts
        )
        if cache and 4 * self.count * self.dimensions > MAX_BYTES_IN_MEMORY:
            rows = _mapped(cache / self.digest / "rows", chunks)
        else:
            rows = np.concatenate(list(chunks))
        self.vectors: Floats = rows.reshape(self.count, self.dimensions)

    @classmethod
    def load(
        cls, vectors: Path, keys: Path, extras: Callable[[list[str]], Extras], cache: Path
    ) -> "Corpus":
        names = read_keys(keys)
        return cls(vectors.stem, np.load(vectors, mmap_mode="r"), names, extras(names), cache)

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
        if not (positive or negative):
            return self.users.vectors[int(query.user)] if query.user else query.vector
        if len(positive) == 1 and not negative:
            return self.vectors[self.row_of[positive[0]]]
        total = self.vectors[self.rows(positive)].sum(0)
        for key in negative:
            total -= self.vectors[self.row_of[key]]
        return total / (len(positive) + len(negative) if self.users else np.sqrt(total @ total))


def read_keys(path: Path) -> list[str]:
    """Read a JSON list of keys, or one key a line."""
    text = path.read_text(encoding="utf-8")
    keys = json.loads(text) if path.suffix == ".json" else text.removesuffix("\n").split("\n")
    return list(map(str, keys))


def _mapped(path: Path, chunks: Iterable[Floats]) -> Floats:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".part").open("wb") as file:
            file.writelines(chunks)
        path.with_suffix(".part").replace(path)
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # As in one of NumPy's own arrays, pages are huge where they can be, and none is left to fault.
    mapping.madvise(mmap.MADV_HUGEPAGE)
    np.frombuffer(mapping, np.uint8)[:: mmap.PAGESIZE].max()
    return np.frombuffer(mapping, np.float32)
