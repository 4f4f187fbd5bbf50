"""From a table of events to a published version that holds a model and its users' histories."""

import os
from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict, Unpack

from tonari.result import IndexInfo
from tonari_builder.aliases import Aliases, Frame
from tonari_builder.builder import build
from tonari_index.format.residency import Size
from tonari_sources.errors import BuildError
from tonari_sources.events.table import EventTable
from tonari_sources.progress import Progress, silently
from tonari_sources.reader import Names, Types


class Building(TypedDict, total=False):
    """The options of `build` that `train` passes on."""

    recall: float
    types: Types
    aliases: Aliases | None
    keywords: Names
    language: str | None
    memory: Size | None
    shards: int
    scheduler: str | None
    keep: int
    force: bool
    allow_low_recall: bool
    live: bool
    sets: str | os.PathLike[str] | None
    drop_changes: bool
    replay_since: str | datetime | None
    cache: str | os.PathLike[str] | None


def train(
    events: str | os.PathLike[str] | Frame,
    index_dir: str | os.PathLike[str],
    *,
    user_column: str | None = None,
    key_column: str | None = None,
    time_column: str | None = None,
    time_format: str | None = None,
    weight_column: str | None = None,
    history_columns: str | Sequence[str] | None = None,
    encoding: str | None = None,
    items: str | os.PathLike[str] | Frame | None = None,
    items_key: str | None = None,
    items_columns: str | Sequence[str] | None = None,
    items_encoding: str | None = None,
    progress: Progress = silently,
    **building: Unpack[Building],
) -> IndexInfo:
    """Trains and tunes a model on `events`, and publishes it with each user's history.

    `events` is a path, a DataFrame or an Arrow table. The keywords are the options of
    `tonari train`, and those that `build` has too mean the same. The result's `notes` say how the
    model did beside popularity, and which rows were left out. On failure nothing changes.
    """
    # Here, so that a build or a compaction does not load SciPy.
    from tonari_builder.recommender import catalogue
    from tonari_builder.recommender.trainer import EventTrainer

    for name in building.keys() - Building.__annotations__:
        raise TypeError(f"train() got an unexpected keyword argument {name!r}")
    notes: list[str] = []
    table = EventTable(
        source=events,
        user_column=_name(user_column),
        key_column=_name(key_column),
        time_column=_name(time_column),
        time_format=time_format,
        weight_column=_name(weight_column),
        header=history_columns,
        encoding=encoding,
        note=notes.append,
    )
    if not table.names:
        raise BuildError(f"{table.file.name} holds no event to learn from. It has no rows.")
    key = table.columns.key
    if items is not None and items_key is None:
        items_key = catalogue.key_column(items, items_encoding or encoding, items_columns, key)
    return build(
        EventTrainer(table, notes),
        index_dir,
        metric="dot",
        items=items,
        items_key=items_key,
        items_columns=items_columns,
        items_encoding=items_encoding,
        encoding=encoding,
        progress=progress,
        **building,
    )


def _name(column: object) -> str | None:
    """A DataFrame's columns may be numbered, and Arrow spells their names as text."""
    return None if column is None else str(column)
