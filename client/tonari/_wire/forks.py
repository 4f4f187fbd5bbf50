"""Keeps gRPC fit for use in a forked process, or knows that it is not.

gRPC prepares for a fork only if no thread is inside it. Otherwise the child has its locks and its
poller as they were, and hangs or crashes. So a fork holds new calls back, waits for the rest,
and interrupts any that are left, to be sent again afterwards.
"""

import gc
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from tonari.errors import TonariError

# How long a fork is held up for the calls of other threads, and then for those it interrupts.
LONGEST_WAIT, WAIT_FOR_INTERRUPTED = 1.0, 5.0

_REMEDY = 'Fork before the first call, or start processes with the "spawn" or "forkserver" method.'


class ForkGuard:
    """Tracks every use of gRPC in the process, so that a fork can wait for them."""

    def __init__(self, outlives_poller: bool) -> None:
        """With `outlives_poller`, a child can make blocking calls after its parent's asyncio."""
        # By id. Unlike a WeakSet, these can be listed while other threads add to them.
        self.pools: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self.channels: WeakValueDictionary[int, Any] = WeakValueDictionary()
        # The thread of each use of gRPC in progress. Threads can change a list atomically.
        self._blocking: list[int] = []
        self._awaiting: list[int] = []
        self._used = self._forking = False
        self._outlives_poller, self._gate = outlives_poller, threading.RLock()
        self._quiet, self._polling = True, False
        self._refusal = self._async_refusal = ""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child
            )

    def refusal(self, awaiting: bool) -> str:
        return self._refusal or (self._async_refusal if awaiting else "")

    def check(self, awaiting: bool) -> None:
        """Refuses to open a channel in a child in which it would not work."""
        if cause := self.refusal(awaiting):
            raise TonariError(f"gRPC cannot work in this process, which was forked {cause}")
        self._used = True

    @contextmanager
    def enter(self, awaiting: bool) -> Iterator[None]:
        """Goes around every use of gRPC, and waits while another thread forks."""
        uses, thread = self._awaiting if awaiting else self._blocking, threading.get_ident()
        uses.append(thread)
        if self._forking and not awaiting:
            uses.remove(thread)
            with self._gate:
                uses.append(thread)
        try:
            yield
        finally:
            uses.remove(thread)

    def _before(self) -> None:
        self._gate.acquire()
        self._forking, self._quiet = True, False
        # A signal's handler may fork in the middle of a call, which cannot end before it does.
        if threading.get_ident() not in self._blocking:
            if not self._drained(LONGEST_WAIT):
                for reference in self.channels.valuerefs():
                    if channel := reference():
                        channel.interrupt()
            self._quiet = self._drained(WAIT_FOR_INTERRUPTED)
        # grpc.aio keeps this thread inside gRPC for as long as any channel or server of it exists.
        self._polling = any("(_poll_wrapper)" in it.name for it in threading.enumerate())

    def _drained(self, seconds: float) -> bool:
        """Waits for the blocking calls to end. An awaited call's loop may be in this thread."""
        deadline = time.monotonic() + seconds
        while (busy := bool(self._blocking)) and time.monotonic() < deadline:
            time.sleep(0.001)
        return not busy

    def _in_parent(self) -> None:
        self._forking = False
        self._gate.release()

    def _in_child(self) -> None:
        support = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "").lower()
        if self._used and support in ("0", "f", "false", "n", "no"):
            self._refusal = f"with GRPC_ENABLE_FORK_SUPPORT off. Unset that variable. {_REMEDY}"
        if not self._quiet or self._awaiting:
            self._refusal = f"in the middle of a call. {_REMEDY}"
        if self._polling:
            self._async_refusal = f"while an AsyncClient or other grpc.aio was open. {_REMEDY}"
            if not self._outlives_poller:
                self._refusal = self._async_refusal
        if self.channels and (self._refusal or self._async_refusal):
            # Freeing a channel would hang too, even at exit. A frozen cycle is never freed.
            kept: list[object] = [*self.channels.values()]
            kept.append(kept)
            gc.freeze()
        self._blocking, self._awaiting = [], []
        self._forking, self._gate = False, threading.RLock()
        for pool in self.pools.values():
            pool.forked()
