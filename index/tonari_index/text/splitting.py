"""From text to words. Stored postings depend on these rules, so a change is a new format."""

import functools
import threading
import unicodedata
from collections.abc import Iterator

import regex
import Stemmer
import xxhash

LANGUAGES = tuple(Stemmer.algorithms())
WORD_BYTES = 8
"""The kernel knows a word by a hash of this size."""

# Most text is made of a few thousand pieces between spaces. A long one seldom comes twice.
CACHED_PIECES, LONGEST_CACHED = 1 << 16, 40

# These scripts put no space between words, or none before a particle.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = rf"[[{_SCRIPTS}ー〆]&&\w]"
SPACED = rf"(?:[[\p{{L}}\p{{N}}]--{UNSPACED}]\p{{M}}*)+"
_TOKEN = regex.compile(
    rf"({SPACED})((?:[-_./]{SPACED})*)|({UNSPACED}+)|(\p{{Extended_Pictographic}})", regex.V1
)
_PART, _JOINER, _DIGIT = (
    regex.compile(SPACED, regex.V1),
    regex.compile(r"[_./]"),
    regex.compile(r"\d"),
)
# The first of a run may be all that a query has of it, as in 3つ.
_WHOLE_WORD = regex.compile(r"^.|[\p{Han}\p{Hangul}]")
_LONE_HAN = regex.compile(r"(?<!\p{Han})\p{Han}(?!\p{Han})")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
# NFKC would spell the trade mark signs as letters of the word before them.
_BREAKS, _UNSEEN = regex.compile(r"[\u200b™℠]"), regex.compile(r"\p{Default_Ignorable_Code_Point}")
_HYPHENS = regex.compile(r"[\u2010\u2011\u2212]")


def folded(text: str) -> str:
    """Gives one spelling for every case, width and Unicode form."""
    if text.isascii():
        return text.lower()
    seen = _UNSEEN.sub("", _BREAKS.sub(" ", text))
    caseless = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", seen).casefold())
    return _HYPHENS.sub("-", caseless)


def unaccented(text: str) -> str:
    """Capitals are often written without accents. In other scripts a mark makes another letter."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)))


def whole_key(text: str) -> str:
    """Gives the form in which a query is compared with keys."""
    return " ".join(folded(text).split())


def hashed(word: str) -> bytes:
    return xxhash.xxh3_64_digest(word.encode())


class Splitter:
    """Any number of threads may split with one."""

    def __init__(self, language: str) -> None:
        """`language` is one of `LANGUAGES`, or empty for no stemming."""
        self._stemmer = Stemmer.Stemmer(language, 0) if language else None
        self._stemming = threading.Lock()
        self._cached = functools.lru_cache(CACHED_PIECES)(self._hashes)

    def words(self, text: str, is_query: bool = False, codes: bool = True) -> Iterator[str]:
        """With `codes`, a run such as x86-64 that has a digit is one more word, after its parts."""
        for first, rest, run, picture in _TOKEN.findall(folded(text)):
            if first:
                yield from map(self._stem, (first, *_PART.findall(rest)) if rest else (first,))
                if rest and codes and _DIGIT.search(first + rest):
                    yield unaccented(_JOINER.sub("-", first + rest))
            else:
                yield from _overlapping(run, is_query) if run else (picture,)

    def hashes(self, text: str, is_query: bool = False) -> bytes:
        """Gives the words' hashes, end to end."""
        cached, fresh = self._cached, self._hashes
        return b"".join(
            [(cached if len(it) <= LONGEST_CACHED else fresh)(it, is_query) for it in text.split()]
        )

    def wanted(self, text: str) -> set[bytes]:
        """Gives the words that a `match` asks for. A code may be part of a longer one."""
        return set(map(hashed, self.words(text, is_query=True, codes=False)))

    def _hashes(self, piece: str, is_query: bool) -> bytes:
        return b"".join(map(hashed, self.words(piece, is_query)))

    def _stem(self, word: str) -> str:
        # The last letter of a stock code is no plural.
        if self._stemmer and not _DIGIT.search(word):
            with self._stemming:
                word = self._stemmer.stemWord(word)
        return unaccented(word)


splitter_for = functools.cache(Splitter)


def _overlapping(run: str, is_query: bool) -> list[str]:
    """Pairs of characters need no dictionary. A text also has those that may be a word alone.

    A query has only the lone ones, or else 東京 would find 京都.
    """
    if len(run) == 1:
        return [run]
    singles: list[str] = (_LONE_HAN if is_query else _WHOLE_WORD).findall(run)
    return [*map(str.__add__, run, run[1:]), *singles]
