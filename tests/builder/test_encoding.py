"""The kernel chooses the codes that FAISS would."""

import faiss
import numpy as np
import pytest

from tonari_builder.training.lists.encoding import Encoder
from tonari_index.search.engines.blocks import CODE_BITS, as_blocks, as_rows


@pytest.mark.parametrize(("subspaces", "width"), [(4, 1), (7, 2), (5, 3), (12, 4)])
def test_the_codes_are_as_near_as_those_of_faiss_and_it_can_read_them(subspaces, width):
    # Small whole numbers have exact distances, and many ties.
    rng, dimensions = np.random.default_rng(0), subspaces * width
    values, centres = (rng.integers(-9, 9, (it, dimensions)).astype("f4") for it in (200, 16))
    codebook = faiss.ProductQuantizer(dimensions, subspaces, CODE_BITS)
    faiss.copy_array_to_vector(centres.ravel(), codebook.centroids)
    encoder = Encoder(
        None, None, centres.reshape(subspaces, 16, width), np.ones((2, dimensions + 1), "f4"), None
    )
    codes, decoded = encoder.coded(values)
    assert np.array_equal(decoded, codebook.decode(codes))
    theirs = codebook.decode(codebook.compute_codes(values))
    errors = (np.square(it - values).sum(axis=1) for it in (decoded, theirs))
    assert np.array_equal(*errors)


@pytest.mark.parametrize("subspaces", [1, 4, 7, 10, 128])
def test_blocks_are_those_of_faiss_and_give_their_codes_back(subspaces):
    size, rng = -(-subspaces // 2), np.random.default_rng(0)
    codes = rng.integers(256, size=(64, size), dtype=np.uint8)
    blocks, theirs = as_blocks(codes), np.zeros((2, 32 * size), np.uint8)
    index = faiss.IndexPQFastScan(2 * size, 2 * size, CODE_BITS)
    packer = index.get_CodePacker()
    for own, block in zip(np.split(codes, 2), theirs, strict=True):
        packer.pack_all(faiss.swig_ptr(own), faiss.swig_ptr(block))
    assert np.array_equal(blocks, np.pad(theirs, [(0, 0), (0, -32 * size % 64)]))
    assert np.array_equal(as_rows(blocks, size), codes)
