"""What people might type, drawn from a corpus, and its vectors by the corpus's own model."""

from collections import Counter

import numpy as np

from benchmarks.searching.corpora import Corpus, embed, words

COMMON, RARE, FEW, TITLE = "One common word", "One rare word", "Two or three words", "A whole title"
COMMON_SHARE, RARE_SHARE = 0.01, 0.0005
"""A common word is in this share of the documents or more, and a rare one in this or less."""
SAMPLED = 50_000


def draw(corpus: Corpus, count: int) -> dict[str, list[str]]:
    """Take each query from a document, so that a word is asked for as often as it is written."""
    random = np.random.default_rng(0)
    sample = corpus.items.sample(min(SAMPLED, len(corpus.items)), random_state=0)
    documents = [words(it) for it in sample["key"] + " " + sample["description"]]
    df = Counter(word for it in documents for word in set(it))
    written = [word for it in documents for word in it if word.isalpha()]
    common = [it for it in written if df[it] >= COMMON_SHARE * len(sample)]
    rare = [it for it in written if df[it] <= max(RARE_SHARE * len(sample), 1)]
    titles = [it.split(". ")[0] for it in sample["description"]]
    titles = [it for it in titles if len(words(it)) >= 3][: 2 * count]
    few = [random.choice(words(it), random.integers(2, 4), replace=False) for it in titles[count:]]
    return {
        COMMON: random.choice(common, count).tolist(),
        RARE: random.choice(rare, count).tolist(),
        FEW: [" ".join(it) for it in few],
        TITLE: titles[:count],
    }


def with_vectors(corpus: Corpus, count: int) -> dict[str, list[dict]]:
    """Give the arguments of each query by words and by their vector, as `search` would ask."""
    drawn, kept = draw(corpus, count), corpus.folder / f"typed-{count}.npz"
    if not kept.exists():
        np.savez(kept, **{kind: corpus.project(embed(it)) for kind, it in drawn.items()})
    with np.load(kept) as vectors:
        return {
            kind: [
                {"positive": vector, "keywords": text}
                for vector, text in zip(vectors[kind], texts, strict=True)
            ]
            for kind, texts in drawn.items()
        }
