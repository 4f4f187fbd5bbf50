"""Carrying a live index's deletions over to a new build."""

from collections import defaultdict
from collections.abc import Iterator

from tonari._core.items import ItemChange
from tonari_index.changes.log.records import ItemLog, Record


def changes_between(log: ItemLog, start: int, end: int) -> Iterator[ItemChange]:
    while start < end and (entries := log.read(start)[1]):
        for record in map(Record.decode, entries):
            if record.start < end:
                yield record.change
            start = record.end


def keys_by_action(log: ItemLog, start: int, end: int) -> dict[str, set[str]]:
    """Gives the keys that were upserted, updated and deleted between two positions."""
    keys = defaultdict[str, set[str]](set)
    for change in changes_between(log, start, end):
        keys[change.action].update(change.keys)
    return keys
