"""From a table of events to a published version that holds a model and its users' histories."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TypedDict, Unpack

import numpy as np

from tonari._core.values import MAX_ROWS
from tonari.result import IndexInfo
from tonari_builder.aliases import Aliases, Frame
from tonari_builder.builder import build
from tonari_builder.recommender import catalogue
from tonari_builder.recommender.fitting import ModelTrial, fit
from tonari_builder.recommender.tuning import ATTRIBUTE
from tonari_builder.spec import BuildSpec, Trainer
from tonari_index.format.residency import Size
from tonari_index.sets import open_store
from tonari_sources.errors import BuildError, Note, counted
from tonari_sources.events.log import EventLog, read_log
from tonari_sources.events.table import EventTable
from tonari_sources.progress import Progress, silently
from tonari_sources.reader import Types

VERDICT = "NDCG at 10"
"""The note that compares the model with popularity starts with these words."""


class Building(TypedDict, total=False):
    """The options of `build` that `train` passes on."""

    recall: float
    types: Types
    aliases: Aliases | None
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
    for name in building.keys() - Building.__annotations__:
        raise TypeError(f"train() got an unexpected keyword argument {name!r}")
    notes: list[str] = []
    table = EventTable(
        source=events,
        user_column=user_column,
        key_column=key_column,
        time_column=time_column,
        time_format=time_format,
        weight_column=weight_column,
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
        _EventTrainer(table, notes),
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


@dataclass(frozen=True)
class _EventTrainer(Trainer):
    table: EventTable
    notes: list[str]

    def trained(self, spec: BuildSpec) -> BuildSpec:
        name, note = self.table.file.name, self.notes.append
        attribute = catalogue.free_name(ATTRIBUTE, spec.items, note)
        store = open_store(spec.guard.directory, spec.guard.sets)
        store.check_forgets()
        _check_losses(spec, attribute, MAX_ROWS)

        spec.progress("Reading the events", 0, None)
        log = read_log(self.table, lambda rows: spec.progress("Reading the events", rows, None))
        log = _without(log, store.forgotten(log.users), note)
        log = catalogue.under_real_keys(log, spec.aliases)
        unsold = catalogue.keys_without_events(spec.items, log, spec.aliases, name, note)
        _check_losses(spec, attribute, len(log.keys) + len(unsold))

        try:
            model = fit(log, spec.progress)
        except BuildError as error:
            # What was read, and what was left out, may well be the cause.
            raise BuildError(" ".join([str(error), *self.notes])) from None
        notes = [_verdict(model.trial), _summary(log), *self.notes]
        histories = replace(model.histories, recipe=replace(model.recipe, attribute=attribute))
        return replace(
            spec,
            source=catalogue.as_source(name, model, log.keys, unsold, attribute, notes),
            queries=replace(spec.queries, users=histories, sample_queries=model.samples),
        )


def _check_losses(spec: BuildSpec, attribute: str, count: int) -> None:
    """Asks the guard about the version that is to come, so that a refusal costs no training."""
    names = [attribute, *(spec.items.attributes if spec.items else ())]
    coming = replace(
        spec.manifest("", "events", count, 1),
        attributes=dict.fromkeys(names, "number"),
        aliases=len(spec.aliases),
        histories=1,
    )
    spec.guard.check(coming)


def _without(log: EventLog, is_forgotten: list[bool], note: Note) -> EventLog:
    if not (count := sum(is_forgotten)):
        return log
    note(f"Users left out because they were forgotten: {count:,}.")
    return log.take(~np.array(is_forgotten)[log.user])


def _summary(log: EventLog) -> str:
    period = ""
    if log.time is not None:
        first, last = (datetime.fromtimestamp(it, UTC).date() for it in log.time[[0, -1]])
        period = f", from {first} to {last}"
    return (
        f"Trained on {counted(len(log.user), 'event')} of {counted(len(log.users), 'user')} and "
        f"{counted(len(log.keys), 'item')}{period}."
    )


def _verdict(trial: ModelTrial) -> str:
    figures = (
        f"{VERDICT} on the latest events of {counted(trial.users, 'user')}: {trial.ndcg:.4f}, "
        f"beside {trial.popularity_ndcg:.4f} for the most popular items."
    )
    if trial.beats_popularity:
        return figures
    doubt = " by more than chance would explain" * (trial.ndcg > trial.popularity_ndcg)
    return (
        f"{figures} The model does not beat popularity{doubt}, so expect little from personal "
        f"pages. More events for each user may help."
    )
