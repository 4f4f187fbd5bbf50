"""A tiny index, and a way to see a key set as queries see it."""

import numpy as np

from tests.samples import clustered, names
from tonari_builder import build

KEYS = names(60)
VECTORS = clustered(len(KEYS), 6)
ANY = np.ones(VECTORS.shape[1], np.float32)


def build_shop(path, **options):
    build(VECTORS, path, keys=KEYS, **options)
    return path


def members(index, name):
    return set(dict(index.most_similar(ANY, topn=10_000, allow_sets=name)))
