"""What the methods return."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Generic, Self, SupportsIndex, TypeAlias, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from tonari import _notebooks
from tonari.errors import TonariError

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_Values: TypeAlias = dict[str, Any]


class _OnDemand(Generic[T]):
    """Works a field out if it is unset. Python 3.11's `cached_property` takes a lock for that."""

    def __init__(self, work_out: Callable[[Any], T]) -> None:
        self._work_out, self._name = work_out, work_out.__name__

    def __get__(self, page: object, kind: type) -> T:
        if page is None:
            return cast(T, None)
        value = vars(page)[self._name] = self._work_out(page)
        return value


def _followed(change: Method) -> Method:
    """Wraps a method that changes a list, so that each pair keeps what is known of it."""

    @functools.wraps(change)
    def method(self: "Result", /, *arguments: Any, **options: Any) -> Any:
        if "attributes" in vars(self):
            self._learn(self)
        for other in arguments:
            if isinstance(other, Result):
                self._learn(other)
        try:
            return change(self, *arguments, **options)
        finally:
            vars(self).pop("attributes", None)

    return cast(Method, method)


class Result(list[tuple[str, float]]):
    """A page of `(key, score)` pairs, best first, and how it was found.

    `attributes`, `similarities` and `because` follow the pairs through every method of a list. A
    slice, a copy, a sum and a product are each a `Result`, with this page's other fields.
    """

    # In a slot, so that `vars` holds only plain values.
    __slots__ = ("__dict__", "__weakref__", "_count_unknown")
    # Only in a shard's page: each pair's source row, as little-endian int64, to settle ties by.
    _source_rows = b""
    # Only in a server's recommendation: the plain query that it stood for, for the recall gauge.
    _query: Any = None
    # By pair, for a boosted and an explained page. Copies share them, so they are never changed.
    _similarities: Mapping[Any, float] = MappingProxyType({})
    _reasons: Mapping[Any, str | None] = MappingProxyType({})
    # The attributes of every pair that has been in it, so that one that is taken out and put back,
    # as in a shuffle, gets its own again. They are by the pair's id, and for a new pair by its key.
    _remembered: dict[int | str, tuple[object, _Values]] | None = None
    _count_unknown: Callable[[], int]

    def __init__(
        self,
        pairs: Iterable[tuple[str, float]] = (),
        plan: str = "exact",
        version: str = "",
        unknown: Sequence[str] = (),
        unknown_filtered: int = 0,
    ) -> None:
        list.extend(self, pairs)
        self.plan = plan
        """"exact", "overfetch", "selector" or "table"."""
        self.exact = plan == "exact"
        """Whether this is known to be the true answer."""
        self.version = version
        """The index version that answered."""
        self.unknown = [*unknown]
        """The input keys that `ignore_unknown` skipped."""
        self.unknown_filtered = unknown_filtered
        """How many keys of `exclude` and `allow` were unknown."""
        self.attributes = []
        """A dict for each result, where `with_attributes` asked for any."""
        self.missing_shards: list[int] = []
        """The shards that did not answer, where `allow_partial` was set."""

    @_OnDemand
    def attributes(self) -> list[_Values]:
        # A change to the list unsets them.
        if not (known := self._remembered):
            return []
        return [known.get(id(it), known.get(_key_of(it), (it, {})))[1] for it in self]

    @_OnDemand
    def unknown_filtered(self) -> int:
        # An `Index` may leave it unset, to save time.
        return self._count_unknown()

    @property
    def similarities(self) -> list[float]:
        """Each result's score, without the boost."""
        return [self._similarities.get((key, score), score) for key, score in self]

    @property
    def because(self) -> list[str | None]:
        """With `explain`: for each result, the positive key that is most similar to it, if any."""
        return [self._reasons.get((key, score)) for key, score in self] if self._reasons else []

    def to_pandas(self) -> Any:
        """A DataFrame: `key`, `score`, any `similarity` and `because`, then the attributes."""
        try:
            import pandas as pd
        except ImportError:
            raise TonariError("to_pandas() needs pandas. Run: pip install pandas") from None
        pairs = pd.DataFrame(list(self), columns=["key", "score"])
        if self._similarities:
            pairs["similarity"] = self.similarities
        if self._reasons:
            pairs["because"] = self.because
        attributes = pd.DataFrame(self.attributes)
        clashes = {name: f"{name}_attribute" for name in pairs}
        return pairs.join(attributes.rename(columns=clashes))

    def _repr_html_(self) -> str | None:
        shown = self[: _notebooks.MAX_ROWS]
        # Its owner may have put anything in it.
        for it in shown:
            if not (isinstance(it, tuple) and len(it) == 2 and isinstance(it[1], float)):
                return None
        # A score has only as many digits as float32 has.
        columns: list[tuple[str, Sequence[object]]] = [
            ("key", [key for key, _ in shown]),
            ("score", [f"{score:.7g}" for _, score in shown]),
            ("similarity", [f"{it:.7g}" for it in shown.similarities if self._similarities]),
            ("because", shown.because),
        ]
        for name in dict.fromkeys(name for it in shown.attributes for name in it):
            columns.append((name, [it.get(name) for it in shown.attributes]))
        columns[2:] = [it for it in columns[2:] if it[1]]
        rows = zip(range(1, len(shown) + 1), *(values for _, values in columns), strict=False)
        some = f"The first {len(shown)} of " * (len(shown) < len(self))
        caption = f"{some}{len(self):,} results, by the plan {self.plan}"
        return _notebooks.table(caption, ["", *(name for name, _ in columns)], rows)

    @overload
    def __getitem__(self, at: SupportsIndex, /) -> tuple[str, float]: ...
    @overload
    def __getitem__(self, at: slice, /) -> Self: ...
    def __getitem__(self, at: Any, /) -> Any:
        if type(at) is not slice:
            return list.__getitem__(self, at)
        part = list.__new__(type(self))
        list.extend(part, list.__getitem__(self, at))
        vars(part).update(self._fields())
        part.unknown, part.missing_shards = list(self.unknown), list(self.missing_shards)
        part.attributes = self.attributes[at]
        return part

    __setitem__ = _followed(list.__setitem__)
    __delitem__ = _followed(list.__delitem__)
    __iadd__ = _followed(list.__iadd__)
    __imul__ = _followed(list.__imul__)
    append = _followed(list.append)
    extend = _followed(list.extend)
    insert = _followed(list.insert)
    pop = _followed(list.pop)
    remove = _followed(list.remove)
    clear = _followed(list.clear)
    reverse = _followed(list.reverse)
    sort = _followed(list.sort)

    def copy(self) -> Self:
        return self[:]

    __copy__ = copy

    # There is no __radd__: with one, `plain += page` would leave the list `plain` as it was.
    def __add__(self, pairs: list[Any], /) -> Self:  # type: ignore[override]
        return self.copy().__iadd__(pairs) if isinstance(pairs, list) else NotImplemented

    def __mul__(self, times: SupportsIndex, /) -> Self:
        return self.copy().__imul__(times)

    __rmul__ = __mul__

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, deepcopy would set the attributes and then append the pairs.
        return type(self), (list(self),), self._fields()

    def _fields(self) -> dict[str, Any]:
        fields = {name: it for name, it in vars(self).items() if name != "_remembered"}
        return fields | {"unknown_filtered": self.unknown_filtered, "attributes": self.attributes}

    def _learn(self, other: "Result") -> None:
        """Takes over what a page knows of its pairs."""
        known = self._remembered = self._remembered or {}
        for pair, values in zip(other, other.attributes, strict=False):
            # The pair is kept too, so that no other object is given its id.
            known[id(pair)] = known[_key_of(pair)] = pair, values
        if other._similarities and other._similarities is not self._similarities:
            self._similarities = {**self._similarities, **other._similarities}
        if other._reasons and other._reasons is not self._reasons:
            self._reasons = {**self._reasons, **other._reasons}


