from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tonari_sources.errors import SourceError
from tonari_sources.ingest import Ingested, ingest
from tonari_sources.reader import ReadOptions


@dataclass
class Outcome:
    ingested: Ingested
    vectors: np.ndarray
    norms: np.ndarray

    def __getattr__(self, name):
        return getattr(self.ingested, name)

    def assert_holds(self, keys, vectors):
        """The keys, and unit rows and norms as plain NumPy computes them."""
        vectors = np.asarray(vectors, np.float64)
        norms = np.linalg.norm(vectors, axis=1)
        assert self.keys == list(keys)
        assert self.vectors.dtype == np.float32
        assert self.vectors.flags.c_contiguous
        assert self.dimensions == vectors.shape[1]
        np.testing.assert_allclose(self.norms, norms, rtol=1e-6)
        units = vectors / np.where(norms == 0, 1, norms)[:, None]
        np.testing.assert_allclose(self.vectors, units, atol=1e-6)


@pytest.fixture
def read(tmp_path_factory):
    """Ingest a source, and load what was written."""
    folder = tmp_path_factory.mktemp("ingested")

    def read(source, **options):
        ingested = ingest(source, ReadOptions(**options), folder)
        return Outcome(ingested, np.load(folder / "vectors.npy"), np.load(folder / "norms.npy"))

    return read


@pytest.fixture
def refusal(read):
    """The message with which a source is refused."""

    def refusal(source, **options):
        with pytest.raises(SourceError) as caught:
            read(source, **options)
        return str(caught.value)

    return refusal


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the folder of real data, ../shared/data, is absent")
    return folder
