"""Changing an index directory, so that at every moment it opens as one whole version."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from tonari.errors import DamagedIndexError, TonariError, quote_some
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import NOTE, checked_head, write_note
from tonari_index.changes.log.records import Head, ItemLog
from tonari_index.changes.snapshot.ledger import OTHER_SHARD, OTHER_TYPE
from tonari_index.format.directory import POINTER, VERSION_NAME, VERSIONS, Directory, version_number
from tonari_index.format.files import REMEDY, Files, fingerprint
from tonari_index.format.manifest import Manifest, features_of
from tonari_index.opening import each_part, live_parts
from tonari_index.sets import SETS_FILE, open_store
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError

KEPT_VERSIONS = 3
NEW_POINTER, STAGING = ".CURRENT.new", ".building"
DECLARED = ".declared"
"""Names the version that a live index's log was last told of from this directory."""
# A build holds the first throughout and the second only for moments, so a rollback need not wait.
BUILD_LOCK, POINTER_LOCK = ".lock", ".CURRENT.lock"
# A compaction holds this one too. No one asked for it, so a build waits for it instead of failing.
COMPACTION_LOCK = ".compaction.lock"

# What a directory may hold before its first version: our own leavings, and a file system's.
_OWN_FILES = (NEW_POINTER, DECLARED, POINTER_LOCK, BUILD_LOCK, COMPACTION_LOCK)
_HARMLESS = {VERSIONS, POINTER, NOTE, *_OWN_FILES, "lost+found", ".DS_Store", ".gitkeep"}
_OURS = re.compile(rf"{VERSION_NAME.pattern}|{re.escape(STAGING)}")
_INSTEAD_OF_ROLLBACK = (
    "Build its source again with the attributes as they are now, or pass --force to go back to "
    "that version's own values."
)


@contextmanager
def staging(directory: Directory, is_compaction: bool = False) -> Iterator[Path]:
    """Yields an empty folder for the next version, while no other build can run."""
    path, folder = directory.path, directory.folder(STAGING)
    try:
        _refuse_other_contents(directory)
        is_new = not path.exists()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _only_build(directory, is_compaction):
            # What a killed build left goes first, since the disk may be full of it.
            _clear(directory, _stored(directory))
            folder.mkdir()
            stored = _stored(directory)
            try:
                yield folder
            finally:
                _clear(directory, stored)
                if is_new and not (path / POINTER).exists():
                    _remove_if_empty(directory)
    except OSError as error:
        # NumPy reports a short write with no error number.
        cause = error.strerror or f"{error}; perhaps the disk is full"
        raise BuildError(
            f"Cannot {'compact' if is_compaction else 'build in'} {path}: {cause}. "
            f"Any earlier version is as it was."
        ) from None


def publish(directory: Directory, folder: Path, manifest: Manifest, keep: int) -> str:
    """Makes the staged folder the current version, and returns its name."""
    with pointing(directory, version := store(directory, folder, manifest), keep):
        return version


