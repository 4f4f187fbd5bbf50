"""Changing an index directory, so that at every moment it opens as one whole version."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from filelock import FileLock, Timeout

from tonari.errors import TonariError, quote_some
from tonari_builder import leases, uploading
from tonari_index.buckets import BucketDirectory
from tonari_index.changes.compactor import LOCK, WANTED
from tonari_index.changes.locks import await_lock
from tonari_index.changes.log.note import NOTE
from tonari_index.format.directory import (
    POINTER,
    POINTER_LOCK,
    VERSION_NAME,
    VERSIONS,
    Directory,
    version_number,
)
from tonari_index.format.files import (
    DIFFERS,
    SUMS,
    Files,
    Fingerprint,
    damaged,
    fingerprint,
    write_sums,
)
from tonari_index.format.manifest import Manifest, features_of
from tonari_index.format.residency import may_stay_on_disk
from tonari_index.search.vectors import BYTES
from tonari_index.sets import SETS_FILE
from tonari_index.sets.identity import FORGETS_NOTE, STORE_NOTE
from tonari_sources.errors import BuildError

KEPT_VERSIONS = 3
NEW_POINTER, STAGING = ".CURRENT.new", ".building"
JOURNAL = ".embedding"
"""Has the vectors that `--embed` has made, until a build is published."""
DECLARED = ".declared"
"""Lists the versions that a live index's log was told of from this directory."""
# A build holds this throughout, and the pointer's only for moments, so a rollback need not wait.
BUILD_LOCK = ".lock"
LOG_LOCK = ".log.lock"
"""Whoever needs the log as it is shares this lock, and a compactor trims only without them."""

# What a directory may hold before its first version: our own leavings, and a file system's.
_OWN_FILES = (NEW_POINTER, DECLARED, POINTER_LOCK, BUILD_LOCK, LOG_LOCK, LOCK, WANTED)
FOREIGN_FILES = ("lost+found", ".DS_Store", ".gitkeep")
_NOTES = (NOTE, STORE_NOTE, FORGETS_NOTE)
_HARMLESS = {VERSIONS, POINTER, JOURNAL, *_NOTES, *_OWN_FILES, *FOREIGN_FILES}
_OURS = re.compile(rf"{VERSION_NAME.pattern}|{re.escape(STAGING)}")


def staging(directory: Directory) -> AbstractContextManager[Path]:
    """Yields an empty folder for the next version, while no other build can run in its place."""
    return _in_cache(directory) if isinstance(directory, BucketDirectory) else _on_disk(directory)


@contextmanager
def _on_disk(directory: Directory) -> Iterator[Path]:
    path, folder = directory.path, directory.folder(STAGING)
    with disk_errors(directory, "build in"):
        _refuse_other_contents(directory)
        is_new = not path.exists()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _only_build(directory):
            # What a killed build left goes first, since the disk may be full of it.
            _clear(directory, directory.stored())
            folder.mkdir()
            stored, directory.began_at = directory.stored(), directory.turn()
            try:
                yield folder
                (path / JOURNAL).unlink(missing_ok=True)
            finally:
                _clear(directory, stored)
                if is_new and not (path / POINTER).exists():
                    _remove_if_empty(directory)


@contextmanager
def _in_cache(directory: BucketDirectory) -> Iterator[Path]:
    """Builds on other machines may run too, and all but the first to end are refused."""
    folder = directory.folder(STAGING)
    directory.cache.make()
    with disk_errors(directory, "build in"), _only_build(directory):
        shutil.rmtree(folder, ignore_errors=True)
        directory.tidy(is_builder=True)
        folder.mkdir()
        directory.began_at = directory.turn()
        try:
            uploading.prepare(directory)
            yield folder
            (directory.path / JOURNAL).unlink(missing_ok=True)
        except (OSError, TonariError):
            # Whatever else went wrong may have come of that, as when the winner clears up.
            with suppress(TonariError):
                directory.look(is_patient=False)
            refuse_if_overtaken(directory)
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            uploading.clear(directory, is_builder=True)


def refuse_if_overtaken(directory: Directory) -> None:
    """A build that landed over a rollback would undo it, and no one would know."""
    if None not in (turns := {directory.began_at, directory.turn()}) and len(turns) > 1:
        raise uploading.overtaken(directory) from None


