"""Checking a write against the index as it stands, and putting it in the log."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from tonari._core.attribute_types import as_stored, check_types, forgettable
from tonari._core.items import MAX_BYTES, ItemChange, check_distinct, past_bytes
from tonari._core.values import Floats
from tonari._wire.rpcs.items import NOT_YET, OUTDATED, Written
from tonari.errors import (
    InvalidQueryError,
    TonariError,
    UnknownVersionError,
    quote,
    unknown_keys,
)
from tonari_index.changes.follower import Follower
from tonari_index.changes.log.note import write_note
from tonari_index.changes.log.records import MAX_HOLD, Head, PendingWrite, Reader, Record
from tonari_index.changes.log.stamps import stamp_for
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.changes.text_writes import has_text
from tonari_index.format.directory import Directory, version_number
from tonari_index.format.entities import stored_spelling
from tonari_index.format.manifest import Manifest
from tonari_index.format.units import MAX_LENGTH
from tonari_index.search.by_filter.rows import passing
from tonari_index.search.metrics import METRICS


class OtherBuildError(UnknownVersionError):
    """The write came to a replaced build. Whoever follows builds tries the new one."""


class _OutdatedError(Exception):
    """Another write has named one of the items since their text was read."""


class _OvertakenError(Exception):
    """Another write has come since the shards were asked what passes a deletion's filter."""


def canonical(change: ItemChange, known: Mapping[str, str]) -> ItemChange:
    """Spells each key as the index does, given that of the `known`."""
    keys = [known.get(it) or stored_spelling(it) for it in change.keys]
    check_distinct(change.keys, keys)
    if change.action == "update" and (unknown := [it for it in change.keys if it not in known]):
        raise unknown_keys(unknown, " Nothing was changed.")
    if change.action == "delete":
        # Those are logged too, since another build may have them.
        change = change._replace(absent=sum(it not in known for it in change.keys))
    return change._replace(keys=keys)


def _check_untouched(keys: list[str], since: int, until: int, read: Reader) -> None:
    """Looks through the log itself, since a shard keeps nothing of the others' items."""
    named = set(keys)
    while since < until:
        records = list(map(Record.decode, read(since)[1]))
        if not records or records[0].start != since:
            raise _OutdatedError
        if any(not named.isdisjoint(it.change.keys) for it in records):
            raise _OutdatedError
        since = records[-1].end


