"""Keeping up with the log, for one segment."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from tonari.errors import SetStoreError, TonariError
from tonari_index.changes.log.records import Head, ItemLog, Reader, Record
from tonari_index.changes.snapshot.ledger import Ledger, Moment

POLL_SECONDS = 0.02
# For the calls that a router, or a long listing, holds to one position.
KEPT_SNAPSHOTS = 4


class LostLogError(SetStoreError):
    """The log is no longer the one that was being followed."""


class Follower:
    """Threads may share one, and a forked child may go on using it."""

    def __init__(self, log: ItemLog, new_ledger: Callable[[], Ledger], head: Head) -> None:
        self.log, self._new_ledger, self._id = log, new_ledger, head.id
        self._is_half_applied = False
        self._start_afresh()
        self._first = self.ledger.mark[0]
        self._process, self._lock = 0, threading.Lock()
        self.fault: TonariError | None = None
        """Why it is not keeping up, if it is not."""
        self._caught_up_at = time.monotonic()
        self.catch_up()

    @property
    def lag(self) -> float:
        """For how many seconds it has not kept up."""
        waited = time.monotonic() - self._caught_up_at
        return waited if self.fault or (self.log.is_remote and waited > 5 * POLL_SECONDS) else 0.0

    def needs_remote_read(self, position: int) -> bool:
        """Says whether a snapshot that reaches the position would wait for a remote store."""
        return self.log.is_remote and not self.fault and self.ledger.mark[0] < position

    def moment(self, at: int | None = None, least: int = 0) -> Moment:
        """Gives the latest, or the nearest to `at`. A remote log is read only if it is behind."""
        if self._process != os.getpid():
            self._start_in_this_process()
        is_behind = self.ledger.mark[0] < (least if at is None else at)
        if self.log.is_remote:
            if is_behind and not self.fault:
                self.poll()
        elif at is None or is_behind:
            # A local store that fails may hide a deletion that others can see.
            with suppress(LostLogError):
                self.catch_up()
        ledger, moment_at = self._state
        latest = ledger.mark[0]
        return moment_at(latest if at is None else min(max(at, self._first), latest))

    @property
    def ledger(self) -> Ledger:
        return self._state[0]

    def poll(self) -> None:
        """Queries go on from the last snapshot while the store is away."""
        with suppress(TonariError):
            self.catch_up()

    def catch_up(self, read: Reader | None = None) -> Head:
        """Applies new records, read outside the lock: a writer takes that inside the log's own."""
        if self._process != os.getpid():
            self._start_in_this_process()
        try:
            while True:
                known, (position, stamp) = self._id, self.ledger.mark
                head, entries = (read or self.log.read)(position)
                if known and head.id != known:
                    raise self._lost(False)
                self._id = head.id or self._id
                if entries:
                    self._apply(list(map(Record.decode, entries)), position, stamp)
                # Before its first write, a log begins wherever the files stand.
                elif head.id and (head.position, head.stamp) != (position, stamp):
                    raise self._lost(head.trimmed > position)
                if self.ledger.mark[0] >= head.position:
                    self.fault, self._caught_up_at = None, time.monotonic()
                    return head
        except TonariError as error:
            self.fault = type(error)(str(error))
            raise

    def _apply(self, records: list[Record], position: int, stamp: str) -> None:
        if records[0][:2] != (position, stamp):
            raise self._lost(records[0].start > position)
        with self._lock:
            if self._is_half_applied:
                self._start_afresh()
            self._is_half_applied = True
            for record in records:
                if record[:2] == self.ledger.mark:
                    self.ledger.apply(record)
            self._is_half_applied = False

    def _start_afresh(self) -> None:
        """Starts a new ledger: at first, and after a fork or an interruption in mid-record."""
        ledger = self._new_ledger()
        self._state = ledger, functools.lru_cache(KEPT_SNAPSHOTS)(ledger.moment)
        self._is_half_applied = False

    def _lost(self, is_trimmed: bool) -> LostLogError:
        if is_trimmed:
            return LostLogError(
                f"These files are older than the log of changes in {self.log.place} reaches back. "
                f"Copy the index again from where it is compacted."
            )
        return LostLogError(
            f"The log of changes in {self.log.place} is not the one that this index has followed: "
            f"it was lost, replaced or set back. Restore it, or check --sets."
        )

    def _start_in_this_process(self) -> None:
        """Starts following here, since a forked child has none of its parent's threads or locks."""
        self._process, self._lock = os.getpid(), threading.Lock()
        if self.log.is_remote:
            own = weakref.ref(self)
            threading.Thread(target=_poll, args=[own], name="follower", daemon=True).start()


def _poll(own: weakref.ref[Follower]) -> None:
    while follower := own():
        follower.poll()
        del follower
        time.sleep(POLL_SECONDS)
