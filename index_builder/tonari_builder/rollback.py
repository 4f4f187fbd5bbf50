"""Returning to the version before the current one."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from filelock import FileLock

from tonari.errors import DamagedIndexError, TonariError
from tonari_builder import publish
from tonari_builder.live import handover
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import NOTE, checked_head
from tonari_index.changes.log.records import Head
from tonari_index.format.directory import Directory
from tonari_index.format.files import REMEDY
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
) -> str:
    """Returns to the version before the current one, once it is known to be whole.

    A live one takes the deletions and attributes that came since, and `report` is told of the rest.
    Without `force`, it is refused if it cannot take the value that an item was last given.
    """
    directory = Directory(path)
    directory.history()
    log = open_log(store := open_store(directory, sets))
    try:
        with ExitStack() as settling, FileLock(directory.path / publish.POINTER_LOCK):
            current, *earlier = directory.history()
            if not earlier:
                raise BuildError(f"{directory.path} holds no earlier version to return to.")
            manifest, built_at = directory.manifest(earlier[0]), _built_at(directory, current)
            is_logged = manifest.live or built_at is not None
            version = manifest.version_in(earlier[0])
            head = checked_head(directory, log) if is_logged else Head()
            refusal = "" if force else f"Version {version} cannot take {{}}. {_INSTEAD_OF_ROLLBACK}"
            skipped = handover.skipped_by(directory, earlier[0], store, refusal)
            if is_logged:
                settling.callback(handover.settle_log, directory, log)
                last = handover.declare(
                    directory, log, version, None if manifest.live else built_at
                )
                if not last:
                    raise BuildError(
                        f"Version {version} is not live, so it cannot take the changes made since. "
                        f"Build its source again, with --replay-since or --drop-changes."
                    )
                if last.position > head.position:
                    skipped = handover.skipped_by(directory, earlier[0], store, refusal)
            publish.point_to(directory, earlier)
    except DamagedIndexError as error:
        fault = str(error).removesuffix(f" {REMEDY}")
        raise DamagedIndexError(f"Cannot roll back. {fault} Build the index again.") from None
    except OSError as error:
        raise BuildError(f"Cannot write to {directory.path}: {error.strerror}.") from None
    for note in handover.reported(skipped):
        report(note)
    return version


def _built_at(directory: Directory, name: str) -> int | None:
    """Returns `None` unless the version is live. One that is being left may be damaged."""
    with suppress(TonariError):
        return live.built_at if (live := directory.manifest(name).live) else None
    return 0 if (directory.path / NOTE).exists() else None
