"""Folding a live index's log into new files, while it is read and written."""

import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tonari.errors import DamagedIndexError
from tonari.result import IndexInfo
from tonari_builder import publish
from tonari_builder.live.folding import Folded, Folding, link
from tonari_builder.live.handover import settle_log
from tonari_builder.live.survey import surveyed
from tonari_builder.query_samples import SAMPLES, read_samples
from tonari_builder.threads import within_quota
from tonari_builder.training.tuning import Goal, Tuner, is_about_search, with_searches
from tonari_index.changes.backend import LiveBackend
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import LostLogError
from tonari_index.changes.log.note import checked_head, write_note
from tonari_index.changes.log.records import Head
from tonari_index.changes.writes import MAX_PENDING
from tonari_index.format.directory import Directory
from tonari_index.format.layout import folder_name
from tonari_index.format.manifest import Manifest
from tonari_index.opening import each_part
from tonari_index.sets import open_store
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError
from tonari_sources.progress import Progress, silently

KEPT_SECONDS = 7 * 86_400
"""A change stays in the log for this long after it is compacted."""
# A manifest remembers one compaction in so many seconds.
COARSEST = 3_600
MAX_BEHIND = MAX_PENDING // 2
"""An earlier build that lacks more changes is compacted too."""


def compact(
    path: str | os.PathLike[str],
    *,
    sets: str | os.PathLike[str] | None = None,
    progress: Progress = silently,
) -> IndexInfo:
    """Writes a live index's changes into new files of the same version. On failure nothing changes.

    `sets` says where the key sets, and so the changes, are kept, if not beside the index.
    """
    directory = Directory(path)
    if not directory.with_current(directory.manifest).live:
        raise BuildError(f"{directory.path} is not live, so it has no changes to compact.")
    log = open_log(store := open_store(directory, sets))
    checked_head(directory, log)
    settle_log(directory, log)
    with publish.staging(directory, is_compaction=True), within_quota():
        write_note(directory, log, head := checked_head(directory, log))

        def fold_in_place(name: str, is_current: bool) -> str:
            if (new := fold(directory, name, store, head, progress, is_current)) != name:
                publish.substitute(directory, name, new)
            return new

        current, *earlier = directory.history()
        current = fold_in_place(current, is_current=True)
        manifest = directory.manifest(current)
        line = _expired(manifest.live.compactions) if manifest.live else 0
        # A rollback must find all that its build lacks still in the log, and not too much of it.
        for name in earlier:
            with suppress(DamagedIndexError, LostLogError):
                live = directory.manifest(name).live
                if live and live.position < max(line, head.position - MAX_BEHIND):
                    fold_in_place(name, is_current=False)
        if line > head.trimmed:
            log.trim(line)
        return manifest.info(directory.name, manifest.version_in(current))


def fold(
    directory: Directory,
    name: str,
    store: SetStore,
    head: Head,
    progress: Progress,
    is_current: bool,
) -> str:
    """Stores a version as it stands at `head`, and returns the name of that new folder."""
    manifest = directory.manifest(name)
    old, new = directory.folder(name), directory.folder(publish.STAGING)
    if not (live := manifest.live) or not head.id or head.position == live.position:
        return name
    new.mkdir(exist_ok=True)
    goal = Goal(
        manifest.recall_target, manifest.metric, live.precompute, live.allow_low_recall, False
    )
    tuner = partial(Tuner, goal=goal, samples=read_samples(old), progress=progress)
    parts, skipped = [], Counter(live.skipped)
    for number, part in enumerate(each_part(directory, name, store)):
        assert isinstance(part, LiveBackend)
        progress("Writing", number, len(manifest.shards) or None)
        own = folder_name(number) if manifest.shards else ""
        (new / own).mkdir(exist_ok=True)
        parts.append(Folding(part, number, head.position, old / own, new / own).write(tuner))
        skipped += part.follower.ledger.skipped
    link((it for it in old.glob(SAMPLES.format("*")) if not (new / it.name).exists()), new)
    types = parts[0].types
    live = replace(
        live,
        version=manifest.version_in(name),
        position=head.position,
        stamp=head.stamp,
        skipped={} if is_current else dict(skipped),
        wear=[it.drift for it in parts],
        compactions=with_compaction(live.compactions, head.position),
        declared_types={name: it.declared for name, it in types.items() if it.declared},
        long_integers=[name for name, it in types.items() if it.has_long_integers],
    )
    manifest = _described(manifest, parts)
    progress("Publishing", 0, None)
    manifest = replace(manifest, live=surveyed(live, manifest, new))
    return publish.store(directory, new, manifest, name)


def _described(manifest: Manifest, parts: list[Folded]) -> Manifest:
    if any(it.is_retrained for it in parts):
        kept = [it for it in manifest.notes if not is_about_search(it)]
        new = dict.fromkeys(note for it in parts for note in it.tuned.notes)
        manifest = replace(manifest, notes=[*kept, *new])
    kinds = {name: it.kind for name, it in parts[0].types.items()}
    manifest = replace(manifest, aliases=sum(it.aliases for it in parts), attributes=kinds)
    return with_searches(manifest, [it.items for it in parts], [it.tuned for it in parts])


def with_compaction(earlier: list[list[int]], position: int) -> list[list[int]]:
    """Records a compaction. Of those that are past keeping, only the last is still of use."""
    now, line = int(time.time()), _expired(earlier)
    kept = [it for it in earlier if it[1] >= line]
    is_dense = len(kept) > 1 and kept[-1][0] - kept[-2][0] < COARSEST
    return [*kept[: len(kept) - is_dense], [now, position]]


def _expired(compactions: list[list[int]]) -> int:
    """The position before which the log need not be kept."""
    return max((it for when, it in compactions if when <= time.time() - KEPT_SECONDS), default=0)
