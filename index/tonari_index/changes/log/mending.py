"""Putting back what a store has forgotten of the log, from the files and from a follower."""

import time
from collections.abc import Iterator

from tonari._core.items import ItemChange
from tonari_index.changes.log.fit import continues, log_id, readable
from tonari_index.changes.log.records import Entries, Head, ItemLog, Record
from tonari_index.changes.log.stamps import stamp_for, time_of, was_written_to
from tonari_index.changes.log.trail import Trail
from tonari_index.format.directory import Directory

KEYS_PER_DELETION = 10_000
MAX_MENDINGS = 5
SETTLING_SECONDS = 0.5
"""After a mending, so long is left for workers that have read further to add the rest."""


def mend(directory: Directory, log: ItemLog, read: Trail | None = None) -> None:
    """Brings a log that went back in time up to the directory's files, and to what was `read`.

    Where it has taken other writes since, it only gains the deletions that it lacks.
    """
    for _ in range(MAX_MENDINGS):
        if not _tried_to_mend(directory, log, read):
            return
        # The store may have lost its mark too.
        log.store.binding.claim()
        time.sleep(SETTLING_SECONDS)


def _tried_to_mend(directory: Directory, log: ItemLog, read: Trail | None) -> bool:
    """Says whether there was anything to write. Another worker may have written first."""
    files = trail_of_files(directory)
    if read and files and files.log_id != read.log_id:
        return False
    if not (known := read or files) or not known.log_id:
        return False
    position, stamp = max(it.mark for it in (read, files) if it)
    head, entries = log.read(position)
    if head.id:
        is_trimmed = position < head.trimmed <= head.position
        if head.id != known.log_id or is_trimmed or continues(position, stamp, head, entries):
            return False
    elif not (read and log.is_remote):
        # Old files would pass for the latest. And a file that is gone may be on its way back.
        return False
    log.store.binding.check()
    base = files if files and files.mark[0] > max(known.stamps) else known
    first = min(base.stamps)
    is_behind = head.position < first and time_of(head.stamp) <= time_of(base.stamps[first])
    if (
        head.id
        and head.position < max(base.stamps)
        and base.stamps.get(head.position) == head.stamp
    ):
        extend(log, head, base, known.deleted, head.position)
    elif not head.id or (is_behind and (base is read or was_written_to(base.stamps[first], log))):
        extend(log, head, base, known.deleted, None)
    elif read and (keys := _still_deleted(log, read, head)):
        _write(log, head, head, [], keys, restarts=False)
    else:
        return False
    return True


def trail_of_files(directory: Directory) -> Trail | None:
    """Gives an empty trail that starts where the current version's files end."""

    def start(name: str) -> Trail | None:
        if not (live := (manifest := directory.manifest(name)).live):
            return None
        id, version = log_id(directory, manifest), manifest.version_in(name)
        return Trail(id, live.position, live.stamp, version)

    return directory.with_current(start)


def extend(
    log: ItemLog, head: Head, trail: Trail, deleted: dict[str, tuple[int, str]], since: int | None
) -> bool:
    """Appends the trail from `since` or, with none, makes it the whole log.

    The keys that were `deleted` after the last record that the trail has kept are deleted anew.
    """
    end = max(trail.stamps)
    trimmed = min(trail.stamps) if since is None else head.trimmed
    after = Head(trail.log_id, trail.version, end, trail.stamps[end], trimmed)
    entries = [it for it in trail.entries if it[0] >= (since or 0)]
    keys = [key for key, (start, _) in deleted.items() if start >= end]
    return _write(log, head, after, entries, keys, restarts=since is None)


def remains(log: ItemLog, position: int) -> Iterator[tuple[Record, bytes]]:
    """Yields every record that the store has from a position on, across gaps and damage."""
    while entries := log.remains(position):
        position += 1
        for entry in entries:
            if record := readable(entry):
                yield record, entry
                position = max(position, record.end)


def _still_deleted(log: ItemLog, trail: Trail, head: Head) -> list[str]:
    """Lists the trail's deleted keys of which the log has no news that is as late."""
    # What has been trimmed may have brought a key back.
    left = {key: stamp for key, (start, stamp) in trail.deleted.items() if start >= head.trimmed}
    for record, _ in remains(log, min(trail.stamps)) if left else ():
        is_shared = trail.stamps.get(record.end) == record.stamp
        for key in left.keys() & record.change.keys if record.change.action != "update" else ():
            is_later = not is_shared and time_of(record.stamp) > time_of(left[key])
            if is_later or record.stamp == left[key]:
                del left[key]
    return list(left)


def _write(
    log: ItemLog, before: Head, after: Head, entries: Entries, keys: list[str], restarts: bool
) -> bool:
    """Writes all in one step, so that no one opens the log without the deletions."""
    entries = list(entries)
    for at in range(0, len(keys), KEYS_PER_DELETION):
        change = ItemChange("delete", keys[at : at + KEYS_PER_DELETION], version=after.version)
        record = Record(after.position, after.stamp, stamp_for(log), change)
        entries.append((record.start, record.encode()))
        after = after._replace(position=record.end, stamp=record.stamp)
    return log.rewrite(before, after, entries, restarts)
