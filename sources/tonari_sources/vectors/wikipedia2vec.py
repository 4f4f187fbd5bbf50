"""Wikipedia2Vec's `.pkl` model, and the kinds of its keys."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari_index.format.entities import entity_key, is_entity
from tonari_sources.errors import SourceError, require
from tonari_sources.npy import check_matrix
from tonari_sources.reader import Chunks, ReadJob
from tonari_sources.streams import unpacked
from tonari_sources.vectors import pickles
from tonari_sources.vectors.arrays import matrix_chunks

_KINDS = np.array(["word", "entity"], object)
_PARTS = ("word_dict", "entity_dict", "redirect_dict", "word_stats", "entity_stats")
_TRIES = {("marisa_trie", "Trie"), ("marisa_trie", "RecordTrie")}


def kinds_of(keys: list[str]) -> dict[str, NDArray[Any]]:
    """Gives each row of a text export its `kind`."""
    return {"kind": _KINDS[np.fromiter(map(is_entity, keys), np.uint8, len(keys))]}


def read_wikipedia2vec(path: Path, reading: ReadJob) -> Chunks:
    with unpacked(path) as plain:
        matrix, words, entities, redirects, *statistics = _load(plain)
        check_matrix(path.name, matrix.shape, matrix.dtype)
        sizes = len(words), len(entities)
        # Some published files have more rows of statistics than keys.
        counts = np.concatenate([rows[:n] for rows, n in zip(statistics, sizes, strict=True)])
        if not len(matrix) == len(counts) == sum(sizes):
            raise SourceError(
                f"{path.name} has {sum(sizes):,} keys, but {len(matrix):,} vectors and "
                f"{len(counts):,} counts. Copy or save it again."
            )
        entity_keys = [entity_key(title) for title in _by_id(entities)]
        reading.findings.aliases += (
            (entity_key(title), entity_keys[target]) for title, (target,) in redirects.iteritems()
        )
        attributes = {
            "kind": np.repeat(_KINDS, sizes),
            "count": counts[:, 0].astype(np.int64),
            "doc_count": counts[:, 1].astype(np.int64),
        }
        yield from matrix_chunks(_by_id(words) + entity_keys, matrix, attributes, reading)


def _by_id(trie: Any) -> list[str]:
    return [trie.restore_key(number) for number in range(len(trie))]


def _load(path: Path) -> tuple[Any, ...]:
    """Returns the vectors, then the dictionary's `_PARTS`."""
    marisa_trie = require("marisa_trie", "wikipedia")
    model = _unpickle(path)
    if not isinstance(model, dict) or "dictionary" not in model or model.get("syn0") is None:
        raise SourceError(
            f"{path.name} is a pickle, but not a trained Wikipedia2Vec model. "
            "For other vectors, save a .npy file and pass --keys."
        )
    with pickles.unpickling(path):
        parts = _dictionary_parts(model["dictionary"])
        empty = marisa_trie.Trie(), marisa_trie.Trie(), marisa_trie.RecordTrie("<I")
        tries = [
            trie.frombytes(part) if isinstance(part, bytes) else part
            for trie, part in zip(empty, parts, strict=False)
        ]
        return model["syn0"], *tries, *(np.asarray(part).reshape(-1, 2) for part in parts[3:])


def _dictionary_parts(dictionary: Any) -> list[Any]:
    if isinstance(dictionary, dict):
        return [dictionary[part] for part in _PARTS]
    if dictionary.state is None:
        return [getattr(dictionary, f"_{part}") for part in _PARTS]
    # Cython pickles an object as the tuple of its fields, in the order of their names.
    found = [v for v in dictionary.state if isinstance(v, np.ndarray) or hasattr(v, "frombytes")]
    named = dict(zip(sorted(_PARTS), found, strict=True))
    return [named[part] for part in _PARTS]


def _unpickle(path: Path) -> Any:
    numpy_pickle = require("joblib.numpy_pickle", "wikipedia")

    class NumbersWrapper(numpy_pickle.NumpyArrayWrapper):  # type: ignore[name-defined,misc]
        """Some versions of joblib load an array of objects as a pickle, with no limits."""

        def read(self, *arguments: Any) -> Any:
            if self.dtype.hasobject:
                raise ValueError("it holds an array of Python objects")
            return super().read(*arguments)

    class ModelUnpickler(numpy_pickle.NumpyUnpickler):  # type: ignore[name-defined,misc]
        """joblib.load would import wikipedia2vec for an old file's Dictionary."""

        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("joblib.numpy_pickle", "NumpyArrayWrapper"):
                return NumbersWrapper
            if (module, name) in _TRIES:
                return super().find_class(module, name)
            return pickles.find_global(module, name, super().find_class)

    with path.open("rb") as file, pickles.unpickling(path):
        return ModelUnpickler(str(path), file, ensure_native_byte_order=False, mmap_mode="r").load()
