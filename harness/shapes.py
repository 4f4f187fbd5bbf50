"""Draw vectors of the shapes that models really give, from a seed."""

import numpy as np


def clustered(rng, rows, dimensions):
    centres = rng.standard_normal((rows // rng.integers(30, 300), dimensions))
    chosen = (len(centres) * rng.random(rows) ** 2).astype(int)
    return centres[chosen] + rng.uniform(0.5, 1.5) * rng.standard_normal((rows, dimensions))


def tight(rng, rows, dimensions):
    """Draw equal clusters that barely touch, so that a page is inside one or strewn over many."""
    return equal_clusters(
        rng, rows, dimensions, rng.choice([30, 130, 1_500]), rng.uniform(0.3, 0.7)
    )


def loose(rng, rows, dimensions):
    return equal_clusters(rng, rows, dimensions, rng.integers(50, 500), rng.uniform(1.2, 1.8))


def equal_clusters(rng, rows, dimensions, size, spread):
    centres = rng.standard_normal((rows // size, dimensions))
    chosen = rng.permutation(rows) % len(centres)
    return centres[chosen] + spread * rng.standard_normal((rows, dimensions))


def uneven_clusters(rng, rows, dimensions, count):
    """Draw clusters of many spreads, sized by Zipf's law. Return each row's cluster too."""
    sizes = np.arange(1, count + 1) ** -0.9
    chosen = rng.choice(count, rows, p=sizes / sizes.sum())
    centres, spreads = rng.standard_normal((count, dimensions)), rng.uniform(0.15, 0.7, (count, 1))
    return centres[chosen] + spreads[chosen] * rng.standard_normal((rows, dimensions)), chosen


def skewed(rng, rows, dimensions):
    """Draw rows like those of a factorisation, whose factors fall off in size."""
    scales = np.arange(1, dimensions + 1) ** -rng.uniform(0.7, 1.8)
    return rng.standard_normal((rows, dimensions)) * rng.permutation(scales)


def dominated(rng, rows, dimensions):
    """Draw rows like those of a language model, with a few huge dimensions."""
    vectors = clustered(rng, rows, dimensions) / dimensions**0.5
    huge = rng.choice(dimensions, rng.integers(1, 3), replace=False)
    vectors[:, huge] = rng.uniform(5, 10) * vectors[:, huge] + rng.uniform(1, 3)
    return vectors


def sparse(rng, rows, dimensions):
    """Draw rows like the output of a ReLU."""
    return np.maximum(clustered(rng, rows, dimensions) - rng.uniform(0, 1), 0)


def binary(rng, rows, dimensions):
    return np.sign(clustered(rng, rows, dimensions))


def multi_hot(rng, rows, dimensions):
    """Give each row a few tags, some of them far commoner than others."""
    chances = np.arange(1, dimensions + 1) ** -rng.uniform(0.3, 0.9)
    vectors = rng.random((rows, dimensions)) < chances * rng.uniform(3, 8) / chances.sum()
    vectors[np.arange(rows), rng.integers(dimensions, size=rows)] = True
    return vectors


def off_centre(rng, rows, dimensions):
    return clustered(rng, rows, dimensions) + rng.uniform(1, 4) * rng.standard_normal(dimensions)


SHAPES = {
    it.__name__: it
    for it in (clustered, skewed, dominated, sparse, binary, multi_hot, off_centre, tight, loose)
}


def shaped(name, rows, dimensions, seed):
    return SHAPES[name](np.random.default_rng(seed), rows, dimensions).astype(np.float32)
