"""The long work of `train`, which a build calls for once it has passed its checks."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import numpy as np

from tonari._core.values import MAX_ROWS
from tonari_builder.recommender import catalogue
from tonari_builder.recommender.fitting import ModelTrial, fit
from tonari_builder.recommender.tuning import ATTRIBUTE, SIZES
from tonari_builder.spec import BuildSpec, Trainer
from tonari_index.sets import open_store
from tonari_sources.errors import BuildError, Note, counted
from tonari_sources.events.ids import whole_ids
from tonari_sources.events.log import EventLog, read_log
from tonari_sources.events.table import EventTable
from tonari_sources.ingest import Extent

VERDICT = "NDCG at 10"
"""The note that compares the model with popularity starts with these words."""


@dataclass(frozen=True)
class EventTrainer(Trainer):
    """Reads the events and fits a model. `notes` is where the table tells of what it finds."""

    table: EventTable
    notes: list[str]

    def trained(self, spec: BuildSpec) -> BuildSpec:
        name, note = self.table.file.name, self.notes.append
        attribute = catalogue.free_name(ATTRIBUTE, spec.items, note)
        if spec.items:
            spec.items.respell_keys(partial(whole_ids, place=spec.items.name, note=note))
        store = open_store(spec.guard.directory, spec.guard.sets)
        store.check_forgets()
        _check_losses(spec, attribute, MAX_ROWS)

        spec.progress("Reading the events", 0, None)
        log = read_log(self.table, lambda rows: spec.progress("Reading the events", rows, None))
        log = _without(log, store.forgotten(log.users), note)
        log = catalogue.under_real_keys(log, spec.aliases)
        unsold = catalogue.keys_without_events(spec.items, log, spec.aliases, name, note)
        _check_losses(spec, attribute, count := len(log.keys) + len(unsold))
        if not spec.goal.is_sharded:
            spec.needs().check(Extent(count, True, SIZES[0], key_bytes=0))

        try:
            model = fit(log, spec.progress)
        except BuildError as error:
            # What was read, and what was left out, may well be the cause.
            raise BuildError(" ".join([str(error), *self.notes])) from None
        notes = [_verdict(model.trial), _summary(log), *self.notes]
        histories = replace(model.histories, recipe=replace(model.recipe, attribute=attribute))
        model = catalogue.with_spare_dimension(model, bool(unsold))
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
