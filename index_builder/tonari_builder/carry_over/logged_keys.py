"""Which keys a stretch of the log names."""

from collections import defaultdict
from collections.abc import Iterator

from tonari._core.items import ItemChange
from tonari_index.changes.log.records import ItemLog, Record


class LoggedKeys:
    """The keys that were written from a position on. The log is read only as far as is asked."""

    def __init__(self, log: ItemLog, start: int) -> None:
        self._log, self._position, self._keys = log, start, defaultdict[str, set[str]](set)

    def of(self, action: str, until: int) -> set[str]:
        for change in _changes_between(self._log, self._position, until):
            self._keys[change.action].update(change.keys)
        self._position = max(self._position, until)
        return self._keys[action]


def last_deleted(log: ItemLog, start: int, end: int) -> set[str]:
    """Gives the keys whose last change between two positions was a deletion."""
    keys = set[str]()
    for change in _changes_between(log, start, end):
        if change.action == "delete":
            keys.update(change.keys)
        else:
            keys.difference_update(change.keys)
    return keys


def _changes_between(log: ItemLog, start: int, end: int) -> Iterator[ItemChange]:
    while start < end and (entries := log.read(start)[1]):
        for record in map(Record.decode, entries):
            if record.start < end:
                yield record.change
            start = record.end
