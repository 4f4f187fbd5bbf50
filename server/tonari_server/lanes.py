"""Where a call's steps run, and which calls are shed.

Handing a call to a thread costs about as much as a quick search, so quick calls run on the event
loop. Anything else waits in a lane, a thread with a bounded queue, which leaves the loop free to
accept, refuse and answer health checks. Long calls go a step at a time, and so take turns.
"""

import asyncio
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from tonari.errors import OverloadedError
from tonari_server.settings import Limits

Work: TypeAlias = Generator[str, None, bytes]
"""Yields the name of the lane for its next step, and returns the reply."""

QUICK, SHORT, LONG, WRITES = "quick", "short", "long", "writes"

# If quick calls turn out to average more than this, they go to the short lane until that falls.
MOST_SECONDS_ON_LOOP = 0.0007
SMOOTHING = 0.05
# The queue is also bounded by the bytes of the requests in it, as a multiple of the largest.
QUEUED_MESSAGES = 4


class _Lane:
    def __init__(self, name: str) -> None:
        self.thread = ThreadPoolExecutor(1, name)
        self.calls = self.bytes = 0
        self.step_seconds = 0.0


class Lanes:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lanes = {name: _Lane(name) for name in (SHORT, LONG, WRITES)}
        self._quick_seconds = 0.0

    async def run(self, work: Work, size: int) -> bytes:
        """When a deadline passes gRPC cancels this, and a step that has not begun is dropped."""
        step, lane = _advance(work), None
        try:
            while isinstance(step, str):
                if step == QUICK and self._quick_seconds < MOST_SECONDS_ON_LOOP:
                    step = self._quickly(work)
                    continue
                wanted = self._lanes[SHORT if step == QUICK else step]
                if wanted is not lane:
                    # A call that was let into one lane is not shed from the next.
                    self._leave(lane, size) if lane else self._admit(wanted, size)
                    lane = wanted
                    lane.calls, lane.bytes = lane.calls + 1, lane.bytes + size
                loop = asyncio.get_running_loop()
                step = await loop.run_in_executor(wanted.thread, self._in_lane, wanted, work, step)
        finally:
            if lane:
                self._leave(lane, size)
        return step

    def _quickly(self, work: Work) -> str | bytes:
        start = time.thread_time()
        step = _advance(work)
        self._quick_seconds += SMOOTHING * (time.thread_time() - start - self._quick_seconds)
        return step

    def _in_lane(self, lane: _Lane, work: Work, step: str) -> str | bytes:
        start = time.monotonic()
        try:
            return self._quickly(work) if step == QUICK else _advance(work)
        finally:
            lane.step_seconds += SMOOTHING * (time.monotonic() - start - lane.step_seconds)

    def _admit(self, lane: _Lane, size: int) -> None:
        limits = self._limits
        if lane.calls >= limits.max_queued:
            full = f"{lane.calls:,} calls are waiting (--max-queued)"
        elif (wait := lane.calls * lane.step_seconds) > limits.max_wait:
            full = f"the call would wait about {wait:.1f} s (--max-wait)"
        elif lane.bytes + size > QUEUED_MESSAGES * limits.max_message_mb << 20:
            full = f"{lane.bytes >> 20:,} MB of calls are waiting"
        else:
            return
        raise OverloadedError(f"The server is overloaded: {full}. Try again later.")

    @staticmethod
    def _leave(lane: _Lane, size: int) -> None:
        lane.calls, lane.bytes = lane.calls - 1, lane.bytes - size


def _advance(work: Work) -> str | bytes:
    try:
        return next(work)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
