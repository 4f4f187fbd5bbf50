"""Points, and their true pages by plain NumPy in float64."""

import numpy as np
import pytest

from tests.samples import clustered


def points(rows, dimensions, offset=0, seed=0):
    """Clumps around `offset`, with a row of zeros, a copy of it, and two copies of another."""
    made = clustered(rows, dimensions, seed) / 2 + np.float32(offset)
    made[[3, 9]], made[[20, 31]] = 0, made[12]
    return made


def query_of(rows, positive, negative=()):
    """An input is a row's number or a vector, and may be paired with a weight."""
    total, strength = np.zeros(rows.shape[1]), 0
    for sign, inputs in ((1, positive), (-1, negative)):
        for value, weight in (it if isinstance(it, tuple) else (it, 1) for it in inputs):
            total += sign * weight * np.float64(rows[value] if isinstance(value, int) else value)
            strength += weight
    return total / strength


def nearness(rows, query):
    apart = rows - np.asarray(query, np.float64)
    return -np.einsum("ij,ij->i", apart, apart)


def ranked(scores, without=()):
    order = np.argsort(-scores, kind="stable")
    return order[~np.isin(order, without)]


def assert_page(page, rows, scores):
    assert [int(key) for key, _ in page] == list(rows)
    assert [score for _, score in page] == pytest.approx(scores[rows].tolist(), rel=1e-10, abs=0)


def assert_nearest(index, rows, positive, negative=(), topn=10, gone=(), **options):
    scores = nearness(rows, query_of(rows, positive, negative))
    inputs = [it[0] if isinstance(it, tuple) else it for it in (*positive, *negative)]
    without = [*gone, *options.get("exclude", ()), *(it for it in inputs if isinstance(it, int))]
    page = index.most_similar(positive, list(negative), topn, **options)
    assert_page(page, ranked(scores, without)[options.get("offset", 0) :][:topn], scores)
    return page
