"""A tiny index, and a way to see a key set as queries see it."""

from dataclasses import replace

import numpy as np

from tests.samples import clustered, names
from tonari_builder import build
from tonari_index.format.directory import Directory
from tonari_index.sets.identity import identity_of

KEYS = names(60)
VECTORS = clustered(len(KEYS), 6)
ANY = np.ones(VECTORS.shape[1], np.float32)


def build_shop(path, **options):
    build(VECTORS, path, keys=KEYS, **options)
    return path


def identity(path):
    """The name under which a shared store files the index's sets."""
    return identity_of(Directory(path))


def without_identity(path):
    """Makes a new index what a stored one is: known to a shared store by its folder's name."""
    directory = Directory(path)
    [name] = directory.history()
    manifest = replace(directory.manifest(name), identity="", requires=[])
    new = f"1-{manifest.write(directory.folder(name))}"
    directory.folder(name).rename(directory.folder(new))
    (path / "CURRENT").write_text(f"{new}\n")
    return path


def members(index, name):
    return set(dict(index.most_similar(ANY, topn=10_000, allow_sets=name)))