@contextmanager
def disk_errors(directory: Directory, work: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # NumPy reports a short write with no error number.
        cause = error.strerror or f"{error}; perhaps the disk is full"
        place = f"{directory}, cached in {root}" if (root := directory.cache_root) else directory
        raise BuildError(
            f"Cannot {work} {place}: {cause}. Any earlier version is as it was."
        ) from None


def holding_log(directory: Directory) -> ExitStack:
    """Gives a context in which no compactor of this directory trims the log."""
    with ExitStack() as held:
        held.enter_context(await_lock(directory.path / LOG_LOCK, is_shared=True))
        held.enter_context(leases.holding_log(directory))
        return held.pop_all()


def publish(directory: Directory, folder: Path, manifest: Manifest, keep: int) -> str:
    """Makes the staged folder the current version, and returns its name."""
    with pointing(directory, version := store(directory, folder, manifest), keep):
        return version


def store(
    directory: Directory,
    folder: Path,
    manifest: Manifest,
    like: str = "",
    known: Mapping[str, Fingerprint] = MappingProxyType({}),
) -> str:
    """Makes the staged folder whole and durable. A compaction is numbered `like` its build."""
    latest = max(map(version_number, directory.stored()), default=0)
    number = uploading.next_turn(directory) if directory.is_remote else latest + 1
    number = version_number(like) or number
    return _name(directory, folder, f"{number}-{_finish(folder, manifest, known)}")


def fingerprints(folder: Path, known: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    """Reads the folder's files, but for those that are `known`, and writes the sums they lack."""
    names = sorted(
        f"{place}/{it}".removeprefix(f"{folder}/")
        for place, _, own in os.walk(folder)
        for it in own
    )
    found: dict[str, Fingerprint] = {}
    for name in names:
        path, sums = folder / name, name + SUMS
        if name.endswith(".npy") and name not in known:
            # This refuses an array that was cut short.
            Files(folder).array(name)
        if name.endswith(SUMS):
            # They are listed with their file, and are of no use without it.
            if name not in found:
                path.unlink()
        elif name.endswith(BYTES) or not may_stay_on_disk(name, path.stat().st_size):
            found[name] = known.get(name) or fingerprint(path)
        elif name in known and sums in known and (folder / sums).exists():
            found |= {name: known[name], sums: known[sums]}
        else:
            found |= {name: write_sums(path), sums: fingerprint(folder / sums)}
            if found[name] != known.get(name, found[name]):
                raise damaged(path, DIFFERS)
    return found


def link(paths: Iterable[Path], folder: Path) -> None:
    """Files never change, so two versions can share one."""
    for path in paths:
        try:
            os.link(path, folder / path.name)
        except OSError:
            shutil.copyfile(path, folder / path.name)


def _finish(folder: Path, manifest: Manifest, known: Mapping[str, Fingerprint]) -> str:
    """Writes the manifest, syncs the folder, and returns the checksum for its name."""
    manifest = replace(manifest, files=fingerprints(folder, known))
    checksum = replace(manifest, requires=features_of(manifest)).write(folder)
    for path in (*folder.rglob("*"), folder):
        # A file with several links was synced when it was first published.
        if path.is_dir() or path.stat().st_nlink == 1:
            sync(path)
    return checksum


def _name(directory: Directory, folder: Path, version: str) -> str:
    folder.rename(directory.folder(version))
    sync(directory.path / VERSIONS)
    return version


@contextmanager
def pointing(directory: Directory, name: str, keep: int) -> Iterator[None]:
    """Makes a stored version the current one, unless what is done within fails."""
    uploaded = uploading.upload(directory, [name]) if isinstance(directory, BucketDirectory) else {}
    with FileLock(directory.path / POINTER_LOCK):
        directory.look()
        refuse_if_overtaken(directory)
        yield
        if isinstance(directory, BucketDirectory):
            uploading.take_turn(directory, lambda history: [name, *history][:keep], uploaded)
        else:
            point_to(directory, [name, *_history(directory)][:keep])


def point_back(directory: Directory) -> None:
    """Drops the current version from the history. The caller holds the pointer's lock."""
    if isinstance(directory, BucketDirectory):
        uploading.take_turn(directory, lambda history: history[1:], {})
    else:
        point_to(directory, directory.history()[1:])


def substitute(directory: Directory, old: str, folder: Path, manifest: Manifest) -> None:
    """A compaction is no new model, so it takes the very place of the files that it replaces."""
    new = f"{version_number(old)}-{_finish(folder, manifest, manifest.files)}"
    if isinstance(directory, BucketDirectory):
        uploading.substitute(directory, old, new, folder)
        return
    with FileLock(directory.path / POINTER_LOCK):
        if old not in (history := directory.history()):
            return
        _name(directory, folder, new)
        point_to(directory, [new if it == old else it for it in history])
    shutil.rmtree(directory.folder(old), ignore_errors=True)


def clear_replaced(directory: Directory) -> None:
    """Removes the folders that a killed compactor left, which have a kept version's number."""
    if isinstance(directory, BucketDirectory):
        uploading.clear(directory)
        return
    with FileLock(directory.path / POINTER_LOCK):
        kept, stored = directory.history(), directory.stored()
    for name in set(stored) - set(kept):
        if version_number(name) in map(version_number, kept):
            shutil.rmtree(directory.folder(name), ignore_errors=True)


@contextmanager
def _only_build(directory: Directory) -> Iterator[None]:
    """The operating system holds the lock, so a killed build leaves none behind."""
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(directory.path / BUILD_LOCK).acquire(blocking=False))
        except Timeout:
            raise BuildError(
                f"Another build is writing to {directory}. Wait for it to finish."
            ) from None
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


def _history(directory: Directory) -> list[str]:
    try:
        return directory.history()
    except TonariError:
        return []


def _clear(directory: Directory, otherwise: list[str]) -> None:
    """Removes all but the versions that the pointer lists or, if it cannot be read, `otherwise`."""
    # A compactor names its folder, and points to it, within the lock.
    with FileLock(directory.path / POINTER_LOCK):
        kept, folders = _history(directory) or otherwise, list(directory.path.glob(f"{VERSIONS}/*"))
    for folder in folders:
        if _OURS.fullmatch(folder.name) and folder.name not in kept:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_if_empty(directory: Directory) -> None:
    """Whatever someone else has put there during the build stays."""
    with suppress(OSError):
        (directory.path / VERSIONS).rmdir()
        for name in _OWN_FILES:
            (directory.path / name).unlink(missing_ok=True)
        directory.path.rmdir()


def point_to(directory: Directory, history: list[str], draft: str = NEW_POINTER) -> None:
    """For a bucket, the versions must be new ones, in folders that were made while `staging`."""
    if isinstance(directory, BucketDirectory):
        uploading.take_turn(directory, lambda _: history, uploading.upload(directory, history))
        return
    pointer = directory.path / draft
    pointer.write_text("".join(f"{version}\n" for version in history) + directory.pointer_ending())
    sync(pointer)
    pointer.replace(directory.path / POINTER)
    sync(directory.path)
    if len(history) == 1 and os.access(directory.path.parent, os.R_OK):
        sync(directory.path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
