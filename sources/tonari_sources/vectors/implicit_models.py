"""The factors of implicit's ALS, BPR and LMF, from a model or its saved `.npz`."""

import zipfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonari_sources.errors import SourceError
from tonari_sources.reader import Chunks, ReadJob
from tonari_sources.streams import names_in_zip, refusing_damage
from tonari_sources.vectors.arrays import read_array

ITEM_FACTORS, USER_FACTORS = "item_factors", "user_factors"


def is_implicit(source: object) -> bool:
    if not isinstance(source, str | PathLike):
        return hasattr(source, ITEM_FACTORS) and hasattr(source, USER_FACTORS)
    return f"{ITEM_FACTORS}.npy" in names_in_zip(Path(source))


def read_implicit(source: object, reading: ReadJob) -> Chunks:
    items = factors(source, ITEM_FACTORS)
    yield from read_array(items, replace(reading, name="The model's table of items"))


def user_factors(source: object) -> NDArray[Any]:
    """The users' vectors, in which a user with no events has only zeros.

    For such a user, BPR and LMF leave only the 1 that multiplies each item's bias. It is in
    BPR's last column, and in LMF's last but one.
    """
    users = factors(source, USER_FACTORS)
    if users.ndim != 2 or not (users[:, -2:] == 1).all(axis=0).any():
        return users
    return np.where(np.count_nonzero(users, axis=1, keepdims=True) > 1, users, 0)


def factors(source: object, name: str) -> NDArray[Any]:
    if isinstance(source, str | PathLike):
        return _saved(Path(source), name)
    if (matrix := getattr(source, name)) is None:
        raise SourceError(f"This {type(source).__name__} has no {name} yet. Call fit() first.")
    # A model on a GPU keeps its factors there.
    return np.asarray(matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix)


def _saved(path: Path, name: str) -> NDArray[Any]:
    with refusing_damage(path, "a saved model", MemoryError), zipfile.ZipFile(path) as archive:
        if f"{name}.npy" not in archive.namelist():
            raise SourceError(
                f"{path.name} holds no {name}. Fit an ALS, BPR or LMF model, and save it again."
            )
        return np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)
