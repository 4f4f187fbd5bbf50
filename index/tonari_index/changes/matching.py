"""The keys that a deletion by filter deletes, at the very position where it joins the log."""

from collections.abc import Iterator, Mapping

import numpy as np

from tonari._core.items import ItemChange, Values
from tonari._core.where import Where, conditions_in
from tonari.errors import InvalidQueryError
from tonari_index.changes.log.records import Reader, Record
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.changes.snapshot.tail_attributes import GrowingColumn
from tonari_index.format import bitmaps
from tonari_index.format.attributes import Attributes, Mask
from tonari_index.search.by_filter.rows import passing


class OvertakenError(Exception):
    """A write came after the shards were asked, and only they can tell what passes now."""


def matching_keys(change: ItemChange, ledger: Ledger, read: Reader, is_shard: bool) -> list[str]:
    """The ledger has caught up, and no write can come before this one any more."""
    if is_shard != (change.matched_at is not None):
        raise InvalidQueryError(
            "A deletion by filter goes to a whole index or to its router, never to one shard."
        )
    snapshot = ledger.moment(end := ledger.mark[0]).snapshot
    if change.matched_at is None:
        rows = np.flatnonzero(passing(snapshot, change.where)).astype(np.int32)
        return snapshot.items.keys.keys_of(rows)
    later = _changes(read, change.matched_at, end, snapshot.version)
    return _after(later, change.keys, change.where, snapshot.attributes.types)


def _changes(read: Reader, start: int, end: int, version: str) -> Iterator[ItemChange]:
    while start != end:
        if start > end or not (entries := read(start)[1]):
            raise OvertakenError
        for record in map(Record.decode, entries):
            if record.start != start or record.change.version != version:
                raise OvertakenError
            yield record.change
            if (start := record.end) == end:
                return


def _after(
    changes: Iterator[ItemChange], keys: list[str], where: Where, types: Mapping[str, str]
) -> list[str]:
    """Brings the `keys` that passed before the changes up to date, by the values in those alone."""
    names, passed = _names(where), dict.fromkeys(keys)
    written: dict[str, Values] = {}
    deleted, perhaps_new = set[str](), set[str]()
    for change in changes:
        if names.intersection(change.forgotten):
            raise OvertakenError
        for at, key in enumerate(change.keys):
            values = change.attributes[at] if change.attributes else None
            if change.action == "delete":
                deleted.add(key)
                passed.pop(key, None)
                written.pop(key, None)
            elif change.action == "update":
                if own := {name: it for name, it in (values or {}).items() if name in names}:
                    written[key] = written.get(key, {}) | own
            elif values is not None or key in deleted:
                deleted.discard(key)
                written[key] = {name: (values or {}).get(name) for name in names}
            elif key not in passed and key not in written:
                perhaps_new.add(key)
    # An upsert with no attributes keeps those of an item that was there, but may have added one.
    if perhaps_new - deleted - written.keys() and _passing(where, [{}], types)[0]:
        raise OvertakenError
    rows = list(written.values())
    fails, is_open = np.zeros(len(rows), np.bool_), np.zeros(len(rows), np.bool_)
    had_passed = np.array([key in passed for key in written], np.bool_)
    for part in where if rows else ():
        tested = _names((part,))
        known = np.array([len(tested & it.keys()) for it in rows])
        fails |= (known == len(tested)) & ~_passing((part,), rows, types)
        is_open |= (known < len(tested)) & ~(had_passed & (known == 0))
    if (is_open & ~fails).any():
        raise OvertakenError
    now = [key for key, it in zip(written, fails, strict=True) if not it]
    return [key for key in passed if key not in written] + now


def _names(where: Where) -> set[str]:
    return {it.attribute for it in conditions_in(where)}


def _passing(where: Where, rows: list[Values], types: Mapping[str, str]) -> Mask:
    columns = {}
    for name in _names(where) & types.keys():
        (column := GrowingColumn(types[name])).extend([it.get(name) for it in rows])
        columns[name] = column.first(len(rows))
    try:
        return bitmaps.to_mask(Attributes(types, columns, len(rows)).passing(where), len(rows))
    except InvalidQueryError:
        # These few values may show a fault that all of an attribute's would not.
        raise OvertakenError from None
