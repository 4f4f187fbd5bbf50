"""Generated texts, and what their words score. It shares no code with Tonari."""

import functools
import math
import re
import unicodedata
from collections import Counter

import numpy as np
import Stemmer

K1, B = 1.2, 0.75
VOCABULARY = [
    *("red", "Lanterns", "of", "lantern", "gift", "HANGING", "hangs", "x86-64", "t-light", "64"),
    *("ＲＥＤ", "85123A", "libc6-dev", "(heart)", "Café", "cafe", "hearts,", "2", "b1", "k3"),
    *(first + second for first in "bcdfglmnprst" for second in ("ab", "ex", "ip", "on", "ut")),
]
FREQUENCIES = [1 / (rank + 1.5) ** 1.3 for rank in range(len(VOCABULARY))]


def some_text(rng):
    """Most are short, so that many tie. A long one has a word more often than a byte can count."""
    (length,) = rng.choices([0, 1, 2, 3, 6, 40, 300, 1_500], [1, 15, 30, 30, 20, 3, 0.7, 0.3])
    return " ".join(rng.choices(VOCABULARY, FREQUENCIES, k=length)) or "?"


def some_typed(rng, keys):
    """Draws common, rare, repeated and unknown words, or a whole key, or no word."""
    if rng.random() < 0.15:
        key = rng.choice(keys)
        return rng.choice([key, key.upper(), f" {key}\u3000", key.replace("k", "Ｋ"), "", '"*" -'])
    weights = rng.choice([FREQUENCIES, FREQUENCIES, None])
    typed = rng.choices(VOCABULARY, weights, k=rng.choice([1, 1, 2, 2, 3, 5, 12, 70]))
    return " ".join(
        typed + rng.choice([[], [], [], typed[:1], ["unheard a x 85123"], [rng.choice(keys)]])
    )


def folded(text):
    return unicodedata.normalize("NFKC", text).casefold().strip()


@functools.cache
def _stem(word, language):
    if language and word.isalpha():
        word = Stemmer.Stemmer(language).stemWord(word)
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))


@functools.cache
def words_in(text, language):
    """Gives the words, the whole codes such as x86-64, and the parts of words such as x86.

    It knows only the scripts that have spaces.
    """
    runs = [re.split("[-_./]", it) for it in re.findall(r"[^\W_]+(?:[-_./][^\W_]+)*", folded(text))]
    words = [_stem(word, language) for run in runs for word in run]
    codes = [it for it in map("-".join, runs) if "-" in it and re.search(r"\d", it)]
    return words, codes, [_stem(part, language) for it in words for part in _parts(it)]


def _parts(word):
    """A lone letter beside three digits or more is none."""
    parts = re.findall(r"\d+|\D+", word)
    for at, part in enumerate(parts if len(parts) > 1 else []):
        if part.isdigit() or len(part) > 1 or max(map(len, parts[max(at - 1, 0) : at + 2])) < 3:
            yield part


def words_of(values, language):
    """Gives all that finds these values, and their length, to which codes and parts add nothing."""
    held = [it for value in values for it in (value if isinstance(value, list) else [value])]
    each = [words_in(str(it), language) for it in held if it is not None]
    return [word for it in each for kind in it for word in kind], sum(len(it[0]) for it in each)


def matches(value, typed, language):
    wanted, codes, _ = words_in(typed, language)
    held = words_of([value], language)[0]
    has_codes = all(any(code in it for it in held) for code in codes)
    return bool(wanted) and set(wanted) <= set(held) and has_codes


class Documents:
    def __init__(self, keys, items, names, language):
        self.keys, self.language = np.array([folded(it) for it in keys], object), language
        self.counts, self.lengths = {}, np.zeros(len(keys))
        for row, key in enumerate(keys):
            item = items.get(key, {}) | {"key": key}
            words, self.lengths[row] = words_of(map(item.get, names), language)
            for word, count in Counter(words).items():
                self.counts.setdefault(word, {})[row] = count

    def scores(self, typed):
        """Gives each item's BM25 over the sum of the idfs."""
        total, idfs = np.zeros(len(self.keys)), 0.0
        words, codes, _ = words_in(typed, self.language)
        for word in words + codes:
            if held := self.counts.get(word):
                idf = math.log(1 + (len(self.keys) - len(held) + 0.5) / (len(held) + 0.5))
                rows, tf = np.array(list(held.items())).T
                length = self.lengths[rows] / self.lengths.mean()
                total[rows] += idf * tf / (tf + K1 * (1 - B + B * length))
                idfs += idf
        # Equal sums must tie, in whatever order they were added.
        scores = (total / (idfs or 1)).round(12)
        scores[self.keys == np.array(folded(typed), object)] = 1
        return scores
