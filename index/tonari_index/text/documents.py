"""A snapshot's items as the keywords see them: layers of postings, less what has died since."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.where import marked_attributes
from tonari.errors import InvalidQueryError
from tonari_index.native.kernel import Bitmap, Rows, Struct, native
from tonari_index.text.postings import (
    Field,
    Keeper,
    Postings,
    in_memory,
    make_postings,
)
from tonari_index.text.splitting import WORD_BYTES, hashed, splitter_for, whole_key

Reader: TypeAlias = Callable[[str, Rows], Sequence[Any]]
"""Gives some rows' keys, or their values of an attribute."""

KEY = "key"
"""Among the keywords, this name stands for the keys."""

FIRST_BATCH, WORDS_PER_BATCH = 64, 1 << 18
# A tail's layers are merged up to this size, and no query waits for a longer merge.
MAX_MERGED_WORDS = 1 << 14

_NO_ROWS: Rows = np.empty(0, np.int32)


class Wording:
    """Which of an item's texts make its document, and how they are split."""

    def __init__(self, names: Sequence[str], language: str) -> None:
        self.names, self.language, self.splitter = names, language, splitter_for(language)
        self.marked = marked_attributes(names)

    def or_else(self, names: Sequence[str]) -> "Wording":
        return self if self.names else Wording(list(dict.fromkeys(names)), self.language)

    def postings(
        self,
        read: Reader,
        rows: Rows,
        keep: Keeper = in_memory,
        on_batch: Callable[[int], None] = lambda done: None,
    ) -> Postings:
        return make_postings(self._batches(read, rows, on_batch), len(self.marked), keep)

    def _batches(
        self, read: Reader, rows: Rows, on_batch: Callable[[int], None]
    ) -> Iterator[list[Field]]:
        done, size, hashes = 0, FIRST_BATCH, self.splitter.hashes
        while len(some := rows[done : done + size]):
            on_batch(done)
            keys, done = read(KEY, some), done + size
            fields: list[Field] = [(0, list(map(_key_word, keys)))]
            for name in self.names:
                texts = keys if name == KEY else map(as_text, read(name, some))
                mark = 1 << self.marked.index(name) if name in self.marked else 0
                fields.append((mark, list(map(hashes, texts))))
            yield fields
            words = sum(sum(map(len, each)) for _, each in fields) // WORD_BYTES
            size = min(size * WORDS_PER_BATCH // (words + size) + 1, 8 * size)


def as_text(value: Any) -> str:
    """Reads a value alike in each type that its attribute may widen to."""
    if isinstance(value, str | list):
        return value if isinstance(value, str) else " ".join(value)
    if value is None or isinstance(value, bool):
        return ""
    return str(int(value) if value == int(value) else value)


def _key_word(key: str) -> bytes:
    """A key that is in its plain form already is found among the keys, and takes no room here."""
    return b"" if (whole := whole_key(key)) == key else hashed(f" {whole}", is_spare=True)


def _as_key(text: str, row_of: Callable[[str], int]) -> tuple[bytes, int]:
    """Gives the word of the keys that fold to the whole text, and the row of the plain one."""
    whole = whole_key(text)
    return hashed(f" {whole}" if whole else ""), row_of(whole) if whole else -1


class Asked(NamedTuple):
    """A query's keywords, for native/binding/words.c."""

    documents: Struct
    words: bytes
    key_word: bytes
    key_row: int
    counts: NDArray[np.int64] | None


class WordLayer(NamedTuple):
    """As in native/words/words.h."""

    postings: Postings
    rows: Rows | None = None
    live: Bitmap | None = None
    tallies: NDArray[np.uint64] | None = None
    retired: Rows = _NO_ROWS

    def living(self, documents: Rows) -> Rows:
        if self.live is None:
            return documents
        return documents.compress(self.live.view(np.uint8)[documents >> 3] >> (documents & 7) & 1)

    def documents_of(self, rows: Rows) -> Rows:
        """Gives the living documents that these rows have here, in the same order."""
        if self.rows is None:
            return self.living(rows[rows < self.postings.count])
        places = self.rows.searchsorted(rows).astype(np.int32)
        return self.living(places[self.rows.take(places, mode="clip") == rows])

    def without(self, documents: Rows) -> Self:
        words = -(-self.postings.count // 64)
        live = np.full(words, 2**64 - 1, np.uint64) if self.live is None else self.live.copy()
        native.mark_rows(live, documents, False)
        return self._replace(live=live, retired=np.concatenate([self.retired, documents]))

    def struct(self) -> Struct:
        fields = self._asdict() | {"postings": self.postings.struct}
        return Struct("WordLayer", **fields, retired_count=len(self.retired))


class Documents:
    """It never changes. A later snapshot's is made from an earlier one's, and shares its layers."""

    def __init__(
        self, wording: Wording, layers: Sequence[WordLayer] = (), items: int = 0, length: int = 0
    ) -> None:
        self.wording, self.layers, self.items, self._length = wording, layers, items, length
        self._structs = [it.struct() for it in layers]
        self.struct = Struct(
            "Documents",
            layers=np.array(self._structs, np.uint64),
            items=items,
            length=length,
            layer_count=len(layers),
        )

    def changed(self, gone: Rows, new: WordLayer | None) -> "Documents":
        """Takes these distinct rows' documents away, in this order, and then adds a layer."""
        layers, items, length = [], self.items, self._length
        for layer in self.layers:
            if len(dying := layer.documents_of(gone)):
                items -= len(dying)
                length -= int(layer.postings.lengths[dying].sum(dtype=np.int64))
            layers.append(layer.without(dying) if len(dying) else layer)
        if new and new.postings.count:
            layers.append(new)
            items, length = items + new.postings.count, length + new.postings.length
        return Documents(self.wording, layers, items, length)

    def with_tallies(self) -> "Documents":
        """Has the counts of these layers' words kept, for all the snapshots that are made of it."""
        layers = [
            it._replace(
                tallies=np.zeros(len(it.postings.entries) // native.BYTES_PER_TALLY + 1, np.uint64),
                retired=_NO_ROWS,
            )
            for it in self.layers
        ]
        return Documents(self.wording, layers, self.items, self._length)

    def rewritten(self, rows: Rows, living: Rows, read: Reader) -> "Documents":
        """Drops the rows' documents, and reads those of the `living` among them anew.

        The last few layers are read again with them, so that the layers stay few.
        """
        left = self.changed(rows, None)
        layers, items, length = list(left.layers), left.items, left._length
        while layers and (last := layers[-1]).tallies is None and last.rows is not None:
            if last.postings.count > len(living) or last.postings.length > MAX_MERGED_WORDS:
                break
            own = layers.pop().living(np.arange(last.postings.count, dtype=np.int32))
            living = np.concatenate([living, last.rows[own]])
            items, length = items - len(own), length - int(last.postings.lengths[own].sum())
        if len(living := np.sort(living)):
            layers.append(WordLayer(postings := self.wording.postings(read, living), living))
            items, length = items + postings.count, length + postings.length
        return Documents(self.wording, layers, items, length)

    def counts(self, text: str) -> list[int]:
        """Counts the items, their words, and the items that hold each of the query's words."""
        words = self.wording.splitter.hashes(text, True)
        native.count_words(
            self.struct, words, counts := np.empty(2 + len(words) // WORD_BYTES, int)
        )
        return list(counts.tolist())

    def asked(self, text: str, row_of: Callable[[str], int], counts: Sequence[int]) -> Asked:
        """`row_of` finds a key. `counts` are the sum of all the shards', if there are any."""
        words, given = self.wording.splitter.hashes(text, True), None
        if counts:
            given = np.array(counts, np.int64)
            fits = len(given) == 2 + len(words) // WORD_BYTES and given.min() >= 0
            if not fits or given[2:].max(initial=0) > given[:2].min():
                raise InvalidQueryError("word_counts are not those of these keywords.")
        return Asked(self.struct, words, *_as_key(text, row_of), given)

    def rows_keyed(self, text: str, row_of: Callable[[str], int], rows: int) -> Rows:
        """Gives those of the snapshot's `rows` whose key is the whole text."""
        key_word, key_row = _as_key(text, row_of)
        found = [key_row] if key_row >= 0 else []
        native.count_words(self.struct, key_word, counts := np.empty(3, int))
        if counts[2]:
            bitmap = self.holders(None, rows, key_word).view(np.uint8)
            found += np.flatnonzero(np.unpackbits(bitmap, bitorder="little")).tolist()
        return np.array(found, np.int32)

    def holders(self, name: str | None, rows: int, word: bytes) -> Bitmap:
        """Gives those of the snapshot's `rows` that hold the word in a marked attribute, if any."""
        bitmap = np.zeros(-(-rows // 64), np.uint64)
        field = -1 if name is None else self.wording.marked.index(name)
        native.mark_holders(self.struct, word, field, bitmap)
        return bitmap