class LogWriter:
    """Writes to one build. A shard's keys have been made canonical by whoever asked them all."""

    def __init__(
        self, directory: Directory, manifest: Manifest, version: str, follower: Follower
    ) -> None:
        self._directory, self._manifest, self._follower = directory, manifest, follower
        self._version, self._is_noted = version, False
        assert manifest.live
        self._spaces = manifest.live.space_names(version)

    def write(self, change: ItemChange) -> Written:
        if has_text(change, self._manifest.text_columns):
            raise UnknownVersionError(
                f"Version {self._version} of {quote(self._directory.name)} embeds text that the "
                f"version before it did not. Try again."
            )
        if change.vectors is not None and change.keys:
            self._check_vectors(change.keys, change.vectors)
        log = self._follower.log
        if not log.is_remote:
            # To take the lock would create a file that is gone, and may be on its way back.
            self._follower.catch_up()
        log.store.binding.check_write()
        # A shard must not wait here, since the write that it waits for may be next in its queue.
        if self._manifest.shards and log.is_held_against(change.write_id):
            return NOT_YET
        prepared: list[PendingWrite] = []

        def prepare(read: Reader) -> PendingWrite:
            prepared[:] = [self._prepare(change, read)]
            return prepared[0]

        try:
            written = log.append(change.write_id, prepare)
        except _OutdatedError:
            return OUTDATED
        except _OvertakenError:
            log.hold(change.write_id, min(change.hold_seconds, MAX_HOLD))
            return NOT_YET
        # The write is made, so whatever fails now must not say otherwise.
        with suppress(TonariError):
            head = self._follower.catch_up()
            if head.id and not self._is_noted:
                write_note(self._directory, log, head)
                self._is_noted = True
        for own in prepared:
            if own.entry and own.after.position == written.position:
                # If the store has just gone, this worker is the only one to know of the write.
                self._follower.take_own(own.entry, own.start)
        return written._replace(space=self._spaces[0])

    def _check_vectors(self, keys: list[str], vectors: Floats) -> None:
        if (given := vectors.shape[1]) != (own := self._manifest.dimensions):
            raise InvalidQueryError(
                f"The vector of {quote(keys[0])} has {given:,} dimensions, but the index has "
                f"{own:,}."
            )
        if METRICS[self._manifest.metric].weighs_lengths:
            squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
            if squares.max() > MAX_LENGTH**2:
                raise InvalidQueryError(
                    f"The vector of {quote(keys[squares.argmax()])} is longer than "
                    f"{MAX_LENGTH:g}, so its scores would be past float32's range."
                )

    def _prepare(self, change: ItemChange, read: Reader) -> PendingWrite:
        head = self._follower.catch_up(read)
        self._check_build(head)
        change = self._in_own_space(change)
        ledger = self._follower.ledger
        start, follows = ledger.mark
        if not self._manifest.shards:
            change = canonical(change, ledger.spellings(change.keys))
        if change.read_at is not None:
            _check_untouched(change.keys, change.read_at, start, read)
        if change.where:
            change = change._replace(keys=self._matching(change, ledger))
        change = self._typed(change._replace(version=self._version), ledger)
        record = Record(start, follows, stamp_for(self._follower.log), change)
        if len(entry := record.encode() if change.keys else b"") > MAX_BYTES:
            raise past_bytes(len(entry))
        id, trimmed = (head.id, head.trimmed) if head.id else (secrets.token_hex(8), start)
        after = Head(id, self._version, record.end, record.stamp, trimmed)
        return PendingWrite(head, after, entry, start, len(change.keys) - change.absent)

    def _matching(self, change: ItemChange, ledger: Ledger) -> list[str]:
        """Gives the keys that pass the filter at the very position where the deletion goes."""
        if bool(self._manifest.shards) != (change.matched_at is not None):
            raise InvalidQueryError(
                "A deletion by filter goes to a whole index or to its router, never to one shard."
            )
        if change.matched_at is None:
            snapshot = ledger.moment(ledger.mark[0]).snapshot
            rows = np.flatnonzero(passing(snapshot, change.where)).astype(np.int32)
            return snapshot.items.keys.keys_of(rows)
        if change.matched_at != ledger.mark[0]:
            raise _OvertakenError
        return change.keys

    def _typed(self, change: ItemChange, ledger: Ledger) -> ItemChange:
        """Checks the write's types, and gives it as the log is to hold it."""
        types = dict(ledger.types)
        needed = forgettable(types, change)
        if self._manifest.shards:
            # Only whoever asked all the shards knows, and a value may have come since.
            untouched = partial(ledger.attributes.is_untouched_since, position=change.vacant_at)
            vacant = [it for it in change.forgotten if it in needed and untouched(it)]
        else:
            vacant = ledger.vacant_for(change)
        for name in filter(ledger.attributes.has_stored_long_integers, needed):
            # A stored manifest that does not require "types" does not list these.
            types[name] = types[name]._replace(has_long_integers=True)
        after = check_types(types, change := change._replace(forgotten=vacant))
        attributes = change.attributes and [
            values
            and {
                name: it if it is None else as_stored(after[name], it)
                for name, it in values.items()
                # An upsert clears whatever it does not name.
                if it is not None or change.action == "update"
            }
            for values in change.attributes
        ]
        return change._replace(attributes=attributes)

    def _in_own_space(self, change: ItemChange) -> ItemChange:
        """Refuses the vectors of a writer that has written to a build from another model."""
        if change.space and change.space not in self._spaces:
            raise UnknownVersionError(
                f"This writer's earlier upserts went to a build in another space than version "
                f"{self._version} of {quote(self._directory.name)}, so its vectors cannot be "
                f"compared with that one's. Once it has that build's model, pass "
                f"version={self._version!r}."
            )
        return change._replace(space=self._spaces[0] if change.action == "upsert" else "")

    def _check_build(self, head: Head) -> None:
        """Refuses a write to a replaced build, since the new one would never see its vectors."""
        if head.version == self._version:
            return
        # A build tells only the store that it was given, and need not have been given this one.
        is_unwritten = not (head.id and head.position and head.version)
        if is_unwritten and version_number(head.version) < version_number(self._version):
            current = self._directory.history()[0]
            if version_number(current) == version_number(self._version):
                return
            head = head._replace(version=current)
        cure = self._directory.fault or (
            "Write to that one. If a build or a rollback was cut short, or the store was set "
            "back, `tonari compact` puts this right."
        )
        raise OtherBuildError(
            f"Version {self._version} of {quote(self._directory.name)} takes no more writes, "
            f"since {head.version} has replaced it. {cure}"
        )
