"""Keeping up with the log, for one segment."""

import functools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from tonari.errors import NewerFormatError, TonariError
from tonari_index.changes.log.fit import LostLogError, continues, lost, missing, readable
from tonari_index.changes.log.mending import SETTLING_SECONDS, mend
from tonari_index.changes.log.records import END, Head, ItemLog, Reader, Record
from tonari_index.changes.log.trail import Trail
from tonari_index.changes.snapshot.ledger import Ledger, Moment

POLL_SECONDS = 0.02
# A process that has not polled for this long was paused, and looks before it answers.
PAUSED_SECONDS = 1.0
# One that no one asks stops reading after so much, since newer files will hold it by then.
MAX_UNASKED_BYTES = 32 << 20
# Writes that began on a replaced follower may still end on it for this long.
INHERITED_SECONDS = 2.0
# For the calls that a router, or a long listing, holds to one position.
KEPT_SNAPSHOTS = 4


class Follower:
    """Threads may share one, and a forked child may go on using it.

    Once it has lost its place it answers no more, and its owner opens the current files instead.
    """

    def __init__(self, log: ItemLog, new_ledger: Callable[[], Ledger], head: Head) -> None:
        self.log, self._new_ledger = log, new_ledger
        self._is_half_applied = False
        self._start_afresh()
        self._first = self.ledger.mark[0]
        self.trail = Trail(head.id, *self.ledger.mark, head.version)
        self._inherited: Trail | None = None
        self._inherited_until = 0.0
        self.lost: TonariError | None = None
        """Why it can never catch up, if it cannot."""
        self._process, self._lock = 0, threading.Lock()
        self.fault: TonariError | None = None
        """Why it is not keeping up, if it is not."""
        self._caught_up_at, self._unasked_bytes = time.monotonic(), 0
        self._failed_at = -math.inf
        self.catch_up()
        self.stay_awake()

    @property
    def lag(self) -> float:
        """For how many seconds it has not kept up."""
        waited = time.monotonic() - self._caught_up_at
        return waited if self.fault or (self.log.is_remote and waited > 5 * POLL_SECONDS) else 0.0

    @property
    def is_resting(self) -> bool:
        return self._unasked_bytes > MAX_UNASKED_BYTES and not self.fault

    def may_lack(self, position: int) -> bool:
        """Says whether it is short of a position that other workers may have, as in an outage."""
        # A store that is back may have forgotten something, which they are about to put back.
        is_in_doubt = self.fault or time.monotonic() < self._failed_at + SETTLING_SECONDS
        return bool(is_in_doubt) and self.ledger.mark[0] < position

    def stay_awake(self) -> None:
        self._unasked_bytes = 0

    def needs_remote_read(self, position: int) -> bool:
        """Says whether a snapshot that reaches the position would wait for a remote store."""
        if not self.log.is_remote or self.fault:
            return False
        is_paused = time.monotonic() - self._caught_up_at > PAUSED_SECONDS
        return is_paused or self.is_resting or self.ledger.mark[0] < position

    def moment(self, at: int | None = None, least: int = 0) -> Moment:
        """Gives the latest, or the nearest to `at`. A remote log is read only if it is behind."""
        if self._process != os.getpid():
            self._start_in_this_process()
        if self.log.is_remote:
            if self.needs_remote_read(least if at is None else at):
                self.poll()
            self.stay_awake()
        elif at is None or self.ledger.mark[0] < at:
            # A local store that fails may hide a deletion that others can see.
            self.catch_up()
        if self.lost:
            raise _afresh(self.lost)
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
        if self.lost:
            raise _afresh(self.lost)
        try:
            while True:
                known, mark = self.trail.log_id, self.ledger.mark
                owed = inherited.mark if (inherited := self._inherited) else None
                # Taken first, since the process may be paused while it holds the reply.
                asked_at = time.monotonic()
                head, entries = (read or self.log.read)(mark[0])
                if known and head.id != known:
                    raise missing(self.log, head)
                records = list(filter(None, map(readable, entries)))
                follows = records[0][:2] if records else (head.position, head.stamp)
                # A stored index may have no log yet. It then begins wherever the files stand.
                if head.id and (follows != mark or len(records) < len(entries)):
                    raise lost(self.log, (read or self.log.read)(END)[0], mark[0])
                self.trail.log_id, self.trail.version = head.id or known, head.version
                if records:
                    self._apply(records, entries)
                if self.ledger.mark[0] >= head.position:
                    if owed and self.trail.lacks(*owed):
                        raise lost(self.log, head, owed[0])
                    if owed and time.monotonic() > self._inherited_until:
                        self._inherited = None
                    self.fault, self._caught_up_at = self.lost, asked_at
                    return head
        except TonariError as error:
            self.fault, self._failed_at = _afresh(error), time.monotonic()
            if isinstance(error, LostLogError | NewerFormatError):
                self.lost = self.fault
            raise

    def take_own(self, entry: bytes, start: int) -> None:
        """Applies a record that the log has acknowledged, unless it has been read back."""
        if self.ledger.mark[0] == start:
            self._apply([Record.decode(entry)], [entry])

    def _apply(self, records: list[Record], entries: list[bytes]) -> None:
        with self._lock:
            if self._is_half_applied:
                self._start_afresh()
            self._is_half_applied = True
            for record, entry in zip(records, entries, strict=True):
                if record[:2] == self.trail.mark:
                    self.trail.add(record, entry)
                if record[:2] == self.ledger.mark:
                    self.ledger.apply(record)
            self._is_half_applied = False
            self._unasked_bytes += sum(map(len, entries))

    def _start_afresh(self) -> None:
        """Starts a new ledger: at first, and after a fork or an interruption in mid-record."""
        ledger = self._new_ledger()
        self._state = ledger, functools.lru_cache(KEPT_SNAPSHOTS)(ledger.moment)
        self._is_half_applied = False

    def mend_log(self) -> Trail | None:
        """Tells the store again whatever it has forgotten of what this has read.

        Gives the trail for a successor to hold the log to, unless the log has left it for good.
        """
        trails = filter(None, (self._inherited, self.trail))
        # After a rollback or a replay, its own reaches further back, as the log then must.
        for trail in sorted(trails, key=lambda it: it.start):
            if not (is_held := self._is_in_log(trail)):
                with self._lock:
                    copied = trail.copy()
                mend(self.log.store.binding.directory, self.log, copied)
                is_held = self._is_in_log(trail)
            if trail is self.trail:
                held = trail if is_held else None
        return held

    def succeed(self, trail: Trail) -> None:
        """Takes over from a follower that may know of more, if the store fails at this moment."""
        if trail.log_id == self.trail.log_id:
            self._inherited, self._inherited_until = trail, time.monotonic() + INHERITED_SECONDS
            self.poll()

    def _is_in_log(self, trail: Trail) -> bool:
        position, stamp = trail.mark
        head, entries = self.log.read(position)
        return head.id == trail.log_id and continues(position, stamp, head, entries)

    def _start_in_this_process(self) -> None:
        """Starts following here, since a forked child has none of its parent's threads or locks."""
        self._process, self._lock = os.getpid(), threading.Lock()
        if self.log.is_remote:
            own = weakref.ref(self)
            threading.Thread(target=_poll, args=[own], name="follower", daemon=True).start()


def _afresh(error: TonariError) -> TonariError:
    """Copies an error without its traceback, which would keep a call's frames alive."""
    return type(error)(str(error))


def _poll(own: weakref.ref[Follower]) -> None:
    while (follower := own()) and not follower.lost:
        if not follower.is_resting:
            follower.poll()
        del follower
        time.sleep(POLL_SECONDS)
