"""Making a new index from a backup, so that it opens either whole or not at all."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from tonari.errors import DamagedIndexError, UnknownIndexError
from tonari_builder import publish
from tonari_builder.backups.blobs import Blobs
from tonari_builder.backups.catalogue import BackupInfo, Catalogue
from tonari_builder.backups.folder import CATALOGUE, backup_at, is_of_a_backup
from tonari_builder.backups.log_pieces import entries_in
from tonari_builder.backups.new_index import new_index, new_index_in_bucket, unfinished_identity
from tonari_builder.backups.set_layers import Layers
from tonari_builder.backups.user_pieces import load_pieces
from tonari_index.buckets import BucketDirectory, directory_at
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import write_note
from tonari_index.dumps import open_dumper
from tonari_index.dumps.dump import load_sets
from tonari_index.format.directory import RESTORING, VERSIONS, Directory, version_number
from tonari_index.sets import open_store
from tonari_index.sets.identity import new_identity
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError
from tonari_sources.progress import Progress, silently

T = TypeVar("T")


def restore(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    sets: str | os.PathLike[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: Progress = silently,
) -> BackupInfo:
    """Makes a new index at `path` from the backup in `source`. On failure nothing is left.

    Its key sets, histories and changes go to `sets`, or beside it, and are never shared with the
    original. If `sets` is the original's store, the users forgotten since the backup stay so.

    Either may be in a bucket. An index for one is put together in the folder `cache`.
    """

    def restore_from(blobs: Blobs, catalogue: Catalogue) -> BackupInfo:
        info, directory = catalogue.info(blobs, None, []), directory_at(path, cache)
        if directory.is_remote and directory.is_published():
            raise BuildError(f"{directory} already holds an index. Restore to a new address.")
        store = open_store(directory, sets, unfinished_identity(directory) or new_identity())
        marks = _original_marks(store, sets, catalogue)
        is_changed = bool(catalogue.head.id or catalogue.histories.users or marks)
        if is_changed:
            store.check_durable()
        if isinstance(directory, BucketDirectory):
            needs_store = bool(sets is not None or catalogue.sets or is_changed)
            making = new_index_in_bucket(directory, store, sets, needs_store)
        else:
            making = new_index(directory, store)
        with making:
            _write_files(blobs, catalogue, directory, progress)
            history = [_adopt(directory, it, store.binding.identity) for it in catalogue.versions]
            for written in (*(versions := directory.path / VERSIONS).rglob("*"), versions):
                publish.sync(written)
            progress("Loading the key sets and changes", 0, None)
            load_sets(open_dumper(store), Layers(blobs, catalogue.sets).rest())
            if since := load_pieces(open_dumper(store), blobs, catalogue.histories, marks):
                note = f"Users who were forgotten after the backup, and stay so: {since:,}."
                info = replace(info, notes=[note])
            if catalogue.histories.users or marks:
                store.accept_losses()
            _load_log(blobs, catalogue, store)
            # The mark of an unfinished restore becomes the pointer, so there are never both.
            publish.point_to(directory, history, RESTORING)
        return info

    return _with_backup(source, restore_from)


def is_backup(source: str | os.PathLike[str]) -> bool:
    """Says whether a folder holds a backup, or part of one."""
    with suppress(OSError):
        return any(map(is_of_a_backup, backup_at(source).names()))
    return False


def verify_backup(source: str | os.PathLike[str]) -> BackupInfo:
    """Checks every file of a backup against its checksum."""

    def check(blobs: Blobs, catalogue: Catalogue) -> BackupInfo:
        for name in sorted(catalogue.needed(blobs)):
            blobs.check(name)
        return catalogue.info(blobs, 0, [])

    return _with_backup(source, check)


def _with_backup(source: str | os.PathLike[str], use: Callable[[Blobs, Catalogue], T]) -> T:
    """Uses a backup, starting again if a later one replaces it meanwhile."""
    blobs = Blobs(backup_at(source))
    while True:
        catalogue = _catalogue_in(blobs)
        try:
            return use(blobs, catalogue)
        except DamagedIndexError:
            if _catalogue_in(blobs) == catalogue:
                raise


def _catalogue_in(blobs: Blobs) -> Catalogue:
    try:
        if catalogue := Catalogue.read(blobs.folder):
            return catalogue
        if any(map(is_of_a_backup, blobs.folder.names())):
            raise blobs.damaged(f"its file {CATALOGUE}, which is written last, is missing")
    except OSError as error:
        raise BuildError(f"Cannot read a backup in {blobs.folder}: {error.strerror}.") from None
    raise UnknownIndexError(
        f"{blobs.folder} holds no backup. Name the folder that was given to `tonari backup`."
    )


def _original_marks(
    store: SetStore, sets: str | os.PathLike[str] | None, catalogue: Catalogue
) -> dict[str, int]:
    """Finds the users whom the backed-up index has forgotten by now, if it shares the store."""
    if store.binding.is_beside:
        return {}
    return open_store(Directory(os.devnull), sets, catalogue.identity).marks()


def _write_files(
    blobs: Blobs, catalogue: Catalogue, directory: Directory, progress: Progress
) -> None:
    files, versions = catalogue.files(blobs), directory.path / VERSIONS
    for done, (name, blob) in enumerate(files.items()):
        progress("Copying the files", done, len(files))
        (versions / name).parent.mkdir(parents=True, exist_ok=True)
        # In a cache, a file that is there may be linked to another that is in use.
        (versions / name).unlink(missing_ok=True)
        with (versions / name).open("wb") as file:
            file.writelines(blobs.parts(blob))


def _adopt(directory: Directory, name: str, identity: str) -> str:
    """Makes a copied version part of the new index, and returns its folder's new name."""
    folder = directory.folder(name)
    checksum = directory.manifest(name).identified(identity, name).write(folder)
    return folder.rename(directory.folder(f"{version_number(name)}-{checksum}")).name


def _load_log(blobs: Blobs, catalogue: Catalogue, store: SetStore) -> None:
    dumper = open_dumper(store)
    for piece in catalogue.log:
        dumper.add_entries(entries_in(blobs.read(piece.blob)))
    if (head := catalogue.head).id:
        # A build may have told the log of itself, and not yet the directory.
        dumper.set_head(head._replace(version=catalogue.version))
        write_note(store.binding.directory, open_log(store), head)
