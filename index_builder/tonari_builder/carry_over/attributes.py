"""The attributes of items that a build has only from upserts that were made to another.

An upsert with no attributes keeps those that the item has, which this build never saw.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tonari._core.items import ItemChange, Values
from tonari.errors import DamagedIndexError
from tonari_builder.carry_over.kept import KeptBuild
from tonari_index.changes.log.fit import LostLogError
from tonari_index.changes.log.records import END, ItemLog, PendingWrite, Reader, Record
from tonari_index.changes.log.stamps import stamp_for
from tonari_index.format.layout import FIRST_NEW_ROW
from tonari_index.search.snapshot import AnySnapshot

KEYS_PER_STEP = 10_000


class MissingAttributes:
    """The values that `leaving` has, and `coming` lacks, of items that it gained since `start`."""

    def __init__(self, coming: KeptBuild, leaving: KeptBuild, start: int) -> None:
        self._coming, self._leaving, self._start = coming, leaving, start
        self._values: dict[str, Values] = {}

    def look(self, position: int) -> None:
        """Brings them up to date. A second look costs only as much as has changed."""
        start, self._start = self._start, position
        keys, self._values = list(self._values), {}
        # One that is being left may be damaged.
        with suppress(DamagedIndexError, LostLogError):
            coming = _snapshots(self._coming, position)
            if keys := keys + [key for it in coming for key in _added(it, start)]:
                leaving = _snapshots(self._leaving, position)
                for at in range(0, len(keys), KEYS_PER_STEP):
                    last = dict(_described(leaving, keys[at : at + KEYS_PER_STEP]))
                    for key, own in _described(coming, [key for key, it in last.items() if it]):
                        if missing := {n: it for n, it in last[key].items() if n not in own}:
                            self._values[key] = missing

    def log(self, log: ItemLog) -> bool:
        """Logs any as changes to the build that is left, which must take no more writes."""
        keys = list(self._values)
        for at in range(0, len(keys), KEYS_PER_STEP):
            values = [self._values[it] for it in keys[at : at + KEYS_PER_STEP]]
            some, version = keys[at : at + KEYS_PER_STEP], self._leaving.version
            _append(log, ItemChange("update", some, None, values, version))
        return bool(keys)


def _snapshots(build: KeptBuild, position: int) -> list[AnySnapshot]:
    return [it.view(least=position).snapshot for it in build.parts]


def _added(snapshot: AnySnapshot, since: int) -> list[str]:
    items = snapshot.items
    first = items.first_row_from(FIRST_NEW_ROW + since)
    return items.keys.keys_of(items.rows_in(first, items.vectors.count))


def _described(parts: Sequence[AnySnapshot], keys: list[str]) -> Iterator[tuple[str, Values]]:
    """Yields each known key with the values that it has."""
    for part in parts:
        rows, names = part.items.keys.find(keys)[0], part.attributes.names(True)
        known = [key for key, row in zip(keys, rows.tolist(), strict=True) if row >= 0]
        found = part.attributes.of_rows(names, rows[rows >= 0]) if names else [{}] * len(known)
        for key, values in zip(known, found, strict=True):
            yield key, {name: it for name, it in values.items() if it not in (None, [])}


def _append(log: ItemLog, change: ItemChange) -> None:
    def prepare(read: Reader) -> PendingWrite:
        head = read(END)[0]
        record = Record(head.position, head.stamp, stamp_for(log), change)
        after = head._replace(position=record.end, stamp=record.stamp)
        return PendingWrite(head, after, record.encode(), record.start, len(change.keys))

    log.append("", prepare)
