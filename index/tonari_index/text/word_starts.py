"""Finds typed words, or words that start so, by a scan of stored strings. It needs no postings.

A string in ASCII is scanned where it lies. Any other is folded first, and that copy is kept.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import regex
from numpy.typing import NDArray

from tonari._core.callers import stop_if_gone
from tonari_index.native.kernel import KEY_END
from tonari_index.text.splitting import SPACED, UNSPACED, folded, unaccented

Bytes: TypeAlias = NDArray[np.uint8]
Places: TypeAlias = NDArray[np.intp]
Marks: TypeAlias = NDArray[np.unsignedinteger[Any]]
"""For each string, the two flags below, and then a bit for each typed word that it has."""

STARTS_SO, IS_WHOLE = 1, 2

# A block stays in the processor's cache while it is scanned for each word.
BLOCK_BYTES, STRINGS_PER_READ = 1 << 18, 1 << 17
# Folding holds Python's lock, so other threads get a turn after so many strings.
STRINGS_PER_FOLD = 64
# The most that is kept for one table. What lies past it is folded again for each call.
MAX_KEPT_BYTES = 96 << 20
# Words that lie further apart are still found, but do not count as a phrase.
MAX_GAP = 8

_END, _SPACE = KEY_END[0], ord(" ")
_PLAIN_BYTES = bytes(
    it if it > 127 else ord(chr(it).lower()) if chr(it).isalnum() else _SPACE for it in range(256)
)
_PLAIN = np.frombuffer(_PLAIN_BYTES, np.uint8)
_PARTS_WORDS = np.isin(_PLAIN, [_SPACE, _END])
_WORD = regex.compile(rf"\n|{SPACED}|{UNSPACED}+|\p{{Extended_Pictographic}}", regex.V1)
_IS_UNSPACED = regex.compile(UNSPACED, regex.V1).match


class Texts(Protocol):
    """Strings that never change."""

    count: int

    @property
    def text(self) -> Any:
        """These are their bytes, to be sliced, with `KEY_END` after each. More may follow."""

    @property
    def starts(self) -> Any:
        """This is where each one starts in `text`, and then where the last one has ended."""


class _FoldedStrings(NamedTuple):
    """Those of a block's strings that are not ASCII, and their words."""

    entries: NDArray[np.int32]
    text: Bytes
    ends: NDArray[np.uint32]


_kept: WeakKeyDictionary[Texts, list[_FoldedStrings]] = WeakKeyDictionary()


class TypedWords:
    """What a user has typed so far."""

    def __init__(self, typed: str) -> None:
        self.words = _words(typed.encode()).split()
        self._distinct = list(dict.fromkeys(self.words))
        self.every_word = ((1 << len(self._distinct)) - 1) << 2
        self.dtype = np.min_scalar_type(self.every_word)

    def marks(self, texts: Texts, phrases: Sequence[Sequence[bytes]]) -> Marks:
        """The flags are for a string that has every word, and starts with or is a phrase."""
        marks, first = np.zeros(texts.count, self.dtype), 0
        kept, room = _kept.setdefault(texts, []), MAX_KEPT_BYTES
        for number, (text, ends) in enumerate(_blocks(texts)):
            stop_if_gone()
            other = kept[number] if number < len(kept) else _fold(text, ends)
            if (room := room - sum(it.nbytes for it in other)) >= 0:
                # Unlike an append, this is right when two threads have both folded the block.
                kept[number : number + 1] = [other]
            own, first = marks[first : first + len(ends)], first + len(ends)
            if len(other.entries) < len(ends):
                own[:] = self._scan(text, ends, phrases)
            if len(other.entries):
                own[other.entries] = self._scan(other.text, other.ends.astype(np.intp), phrases)
        return marks

    def _scan(self, text: Bytes, ends: Places, phrases: Sequence[Sequence[bytes]]) -> Marks:
        marks = np.zeros(len(ends), self.dtype)
        for bit, places in enumerate(_places_of(self._distinct, text), 2):
            marks[ends.searchsorted(places)] |= 1 << bit
        if len(complete := np.flatnonzero(marks == self.every_word)):
            starts = np.where(complete, ends[complete - 1] + 1, 0)
            for phrase in phrases:
                after = _past_phrase(phrase, text, starts)
                marks[ends.searchsorted(after)] |= STARTS_SO
                after = _past_gap(text, after)
                marks[ends.searchsorted(after[text[after] == _END])] |= IS_WHOLE
        return marks


