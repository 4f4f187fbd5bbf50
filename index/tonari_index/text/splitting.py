"""From text to words. Stored postings depend on these rules, so a change is a new format."""

import functools
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import regex
import Stemmer
import xxhash

from tonari.errors import SettingsError

JAPANESE = "japanese"
LANGUAGES = tuple(sorted([*Stemmer.algorithms(), JAPANESE]))
WORD_BYTES = 8
"""The kernel knows a word by a hash of this size."""

# Most text is made of a few thousand pieces between spaces. A long one seldom comes twice.
CACHED_PIECES, LONGEST_CACHED = 1 << 16, 40
MIN_PART = 3
# These scripts put no space between words, or none before a particle.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = rf"[[{_SCRIPTS}ー〆]&&\w]"
SPACED = rf"(?:[[\p{{L}}\p{{N}}]--{UNSPACED}]\p{{M}}*)+"
_TOKEN = regex.compile(
    rf"({SPACED}(?:[-_./]{SPACED})*)(?:['’]s\b)?|({UNSPACED}+)"
    r"|(\p{Extended_Pictographic}|\p{Regional_Indicator}{2})",
    regex.V1,
)
_THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_IS_JAPANESE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]").search
_JOINER, _DIGIT = regex.compile(r"[-_./]"), regex.compile(r"\d")
# The letter of 3D is a word, but a typed "a" should not find 85123A.
_DIGITS_OR_NOT = regex.compile(r"\d+|\D{2,}|(?<!\d{3})\D(?!\d{3})")
# In Japanese a change of script ends a word, unless kana inflect the kanji before them.
_PHRASE = regex.compile(
    r"[\p{Han}〆]+\p{Hiragana}*|\p{Hiragana}[\p{Hiragana}ー]*|[\p{Katakana}ー]+"
    r"|[^\p{Han}\p{Hiragana}\p{Katakana}]+"
)
# Either end of a phrase may be all that a query has of it, as in 3つ and お茶.
_SINGLE = regex.compile(r"^.|[\p{Han}\p{Hangul}]|.$")
# MeCab fails on a very long run, and is slow on a long one of unknown words.
_SENTENCE = regex.compile(r".{1,1000}")
_LONE_HAN = regex.compile(r"(?<!\p{Han})\p{Han}(?!\p{Han})")
# Unicode does not take these letters' strokes apart from them.
_STROKES = str.maketrans("łøđħŧı", "lodhti")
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
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare).translate(_STROKES)


def whole_key(text: str) -> str:
    """Gives the form in which a query is compared with keys."""
    return " ".join(folded(text).split())


def hashed(word: str, is_spare: bool = False) -> bytes:
    """The lowest bit is no part of a word's hash. It says that it adds nothing to a length."""
    return (xxhash.xxh3_64_intdigest(word.encode()) & ~1 | is_spare).to_bytes(WORD_BYTES, "little")


