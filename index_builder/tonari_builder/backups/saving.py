"""Backing up an index while it is read, written to, compacted and built."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from tonari.errors import DamagedIndexError, SetStoreError, quote_some
from tonari_builder.backups.blobs import Blobs, size_of
from tonari_builder.backups.catalogue import BackupInfo, Catalogue, LogPiece, UserPieces
from tonari_builder.backups.folder import BackupFolder, backup_at, is_of_a_backup
from tonari_builder.backups.forgetting import leave_out_users
from tonari_builder.backups.log_pieces import save_log
from tonari_builder.backups.pins import Pins
from tonari_builder.backups.set_layers import save_sets
from tonari_builder.backups.user_pieces import save_users
from tonari_builder.publish import LOG_LOCK, holding_log
from tonari_index.buckets import BucketDirectory, directory_at
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import continues
from tonari_index.changes.log.records import END, Head, ItemLog
from tonari_index.dumps import open_dumper
from tonari_index.dumps.chain import BrokenChainError
from tonari_index.dumps.dump import Dump, unexpired
from tonari_index.sets import open_store
from tonari_index.sets.identity import is_name, read_forgets
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError
from tonari_sources.progress import Progress, silently


def backup(
    path: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    sets: str | os.PathLike[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: Progress = silently,
) -> BackupInfo:
    """Copies an index's kept versions, key sets, histories and log to `dest`, as of one moment.

    Nothing of a forgotten user is copied, other than the mark that keeps them forgotten.

    The index may be in use. If `dest` holds an earlier backup of it, only what is new is copied,
    and what is no longer needed is removed. On failure the earlier backup stays as it was.

    Either may be in a bucket. An index that is there is read by way of the folder `cache`.
    """
    blobs, directory = Blobs(backup_at(dest)), directory_at(path, cache)
    directory.history()
    if isinstance(directory, BucketDirectory):
        directory.tidy()
        directory.cache.scrub()
    store, pins = open_store(directory, sets), Pins(directory)
    store.binding.check()
    with _replacing(blobs, store) as earlier:
        if earlier:
            _refuse_lost_changes(earlier.head, open_log(store), blobs)
        # First, since the store's count is never behind the directory's.
        forgets = read_forgets(directory)
        progress("Copying the key sets and changes", 0, None)
        with _log_kept(store), open_dumper(store).dumping() as dump:
            pieces = earlier.log if earlier else []
            head, now, pieces = _save_moment(blobs, dump, open_log(store), pins, pieces)
            files = {blob for name in pins.manifests for blob in pins.blobs_of(name)}
            size = size_of(*files, *(it.blob for it in pieces))
            found = unexpired(dump.sets(), now)
            layers = save_sets(blobs, found, earlier.sets if earlier else [], size)
            users = save_users(blobs, dump.histories(), marks := dump.marks())
        store.refuse_lost_forgets(users.forgets, forgets)
        if earlier:
            _refuse_lost_users(earlier.histories, users, store, blobs)
        if earlier and earlier.sets and not layers:
            _refuse_lost_sets(store, blobs)
        _save_files(blobs, pins, marks, progress)
        name, manifest = pins.current
        catalogue = Catalogue(
            identity=store.binding.identity,
            path=str(directory),
            taken=datetime.fromtimestamp(now, UTC).isoformat(timespec="seconds"),
            version=manifest.version_in(name),
            versions={it: pins.manifest_blobs[it] for it in pins.manifests},
            head=head,
            log=pieces,
            sets=layers,
            histories=users,
        )
        # First, since a later backup may remove the files that this is read from.
        info = catalogue.info(blobs, 0, pins.notes)
        return replace(info, copied=blobs.copied + catalogue.commit(blobs))


def _log_kept(store: SetStore) -> AbstractContextManager[object]:
    """Stops the trimming of a log that is not read in one transaction, if it may."""
    with suppress(OSError):
        # A lock that another user made here could shut the servers' compactor out.
        if store.is_remote and (store.binding.directory.path / LOG_LOCK).exists():
            return holding_log(store.binding.directory)
    return nullcontext()


def _save_moment(
    blobs: Blobs, dump: Dump, log: ItemLog, pins: Pins, earlier: list[LogPiece]
) -> tuple[Head, float, list[LogPiece]]:
    """Finds a moment at which the pinned files were the index, and saves the log up to it."""
    # The slow part comes first, so that little can happen between the files and the moment.
    dump.freeze()
    lost_to_trimming = False
    while True:
        pins.take()
        head, now = dump.freeze(), time.time()
        if not pins.go_with(head, log):
            continue
        if lost_to_trimming:
            # The oldest records are the next to go, and no version needs them.
            head = head._replace(trimmed=max(head.trimmed, min(pins.positions, default=0)))
        try:
            return head, now, save_log(blobs, dump, head, earlier)
        except BrokenChainError as error:
            if not (lost_to_trimming := dump.freeze().trimmed > error.position):
                raise


def _refuse_lost_changes(saved: Head, log: ItemLog, blobs: Blobs) -> None:
    """A store that went back in time may have left the backup as the only copy of some changes."""
    head, entries = log.read(saved.position)
    is_held = continues(saved.position, saved.stamp, head, entries)
    if saved.position and not is_held and saved.position >= log.read(END)[0].trimmed:
        raise SetStoreError(
            f"The backup in {blobs.folder} has changes, up to position {saved.position:,}, that "
            f"the index has lost since. Restore that backup, or back up to a new folder."
        )


def _refuse_lost_users(saved: UserPieces, now: UserPieces, store: SetStore, blobs: Blobs) -> None:
    if now.users < saved.users or now.forgets < saved.forgets:
        raise SetStoreError(
            f"{store.place} has lost histories, or requests to forget a user, that the backup in "
            f"{blobs.folder} has. Restore that backup, or back up to a new folder."
        )


def _refuse_lost_sets(store: SetStore, blobs: Blobs) -> None:
    """Deleting every set leaves a trace of the index in its store. Losing the store does not."""
    if not (Path(store.place).exists() if store.binding.is_beside else store.mark()):
        raise SetStoreError(
            f"The backup in {blobs.folder} has key sets, and {store.place} has no trace of them, "
            f"so they may be lost. Check --sets, restore that backup, or back up to a new folder."
        )


def _save_files(blobs: Blobs, pins: Pins, forgotten: Collection[str], progress: Progress) -> None:
    for name in list(pins.manifests):
        with pins.unless_damaged(name):
            leave_out_users(pins, name, forgotten)
    total, done = sum(len(pins.blobs_of(it)) for it in pins.manifests), 0
    for name in list(pins.manifests):
        with pins.unless_damaged(name):
            for blob in pins.blobs_of(name):
                progress("Copying the files", done := done + 1, total)
                blobs.add(blob, pins.parts(blob))


@contextmanager
def _replacing(blobs: Blobs, store: SetStore) -> Iterator[Catalogue | None]:
    """Yields the backup that is there, if any. What a failure leaves beside it is removed.

    In a bucket that is left to the next backup, since a rival may be counting on the same files.
    """
    folder = blobs.folder
    try:
        if others := [it for it in folder.names() if not is_of_a_backup(it)]:
            raise BuildError(
                f"{folder} is not a backup, and holds {quote_some(others)}. "
                f"Name a new or empty folder."
            )
        with folder.only_writer():
            earlier = Catalogue.read(folder)
            if earlier and not _is_backup_of(earlier, store):
                raise BuildError(
                    f"{folder} holds the backup of another index, taken from {earlier.path}, "
                    f"and this one would replace it. Name a new or empty folder."
                )
            try:
                yield earlier
            except BaseException:
                with suppress(OSError, DamagedIndexError):
                    if isinstance(folder, BackupFolder) and Catalogue.read(folder) == earlier:
                        folder.keep_only(earlier.needed(blobs) if earlier else ())
                raise
    except OSError as error:
        raise BuildError(
            f"Cannot back up to {folder}: {error.strerror}. Any earlier backup there is whole."
        ) from None


def _is_backup_of(catalogue: Catalogue, store: SetStore) -> bool:
    if catalogue.identity != (identity := store.binding.identity):
        return False
    if not is_name(identity) or catalogue.path == str(store.binding.directory):
        return True
    # A directory that was stored without an identity goes by its name, which others may share.
    return "" != catalogue.head.id == open_log(store).read(END)[0].id
