"""Read the livedoor news corpus, and split its articles into tokens with MeCab."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import fugashi
import ipadic
import numpy as np
from numpy.typing import NDArray

NOUN = "名詞"
HEADER_LINES = 2
"""The URL and the date, which come before the title."""


class InputError(Exception):
    """A mistake that the user can correct."""


@dataclass(frozen=True)
class Document:
    """A text, and for each of its tokens where it lies and whether it is a noun."""

    text: str
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    lines: NDArray[np.int32]
    is_noun: NDArray[np.bool_]

    def nouns(self) -> list[str]:
        return self.keys_of(self.is_noun, self.is_noun)

    def keys_of(self, first: np.ndarray, last: np.ndarray) -> list[str]:
        """The text from each `first` token through its `last`, with any spaces between them."""
        spans = zip(self.starts[first].tolist(), self.ends[last].tolist(), strict=True)
        return [self.text[start:end] for start, end in spans]


def read_corpus(folder: Path, fewest: int) -> tuple[list[str], list[str]]:
    """Each article's title and body, and its category. A category needs `fewest` articles."""
    # The archive unpacks to a folder named text, so the folder above it is accepted too.
    for root in (folder, folder / "text"):
        paths = sorted(path for path in root.glob("*/[!.]*.txt") if path.name != "LICENSE.txt")
        sizes = Counter(path.parent.name for path in paths)
        if len(sizes) > 1:
            break
    else:
        raise InputError(
            f"{folder} does not hold two or more category folders of .txt articles. "
            "Unpack the corpus, and name its folder."
        )
    if small := [category for category, size in sizes.items() if size < fewest]:
        raise InputError(
            f"Cross-validation needs {fewest} articles in each category. "
            f"Add to or remove: {', '.join(small)}."
        )
    return [_article(path) for path in paths], [path.parent.name for path in paths]


def _article(path: Path) -> str:
    try:
        return "\n".join(path.read_text(encoding="utf-8").split("\n")[HEADER_LINES:])
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Convert it or remove it.") from None


def tokenise(texts: list[str]) -> list[Document]:
    tagger = fugashi.GenericTagger(ipadic.MECAB_ARGS)
    return [_document(text, tagger) for text in texts]


def _document(text: str, tagger: fugashi.GenericTagger) -> Document:
    tokens, end = [], 0
    for number, line in enumerate(text.split("\n")):
        for token in tagger(line):
            start = text.index(token.surface, end)
            end = start + len(token.surface)
            tokens.append((start, end, number, token.feature_raw.startswith(NOUN)))
    starts, ends, lines, is_noun = np.array(tokens, np.int32).reshape(-1, 4).T.copy()
    return Document(text, starts, ends, lines, is_noun.astype(np.bool_))