def store(directory: Directory, folder: Path, manifest: Manifest, like: str = "") -> str:
    """Makes the staged folder whole and durable. A compaction is numbered `like` its build."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    _refuse_short_arrays(paths)
    files = {path.relative_to(folder).as_posix(): fingerprint(path) for path in paths}
    manifest = replace(manifest, files=files)
    checksum = replace(manifest, requires=features_of(manifest)).write(folder)
    number = max(map(version_number, _stored(directory)), default=0) + 1
    version = f"{like.partition('-')[0] or number}-{checksum}"
    for path in (*folder.rglob("*"), folder):
        _sync(path)
    folder.rename(directory.folder(version))
    _sync(folder.parent)
    return version


@contextmanager
def pointing(directory: Directory, name: str, keep: int) -> Iterator[None]:
    """Makes a stored version the current one, unless what is done within fails."""
    with FileLock(directory.path / POINTER_LOCK):
        yield
        _point_to(directory, [name, *_history(directory)][:keep])


def substitute(directory: Directory, old: str, new: str) -> None:
    """A compaction is no new model, so it takes the very place of the files that it replaces."""
    with FileLock(directory.path / POINTER_LOCK):
        _point_to(directory, [new if it == old else it for it in directory.history()])


def declare(directory: Directory, log: ItemLog, version: str, limit: int | None) -> Head | None:
    """Stops the writes to any other version. Returns `None` if the log is past `limit`."""
    (directory.path / DECLARED).write_text(version)
    if head := log.declare(version, limit):
        write_note(directory, log, head)
    return head


def settle_log(directory: Directory, log: ItemLog) -> None:
    """A build or a rollback that was cut short may have told the log, but not the directory."""
    with suppress(OSError, TonariError), FileLock(directory.path / POINTER_LOCK):
        name, declared = directory.history()[0], log.read(2**62)[0].version
        current = directory.manifest(name).version_in(name)
        if declared in ("", current):
            return
        # Otherwise this is a copy of the directory, which has yet to be given that version.
        if (
            version_number(declared) < version_number(current)
            or declared == (directory.path / DECLARED).read_text()
        ):
            log.declare(current)


def reported(skipped: Mapping[str, int]) -> list[str]:
    return [f"Skipped {what}: {count:,}." for what, count in skipped.items()]


def skipped_by(directory: Directory, name: str, sets: SetStore, refusal: str) -> Counter[str]:
    """Opens a version, and counts the changes to other builds that it cannot take.

    With a `refusal` to fill in, it is refused if an item would have a stale value, or a twin.
    """
    skipped = Counter(live.skipped if (live := directory.manifest(name).live) else {})
    for part in chain.from_iterable(map(live_parts, each_part(directory, name, sets))):
        skipped += part.follower.ledger.skipped
    for what, count in skipped.items():
        if refusal and what.startswith((OTHER_TYPE, OTHER_SHARD)):
            raise BuildError(refusal.format(f"{what} ({count:,})"))
    return skipped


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
        with ExitStack() as settling, FileLock(directory.path / POINTER_LOCK):
            current, *earlier = directory.history()
            if not earlier:
                raise BuildError(f"{directory.path} holds no earlier version to return to.")
            manifest, built_at = directory.manifest(earlier[0]), _built_at(directory, current)
            is_logged = manifest.live or built_at is not None
            version = manifest.version_in(earlier[0])
            head = checked_head(directory, log) if is_logged else Head()
            refusal = "" if force else f"Version {version} cannot take {{}}. {_INSTEAD_OF_ROLLBACK}"
            skipped = skipped_by(directory, earlier[0], store, refusal)
            if is_logged:
                settling.callback(settle_log, directory, log)
                last = declare(directory, log, version, None if manifest.live else built_at)
                if not last:
                    raise BuildError(
                        f"Version {version} is not live, so it cannot take the changes made since. "
                        f"Build its source again, with --replay-since or --drop-changes."
                    )
                if last.position > head.position:
                    skipped = skipped_by(directory, earlier[0], store, refusal)
            _point_to(directory, earlier)
    except DamagedIndexError as error:
        fault = str(error).removesuffix(f" {REMEDY}")
        raise DamagedIndexError(f"Cannot roll back. {fault} Build the index again.") from None
    except OSError as error:
        raise BuildError(f"Cannot write to {directory.path}: {error.strerror}.") from None
    for note in reported(skipped):
        report(note)
    return version


def _built_at(directory: Directory, name: str) -> int | None:
    """Returns `None` unless the version is live. One that is being left may be damaged."""
    with suppress(TonariError):
        return live.built_at if (live := directory.manifest(name).live) else None
    return 0 if (directory.path / NOTE).exists() else None


@contextmanager
def _only_build(directory: Directory, is_compaction: bool) -> Iterator[None]:
    """The operating system holds the locks, so a killed build leaves none behind."""
    with ExitStack() as held, ExitStack() as while_entering:
        if is_compaction or (directory.path / NOTE).exists():
            compacting = FileLock(directory.path / COMPACTION_LOCK)
            (held if is_compaction else while_entering).enter_context(compacting)
        try:
            held.enter_context(FileLock(directory.path / BUILD_LOCK).acquire(blocking=False))
        except Timeout:
            raise BuildError(
                f"Another build is writing to {directory.path}. Wait for it to finish."
            ) from None
        while_entering.close()
        yield


def _refuse_other_contents(directory: Directory) -> None:
    path = directory.path
    if path.exists() and not path.is_dir():
        raise BuildError(f"{path} is a file. Name a new folder for the index.")
    if _history(directory):
        return
    others = [it.name for it in path.glob("*") if it.name not in _HARMLESS]
    others = [name for name in others if not name.startswith(SETS_FILE)]
    others += [
        f"{VERSIONS}/{it.name}" for it in path.glob(f"{VERSIONS}/*") if not _OURS.fullmatch(it.name)
    ]
    if (path / POINTER).exists() and not (path / VERSIONS).is_dir():
        others.append(POINTER)
    if others:
        raise BuildError(
            f"{path} is not an index, and holds {quote_some(sorted(others))}. "
            f"Name a new or empty folder."
        )


def _refuse_short_arrays(paths: list[Path]) -> None:
    """`numpy.save` says nothing if the disk fills during its last block."""
    for path in paths:
        try:
            if path.suffix == ".npy":
                Files(path.parent).array(path.name)
        except ValueError:
            raise OSError(f"{path.name} was cut short") from None


def _history(directory: Directory) -> list[str]:
    try:
        return directory.history()
    except TonariError:
        return []


def _stored(directory: Directory) -> list[str]:
    folders = directory.path.glob(f"{VERSIONS}/*")
    return [it.name for it in folders if VERSION_NAME.fullmatch(it.name)]


def _clear(directory: Directory, otherwise: list[str]) -> None:
    """Removes all but the versions that the pointer lists or, if it cannot be read, `otherwise`."""
    # Read once and without the lock, as a rollback only ever shortens the list.
    kept = _history(directory) or otherwise
    for folder in list(directory.path.glob(f"{VERSIONS}/*")):
        if _OURS.fullmatch(folder.name) and folder.name not in kept:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_if_empty(directory: Directory) -> None:
    """Whatever someone else has put there during the build stays."""
    with suppress(OSError):
        (directory.path / VERSIONS).rmdir()
        for name in _OWN_FILES:
            (directory.path / name).unlink(missing_ok=True)
        directory.path.rmdir()


def _point_to(directory: Directory, history: list[str]) -> None:
    pointer = directory.path / NEW_POINTER
    pointer.write_text("".join(f"{version}\n" for version in history))
    _sync(pointer)
    pointer.replace(directory.path / POINTER)
    _sync(directory.path)
    if len(history) == 1 and os.access(directory.path.parent, os.R_OK):
        _sync(directory.path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
