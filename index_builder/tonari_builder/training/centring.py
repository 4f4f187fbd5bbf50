"""Gives the points in a folder their centre, from which the lists and the bytes see them."""

from pathlib import Path

import numpy as np

from tonari._core.values import Floats
from tonari_builder.training.rounding import VALUES_PER_STEP, write_bytes
from tonari_index.format.files import Files
from tonari_index.format.units import centre_of, radii_of
from tonari_index.search.metrics import EUCLIDEAN
from tonari_index.search.vectors import BYTES, CENTRE, RADII, Vectors, read_vectors


def prepare_rows(
    folder: Path, centre: Floats | None = None, on_disk: frozenset[str] = frozenset()
) -> Vectors:
    """Writes the files that follow from the staged vectors, and gives those as the lists see them.

    Points that are to join trained lists must be given the `centre` of those.
    """
    for name in (BYTES, CENTRE, RADII):
        (folder / name).unlink(missing_ok=True)
    if (staged := read_vectors(Files(folder, None, on_disk))).as_given and staged.count:
        np.save(folder / CENTRE, centre := centre_of(staged.matrix) if centre is None else centre)
        size = VALUES_PER_STEP // staged.dimensions + 1
        parts = (staged.matrix[first : first + size] for first in range(0, staged.count, size))
        np.save(folder / RADII, np.concatenate([radii_of(it, centre) for it in parts]))
    write_bytes(listed_rows(Files(folder, None, on_disk)), folder)
    return listed_rows(Files(folder, None, on_disk))


def listed_rows(files: Files) -> Vectors:
    return read_vectors(files).under(EUCLIDEAN)
