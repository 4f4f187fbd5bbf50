"""gensim's Word2Vec, FastText, Doc2Vec and KeyedVectors, saved or in memory.

Both are read through their attributes, under the names that each version of gensim gave them.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari_sources.errors import SourceError, counted
from tonari_sources.key_files import as_keys
from tonari_sources.npy import check_matrix
from tonari_sources.reader import Chunks, ReadJob
from tonari_sources.streams import refusing_damage
from tonari_sources.vectors import pickles
from tonari_sources.vectors.arrays import matrix_chunks
from tonari_sources.vectors.doc2vec import untrained_rows, zeroing
from tonari_sources.vectors.fasttext import with_ngrams

_KEYS = ("index_to_key", "index2word", "index2entity")
_VECTORS = ("vectors_docs", "doctag_syn0", "vectors", "syn0")
_FASTTEXT_PARTS = ("vectors_vocab", "vectors_ngrams")


def is_gensim_object(source: object) -> bool:
    return any(kind.__module__.startswith("gensim.") for kind in type(source).__mro__)


def read_gensim_file(path: Path, reading: ReadJob) -> Chunks:
    model = pickles.load(path)
    _attach_side_files(model, _choose_vectors(model, reading), path)
    yield from read_gensim_object(model, reading)


def read_gensim_object(model: Any, reading: ReadJob) -> Chunks:
    name, holder = reading.name, _choose_vectors(model, reading)
    matrix = _first(holder, *_VECTORS)
    # gensim 4 saves a FastText model without its words' vectors, only with their parts.
    composed = matrix is None
    if composed:
        matrix = _first(holder, "vectors_vocab")
    labels = _labels(holder)
    if labels is None or not isinstance(matrix, np.ndarray):
        raise SourceError(
            f"{name} holds a {type(model).__name__}, with no keyed vectors. "
            "Pass a trained Word2Vec, FastText or Doc2Vec model, or KeyedVectors."
        )
    check_matrix(name, matrix.shape, matrix.dtype)
    if len(labels) != len(matrix):
        raise SourceError(
            f"{name} has {counted(len(labels), 'key')} but {counted(len(matrix), 'vector')}. "
            "Check that its .npy files were saved with it."
        )
    counts = _counts(holder, labels)
    # KeyedVectors fills its rows from the top, and marks those still free with None.
    while labels and labels[-1] is None:
        labels.pop()
    if unused := len(matrix) - len(labels):
        reading.note(f"Dropped {counted(unused, 'row')} that gensim left with no key.")
    attributes = {} if counts is None else {"count": counts}
    chunks = matrix_chunks(as_keys(labels, name), matrix, attributes, reading)
    if composed:
        chunks = with_ngrams(chunks, holder.vectors_ngrams, holder.min_n, holder.max_n)
    elif len(untrained := untrained_rows(model, holder, matrix, name)):
        chunks = zeroing(untrained, chunks, reading)
    yield from chunks


def _first(holder: Any, *names: str) -> Any:
    # Not getattr: gensim keeps old names as properties that raise or warn.
    fields = getattr(holder, "__dict__", {})
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _choose_vectors(model: Any, reading: ReadJob) -> Any:
    name, documents = reading.name, _first(model, "dv", "docvecs")
    if documents is None and reading.doc2vec_words:
        raise SourceError(f"--doc2vec-words applies only to Doc2Vec, not {name}. Leave it out.")
    if documents is not None and not reading.doc2vec_words:
        return documents
    if documents is not None and _first(model, "sg") and not _first(model, "dbow_words"):
        raise SourceError(
            f"{name} was trained with dm=0 and dbow_words=0, so its word vectors are random. "
            "Leave out --doc2vec-words, or train with dbow_words=1."
        )
    words = _first(model, "wv", "kv")
    return model if words is None else words


def _labels(holder: Any) -> list[Any] | None:
    tags = _first(holder, "offset2doctag")
    if tags is not None:
        # Before gensim 4, int tags are row numbers, and string tags follow them.
        return [*range(holder.max_rawint + 1), *tags]
    labels = _first(holder, *_KEYS)
    return None if labels is None else list(labels)


def _counts(holder: Any, labels: list[Any]) -> NDArray[np.int64] | None:
    if vocabulary := _first(holder, "vocab"):
        entries = [vocabulary.get(label) for label in labels]
        counts = np.array([_first(entry, "count") or 0 for entry in entries])
        trained = _first(entries[0], "sample_int") is not None
    else:
        extras = _first(holder, "expandos") or {}
        counts, trained = np.asarray(extras.get("count", ())), "sample_int" in extras
    if counts.dtype.kind not in "iuf" or len(counts) != len(labels) or not counts.any():
        return None
    # Loading a word2vec file, gensim makes up counts that fall by one with each row.
    if not trained and (np.diff(counts[counts > 0]) == -1).all():
        return None
    return counts.astype(np.int64)


def _attach_side_files(model: Any, holder: Any, path: Path) -> None:
    """Map the arrays that gensim saved beside the model. Those for training are not needed."""
    suffix = "npz" if path.suffix in (".gz", ".bz2") else "npy"
    arrays = [
        (owner, field, Path(f"{prefix}.{field}.{suffix}"))
        for owner, prefix in _parts(model, str(path))
        for field in _first(owner, "__numpys") or ()
    ]
    for owner, field, file in arrays:
        if owner is not holder or field not in _VECTORS + _FASTTEXT_PARTS:
            continue
        if not file.exists():
            missing = ", ".join(file.name for _, _, file in arrays if not file.exists())
            raise SourceError(
                f"gensim saved {path.name} with side files that are missing: {missing}. "
                "Put them in the same folder, under those names."
            )
        with refusing_damage(file, "an array"):
            loaded = np.load(file, mmap_mode="r")
            setattr(owner, field, loaded["val"] if suffix == "npz" else loaded)


def _parts(model: Any, prefix: str) -> Iterator[tuple[Any, str]]:
    yield model, prefix
    for field in _first(model, "__recursive_saveloads") or ():
        yield from _parts(_first(model, field), f"{prefix}.{field}")
