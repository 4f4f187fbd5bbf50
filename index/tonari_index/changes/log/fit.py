"""Whether a version's files and a log belong together, and what to do if they do not."""

from contextlib import suppress
from typing import NamedTuple

from tonari.errors import DamagedIndexError, SetStoreError
from tonari_index.changes.log.records import Head, ItemLog, Record
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest

NOTE = "CHANGES"
# In place of the id of a log that has had no write, but is known not to be beside the index.
ELSEWHERE = "-"
RETIRED = "retired"
"""The id of what is left of a log that has moved to another store."""


class LostLogError(SetStoreError):
    """The log does not continue these files, or what has been read of it."""


class LogNote(NamedTuple):
    """A directory's record of its log, which stands in where a stored manifest names none."""

    id: str
    place: str


def read_note(directory: Directory) -> LogNote:
    id, _, place = (directory.note(NOTE) or "").strip().partition(" ")
    return LogNote(id, place)


def log_id(directory: Directory, manifest: Manifest | None) -> str:
    """Gives the id that the index's log must have, or nothing if the log need not exist yet."""
    if manifest and manifest.live and manifest.live.log:
        return manifest.live.log
    return "" if (id := read_note(directory).id) == ELSEWHERE else id


def check_fit(directory: Directory, manifest: Manifest, log: ItemLog) -> Head:
    """Raises `SetStoreError` unless the log goes on from where a live version's files end.

    It changes nothing, and returns the log's head.
    """
    assert manifest.live
    log.store.binding.check()
    position, stamp = manifest.live.position, manifest.live.stamp
    head, entries = log.read(position)
    check_id(directory, manifest, log, head)
    if head.id and not continues(position, stamp, head, entries):
        if _is_earlier_build(directory, manifest):
            raise LostLogError(
                f"The log of changes in {log.place} no longer goes on from this earlier build of "
                f"{directory.name}, which would bring deleted items back. Use the current version, "
                f"or build this one's source again."
            )
        raise lost(log, log.read(position)[0], position)
    return head


def _is_earlier_build(directory: Directory, manifest: Manifest) -> bool:
    for name in directory.history()[1:]:
        with suppress(DamagedIndexError):
            if directory.manifest(name) == manifest:
                return True
    return False


def check_id(directory: Directory, manifest: Manifest | None, log: ItemLog, head: Head) -> None:
    """Refuses a store that lacks the index's log."""
    id, note = log_id(directory, manifest), read_note(directory)
    is_astray = not id and note.id == ELSEWHERE and log.store.binding.is_beside
    if is_astray or head.id == RETIRED or id not in ("", head.id):
        raise missing(log, head, note.place)


def continues(position: int, stamp: str, head: Head, entries: list[bytes]) -> bool:
    """Says whether what was read from a position goes on from the record with that stamp."""
    if entries:
        return (record := readable(entries[0])) is not None and record[:2] == (position, stamp)
    return (head.position, head.stamp) == (position, stamp)


def readable(entry: bytes) -> Record | None:
    """Decodes an entry, unless it is damaged."""
    with suppress(ValueError, TypeError):
        return Record.decode(entry)
    return None


def missing(log: ItemLog, head: Head, place: str = "") -> LostLogError:
    binding = log.store.binding
    name = binding.directory.name
    if head.id == RETIRED:
        return LostLogError(
            f"The changes to {name} have moved from {log.place} to {head.version}. Pass that as "
            f"--sets. If it is lost for good: `{binding.command('recover')}`"
        )
    where = f"are logged in {place}, and " if place not in ("", log.place) else "have a log, but "
    return LostLogError(
        f"The changes to {name} {where}{log.place} does not hold that log, so deleted items could "
        f"come back. Pass the --sets that holds it; copy an index by `tonari backup` and `tonari "
        f"restore`. If the log is lost for good, and no backup has it, go on from the files: "
        f"`{binding.command('recover', *['--force'] * bool(head.id))}`"
    )


def lost(log: ItemLog, head: Head, position: int) -> LostLogError:
    """Says why the index's own log does not go on from a position."""
    binding = log.store.binding
    if position < head.trimmed <= head.position:
        return LostLogError(
            f"The files of {binding.directory.name} are older than the log of changes in "
            f"{log.place} reaches back. Copy the index again from where it is compacted. If no "
            f"newer files are left, give up the changes between, deletions too: "
            f"`{binding.command('recover', '--force')}`"
        )
    return LostLogError(
        f"The log of changes in {log.place} does not go on from where {binding.directory.name} "
        f"stands: it was set back, or has lost records. Restore a later copy of the store, or go "
        f"on from the files and what is left of the log: `{binding.command('recover')}`"
    )
