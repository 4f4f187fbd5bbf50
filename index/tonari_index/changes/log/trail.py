"""What a follower has read of the log, kept so that a store that forgets it can be told again."""

from copy import copy
from typing import Self

from tonari_index.changes.log.records import Record

# Past this, only deletions are remembered. Each compaction starts a new trail.
MAX_KEPT_BYTES = 48 << 20


class Trail:
    """The records since a version's files were written. One thread at a time adds to it."""

    def __init__(self, log_id: str, position: int, stamp: str, version: str) -> None:
        self.log_id, self.version, self.start = log_id, version, position
        self.mark = position, stamp
        """The end and the stamp of the last record read."""
        self.stamps = {position: stamp}
        """The stamp at the start of `entries`, and at the end of each."""
        self.entries: list[tuple[int, bytes]] = []
        self.deleted: dict[str, tuple[int, str]] = {}
        """The start and stamp of the deletion, for each key that no upsert has brought back."""
        self.room = MAX_KEPT_BYTES

    def copy(self) -> Self:
        new = copy(self)
        new.stamps, new.entries, new.deleted = {**self.stamps}, [*self.entries], {**self.deleted}
        return new

    def lacks(self, position: int, stamp: str) -> bool:
        """Says whether it is known not to hold the record that ends there with that stamp."""
        if position > self.mark[0]:
            return True
        is_kept = self.room >= 0 and position >= next(iter(self.stamps))
        return is_kept and self.stamps.get(position) != stamp

    def keep_no_records(self) -> None:
        self.room, self.entries, self.stamps = -1, [], dict([min(self.stamps.items())])

    def add(self, record: Record, entry: bytes) -> None:
        """Takes the next record. One that does not follow the last only tells of deletions."""
        if record[:2] == self.mark:
            self.mark, self.room = (record.end, record.stamp), self.room - len(entry)
            if self.room >= 0:
                self.entries.append((record.start, entry))
                self.stamps[record.end] = record.stamp
        if record.change.action == "delete":
            self.deleted |= dict.fromkeys(record.change.keys, (record.start, record.stamp))
        elif record.change.action == "upsert" and self.deleted:
            for key in self.deleted.keys() & record.change.keys:
                del self.deleted[key]
