"""Giving the live builds that release d5a59a0 stored what they need to be sealed or replaced.

Their compactions kept no deleted keys, and they know nothing of later builds in their space.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from filelock import FileLock

from tonari.errors import DamagedIndexError
from tonari_builder import publish
from tonari_builder.carry_over.deletions import keys_by_action, last_deleted
from tonari_builder.carry_over.kept import KeptBuild, kept_builds
from tonari_builder.carry_over.likeness import SourceVectors
from tonari_builder.carry_over.spaces import compare
from tonari_builder.live.drafts import Draft, OpenBuild
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import checked_head
from tonari_index.changes.log.records import Head, ItemLog
from tonari_index.changes.snapshot.tombstones import write_tombstones
from tonari_index.format.directory import Directory
from tonari_index.format.layout import by_owner
from tonari_index.sets.store import SetStore

UPGRADING, UPGRADE_LOCK = ".upgrading", ".upgrade.lock"


def upgrade(directory: Directory, store: SetStore) -> None:
    """Does so once, before the log is next trimmed. No answer of the current build changes."""
    if all(it.live.space for it in kept_builds(directory, store)):
        return
    head = checked_head(directory, log := open_log(store))
    with FileLock(directory.path / UPGRADE_LOCK):
        for number, build in enumerate(builds := kept_builds(directory, store)):
            try:
                with suppress(DamagedIndexError):
                    if not build.live.space:
                        _upgrade(build, builds[:number], log, head)
            finally:
                shutil.rmtree(directory.folder(UPGRADING), ignore_errors=True)


def _upgrade(build: KeptBuild, later: Sequence[KeptBuild], log: ItemLog, head: Head) -> None:
    directory, manifest, live = build.directory, build.manifest, build.live
    opened = OpenBuild(directory.folder(build.name), manifest, build.version, build.store)
    (draft := Draft(directory.folder(UPGRADING))).keep(opened, [""])
    source, names = SourceVectors(draft.folder, manifest), build.space_names

    has_dropped = any(it.startswith("Changes dropped") for it in manifest.notes)
    deleted = last_deleted(log, max(head.trimmed, live.built_at * has_dropped), live.position)
    # A key that a build has brought back is left as it is.
    for shard, keys in by_owner(deleted - source.stored(deleted).keys(), len(source.parts)).items():
        write_tombstones(source.folders[shard], keys)

    rewritten = keys_by_action(log, live.position, head.position)["upsert"] if later else ()
    for it in reversed(later):
        if set(names) & set(it.space_names) or compare(source, it, rewritten).is_same:
            names += it.space_names
    space, *others = dict.fromkeys(names)
    live = replace(live, version=build.version, space=space, spaces=others)
    publish.substitute(directory, build.name, draft.folder, replace(manifest, live=live))
