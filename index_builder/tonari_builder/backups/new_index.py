"""The folder and the store of an index that is being restored, until it has a `CURRENT`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from tonari.errors import TonariError, quote_some
from tonari_builder.publish import BUILD_LOCK, FOREIGN_FILES, staging, sync
from tonari_index.buckets import BucketDirectory
from tonari_index.buckets.pointer import WORK
from tonari_index.changes.log.note import NOTE
from tonari_index.dumps import open_dumper
from tonari_index.format.directory import POINTER, RESTORING, VERSIONS, Directory
from tonari_index.sets import SETS_FILE, open_store
from tonari_index.sets.identity import FORGETS_NOTE, STORE_NOTE, identity_of, read_store_note
from tonari_index.sets.store import SetStore
from tonari_index.storage.faults import BucketAwayError
from tonari_sources.errors import BuildError

_UNFINISHED = f"{WORK}/restoring"
"""Here a bucket has an empty object for each identity that a restore has begun to store under."""


@contextmanager
def new_index(directory: Directory, store: SetStore) -> Iterator[None]:
    """Gives an empty folder that store, under a new identity. On failure, both are emptied."""
    path = directory.path
    try:
        _refuse_contents(directory)
        with _only_writer(directory):
            _refuse_contents(directory)
            if (path / RESTORING).exists():
                _undo(directory, store)
            try:
                (path / RESTORING).touch()
                # First, so that whatever a killed restore has stored can be found again.
                store.binding.rebind()
                sync(path)
                yield
            except BaseException:
                with suppress(OSError, TonariError):
                    _undo(directory, store)
                raise
    except OSError as error:
        raise BuildError(f"Cannot restore to {path}: {error.strerror}.") from None


@contextmanager
def new_index_in_bucket(
    directory: BucketDirectory,
    store: SetStore,
    sets: str | os.PathLike[str] | None,
    needs_store: bool,
) -> Iterator[None]:
    """Does the same for an address. Of several restores at once, all but one are refused."""
    if needs_store:
        store.binding.refuse_cache()
    bucket, own = directory.bucket, store.binding.identity

    def clear(identities: set[str]) -> None:
        for identity in identities - {identity_of(directory) if directory.is_published() else ""}:
            open_dumper(open_store(directory, sets, identity)).clear()
        bucket.delete([f"{_UNFINISHED}/{it}" for it in identities])

    with staging(directory):
        if not needs_store:
            yield
            return
        bucket.write(f"{_UNFINISHED}/{own}", b"")
        try:
            store.binding.rebind()
            yield
        except BucketAwayError:
            # The pointer may still be on its way. The next restore clears up.
            raise
        except BaseException:
            with suppress(OSError, TonariError):
                directory.look(is_patient=False)
                clear({own})
            raise
        # Only now is it certain that no other will be published.
        with suppress(TonariError):
            clear({it.name.rpartition("/")[2] for it in bucket.listing(_UNFINISHED)})


def unfinished_identity(directory: Directory) -> str | None:
    """Gives the identity that a restore had chosen for the folder, if it was killed."""
    note = read_store_note(directory) if (directory.path / RESTORING).exists() else None
    return note.identity if note else None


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


def _undo(directory: Directory, store: SetStore) -> None:
    """Removes what a restore has written. Its mark goes last, so that this can be done again."""
    path = directory.path
    if (path / POINTER).exists():
        (path / POINTER).replace(path / RESTORING)
    # First, since the store may need room on this disk to remove anything.
    shutil.rmtree(path / VERSIONS, ignore_errors=True)
    for name in (NOTE, FORGETS_NOTE, SETS_FILE, f"{SETS_FILE}-wal", f"{SETS_FILE}-shm"):
        (path / name).unlink(missing_ok=True)
    if (path / STORE_NOTE).exists():
        open_dumper(store).clear()
    for name in (STORE_NOTE, RESTORING):
        (path / name).unlink(missing_ok=True)
