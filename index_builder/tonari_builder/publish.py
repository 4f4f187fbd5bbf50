"""Changing an index directory, so that at every moment it opens as one whole version."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from tonari.errors import DamagedIndexError, TonariError, quote_some
from tonari_builder.errors import BuildError
from tonari_index.format.directory import POINTER, VERSION_NAME, VERSIONS, Directory
from tonari_index.format.files import REMEDY, Files, fingerprint
from tonari_index.format.manifest import Manifest, features_of
from tonari_index.index import open_version
from tonari_index.sets import SETS_FILE, open_store

KEPT_VERSIONS = 3
NEW_POINTER, STAGING = ".CURRENT.new", ".building"
# A build holds the first throughout and the second only for moments, so a rollback need not wait.
BUILD_LOCK, POINTER_LOCK = ".lock", ".CURRENT.lock"

# What a directory may hold before its first version: our own leavings, and a file system's.
_OWN_FILES = (NEW_POINTER, POINTER_LOCK, BUILD_LOCK)
_HARMLESS = {VERSIONS, POINTER, *_OWN_FILES, "lost+found", ".DS_Store", ".gitkeep"}
_OURS = re.compile(rf"{VERSION_NAME.pattern}|{re.escape(STAGING)}")


@contextmanager
def staging(directory: Directory) -> Iterator[Path]:
    """An empty folder for the next version, while no other build can run."""
    path, folder = directory.path, directory.folder(STAGING)
    try:
        _refuse_other_contents(directory)
        is_new = not path.exists()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _only_build(directory):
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
            f"Cannot build in {path}: {cause}. Any earlier version is as it was."
        ) from None


def publish(directory: Directory, folder: Path, manifest: Manifest, keep: int) -> str:
    """Makes the staged folder the current version, and returns its name."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    _refuse_short_arrays(paths)
    files = {path.relative_to(folder).as_posix(): fingerprint(path) for path in paths}
    manifest = replace(manifest, files=files)
    checksum = replace(manifest, requires=features_of(manifest)).write(folder)
    number = max((int(name.partition("-")[0]) for name in _stored(directory)), default=0) + 1
    version = f"{number}-{checksum}"
    for path in (*folder.rglob("*"), folder):
        _sync(path)
    folder.rename(directory.folder(version))
    _sync(folder.parent)
    with FileLock(directory.path / POINTER_LOCK):
        _point_to(directory, [version, *_history(directory)][:keep])
    return version


def rollback(path: str | os.PathLike[str]) -> str:
    """Returns to the version before the current one, once it is known to be whole."""
    directory = Directory(path)
    directory.history()
    try:
        with FileLock(directory.path / POINTER_LOCK):
            if not (earlier := directory.history()[1:]):
                raise BuildError(f"{directory.path} holds no earlier version to return to.")
            # One shard at a time, since all of them need not fit this machine.
            for shard in range(len(directory.manifest(earlier[0]).shards)) or [None]:
                open_version(directory, earlier[0], open_store(directory, None), shard)
            _point_to(directory, earlier)
    except DamagedIndexError as error:
        fault = str(error).removesuffix(f" {REMEDY}")
        raise DamagedIndexError(f"Cannot roll back. {fault} Build the index again.") from None
    except OSError as error:
        raise BuildError(f"Cannot write to {directory.path}: {error.strerror}.") from None
    return earlier[0]


@contextmanager
def _only_build(directory: Directory) -> Iterator[None]:
    """The operating system holds the lock, so a killed build leaves none behind."""
    try:
        lock = FileLock(directory.path / BUILD_LOCK).acquire(blocking=False)
    except Timeout:
        raise BuildError(
            f"Another build is writing to {directory.path}. Wait for it to finish."
        ) from None
    with lock:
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
