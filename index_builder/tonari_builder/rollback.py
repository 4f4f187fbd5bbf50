"""Returning to the version before the current one."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from tonari.errors import DamagedIndexError, TonariError
from tonari_builder import publish, uploading
from tonari_builder.carry_over.kept import KeptBuild, kept_builds
from tonari_builder.live import handover
from tonari_builder.live.upgrade import join_spaces, upgrade
from tonari_index.buckets import BucketDirectory, directory_at
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import NOTE, checked_head
from tonari_index.format.directory import POINTER_LOCK, Directory
from tonari_index.format.files import REMEDY, check_file
from tonari_index.format.manifest import Manifest
from tonari_index.format.residency import files_read, may_stay_on_disk
from tonari_index.opening import each_part
from tonari_index.sets import open_store
from tonari_sources.errors import BuildError

_INSTEAD_OF_ROLLBACK = (
    "Build its source again with the attributes as they are now, or pass --force to go back to "
    "that version's own values."
)


def rollback(
    path: str | os.PathLike[str],
    sets: str | os.PathLike[str] | None = None,
    report: Callable[[str], None] = lambda note: None,
    force: bool = False,
    same_space: bool = False,
    cache: str | os.PathLike[str] | None = None,
) -> str:
    """Returns to the version before the current one, once it is known to be whole.

    A live one takes the changes that came since, and `report` is told of any that it cannot.
    Without `force`, it is refused if it cannot take the value that an item was last given. With
    `same_space`, it takes the upserts even if the builder found that the models differ.
    """
    directory = directory_at(path, cache)
    directory.history()
    log = open_log(open_store(directory, sets))
    try:
        upgrade(directory, log.store)
        if same_space:
            join_spaces(directory, log.store)
        with ExitStack() as settling, FileLock(directory.path / POINTER_LOCK):
            directory.began_at, (current, *earlier) = directory.turn(), directory.history()
            if not earlier:
                raise BuildError(f"{directory} holds no earlier version to return to.")
            manifest, built_at = directory.manifest(earlier[0]), _built_at(directory, current)
            version, taking = manifest.version_in(earlier[0]), None
            if is_logged := manifest.live or built_at is not None:
                checked_head(directory, log)
            if isinstance(directory, BucketDirectory):
                # A good copy in this machine's cache says nothing of what the servers will fetch.
                directory.check_objects(earlier[0])
            else:
                _check_the_rest(directory.folder(earlier[0]), manifest)
            if manifest.live:
                taking = _handover(KeptBuild(directory, log.store, earlier[0], manifest), force)
            elif not directory.is_remote:
                deque(each_part(directory, earlier[0], log.store), 0)
            if is_logged:
                directory.look()
                publish.refuse_if_overtaken(directory)
                settling.callback(handover.settle_log, directory, log)
                if not handover.declare(directory, log, version, None if taking else built_at):
                    raise BuildError(
                        f"Version {version} is not live, so it cannot take the changes made since. "
                        f"Build its source again, with --replay-since or --drop-changes."
                    )
            if taking:
                taking.finish(log)
            publish.point_back(directory)
    except DamagedIndexError as error:
        fault = str(error).removesuffix(f" {REMEDY}")
        raise DamagedIndexError(f"Cannot roll back. {fault} Build the index again.") from None
    except OSError as error:
        raise BuildError(f"Cannot write to {directory}: {error.strerror}.") from None
    if isinstance(directory, BucketDirectory):
        uploading.clear(directory)
    for note in taking.notes if taking else ():
        report(note)
    return version


def _check_the_rest(folder: Path, manifest: Manifest) -> None:
    """Opening a version checks only the files that stay in memory."""
    opened = files_read(manifest.files)
    for name, it in manifest.files.items():
        if name not in opened or may_stay_on_disk(name, it["size"]):
            check_file(folder / name, it)


def _handover(coming: KeptBuild, force: bool) -> handover.Handover:
    refusal = f"Version {coming.version} cannot take {{}}. {_INSTEAD_OF_ROLLBACK}"
    leaving = kept_builds(coming.directory, coming.store)[0]
    # The current version's manifest may be damaged.
    known = leaving if leaving.name != coming.name else None
    return handover.Handover(coming, known, leaving.live.built_at, "" if force else refusal)


def _built_at(directory: Directory, name: str) -> int | None:
    """Returns `None` unless the version is live. One that is being left may be damaged."""
    with suppress(TonariError):
        return live.built_at if (live := directory.manifest(name).live) else None
    return 0 if directory.note(NOTE) is not None else None
