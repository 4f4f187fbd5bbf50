"""What a reader is given, what it yields, and the limits that all readers share."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from numpy.typing import NDArray

from tonari._core.values import MAX_ROWS
from tonari.query import with_flag
from tonari_sources.errors import Note, SourceError, check_encoding, naming_items_encoding, quoted

T = TypeVar("T")

MAX_DIMENSIONS = 16_384
# Room for MAX_DIMENSIONS numbers of 60 characters each.
MAX_LINE = 1_048_576
# Numbers in one chunk: enough to hide Python's overhead, and 2 MB as float64.
CHUNK_VALUES = 2**18
SAMPLED_KEYS = 1_000

ROW_NUMBERS: Iterable[int] = range(MAX_ROWS)
"""Given as `keys`, it numbers the rows from 0 if they have no keys of their own."""

KeySource: TypeAlias = str | os.PathLike[str] | Iterable[str | int] | Mapping[Any, Any] | None
"""A file of keys, the keys in row order, or a mapping of key to row or of row to key."""

Names: TypeAlias = str | Sequence[str] | None
"""The names of columns, in a list or with commas between them."""

Types: TypeAlias = Mapping[str, str] | Iterable[str] | None
"""Each column's type, as a mapping or as `NAME=TYPE`."""

KEY_NAMES = ("key", "id", "word", "token", "term", "item", "item_id", "name", "label")
"""What people call a column of keys."""
NUMBER = re.compile(
    r"[-+]?(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|nan|inf|infinity)",
    re.IGNORECASE | re.ASCII,
)
WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")
_FLOAT_ID = re.compile(r"-?\d+\.0+|\d\.\d+[eE]\+\d\d")

_source = partial(with_flag, panel="Reading the source")
_items = partial(with_flag, panel="Reading the items")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a source. Each field is a keyword of `build` and a flag of `tonari build`."""

    keys: KeySource = _source(
        None, "For rows with no keys: one a line, a JSON list or .npy.", typed=Path | None
    )
    row_keys: bool = _source(False, "Number the rows, from 0.")
    format: str | None = _source(None, "In place of the format recognised.")
    encoding: str | None = _source(None, "Of text and keys, if not UTF-8.")
    limit: int | None = _source(None, "Read only this many first rows.")
    drop_invalid: bool = _source(False, "Drop rows that hold NaN or infinity.")
    escape_bad_keys: bool = _source(False, "Accept keys with bytes that do not decode.")
    doc2vec_words: bool = _source(False, "Take a Doc2Vec model's words, not its documents.")
    key_column: str | None = _source(None, "A table's column of keys.")
    vector_columns: Names = _source(
        None, "A table's list column, or a pattern such as 'dim_*'.", typed=list[str] | None
    )
    array: str | None = _source(None, "Which, of an .npz, safetensors or HDF5 file.", "NAME")

    @property
    def gives_keys(self) -> bool:
        """Whether the user has said that the keys are not in the source."""
        return self.row_keys or (self.keys is not None and self.keys is not ROW_NUMBERS)


@dataclass(frozen=True)
class ItemOptions:
    """How to read a table of items."""

    items_key: str | None = _items(None, "Their key column, if not 'key'.")
    items_encoding: str | None = _items(None, "Of items and aliases, if not that of --encoding.")
    items_columns: Names = _items(
        None, "Names for a table with no header.", "A,B,...", typed=str | None
    )
    types: Types = _items(
        None,
        "text, number, boolean, date, tags or tags:SEPARATOR.",
        "NAME=TYPE",
        typed=list[str] | None,
    )

    def checked(self, encoding: str | None, has_items: bool, has_aliases: bool = False) -> Self:
        """`encoding` is the source's, which the table has too unless it is given its own."""
        for name, value in vars(self).items():
            if value and not (has_items or (has_aliases and name == "items_encoding")):
                flag = "--" + name.replace("_", "-")
                raise SourceError(f"{flag} is about the table of --items, which was not given.")
        with naming_items_encoding():
            check_encoding(self.items_encoding)
        return replace(self, items_encoding=self.items_encoding or encoding)


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows as the source holds them: any real dtype, repeats and NaN included."""

    keys: Sequence[str]
    vectors: NDArray[Any]
    attributes: Mapping[str, NDArray[Any]] = field(default_factory=dict)


@dataclass
class Findings:
    """What a reader learns about the source as a whole, filled in while it reads."""

    notes: list[str] = field(default_factory=list)
    aliases: list[tuple[str, str]] = field(default_factory=list)
    key_attributes: Callable[[list[str]], dict[str, NDArray[Any]]] | None = None
    """Gives the attributes that follow from the final keys."""
    untrained: int = 0
    """How many rows became zeros because the model never trained them."""
    rows: int | None = None
    """How many rows are to be read, where the source says so before them."""


@dataclass(frozen=True, kw_only=True)
class ReadJob(ReadOptions):
    """What a reader is given: the options, what to call the source, and a place for findings."""

    name: str
    findings: Findings = field(default_factory=Findings)

    def note(self, *sentences: str) -> None:
        self.findings.notes += sentences

    def rows_to_read(self, rows: int) -> int:
        """Takes the source's word for its rows, and gives how many of them are wanted."""
        self.findings.rows = min(rows, self.limit or rows)
        return self.findings.rows


Chunks = Generator[Chunk, None, None]
Matrices = Generator[NDArray[Any], None, None]
"""Consecutive rows that have no keys yet."""
Reader = Callable[[Any, ReadJob], Chunks]
"""Yields the source's first `limit` rows, all of one dimension, or raises SourceError."""


def note_float_ids(keys: Sequence[object], source: str, note: Note) -> None:
    sample = [key for key in keys[:SAMPLED_KEYS] if isinstance(key, str)]
    floats = list(filter(_FLOAT_ID.fullmatch, sample))
    if 2 * len(floats) > len(sample):
        note(
            f"Keys in {source} are written as floats, such as {quoted(floats[0])}, and so match no "
            f"whole number. pandas does that to a column with a gap: save it after "
            f"astype('Int64'), or keep the ids as text."
        )


def check_shape(name: str, rows: int, dimensions: int) -> None:
    """Refuse a shape past the limits, before anything is allocated for it."""
    if not 0 <= rows <= MAX_ROWS:
        raise SourceError(
            f"{name} claims {rows:,} rows, and the limit is {MAX_ROWS:,}. "
            "Its header is probably damaged: copy or export the file again."
        )
    if not 1 <= dimensions <= MAX_DIMENSIONS:
        raise SourceError(
            f"{name} has vectors of {dimensions:,} dimensions, and the limits are 1 and "
            f"{MAX_DIMENSIONS:,}. Check that it holds one vector in each row."
        )


def spans(rows: int, dimensions: int) -> list[slice]:
    """Split the rows of a matrix into chunks."""
    step = CHUNK_VALUES // dimensions
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def batched(
    items: Iterable[T], limit: int, size: Callable[[T], int] = lambda item: 1, max_count: int = 0
) -> Iterator[list[T]]:
    """Ends each batch with the item that brings its size to `limit`, or at any `max_count`."""
    batch, total = list[T](), 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= limit or len(batch) == max_count:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
