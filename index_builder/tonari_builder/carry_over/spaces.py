"""Finding which of the kept builds a new one shares its space with."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tonari.errors import DamagedIndexError
from tonari_builder.carry_over.kept import KeptBuild
from tonari_builder.carry_over.likeness import Likeness, SourceVectors
from tonari_builder.carry_over.logged_keys import LoggedKeys
from tonari_index.changes.log.fit import LostLogError
from tonari_index.search.metrics import METRICS
from tonari_sources.errors import BuildError

# Fewer than this could be alike by chance, where some rows are never trained.
MIN_LANDMARKS = 8
_IF_THE_SAME = " If the model is the same, roll back and build again, both with --same-space."


class Space(NamedTuple):
    """The names of a build's space, with the usual one first, and what the builder found."""

    names: list[str]
    notes: list[str]


def find_space(
    builds: Sequence[KeptBuild], source: SourceVectors, since_export: LoggedKeys, same_space: bool
) -> Space:
    """`same_space` overrules what is found of the latest build, and settles any doubt of others."""
    names, notes = list[str](), list[str]()
    for kept in builds:
        is_latest, own, other = not notes, source.manifest.dimensions, kept.manifest.dimensions
        if set(kept.space_names) <= set(names):
            continue
        if own != other:
            if is_latest and same_space:
                raise BuildError(
                    f"--same-space cannot hold: the source has {own:,} dimensions, and the index "
                    f"{other:,}."
                )
            is_same, why = False, f"it has {other:,} dimensions"
        elif (model := source.manifest.embedding) and (earlier := kept.manifest.embedding):
            # Every text may have changed, or there may have been none, so no vector need agree.
            is_same = model.digest == earlier.digest
            why = "they have one model" if is_same else "they have different models"
            if is_same and model.text_columns != earlier.text_columns:
                # Such a vector would pass for a caller's own, and no update would ever renew it.
                is_same, why = False, "they embed different --text-columns"
            if same_space and not is_same and is_latest:
                is_same, why = True, f"--same-space says so, though {why}"
        else:
            found = compare(source, kept, since_export)
            is_same, why = found.is_same, _in_words(found)
            if same_space and not is_same and (is_latest or not found.compared):
                is_same, why = True, f"--same-space says so, though {why}"
        if is_same:
            names += kept.space_names
            notes.append(f"In the same space as version {kept.version}: {why}.")
        elif is_latest:
            # Training always makes another model.
            is_trained = source.manifest.histories > 0
            cure = _IF_THE_SAME if own == other and not is_trained else ""
            notes.append(f"In another space than version {kept.version}: {why}.{cure}")
    return Space(list(dict.fromkeys(names)) or [secrets.token_hex(8)], notes)


def compare(source: SourceVectors, kept: KeptBuild, since_export: LoggedKeys) -> Likeness:
    """Compares with the build's items as they are now, and with what is known of its source."""
    if source.manifest.dimensions != kept.manifest.dimensions:
        return Likeness()
    metrics = [METRICS[it.manifest.metric] for it in (source, kept)]
    # The one that tells more vectors apart decides.
    metric = max(metrics, key=lambda it: (it.is_distance, it.weighs_lengths))
    now = Likeness()
    # Building again is the cure for a damaged index.
    with suppress(DamagedIndexError, LostLogError):
        moments = [it.follower.moment() for it in kept.parts]
        rewritten = since_export.of("upsert", max(it.position for it in moments))
        now = source.like_items([it.snapshot.items for it in moments], metric, rewritten)
    built = source.like_landmarks(kept.live.landmarks, metric)
    is_telling = built.is_same and built.compared >= min(MIN_LANDMARKS, now.compared)
    return built if not now.compared or (is_telling and not now.is_same) else now


def _in_words(found: Likeness) -> str:
    if not found.compared:
        return "they have no key to compare"
    return f"the vector is the same for {found.alike:,} of {found.compared:,} keys compared"
