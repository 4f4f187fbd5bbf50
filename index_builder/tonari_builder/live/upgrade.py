"""Storing a kept build again, with what it lacks of its space and its deleted keys.

Release d5a59a0's compactions kept no deleted keys, and its builds know nothing of later ones.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from tonari.errors import DamagedIndexError
from tonari_builder import publish
from tonari_builder.carry_over.kept import KeptBuild, kept_builds
from tonari_builder.carry_over.likeness import SourceVectors
from tonari_builder.carry_over.logged_keys import LoggedKeys, last_deleted
from tonari_builder.carry_over.spaces import compare
from tonari_builder.live.drafts import Draft, OpenBuild
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import checked_head, identified
from tonari_index.changes.log.records import END, Head, ItemLog
from tonari_index.changes.snapshot.tombstones import write_tombstones
from tonari_index.format.directory import POINTER_LOCK, Directory
from tonari_index.format.layout import by_owner
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError

UPGRADING, UPGRADE_LOCK = ".upgrading", ".upgrade.lock"


def upgrade(directory: Directory, store: SetStore) -> None:
    """Does so once, before the log is next trimmed. No answer of the current build changes."""
    if all(it.live.space for it in kept_builds(directory, store)):
        return
    head = checked_head(directory, log := open_log(store))
    for number, build in enumerate(builds := kept_builds(directory, store)):
        if not build.live.space:
            # Another process may have done it meanwhile, and so removed the folder.
            with suppress(DamagedIndexError), _linked(build) as folder:
                source = SourceVectors(folder, build.manifest)
                _keep_deleted(build, source, log, head)
                rewritten = LoggedKeys(log, build.live.position)
                later = [it for it in builds[:number] if _is_like(build, source, it, rewritten)]
                _store(build, folder, later)


def join_spaces(directory: Directory, store: SetStore) -> None:
    """Has the build before the current one take the upserts that were made to that."""

    def is_joined(name: str) -> bool:
        builds = kept_builds(directory, store)
        if len(builds) < 2 or builds[0].version != directory.manifest(name).version_in(name):
            return True
        current, earlier = builds[:2]
        if (own := earlier.manifest.dimensions) != (other := current.manifest.dimensions):
            raise BuildError(
                f"--same-space cannot hold: version {earlier.version} has {own:,} dimensions, and "
                f"the current one {other:,}."
            )
        if set(current.space_names) <= set(earlier.space_names):
            return True
        with _linked(earlier) as folder:
            _store(earlier, folder, [current])
        return False

    # Nothing is stored if a seal comes first.
    while not directory.with_current(is_joined):
        pass


@contextmanager
def _linked(build: KeptBuild) -> Iterator[Path]:
    """Yields a new folder with all the build's files."""
    directory = build.directory
    with FileLock(directory.path / UPGRADE_LOCK):
        try:
            # No seal removes the files meanwhile.
            with FileLock(directory.path / POINTER_LOCK):
                folder = directory.fetch(build.name)
                opened = OpenBuild(folder, build.manifest, build.version, build.store, memory=1)
                draft = Draft(directory.folder(UPGRADING))
                draft.keep(opened)
            yield draft.folder
        finally:
            shutil.rmtree(directory.folder(UPGRADING), ignore_errors=True)


def _keep_deleted(build: KeptBuild, source: SourceVectors, log: ItemLog, head: Head) -> None:
    has_dropped = any(it.startswith("Changes dropped") for it in build.manifest.notes)
    start = max(head.trimmed, build.live.built_at if has_dropped else 0)
    deleted = last_deleted(log, start, build.live.position)
    # A key that a build has brought back is left as it is.
    for shard, keys in by_owner(deleted - source.stored(deleted).keys(), len(source.parts)).items():
        write_tombstones(source.folders[shard], keys)


def _is_like(
    build: KeptBuild, source: SourceVectors, later: KeptBuild, rewritten: LoggedKeys
) -> bool:
    was_told = not set(build.space_names).isdisjoint(later.space_names)
    return was_told or compare(source, later, rewritten).is_same


def _store(build: KeptBuild, folder: Path, same_space: Sequence[KeptBuild]) -> None:
    space, *others = dict.fromkeys(name for it in (build, *same_space) for name in it.space_names)
    live = replace(build.live, version=build.version, space=space, spaces=others)
    manifest, log = replace(build.manifest, live=live), open_log(build.store)
    if not live.log and (head := log.read(END)[0]).id:
        manifest = identified(manifest, log, head)
    publish.substitute(build.directory, build.name, folder, manifest)
