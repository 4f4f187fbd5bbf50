"""Measures whether each row should also lie in a second list.

That doubles the lists' length. But where a row's neighbours resemble it in several ways, one list
serves only one of them, and a search has to read much further for the rest.
"""

import numpy as np

from tonari._core.values import Floats
from tonari_builder.threads import batches, in_threads
from tonari_index.native.kernel import Rows

QUERIES, QUERIES_PER_TASK, NEIGHBOURS, FOUND_SHARE = 384, 32, 32, 0.95
# The second entries also cost memory, and time to build.
MIN_GAIN = 1.2


def pays(sample: Floats, lists: Rows, centroids: Floats) -> bool:
    """Compares how many entries a search must read. `lists` has the two of each sampled row."""
    directions = centroids / np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1e-20)
    sizes = [np.bincount(lists[:, :it].ravel(), minlength=len(centroids)) for it in (1, 2)]

    def to_read(asked: Floats) -> Rows:
        """Gives, with one list and with two, the entries up to each neighbour of each query."""
        near = [np.argpartition(it, -NEIGHBOURS)[-NEIGHBOURS:].copy() for it in asked @ sample.T]
        order = np.argsort(-asked @ directions.T)
        ranks = np.take_along_axis(np.argsort(order), lists[near].reshape(len(near), -1), 1)
        both = ranks.reshape(len(near), -1, 2)
        each = zip(sizes, (both[..., 0], both.min(axis=2)), strict=True)
        return np.stack([np.take_along_axis(it[order].cumsum(1), at, 1) for it, at in each])

    read = np.hstack(in_threads(to_read, batches(sample[:QUERIES], QUERIES_PER_TASK)))
    alone, spilled = np.quantile(read.reshape(2, -1), FOUND_SHARE, axis=1)
    return bool(alone > MIN_GAIN * spilled)
