"""The items of a trained index: those that have events, and those that only the table lists."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tonari._core.values import Floats
from tonari.errors import quote, quote_some
from tonari_builder.aliases import Pair, resolve
from tonari_builder.recommender.fitting import FittedModel
from tonari_sources.errors import Note, SourceError, naming_items_encoding
from tonari_sources.events.log import EventLog
from tonari_sources.events.table import column_names, usual_columns
from tonari_sources.formats import Source
from tonari_sources.items import Items
from tonari_sources.reader import Chunk, Chunks, Findings, spans
from tonari_sources.tables.columns import loose_name
from tonari_sources.tables.reading import open_table

# No query returns a row of zeros. One this much shorter than the longest scores as good as 0.
FAINT = 1e-6


def key_column(
    items: object, encoding: str | None, header: str | Sequence[str] | None, in_events: str
) -> str | None:
    """Finds the items' keys under the name that the events give them, or under a usual one."""
    with naming_items_encoding():
        names = column_names(open_table(items, encoding, header), [in_events])
    if "key" in map(str.casefold, names):
        return None
    same, ids = ([it for it in names if loose_name(it) == loose_name(n)] for n in (in_events, "id"))
    found = same or [*usual_columns(names, "key"), *ids]
    return found[0] if len(found) == 1 else None


def free_name(attribute: str, items: Items | None, note: Note) -> str:
    """Names the attribute of popularity so that no column of the items takes its place."""
    name, taken = attribute, set(map(loose_name, items.attributes if items else ()))
    while loose_name(name) in taken:
        name = f"trained_{name}"
    if name != attribute:
        note(f"The items have their own {quote(attribute)}, so the model's is {quote(name)}.")
    return name


def under_real_keys(log: EventLog, aliases: Sequence[Pair]) -> EventLog:
    """Counts the events of an alias as those of the key that it stands for."""
    if not (targets := _targets(aliases)):
        return log
    places: dict[str, int] = {}
    moved = [places.setdefault(targets.get(it, it), len(places)) for it in log.keys]
    return replace(log, keys=list(places), item=np.array(moved, np.int32)[log.item])


def keys_without_events(
    items: Items | None, log: EventLog, aliases: Sequence[Pair], source: str, note: Note
) -> list[str]:
    if items is None:
        return []
    targets, known = _targets(aliases), set(log.keys)
    listed = dict.fromkeys(targets.get(it, it) for it in items.keys() if it)  # noqa: SIM118
    others = [it for it in listed if it not in known]
    if known and len(others) == len(listed):
        raise SourceError(
            f"No key of {items.name} ({quote_some(others, 3)}) is among those of {source} "
            f"({quote_some(log.keys, 3)}). Name the columns with --items-key and --key-column, "
            f"and spell the keys alike in both."
        )
    if others:
        note(
            f"Items with no event, which only a boost, a pin or a filter brings forward "
            f"({len(others):,}): {quote_some(others, 3)}."
        )
    return others


def with_spare_dimension(model: FittedModel, has_others: bool) -> FittedModel:
    """Gives the items of which nothing is known a direction that is like no other item's."""
    is_faint = (lengths := _lengths(model)) < FAINT * (lengths.max() or 1)
    if not (has_others or is_faint.any()):
        return model
    vectors, samples = (np.pad(it, [(0, 0), (0, 1)]) for it in (model.vectors, model.samples))
    vectors[is_faint] = _faint(vectors, lengths)
    return replace(model, vectors=vectors, samples=samples)


def as_source(
    name: str,
    model: FittedModel,
    keys: list[str],
    others: list[str],
    attribute: str,
    notes: list[str],
) -> Source:
    """Puts the most popular items first, and the `others`, which have no event, last."""
    vectors, order = model.vectors, np.argsort(-model.popularity, kind="stable")
    faint = _faint(vectors, _lengths(model))

    def chunks() -> Chunks:
        for rows in (order[it] for it in spans(*vectors.shape)):
            own = {attribute: model.popularity[rows]}
            yield Chunk([keys[it] for it in rows], vectors[rows], own)
        for some in (others[it] for it in spans(len(others), len(faint))):
            yield Chunk(some, np.tile(faint, (len(some), 1)), {attribute: np.zeros(len(some))})

    return Source(name, "events", chunks(), Findings(notes, rows=len(keys) + len(others)))


def _lengths(model: FittedModel) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", model.vectors, model.vectors)))


def _faint(vectors: Floats, lengths: Floats) -> Floats:
    faint = np.zeros(vectors.shape[1], np.float32)
    faint[-1] = FAINT * (lengths.max() or 1)
    return faint


def _targets(aliases: Sequence[Pair]) -> dict[str, str]:
    names = {alias for alias, key in aliases if alias != key}
    real = list({key for _, key in aliases} - names)
    return {alias: real[row] for alias, row in resolve(real, aliases)[0].items()}