def _words(text: bytes) -> bytes:
    """Gives the folded words of some strings, with spaces between them and the same ends."""
    lines = text.translate(_PLAIN_BYTES).replace(KEY_END, b"\n").decode()
    words = " ".join(_WORD.findall(unaccented(folded(lines)))).encode()
    return words.replace(b" \n", b"\n").replace(b"\n ", b"\n").replace(b"\n", KEY_END)


def _blocks(texts: Texts) -> Iterator[tuple[Bytes, Places]]:
    """Gives whole strings, and where each ends."""
    text, starts = texts.text, texts.starts
    for first in range(0, texts.count, STRINGS_PER_READ):
        bounds = np.asarray(starts[first : min(first + STRINGS_PER_READ, texts.count) + 1], np.intp)
        while len(bounds) > 1:
            count = min(int(bounds.searchsorted(bounds[0] + BLOCK_BYTES)), len(bounds) - 1)
            yield np.asarray(text[bounds[0] : bounds[count]]), bounds[1 : count + 1] - bounds[0] - 1
            bounds = bounds[count:]


def _fold(text: Bytes, ends: Places) -> _FoldedStrings:
    # Adding 1 turns an end into 0, and leaves only the other bytes past ASCII above 128.
    if (shifted := text + 1).max() <= 128:
        return _FoldedStrings(np.empty(0, np.int32), np.empty(0, np.uint8), np.empty(0, np.uint32))
    entries = np.flatnonzero(np.maximum.reduceat(shifted, np.append(0, ends[:-1] + 1)) > 128)
    strings, parts = text.tobytes().split(KEY_END), []
    for start in range(0, len(entries), STRINGS_PER_FOLD):
        some = entries[start : start + STRINGS_PER_FOLD].tolist()
        parts.append(_words(KEY_END.join([strings[it] for it in some]) + KEY_END))
    words = np.frombuffer(b"".join(parts), np.uint8)
    ends = np.flatnonzero(words == _END)
    return _FoldedStrings(entries.astype(np.int32), words, ends.astype(np.uint32))


def _places_of(words: Sequence[bytes], text: Bytes) -> Iterator[Places]:
    """Finds each at the start of a word or, in a script that has no spaces, anywhere."""
    # Whole arrays are compared far sooner than places are listed, so a rough test comes first.
    caseless = text | 32
    follows_no_letter = np.append(True, caseless - ord("a") >= 26)
    for word in words:
        is_spaced, size = not _IS_UNSPACED(word.decode()), max(len(text) - len(word), 0)
        may_start = follows_no_letter[:size].copy() if is_spaced else np.ones(size, np.bool_)
        for at in {0, len(word) // 2, len(word) - 1}:
            may_start &= caseless[at:][:size] == word[at] | 32
        places = np.flatnonzero(may_start)
        if is_spaced:
            places = places.compress(_PARTS_WORDS.take(text.take(places - 1)))
        yield _past_word(word, text, places)


def _past_word(word: bytes, text: Bytes, places: Places) -> Places:
    """Keeps the places that have the word, and moves them past it. A string's end stops them."""
    for byte in word:
        if not len(places):
            break
        places = places.compress(_PLAIN.take(text.take(places)) == byte) + 1
    return places


def _past_gap(text: Bytes, places: Places) -> Places:
    for _ in range(MAX_GAP):
        if not (is_gap := _PLAIN.take(text.take(places)) == _SPACE).any():
            break
        places = places + is_gap
    return places


def _past_phrase(phrase: Sequence[bytes], text: Bytes, places: Places) -> Places:
    for word in (*(it + b" " for it in phrase[:-1]), phrase[-1]):
        places = _past_word(word, text, _past_gap(text, places))
    return places
