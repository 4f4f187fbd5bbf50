"""The folder and the store of an index that is being restored, until it has a `CURRENT`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from tonari._wire.rpcs.sets import SetListing
from tonari.errors import TonariError, quote_some
from tonari_builder.publish import BUILD_LOCK, FOREIGN_FILES, NEW_POINTER, sync
from tonari_index.changes.log import open_log
from tonari_index.dumps import open_dumper
from tonari_index.dumps.dump import Dumper
from tonari_index.format.directory import POINTER, RESTORING, VERSIONS, Directory
from tonari_index.sets import SETS_FILE, open_store
from tonari_sources.errors import BuildError


@contextmanager
def new_index(directory: Directory, sets: str | os.PathLike[str] | None) -> Iterator[Dumper]:
    """Yields an empty store for an empty folder. On failure, both are emptied again."""
    path, mark = directory.path, directory.path / RESTORING
    try:
        _refuse_contents(directory)
        with _only_writer(directory):
            _refuse_contents(directory)
            dumper = open_dumper(store := open_store(directory, sets))
            if mark.exists():
                _undo(directory, dumper)
            if store.sizes(SetListing(limit=1)) or open_log(store).read(2**62)[0].id:
                raise BuildError(f"The store already has an index called {directory.name}.")
            try:
                mark.touch()
                sync(path)
                yield dumper
            except BaseException:
                with suppress(OSError, TonariError):
                    _undo(directory, dumper)
                raise
            mark.unlink()
    except OSError as error:
        raise BuildError(f"Cannot restore to {path}: {error.strerror}.") from None


def _refuse_contents(directory: Directory) -> None:
    path = directory.path
    if path.exists() and not path.is_dir():
        raise BuildError(f"{path} is a file. Name a new folder for the index.")
    if (path / POINTER).exists():
        raise BuildError(
            f"{path} already holds an index. Restore to a new folder, or move that one away."
        )
    others = sorted({it.name for it in path.glob("*")} - {BUILD_LOCK, *FOREIGN_FILES})
    if others and RESTORING not in others:
        raise BuildError(f"{path} holds {quote_some(others)}. Name a new or empty folder.")


@contextmanager
def _only_writer(directory: Directory) -> Iterator[None]:
    path = directory.path
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    if os.access(path.parent, os.R_OK):
        sync(path.parent)
    try:
        lock = FileLock(path / BUILD_LOCK).acquire(blocking=False)
    except Timeout:
        raise BuildError(f"Another restore or build is writing to {path}.") from None
    with lock:
        try:
            yield
        except BaseException:
            with suppress(OSError):
                if not (path / RESTORING).exists() and not (path / POINTER).exists():
                    (path / BUILD_LOCK).unlink()
                if is_new:
                    path.rmdir()
            raise


def _undo(directory: Directory, dumper: Dumper) -> None:
    """Removes what a restore has written. Its mark goes last, so that this can be done again."""
    path = directory.path
    (path / POINTER).unlink(missing_ok=True)
    # First, since the store may need room on this disk to remove anything.
    shutil.rmtree(path / VERSIONS, ignore_errors=True)
    for name in (NEW_POINTER, SETS_FILE, f"{SETS_FILE}-wal", f"{SETS_FILE}-shm"):
        (path / name).unlink(missing_ok=True)
    dumper.clear()
    (path / RESTORING).unlink(missing_ok=True)
