"""Doc2Vec makes a random row for each int up to its highest tag, even if no document has it."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari_sources.errors import SourceError, Tally
from tonari_sources.reader import Chunks, ReadJob, spans

# What Doc2Vec adds to its seed for the documents' first vectors.
_DOCUMENT_SEED = 7919


def untrained_rows(model: Any, holder: Any, matrix: NDArray[Any], name: str) -> NDArray[np.intp]:
    """The rows of int tags that training never touched. `holder` is the model or its vectors."""
    fields = vars(model)
    if not (tags := _int_tags(vars(holder))):
        return np.arange(0)
    drawn = np.flatnonzero(_are_as_drawn(matrix[:tags], fields.get("seed", 1)))
    # Only a whole model that gensim 4 made is sure to hold the seed that drew its rows.
    if len(drawn) or any(it["event"] == "created" for it in fields.get("lifecycle_events") or ()):
        return drawn
    # Otherwise their size tells: they were drawn within this bound, which training soon leaves.
    bound = (0.5 if "max_rawint" in vars(holder) else 1) * 1.0001 / matrix.shape[1]
    peaks = np.concatenate([np.abs(matrix[it]).max(axis=1) for it in spans(*matrix.shape)])
    small, moved = np.flatnonzero(peaks[:tags] <= bound), peaks[peaks > bound]
    if len(moved) and np.median(moved) > 2 * bound:
        return small
    if len(small) and tags > (documents := fields.get("corpus_count") or tags):
        raise SourceError(
            f"{name} has rows for the int tags 0 to {tags - 1:,}, but only {documents:,} "
            f"documents, and its values do not show which rows were never trained. Save the "
            f"vectors of the tags that you used as a .npy file, and pass the tags with --keys."
        )
    return np.arange(0)


def zeroing(untrained: NDArray[np.intp], chunks: Chunks, reading: ReadJob) -> Chunks:
    """Untrained rows become zeros, which keep their keys and places, but no query returns."""
    start, zeroed = 0, Tally()
    for chunk in chunks:
        is_untrained = np.isin(np.arange(start, start := start + len(chunk.keys)), untrained)
        zeroed.add(list(compress(chunk.keys, is_untrained)))
        yield replace(chunk, vectors=np.where(is_untrained[:, None], 0, chunk.vectors))
    reading.findings.untrained = zeroed.count
    reading.note(*zeroed.notes("Stored zeros for {} that Doc2Vec never trained"))


def _are_as_drawn(matrix: NDArray[Any], seed: int) -> NDArray[np.bool_]:
    """Whether each row is still as gensim 4 drew it, or was only normalised since."""
    size, rng, same = matrix.shape[1], np.random.default_rng(seed + _DOCUMENT_SEED), []
    for span in spans(len(matrix), size):
        drawn = (rng.random(matrix[span].shape, np.float32) * 2 - 1) / size
        forms = drawn, drawn / np.linalg.norm(drawn, axis=1, keepdims=True)
        same.append(np.isclose(matrix[span], forms, rtol=1e-6, atol=0).all(axis=2).any(axis=0))
    return np.concatenate(same)


def _int_tags(fields: dict[str, Any]) -> int:
    if "max_rawint" in fields:
        return int(fields["max_rawint"]) + 1
    # Only training adds this field, and only Doc2Vec lists keys that it does not look up.
    if "vectors_lockf" not in fields:
        return 0
    labels, rows = fields.get("index_to_key") or (), fields.get("key_to_index") or ()
    return next((at for at, it in enumerate(labels) if it != at or it in rows), len(labels))
