"""Reading a stretch of the log, and checking that each record follows the one before."""

from collections.abc import Callable, Iterator

from tonari.errors import DamagedIndexError, SetStoreError
from tonari_index.changes.log.fit import check_fit, readable
from tonari_index.changes.log.records import END, Head, ItemLog, Record
from tonari_index.dumps.dump import LogEntry
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest


class BrokenChainError(DamagedIndexError):
    """The log is damaged, or was trimmed while it was being read."""

    def __init__(self, position: int, fault: str, cure: str = "tonari store recover") -> None:
        super().__init__(
            f"The log of changes is damaged: at position {position:,}, {fault}. Restore a backup, "
            f"or go on from what is left with `{cure}`."
        )
        self.position, self.fault = position, fault


def chained(
    read: Callable[[int], list[LogEntry]], position: int, stamp: str | None, end: int
) -> Iterator[tuple[LogEntry, Record]]:
    """Yields the records from `position` to `end`. The first follows `stamp`, if that is known."""
    while position < end:
        if not (entries := read(position)):
            raise BrokenChainError(position, "its records end too soon")
        for entry in entries:
            record = decoded(entry.data, position)
            if record.start != position:
                raise BrokenChainError(position, "a record is missing")
            if stamp not in (None, record.follows):
                raise BrokenChainError(position, "a record does not follow the one before it")
            yield entry, record
            position, stamp = record.end, record.stamp
            if position >= end:
                return


def fits(directory: Directory, name: str, log: ItemLog, manifest: Manifest | None = None) -> bool:
    """Checks that the log goes on from a version. If not, says no once its folder is replaced."""
    try:
        if live := (manifest := manifest or directory.manifest(name)).live:
            # A damaged record would otherwise pass for a store that was set back.
            for data in log.read(live.position)[1][:1]:
                decoded(data, live.position)
            check_fit(directory, manifest, log)
    except (DamagedIndexError, SetStoreError):
        if name in directory.history():
            raise
        return False
    return True


def check_log(log: ItemLog) -> int:
    """Reads a log from its first record to its head, and returns how many records it has."""

    def read(position: int) -> list[LogEntry]:
        return [LogEntry(position, 0, it) for it in log.read(position)[1]]

    head, count = log.read(END)[0], 0
    position, stamp = head.trimmed, None
    while position < head.position:
        try:
            for _, record in chained(read, position, stamp, head.position):
                position, stamp, count = record.end, record.stamp, count + 1
            check_end(head, position, stamp)
        except BrokenChainError as error:
            if (position := log.read(END)[0].trimmed) <= error.position:
                cure = log.store.binding.command("recover")
                raise BrokenChainError(error.position, error.fault, cure) from None
            stamp = None
    return count


def check_end(head: Head, position: int, stamp: str | None) -> None:
    if (position, stamp) != (head.position, head.stamp):
        raise BrokenChainError(position, "the last record is not the one that the head names")


def decoded(data: bytes, position: int) -> Record:
    if (record := readable(data)) is None:
        raise BrokenChainError(position, "a record cannot be decoded")
    return record
