"""HDF5 files that state their distance, as those of ann-benchmarks do."""

import h5py
import numpy as np
import pytest

from tests.samples import clustered
from tonari_builder import SourceError, build
from tonari_index import Index

VECTORS = clustered(50, 4)
DOTS = VECTORS @ VECTORS[0]
SCORES = {"dot": DOTS, "cosine": DOTS / np.linalg.norm(VECTORS, axis=1)}
SCORES["euclidean"] = -np.square(VECTORS - VECTORS[0]).sum(axis=1)


def nearest(folder, distance, **options):
    with h5py.File(folder / "v.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = VECTORS, VECTORS[:2], distance
    build(folder / "v.hdf5", folder / "index", array="train", row_keys=True, **options)
    return [int(key) for key, _ in Index.open(folder / "index").most_similar(VECTORS[0])]


@pytest.mark.parametrize(
    ("distance", "metric"),
    [
        ("angular", "cosine"),
        ("dot", "dot"),
        (np.bytes_("IP"), "dot"),
        (["inner_product"], "dot"),
        ("euclidean", "euclidean"),
        ("L2", "euclidean"),
    ],
)
def test_a_stated_distance_is_the_metric(tmp_path, distance, metric):
    assert nearest(tmp_path, distance) == np.argsort(-SCORES[metric])[:10].tolist()


@pytest.mark.parametrize("distance", ["jaccard", "hamming", 2])
def test_a_distance_that_we_lack_needs_a_metric(tmp_path, distance):
    with pytest.raises(SourceError, match=f"'{distance}'.*--metric"):
        nearest(tmp_path, distance)
    assert not (tmp_path / "index").exists()
    assert nearest(tmp_path, distance, metric="dot") == np.argsort(-DOTS)[:10].tolist()
