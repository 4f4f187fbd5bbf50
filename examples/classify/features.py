"""A document as a vector: Doc2Vec, or the mean of what a Tonari index knows in it."""

import numpy as np
from gensim.models.doc2vec import Doc2Vec, TaggedDocument

from examples.classify.corpus import Document, InputError
from tonari import Client

LONGEST_NAME = 8
"""The length is in tokens. Each one more adds a look-up for every token of the corpus."""


def find_entities(document: Document, client: Client) -> list[str]:
    """Finds, from the left, the longest runs of tokens that are entities or redirect to one."""
    first, last = _runs(document)
    keys = client.resolve(["ENTITY/" + name for name in document.keys_of(first, last)])
    entities, taken = [], -1
    for at, key in enumerate(keys):
        if key and first[at] > taken:
            entities.append(key)
            taken = last[at]
    return entities


def _runs(document: Document) -> tuple[np.ndarray, np.ndarray]:
    """The first and last token of each run that may be a name: leftmost first, then longest."""
    count = len(document.starts)
    first = np.arange(count).repeat(LONGEST_NAME)
    last = first + np.tile(np.arange(LONGEST_NAME)[::-1], count)
    first, last = first[last < count], last[last < count]
    # A name may hold other parts of speech, as 千と千尋の神隠し does, so one noun is enough.
    nouns_before = np.concatenate([[0], np.cumsum(document.is_noun)])
    has_noun = nouns_before[last + 1] > nouns_before[first]
    kept = has_noun & (document.lines[first] == document.lines[last])
    return first[kept], last[kept]


def find_words(document: Document, client: Client) -> list[str]:
    """The nouns, in lower case where the index lacks them as written, as Wikipedia2Vec does."""
    nouns = document.nouns()
    return [key or noun.lower() for noun, key in zip(nouns, client.resolve(nouns), strict=True)]


def doc2vec(documents: list[Document]) -> np.ndarray:
    """Trained on the nouns of all the documents. It never sees their categories."""
    tagged = [TaggedDocument(document.nouns(), [at]) for at, document in enumerate(documents)]
    # One thread, so that a second run gives the same vectors. All else is gensim's default.
    model = Doc2Vec(workers=1)
    model.build_vocab(tagged)
    if not len(model.wv):
        raise InputError(
            f"No noun occurs the {model.min_count} times that Doc2Vec needs. Add text."
        )
    model.train(tagged, total_examples=len(tagged), epochs=model.epochs)
    return model.dv.vectors
