"""Small models that differ by their seeds, and their true answers."""

import functools
import json
import os
import tempfile

import numpy as np
import pytest

from tests.samples import clustered, names
from tonari_builder import build
from tonari_index import Index
from tonari_index.index import verify

ROWS = 300


def vectors(seed):
    return clustered(ROWS, 8, seed)


def build_model(address, seed, **options):
    """Returns the version."""
    return build(vectors(seed), address, keys=names(ROWS), **options).version


@functools.cache
def true_page(seed):
    units = vectors(seed) / np.linalg.norm(vectors(seed), axis=1, keepdims=True)
    scores = units @ units[0]
    return [(f"k{row}", pytest.approx(scores[row], abs=1e-5)) for row in np.argsort(-scores)[1:6]]


def page(index, **options):
    return list(index.most_similar("k0", topn=5, **options))


def fresh_page(address, **options):
    """Checks the index, and asks it as a machine that has never seen it would."""
    with tempfile.TemporaryDirectory() as cache:
        verify(address, cache=cache, **options)
        with Index.open(address, cache=cache, **options) as index:
            return page(index)


def pointer(s3, address):
    return json.loads(bytes(s3.store(address).get("CURRENT").bytes()).splitlines()[0])


def strays(s3, address):
    """Lists the objects that the manifests of the versions in the history do not call for."""
    objects, needed = s3.objects(address), {"CURRENT"}
    for version in (stated := pointer(s3, address))["history"]:
        files = manifest(s3, address, version)["files"].values()
        contents = {f"{it['xxh3']}-{it['size']}" for it in files}
        first, *own = (f"files/{it}" for it in stated["objects"][version])
        needed |= {first, *(it for it in own if it.rpartition("/")[2] in contents)}
    return sorted(objects.keys() - needed)


def manifest(s3, address, version):
    name = pointer(s3, address)["objects"][version][0]
    return json.loads(bytes(s3.store(address).get(f"files/{name}").bytes()))


def object_of(s3, address, version, file):
    checksum = manifest(s3, address, version)["files"][file]["xxh3"]
    return next(f"files/{it}" for it in pointer(s3, address)["objects"][version] if checksum in it)


def cached(cache):
    return sorted(it.name for it in cache.glob("*/versions/[0-9]*"))


def build_in_child(variables, address, seed, options):
    os.environ.update(variables)
    build_model(address, seed, **options)