def _key_of(pair: object) -> str | int:
    """Gives a pair's key, and the id of anything else, since a list may be given anything."""
    key = pair[0] if isinstance(pair, tuple | list) and pair else None
    return key if isinstance(key, str) else id(pair)


class ItemPage(dict[str, _Values]):
    """A page of items in the index's order: a dict of each key's attributes."""

    cursor: str | None = None
    """Gives the next page, and is `None` after the last."""


class MeanVectors(np.ndarray[Any, np.dtype[np.float32]]):
    """An array with one mean for each list of keys."""

    empty: NDArray[np.bool_]
    """True for each list in which no key was known. Its row is zeros."""

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy would leave `empty` out.
        return _as_means, (np.asarray(self), vars(self))


def _as_means(vectors: NDArray[np.float32], fields: dict[str, Any]) -> MeanVectors:
    means = vectors.view(MeanVectors)
    vars(means).update(fields)
    return means


@dataclass(frozen=True, kw_only=True)
class IndexInfo:
    """One version of an index."""

    name: str
    """The name of its directory."""
    version: str
    """The name of the build that answers."""
    created: str
    """When it was built, in ISO 8601."""
    source: str
    """What it was built from."""
    count: int
    """How many keys it has."""
    dimensions: int
    """The length of a vector."""
    kind: str
    """"ivf" for an approximate index, "flat" where every query is an exact scan."""
    recall_target: float
    """The recall that it was built for."""
    recall: dict[str, float]
    """What the builder measured on each workload. Empty for a flat index."""
    attributes: dict[str, str]
    """Each attribute's type: "text", "integer", "number", "boolean" or "tags".

    A live index leaves out an attribute that no item has a value for, unless it was declared.
    """
    aliases: int
    """How many aliases it has."""
    precomputed: int
    """How many neighbours of each key are stored."""
    shards: int
    """How many shards it was built in; 1 for a plain index."""
    notes: list[str]
    """What the builder dropped or decided, and why."""
    engine: str = "kernel"
    """What runs the approximate search: "kernel", or "faiss" for FAISS's own API."""
    metric: str = "cosine"
    """What `most_similar` ranks by, unless a query says otherwise: "cosine", "dot" or
    "euclidean"."""
    users: int = 0
    """How many users have a vector."""
    live: bool = False
    """Whether it takes writes to its items."""
    changes: int = 0
    """How many changes to items are not yet sealed into files."""
    position: int = 0
    """How many changes its log has had, sealed or not."""
    declared_types: dict[str, str] = field(default_factory=dict)
    """In a live index: the types that `--types` has declared, which later writes are held to."""
    on_disk: bool = False
    """Whether some of it does not fit in `memory`, and is read from disk as it is needed."""
    histories: int = 0
    """How many users `train` built it with."""
    keywords: list[str] = field(default_factory=list)
    """The attributes whose words it can be searched by, and "key" for the keys."""
    language: str = ""
    """The language whose stems those words are cut to, if any."""
    model: str = ""
    """The name of the model that embeds its text, if it has one."""
    text_columns: list[str] = field(default_factory=list)
    """The attributes that make up the text which that model embeds, and "key" for the key."""

    def _repr_html_(self) -> str:
        rows = [it for it in vars(self).items() if it[0] != "notes"]
        rows += [("note", it) for it in self.notes]
        return _notebooks.table(f"The index {self.name}", ["field", "value"], rows)
