"""The kernel chooses the codes that FAISS would."""

import faiss
import numpy as np
import pytest

from tonari_builder.training.lists.encoding import CODE_BITS, Encoder


@pytest.mark.parametrize(("subspaces", "width"), [(4, 1), (7, 2), (5, 3), (12, 4)])
def test_the_codes_are_as_near_as_those_of_faiss_and_it_can_read_them(subspaces, width):
    # Small whole numbers have exact distances, and many ties.
    rng, dimensions = np.random.default_rng(0), subspaces * width
    values, centres = (rng.integers(-9, 9, (it, dimensions)).astype("f4") for it in (200, 16))
    codebook = faiss.ProductQuantizer(dimensions, subspaces, CODE_BITS)
    faiss.copy_array_to_vector(centres.ravel(), codebook.centroids)
    encoder = Encoder(None, None, codebook, np.ones((2, dimensions + 1), "f4"), None)
    codes, decoded = encoder.coded(values)
    assert np.array_equal(decoded, codebook.decode(codes))
    theirs = codebook.decode(codebook.compute_codes(values))
    errors = (np.square(it - values).sum(axis=1) for it in (decoded, theirs))
    assert np.array_equal(*errors)
