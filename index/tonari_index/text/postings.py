"""For each word of some documents, which of them hold it. native/words/ reads and writes them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari_index.native.kernel import Rows, Struct, native
from tonari_index.text.splitting import WORD_BYTES

Field: TypeAlias = tuple[int, Sequence[bytes]]
"""A field's mark, and its words in each of some documents."""
Keeper: TypeAlias = Callable[[NDArray[Any]], Callable[[int, int], NDArray[Any]]]
"""Keeps an array, perhaps on a disk, and gives the way to read a slice of it."""

WORDS_PER_BUCKET = 8
# These bound the memory that sorting takes.
POSTINGS_PER_STEP, RANGES = 1 << 20, 1 << 10
# No posting takes more, with its share of its word's entry.
MAX_POSTING_BYTES = 24
# The kernel reads eight bytes of the lengths at a time, and any block as if it were full.
PADDING, BLOCK_PADDING = 8, 256


class Postings:
    """Each of the arrays is one of a segment's files."""

    def __init__(
        self,
        entries: NDArray[np.uint8],
        buckets: NDArray[np.int64],
        lengths: NDArray[np.integer[Any]],
        marked_fields: int,
    ) -> None:
        self.entries, self.buckets, self.lengths = entries, buckets, lengths
        self.count, self.length = len(lengths) - PADDING, int(lengths.sum(dtype=np.int64))
        self.struct = Struct(
            "Postings",
            entries=entries,
            buckets=buckets,
            lengths=lengths.view(np.uint8),
            mean_length=self.length / self.count if self.length else 1,
            documents=self.count,
            bucket_bits=(len(buckets) - 1).bit_length() - 1,
            length_bytes=lengths.itemsize,
            marked_fields=marked_fields,
        )


class _Occurrences(NamedTuple):
    """As in native/words/words.h."""

    words: NDArray[np.uint64]
    documents: Rows
    values: Rows


class _KeptRun(NamedTuple):
    """One batch's occurrences, and where each of `RANGES` even ranges of the words starts."""

    readers: list[Callable[[int, int], NDArray[Any]]]
    starts: NDArray[np.intp]


def in_memory(array: NDArray[Any]) -> Callable[[int, int], NDArray[Any]]:
    return lambda first, end: array[first:end]


def make_postings(batches: Iterable[Sequence[Field]], marked_fields: int, keep: Keeper) -> Postings:
    """Each batch has the fields of the next few documents."""
    runs, parts, count = [], [], 0
    for fields in batches:
        run, lengths = _sorted_run(fields, count, marked_fields)
        starts = np.append(run.words.searchsorted(_RANGE_BOUNDS), len(run.words))
        runs.append(_KeptRun([keep(np.asarray(it)) for it in run], starts))
        parts.append(lengths)
        count += len(lengths)
    lengths = np.concatenate([*parts, np.zeros(PADDING, np.int64)])
    lengths = lengths.astype(np.min_scalar_type(lengths.max()))
    unwritten = Postings(np.empty(0, np.uint8), np.zeros(2, np.int64), lengths, marked_fields)
    entries, words, places = bytearray(), [np.empty(0, np.uint64)], []
    for some in _merged(runs):
        distinct = some.words[_are_first(some.words)]
        room = np.zeros(len(some.words) * MAX_POSTING_BYTES + PADDING, np.uint8)
        size = native.encode_words(
            unwritten.struct, *some, room, own := np.empty(len(distinct), int)
        )
        words.append(distinct)
        places.append(own + len(entries))
        entries += room[:size].data
    hashes, starts = np.concatenate(words), np.concatenate([*places, [len(entries)]])
    bounds = _even_bounds(1 << (len(hashes) // (2 * WORDS_PER_BUCKET)).bit_length())
    buckets = starts[np.append(hashes.searchsorted(bounds), -1)]
    entries += bytes(BLOCK_PADDING)
    return Postings(np.frombuffer(entries, np.uint8), buckets, lengths, marked_fields)


def _sorted_run(
    fields: Sequence[Field], first: int, marked_fields: int
) -> tuple[_Occurrences, NDArray[np.int64]]:
    """Also gives the documents' lengths."""
    marks = np.array([mark for mark, _ in fields], np.int32)
    pieces = [it for own in zip(*(each for _, each in fields), strict=True) for it in own]
    sizes = np.fromiter(map(len, pieces), np.int64, len(pieces)) // WORD_BYTES
    flagged = np.frombuffer(b"".join(pieces), np.uint64)
    words, places = flagged & ~np.uint64(1), np.arange(len(pieces), dtype=np.int32).repeat(sizes)
    lengths = np.bincount(places[words == flagged] // len(marks), minlength=len(fields[0][1]))
    order = words.argsort(kind="stable")
    words, (owners, numbers) = words[order], np.divmod(places[order], len(marks))
    firsts = np.flatnonzero(_are_first(words) | _are_first(owners))
    repeats = np.minimum(np.diff(firsts, append=len(words)), native.MAX_REPEATS).astype(np.int32)
    held = np.bitwise_or.reduceat(marks[numbers], firsts)
    run = _Occurrences(words[firsts], first + owners[firsts], (repeats - 1) << marked_fields | held)
    return run, lengths


def _merged(runs: Sequence[_KeptRun]) -> Iterator[_Occurrences]:
    """Gives a few ranges of the words at a time."""
    step = max(RANGES * POSTINGS_PER_STEP // (sum(it.starts[-1] for it in runs) + 1), 1)
    for a, b in pairwise([*range(0, RANGES, step), RANGES] if runs else []):
        parts = ([read(it.starts[a], it.starts[b]) for read in it.readers] for it in runs)
        words, documents, values = map(np.concatenate, zip(*parts, strict=True))
        order = words.argsort(kind="stable")
        yield _Occurrences(words[order], documents[order], values[order])


def _even_bounds(count: int) -> NDArray[np.uint64]:
    return np.arange(count, dtype=np.uint64) * np.uint64(2**64 // count % 2**64)


_RANGE_BOUNDS = _even_bounds(RANGES)


def _are_first(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks each value that differs from the one before."""
    marks = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=marks[1:])
    return marks
