"""What training settled, to the last bit: the lists' centroids, and what each code stands for."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tonari._core.values import Floats
from tonari_index.format.files import Files
from tonari_index.format.manifest import CENTROIDS
from tonari_index.native.kernel import Rows

CODEBOOK, ROUTED = "lists.codebook.npy", "lists.packed.routed.npy"


class Quantizers(NamedTuple):
    """The kernel reads neither as it is here. They serve FAISS, and the encoding of later rows."""

    centroids: Floats
    codebook: Floats
    """It is laid out as [subspace, code, dimension]."""
    routed: Rows
    """The dimensions in which the centroids lie. In the others they are 0."""

    @classmethod
    def read(cls, files: Files) -> Self:
        stored, codebook, routed = map(files.array, (CENTROIDS, CODEBOOK, ROUTED))
        centroids = np.zeros((len(stored), len(codebook) * codebook.shape[2]), np.float32)
        centroids[:, routed] = stored
        return cls(centroids, codebook, routed)

    @property
    def code_size(self) -> int:
        return -(-len(self.codebook) // 2)

    def write(self, folder: Path) -> None:
        """The packed lists store `routed`."""
        np.save(folder / CENTROIDS, self.centroids.take(self.routed, axis=1))
        np.save(folder / CODEBOOK, self.codebook)
