"""An empty live index, which grows by upserts alone."""

import os
from numbers import Integral
from typing import Literal

import numpy as np

from tonari.errors import quote
from tonari.result import IndexInfo
from tonari_builder import publish
from tonari_builder.live.replay import Publisher
from tonari_builder.spec import new_manifest
from tonari_builder.training.tuning import Goal, check_goal
from tonari_index.buckets import directory_at
from tonari_index.format.keys import write_key_table
from tonari_index.format.units import NORMS, matrix_file
from tonari_sources.errors import BuildError
from tonari_sources.reader import MAX_DIMENSIONS


def create(
    path: str | os.PathLike[str],
    dim: int,
    metric: Literal["cosine", "dot", "euclidean"] = "cosine",
    *,
    recall: float = 0.95,
    sets: str | os.PathLike[str] | None = None,
    force: bool = False,
    cache: str | os.PathLike[str] | None = None,
) -> IndexInfo:
    """Makes an empty live index for vectors of `dim` dimensions, in a folder that holds none.

    With `force`, it replaces the folder's current version, which is kept for a rollback.
    """
    check_goal(recall, metric, 0)
    if not isinstance(dim, Integral) or isinstance(dim, bool) or not 1 <= dim <= MAX_DIMENSIONS:
        raise BuildError(f"--dim must be from 1 to {MAX_DIMENSIONS:,}, not {quote(dim)}.")
    directory = directory_at(path, cache)
    goal = Goal(recall=float(recall), metric=metric or "cosine", is_live=True)
    with publish.staging(directory) as folder:
        if directory.is_published() and not force:
            raise BuildError(
                f"{directory} already holds an index. Name a new folder, or pass --force to "
                f"replace it by an empty one."
            )
        np.save(folder / matrix_file(goal.as_given), np.empty((0, dim), np.float32))
        np.save(folder / NORMS, np.empty(0))
        write_key_table(folder, "keys", [])
        manifest = new_manifest(goal, "upserts", {}, 0, int(dim))
        # What an earlier index of this name left in a shared store is none of this one's.
        with Publisher(directory, live=True, sets=sets, drop_changes=True) as publisher:
            return publisher.publish(folder, manifest, publish.KEPT_VERSIONS, goal)