class Splitter:
    """Any number of threads may split with one."""

    def __init__(self, language: str) -> None:
        """`language` is one of `LANGUAGES`, or empty for none."""
        self._is_japanese = language == JAPANESE
        self._stemmed = "" if self._is_japanese else language
        self._cached = functools.lru_cache(CACHED_PIECES)(self._hashes)

    def words(self, text: str, is_query: bool = False) -> Iterator[tuple[str, bool]]:
        """Gives each word, and whether it is a spare one: another way to find the same place."""
        for spaced, run, picture in _tokens(text):
            if spaced:
                yield from self._spaced(spaced, is_query)
            elif self._is_japanese and _IS_JAPANESE(run):
                yield from _by_dictionary(run, is_query)
            elif run:
                for phrase in _PHRASE.findall(run):
                    yield from _overlapping(phrase, is_query)
            else:
                yield picture, False

    def hashes(self, text: str, is_query: bool = False) -> bytes:
        """Gives the words' hashes, end to end."""
        cached, fresh = self._cached, self._hashes
        return b"".join(
            [(cached if len(it) <= LONGEST_CACHED else fresh)(it, is_query) for it in text.split()]
        )

    def wanted(self, text: str) -> set[bytes]:
        """Gives the words that a `match` asks for. A code may be part of a longer one."""
        return {hashed(word) for word, is_spare in self.words(text, True) if not is_spare}

    def phrases(self, text: str) -> list[str]:
        """Gives what a `match` wants in one piece, though it is several words: codes and runs."""
        found = []
        for spaced, run, _ in _tokens(text):
            is_code = _JOINER.search(spaced) and _DIGIT.search(spaced)
            is_paired = not (self._is_japanese and _IS_JAPANESE(run))
            if is_code or (is_paired and len(self.wanted(run)) > 1):
                found.append(_plain(spaced or run))
        return found

    def _hashes(self, piece: str, is_query: bool) -> bytes:
        each = self.words(piece, is_query)
        return b"".join([hashed(word, is_spare and not is_query) for word, is_spare in each])

    def _spaced(self, joined: str, is_query: bool) -> Iterator[tuple[str, bool]]:
        """A code such as x86-64 is also a word as a whole. A text has 500 and ml for 500ml too."""
        for word in (words := _JOINER.split(joined)):
            if not _DIGIT.search(word):
                yield self._stem(word), False
                continue
            yield unaccented(word), False
            if not (is_query or word.isdecimal()):
                yield from zip(map(self._stem, _DIGITS_OR_NOT.findall(word)), repeat(True))
        if len(words) > 1 and _DIGIT.search(joined):
            yield unaccented("-".join(words)), True

    def _stem(self, word: str) -> str:
        return unaccented(_tools.stemmer(self._stemmed).stemWord(word) if self._stemmed else word)


splitter_for = functools.cache(Splitter)


def has_phrases(text: str, phrases: Iterable[str]) -> bool:
    return all(map(_plain(text).__contains__, phrases))


def _tokens(text: str) -> list[tuple[str, str, str]]:
    found: list[tuple[str, str, str]] = _TOKEN.findall(_THOUSANDS.sub("", folded(text)))
    return found


def _plain(text: str) -> str:
    return unaccented(_JOINER.sub("-", _THOUSANDS.sub("", folded(text))))


def _overlapping(phrase: str, is_query: bool) -> Iterator[tuple[str, bool]]:
    """Pairs of characters need no dictionary. A text also has those that may be a word alone.

    A query has only the lone ones, or else 東京 would find 京都.
    """
    yield from zip(map(str.__add__, phrase, phrase[1:]) if phrase[1:] else phrase, repeat(False))
    if phrase[1:]:
        yield from zip((_LONE_HAN if is_query else _SINGLE).findall(phrase), repeat(True))


def _by_dictionary(run: str, is_query: bool) -> Iterator[tuple[str, bool]]:
    tag = _tools.tagger()
    words = [(it.surface, it.is_unk) for part in _SENTENCE.findall(run) for it in tag(part)]
    for word, is_unknown in words:
        yield word, False
        # An unknown word may be a compound, as スマホケース is.
        if is_unknown and not is_query:
            for size in range(MIN_PART, len(word) - MIN_PART + 1):
                yield from ((word[:size], True), (word[size:], True))
    # With no sentence around it, a typed word may be split where a text has it whole.
    if is_query and len(words) > 1:
        yield run, True


def open_tagger() -> Any:
    try:
        import fugashi
        import ipadic
    except ImportError as error:
        raise SettingsError(
            f"--language {JAPANESE} needs {error.name}, which is not installed. "
            'In a clone of Tonari, run: pip install ".[japanese]"'
        ) from error
    return fugashi.GenericTagger(ipadic.MECAB_ARGS)


class _Tools(threading.local):
    """A stemmer and MeCab keep state between calls, so each thread has its own."""

    def __init__(self) -> None:
        self.stemmer, self.tagger = functools.cache(Stemmer.Stemmer), functools.cache(open_tagger)


_tools = _Tools()
