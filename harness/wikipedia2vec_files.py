"""Write Wikipedia2Vec's model file and its text exports, without the wikipedia2vec package."""

import joblib
import numpy as np
from marisa_trie import RecordTrie, Trie


def entity_key(title):
    return "ENTITY/" + title.replace(" ", "_")


def write_model(path, words, titles, redirects, vectors, *, spare_stats=0, dictionary=dict):
    """Write a `.pkl` model, and return the key of each row of `vectors`.

    `redirects` maps a title to one of `titles`. The format keeps words, then entities, in their
    tries' order, so `vectors` is written as it is (a memmap will do) and the keys are arranged to
    suit. Row i has the count i + 10 and the document count i + 1.
    """
    word_trie, entity_trie = Trie(words), Trie(titles)
    assert len(word_trie) + len(entity_trie) == len(vectors)
    stats = (np.arange(len(vectors) + spare_stats)[:, None] + [10, 1]).astype(np.int32)
    targets = ((title, (entity_trie[target],)) for title, target in redirects.items())
    parts = dictionary(
        word_dict=word_trie.tobytes(),
        entity_dict=entity_trie.tobytes(),
        redirect_dict=RecordTrie("<I", targets).tobytes(),
        word_stats=stats[: len(word_trie) + spare_stats],
        entity_stats=stats[len(word_trie) :],
        meta={"language": "en", "lowercase": True, "build_params": {}},
    )
    matrix = np.asarray(vectors, np.float32)
    joblib.dump({"syn0": matrix, "syn1": matrix, "dictionary": parts, "train_params": {}}, path)
    return [
        *map(word_trie.restore_key, range(len(word_trie))),
        *map(entity_key, map(entity_trie.restore_key, range(len(entity_trie)))),
    ]


def write_export(path, style, words, titles, vectors):
    """Write the `default`, `word2vec` or `glove` text export, and return the keys."""
    names = [*words, *(f"ENTITY/{title}" for title in titles)]
    with path.open("w", encoding="utf-8") as file:
        if style == "word2vec":
            file.write(f"{len(vectors)} {len(vectors[0])}\n")
        for name, vector in zip(names, vectors, strict=True):
            start = f"{name}\t" if style == "default" else f"{name.replace(' ', '_')} "
            file.write(start + " ".join(f"{value:.3f}" for value in vector) + "\n")
    return [*words, *map(entity_key, titles)]
