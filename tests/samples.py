"""Vectors to test with."""

from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

from tonari_builder import build
from tonari_builder.training import rounding, tuning
from tonari_index import Index
from tonari_index.format import residency
from tonari_index.search import planner

SHARED = Path(__file__).parents[2] / "shared" / "data"


def real_data(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the real data set {name}")
    return SHARED / name


def clustered(rows, dimensions, seed=0, spread=0.7):
    """Like embeddings: clumps of uneven size, and rows of uneven length."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((max(rows // 60, 2), dimensions))
    chosen = (len(centres) * rng.random(rows) ** 2).astype(int)
    vectors = centres[chosen] + spread * rng.standard_normal((rows, dimensions))
    return (vectors * rng.uniform(0.5, 3, (rows, 1))).astype(np.float32)


def names(rows):
    return [f"k{row}" for row in range(rows)]


def build_approximate(source, path, **options):
    """An approximate index, even at a size where the builder would choose a scan."""
    with (
        mock.patch.multiple(tuning, MIN_ROWS=200, MIN_VALUES=0, MIN_SPEED_UP=0),
        mock.patch.multiple(rounding, MIN_DIMENSIONS=0, MIN_VALUES=0),
    ):
        info = build(source, path, **options)
    assert info.kind == "ivf", info.notes
    return info


def build_uncalibrated(source, path, **options):
    """The same, on a tenth of the usual queries, for tests that do not measure recall."""
    from tonari_builder.training import boosting, judging
    from tonari_index.recall import workloads

    with (
        mock.patch.object(workloads, "QUERIES", 50),
        # So few queries cannot choose a strictness.
        mock.patch.multiple(boosting, SHARE=0.1, STRICTNESSES=(4.0,)),
        mock.patch.object(judging, "meets", return_value=True),
    ):
        return build_approximate(source, path, **options)


def lists_at_no_cost():
    """Indexes that are opened within it search their lists, though a scan would be faster."""
    return mock.patch.multiple(planner, COST_PER_RESULT=0, COST_PER_LIST=0, MAX_RESCORED=100)


def faiss_at_no_cost():
    """Indexes that are opened within it search through FAISS, though a scan would be faster."""
    return mock.patch.multiple(
        planner, FAISS_CALLS_PER_SCAN=0, FAISS_PER_RESULT=1, MAX_RESCORED=1e3
    )


def bytes_read():
    """Counts what this process has asked the system for, whether it was cached or not."""
    return psutil.Process().io_counters().read_chars


def open_on_disk(path, **options):
    """Leaves on disk all that may stay there, however small."""
    with mock.patch.multiple(residency, memory_limit=lambda: 1, MIN_ON_DISK=0):
        index = Index.open(path, **options)
    assert index.info().on_disk
    return index


def short_of_memory():
    """Within it, the default bound is overrun by anything, so all that can stays on disk."""
    return mock.patch.object(residency, "memory_limit", return_value=2)


def open_by(path, engine):
    with faiss_at_no_cost() if engine == "faiss" else nullcontext():
        return Index.open(path, engine=engine)
