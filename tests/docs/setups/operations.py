"""An index, and a newer model of the same items."""

from gensim.models import KeyedVectors

from tests.samples import clustered, names
from tonari_builder import build


def prepare(_stack):
    keys = ["kettle", *names(299)]
    build(clustered(300, 16), "indexes/shop", keys=keys)
    tonight = KeyedVectors(16)
    tonight.add_vectors(keys, clustered(300, 16, seed=1))
    tonight.save("tonight.model")
