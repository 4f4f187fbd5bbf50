"""Finding an index's log in the store that was given, and starting one."""

import os
import secrets
from contextlib import suppress
from dataclasses import replace

from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import (
    ELSEWHERE,
    NOTE,
    RETIRED,
    check_id,
    log_id,
    lost,
    read_note,
)
from tonari_index.changes.log.mending import mend, trail_of_files
from tonari_index.changes.log.records import END, Head, ItemLog
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest
from tonari_index.sets import open_store
from tonari_index.sets.binding import OtherStoreError
from tonari_index.sets.identity import current_manifest

__all__ = ["NOTE", "checked_head", "identified", "note_log", "retire", "started", "write_note"]


def write_note(directory: Directory, log: ItemLog, head: Head) -> None:
    """Records which log the index uses. A directory that is read-only goes without."""
    with suppress(OSError):
        id = head.id or ("" if log.store.binding.is_beside else ELSEWHERE)
        if id and read_note(directory).id in ("", ELSEWHERE):
            directory.write_note(NOTE, f"{id} {log.place}\n")


def checked_head(directory: Directory, log: ItemLog, manifest: Manifest | None = None) -> Head:
    """Gives the head of the index's log, which it mends if the files are ahead of it.

    The files are those of `manifest`, or else the current ones.
    """
    manifest = manifest or current_manifest(directory)
    has_store, head = log.store.binding.check(), log.read(END)[0]
    if not head.id and not log.store.binding.is_beside:
        if not has_store:
            _take_unwritten(directory, log, head, log_id(directory, manifest))
        # Another worker may have just done that.
        head = log.read(END)[0]
    check_id(directory, manifest, log, head)
    if head.id and manifest and manifest.live and head.position < manifest.live.position:
        mend(directory, log)
        if (head := log.read(END)[0]).position < manifest.live.position:
            raise lost(log, head, manifest.live.position)
    return head


def started(log: ItemLog, head: Head) -> Head:
    """Starts the log at `head` if there is none, so that its absence means that it was lost."""
    if head.id:
        return head
    new = Head(secrets.token_hex(8), head.version, head.position, head.stamp, head.position)
    log.rewrite(Head(), new, [], restarts=True)
    return log.read(END)[0]


def note_log(directory: Directory, log: ItemLog) -> None:
    """Gives a stored index a log before its first write, which a read-only server cannot note."""
    head = log.read(END)[0]
    if not head.id and not log.store.binding.is_beside and (files := trail_of_files(directory)):
        head = started(log, Head("", files.version, *files.mark))
    write_note(directory, log, head)


def identified(manifest: Manifest, log: ItemLog, head: Head) -> Manifest:
    """Names the index and its log in a live manifest, so that no copy opens without that log."""
    assert manifest.live
    live = replace(manifest.live, log=head.id)
    return replace(manifest, identity=log.store.binding.identity, live=live)


def retire(log: ItemLog, head: Head, successor: str) -> bool:
    """Ends a log that has moved, unless it has gone past `head`. Its followers stop answering."""
    left = Head(RETIRED, successor, head.position, RETIRED, head.position)
    return log.rewrite(head, left, [], restarts=True)


def _take_unwritten(directory: Directory, log: ItemLog, head: Head, id: str) -> None:
    """Brings over the log that a build without --sets has started, while nothing is in it."""
    binding = log.store.binding
    beside = open_log(open_store(directory, None, binding.identity))
    if not id or (unwritten := beside.read(END)[0]).id != id or unwritten.position:
        return
    if not os.access(directory.path, os.W_OK):
        # It could not remember this store, and would start again if the store lost the log.
        move = beside.store.binding.command("move", "--to", log.store.argument)
        raise OtherStoreError(
            f"{directory.path} was built without --sets, and is read-only here. Build it with "
            f"--sets or, where it can be written to, run: `{move}`"
        )
    binding.refuse_if_served()
    log.rewrite(head, unwritten, [], restarts=True)
    if binding.claim():
        retire(beside, unwritten, log.place)
