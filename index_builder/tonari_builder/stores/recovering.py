"""Going on after a store has lost something, or a directory has been replaced."""

import os
import time
from contextlib import suppress

from tonari._wire.rpcs.sets import SetListing
from tonari.errors import SetStoreError, quote
from tonari_builder import publish
from tonari_index.buckets import directory_at
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import RETIRED, continues, lost, missing
from tonari_index.changes.log.mending import SETTLING_SECONDS, extend, remains, trail_of_files
from tonari_index.changes.log.records import END, Head, ItemLog
from tonari_index.changes.log.stamps import time_of
from tonari_index.changes.log.trail import Trail
from tonari_index.dumps import open_dumper
from tonari_index.dumps.chain import BrokenChainError, check_log
from tonari_index.dumps.dump import has_users
from tonari_index.format.directory import Directory
from tonari_index.sets import open_store
from tonari_index.sets.identity import read_store_note
from tonari_index.sets.store import SetStore, new_stamp
from tonari_sources.errors import BuildError

Location = str | os.PathLike[str]


def recover(path: Location, *, sets: Location | None = None, force: bool = False) -> list[str]:
    """Makes `sets` the index's store as it is now, and returns notes on what that took.

    A live index goes on from its files, with whatever the store and running workers still have of
    later changes. `force` also gives up a log that is in good order, but does not fit the files.
    """
    store = open_store(directory := directory_at(path), sets)
    return [*_recover_log(directory, store, force), *_accept_losses(store)]


def _recover_log(directory: Directory, store: SetStore, force: bool) -> list[str]:
    files, log = trail_of_files(directory), open_log(store)
    with publish.disk_errors(directory, "write to"):
        if not files:
            store.binding.rebind()
            return [f"{directory.name} keeps its key sets in {store.place}."]
        if not force:
            _refuse_to_lose_a_log(directory, log, files)
        trail = _salvaged(log, files)
        head, later = log.read(trail.mark[0])
        trail.log_id = trail.log_id or head.id or new_stamp()
        store.binding.rebind()
        if head.id == trail.log_id and continues(*trail.mark, head, later):
            try:
                check_log(log)
            except BrokenChainError:
                log.trim(files.mark[0])
                return [f"The log in {store.place} now starts after its damage, and lacks nothing."]
            return [f"The log in {store.place} is whole, and was left as it is."]
        if not extend(log, head, trail, trail.deleted, None):
            raise SetStoreError(f"The log in {store.place} changed meanwhile. Run this again.")
    # Running workers now put back what they have read.
    time.sleep(SETTLING_SECONDS)
    kept = log.read(END)[0].position - files.mark[0]
    return [
        f"The log in {store.place} goes on from the files of {directory.name}.",
        f"Later changes that the store or a running worker still had: {kept:,}. Make any others "
        f"again, deletions too, and check the key sets.",
    ]


def adopt(path: Location, identity: str, *, sets: Location) -> list[str]:
    """Gives a directory that is not live the sets and histories that are filed under `identity`.

    That is the identity of a directory which this one replaces, or its name if it had none.
    """
    directory = directory_at(path)
    if trail_of_files(directory):
        raise BuildError(f"{directory} is live, and so belongs with its own log.")
    unheld = open_store(Directory(os.devnull), sets, identity)
    if not (count := len(unheld.sizes(SetListing("", None)))) and not _has_users(unheld):
        raise SetStoreError(
            f"{unheld.place} has no key sets under {quote(identity)}. The file STORE in the "
            f"earlier directory gives its identity; without that file, it is the folder's name."
        )
    store = open_store(directory, sets, identity)
    with publish.disk_errors(directory, "write to"):
        store.binding.rebind()
    return [f"Key sets that {directory.name} now has: {count:,}.", *_accept_losses(store)]


def _has_users(store: SetStore) -> bool:
    with open_dumper(store).dumping() as dump:
        dump.freeze()
        return has_users(dump)


def _accept_losses(store: SetStore) -> list[str]:
    if lost := store.accept_losses():
        return [f"Requests to forget a user that are lost: {lost:,}. Make them again."]
    return []


def _salvaged(log: ItemLog, files: Trail) -> Trail:
    """Follows the log from the files as far as it is whole, and gathers the deletions past that."""
    trail, (position, stamp) = files.copy(), files.mark
    trail.room = END
    for record, entry in remains(log, 0):
        # One that starts before the files end, yet is newer, came after the store was set back.
        if record.start >= position or time_of(record.stamp) > time_of(stamp):
            trail.add(record if record[:2] == trail.mark else record._replace(start=END), entry)
    return trail


def _refuse_to_lose_a_log(directory: Directory, log: ItemLog, files: Trail) -> None:
    head, note = log.read(END)[0], read_store_note(directory)
    head = Head() if head.id == RETIRED else head
    if head.id and files.log_id not in ("", head.id):
        raise missing(log, head)
    if files.mark[0] < head.trimmed <= head.position:
        raise lost(log, head, files.mark[0])
    # A Redis may need a password, which is not stored.
    place = (note.store if note else "") or None
    if "://" not in (place or "") and not head.id:
        own = open_log(open_store(directory, place))
        with suppress(SetStoreError):
            head = own.read(END)[0]
        if head.id and head.id == files.log_id:
            move = own.store.binding.command("move", "--to", log.store.argument)
            raise SetStoreError(f"The log is not lost: it is in {own.place}. To move it: `{move}`")
