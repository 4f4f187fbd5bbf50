"""An empty live index, which grows by upserts alone."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Literal

import numpy as np

from tonari.errors import quote
from tonari.result import IndexInfo
from tonari_builder import publish
from tonari_builder.embedding.staging import stage_model
from tonari_builder.embedding.typed import typed_queries, vocabulary
from tonari_builder.live.replay import Publisher
from tonari_builder.query_samples import write_samples
from tonari_builder.spec import new_manifest
from tonari_builder.text.keywords import checked_wording, with_postings
from tonari_builder.training.tuning import Goal, check_goal
from tonari_index.buckets import directory_at
from tonari_index.format.keys import write_key_table
from tonari_index.format.units import NORMS, matrix_file
from tonari_index.text.documents import KEY
from tonari_sources.errors import BuildError
from tonari_sources.reader import MAX_DIMENSIONS, Names
from tonari_sources.texts.table import as_names


def create(
    path: str | os.PathLike[str],
    dim: int | None = None,
    metric: Literal["cosine", "dot", "euclidean"] | None = None,
    *,
    embed: str | os.PathLike[str] | None = None,
    text_columns: str | Sequence[str] | None = None,
    keywords: Names = None,
    language: str | None = None,
    recall: float = 0.95,
    sets: str | os.PathLike[str] | None = None,
    force: bool = False,
    cache: str | os.PathLike[str] | None = None,
) -> IndexInfo:
    """Makes an empty live index for vectors of `dim` dimensions, in a folder that holds none.

    With `embed`, which names a model, an upsert needs no vectors: they are made from the
    attributes in `text_columns`. The model gives `dim`, and the metric is its own, or cosine.

    With `force`, it replaces the folder's current version, which is kept for a rollback.
    """
    check_goal(recall, metric, 0)
    if (embed is None) == bool(names := as_names(text_columns)):
        raise BuildError("--embed names a model, and --text-columns what it embeds. Give both.")
    if dim is None and embed is None:
        raise BuildError("Give the vectors' dimensions with --dim, or name a model with --embed.")
    is_whole = isinstance(dim, Integral) and not isinstance(dim, bool)
    if dim is not None and not (is_whole and 1 <= dim <= MAX_DIMENSIONS):
        raise BuildError(f"--dim must be from 1 to {MAX_DIMENSIONS:,}, not {quote(dim)}.")
    wording = checked_wording(keywords, language, embed is not None)
    directory = directory_at(path, cache)
    with publish.staging(directory) as folder:
        if directory.is_published() and not force:
            raise BuildError(
                f"{directory} already holds an index. Name a new folder, or pass --force to "
                f"replace it by an empty one."
            )
        model = None if embed is None else stage_model(embed, directory, folder)
        if model and dim not in (None, model.embedding.dimensions):
            raise BuildError(
                f"The model's vectors have {model.embedding.dimensions:,} dimensions, not {dim:,}. "
                f"Leave out --dim."
            )
        dim = model.embedding.dimensions if model else int(dim or 0)
        ranked_by = metric or (model.metric if model else None) or "cosine"
        goal = Goal(recall=float(recall), metric=ranked_by, is_live=True)
        np.save(folder / matrix_file(goal.as_given), np.empty((0, dim), np.float32))
        np.save(folder / NORMS, np.empty(0))
        write_key_table(folder, "keys", [])
        manifest = new_manifest(goal, "upserts", {}, 0, dim)
        if model:
            embedding = replace(model.embedding, text_columns=names)
            manifest = replace(manifest, embedding=embedding, notes=model.notes)
            write_samples(folder, {"vector": typed_queries(model.embedder(), vocabulary(model))})
            wording = wording.or_else([KEY, *names])
        manifest = with_postings(manifest, wording, [folder])
        # What an earlier index of this name left in a shared store is none of this one's.
        with Publisher(directory, live=True, sets=sets, drop_changes=True) as publisher:
            return publisher.publish(folder, manifest, publish.KEPT_VERSIONS, goal)
