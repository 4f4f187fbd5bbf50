"""Where a call's steps run, and which calls are shed.

Handing a call to a thread costs about as much as a quick search, so quick calls run on the event
loop. Anything else waits in a lane, a thread with a bounded queue, which leaves the loop free to
accept, refuse and answer health checks. Long calls go a step at a time, and so take turns.

The store of key sets can hang, so the calls that must wait for it have lanes of their own. So can
a disk: each index that is on one has a lane of each kind to itself, and never runs on the loop.
"""

import asyncio
import functools
import math
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from tonari._core.callers import Caller, caller
from tonari._core.cost import Cost, IndexSize
from tonari._core.steps import Steps
from tonari.errors import OverloadedError
from tonari_server.settings import Limits

T = TypeVar("T")

Work: TypeAlias = Generator[str, None, bytes]
"""Yields the name of the lane for its next step, and returns the reply."""

QUICK, SHORT, LONG, WRITES = "quick", "short", "long", "writes"
SHORT_WITH_SETS, LONG_WITH_SETS = "short-sets", "long-sets"
LOADS = "loads"
"""The lane for a step that turns out to need a large set read whole."""
TEXT_SCANS = "text-scans"
"""The lane for finding items by typed words, so that no other call waits behind a first scan."""
TEXTS, LONG_TEXTS = "texts", "long-texts"
"""The lanes in which a model runs."""

# A larger request takes over a millisecond just to read.
MAX_BYTES_ON_LOOP = 32 << 10
# Once read, a larger one takes ten times the memory, so it must not wait for another turn.
MAX_BYTES_IN_SHORT = 1 << 20
# In values multiplied: about 0.5 ms of work, 5 ms, and 100 ms (less in a matrix product).
MAX_QUICK, MAX_SHORT, MAX_IN_STEP = 5e6, 5e7, 1e9
# With fewer, the time goes to the Python around each key and result, not to multiplying.
MIN_DIMENSIONS = 64
# So many short calls on one index may wait for its disk at once.
THREADS_ON_DISK = 4
# On disk, a call is long only if it is this many usual searches, however large the index is.
SHORT_SEARCHES_ON_DISK = 4

# If quick calls turn out to average more than this, they go to the short lane until that falls.
MAX_SECONDS_ON_LOOP = 0.0015
SMOOTHING, CALL_SMOOTHING = 0.05, 0.25
# The queue is also bounded by the bytes of the requests in it, as a multiple of the largest.
QUEUED_MESSAGES = 4
# A call may wait this long for sets to be loaded, even where --max-wait is less.
LOAD_WAIT_SECONDS = 30.0
# This many calls may take turns however long each is. Past it, a wait is reckoned in whole calls.
MIN_SHARING = 4
# Calls that may wait outside the lanes: in a transport, or for a router's turn.
MAX_PENDING = 4_096
# If calls waited until their deadlines, each would expire just after its work had begun.
MAX_OF_DEADLINE = 0.5
_WAIT_LIMITS = "(--max-wait, or half its timeout)"


def lane_for(size: int, cost: Cost, dimensions: int) -> str:
    """Chooses the lane for a call that does not write, whose request has `size` bytes."""
    if cost.scans_text:
        return TEXT_SCANS
    values = cost.work * max(dimensions, MIN_DIMENSIONS)
    is_long = values > MAX_SHORT or size > MAX_BYTES_IN_SHORT
    if cost.reads_sets:
        # With no work declared, it all depends on what the store holds.
        return LONG_WITH_SETS if is_long or not cost.work else SHORT_WITH_SETS
    if is_long:
        return LONG
    return SHORT if values > MAX_QUICK or size > MAX_BYTES_ON_LOOP else QUICK


def lane_on_disk(size: int, cost: Cost, index: IndexSize) -> str:
    """Does the same for an index on disk, where no usual search must wait behind a scan."""
    if not index.flat and 0 < cost.work <= SHORT_SEARCHES_ON_DISK * index.usual_search:
        cost = cost._replace(work=1)
    lane = lane_for(size, cost, index.dimensions)
    return SHORT if lane == QUICK else lane


def own_lane(kind: str, index: str) -> str:
    """Names the lane of that kind which only one index uses."""
    return f"{kind}/{index}"


def is_quick(cost: Cost, dimensions: int) -> bool:
    """Says whether the call would run on the loop, but for its sets."""
    return 0 < cost.work * max(dimensions, MIN_DIMENSIONS) <= MAX_QUICK


class _Lane:
    """A thread or a few, the calls that wait for them, and how long those have lately taken."""

    def __init__(self, name: str) -> None:
        self.kind, _, index = name.partition("/")
        self.width = THREADS_ON_DISK if index and self.kind in (SHORT, SHORT_WITH_SETS) else 1
        self.threads = ThreadPoolExecutor(self.width, name)
        self.calls = self.bytes = self.steps = 0
        self.running: set[Work] = set()
        self.step_seconds, self.steps_per_call = 0.0, 1.0

    def leave(self, size: int, steps: int) -> None:
        self.calls, self.bytes = self.calls - 1, self.bytes - size
        if steps:
            self.steps_per_call += CALL_SMOOTHING * (steps - self.steps_per_call)


class Lanes:
    """Runs each step of a call in the lane that it asks for, or sheds the call."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lane_called = functools.cache(_Lane)
        self._quick_seconds = 0.0
        self.loop_has_room = True
        """Whether quick calls have lately been quick."""

    def run(self, work: Work, size: int) -> Steps[bytes]:
        """Runs a call's steps. A deadline cancels this, and drops a step that has not begun."""
        step, lane, steps = advance(work), None, 0
        task: Future[str | bytes] | None = None
        try:
            while isinstance(step, str):
                if step == QUICK and self.loop_has_room:
                    step = self.run_timed(advance, work)
                    continue
                wanted, patience = self._lane_called(SHORT if step == QUICK else step), None
                if wanted is not lane:
                    patience = self._admit(wanted, size)
                    if lane:
                        lane.leave(size, steps)
                    lane, steps = wanted, 0
                    lane.calls, lane.bytes = lane.calls + 1, lane.bytes + size
                task = wanted.threads.submit(self._in_lane, wanted, work, step, caller.get())
                step = yield _outcome(task, patience)
                steps += 1
        finally:
            if lane:
                lane.leave(size, steps)
            # A dropped step stays in the thread's queue for a while, and must not keep its request.
            if task is None or task.cancel() or task.done():
                work.close()
        return step

    def run_timed(self, step: Callable[..., T], *arguments: Any) -> T:
        """Runs a quick call's step, and counts its time."""
        # Only CPU time leaves out other threads' turns, but reading it is a system call.
        is_close = self._quick_seconds > MAX_SECONDS_ON_LOOP / 2
        clock = time.thread_time if is_close else time.perf_counter
        start = clock()
        outcome = step(*arguments)
        spent = clock() - start
        if not is_close and spent > MAX_SECONDS_ON_LOOP:
            # Enough to have the next calls timed properly, and no more.
            spent = min(spent, MAX_SECONDS_ON_LOOP / 2 / SMOOTHING)
        self._quick_seconds += SMOOTHING * (spent - self._quick_seconds)
        self.loop_has_room = self._quick_seconds < MAX_SECONDS_ON_LOOP
        return outcome

    def _in_lane(self, lane: _Lane, work: Work, step: str, waiting: Caller | None) -> str | bytes:
        caller.set(waiting)
        lane.running.add(work)
        start = time.monotonic()
        try:
            return self.run_timed(advance, work) if step == QUICK else advance(work)
        finally:
            lane.running.remove(work)
            lane.steps += 1
            weight = max(1 / lane.steps, SMOOTHING)
            lane.step_seconds += weight * (time.monotonic() - start - lane.step_seconds)

    def _admit(self, lane: _Lane, size: int) -> float | None:
        """Returns how long the call may wait for its first turn; `None` if a thread is idle."""
        if lane.calls < lane.width and len(lane.running) < lane.width:
            return None
        limits = self._limits
        # Most of the calls behind a load want that same set, and will take no time once it is in.
        is_loads = lane.kind == LOADS
        max_wait = max(limits.max_wait, LOAD_WAIT_SECONDS) if is_loads else limits.max_wait
        patience = min(max_wait, seconds_left() * MAX_OF_DEADLINE)
        if lane.calls >= limits.max_queued:
            raise overloaded(f"{lane.calls:,} calls are waiting (--max-queued)")
        steps = lane.calls * (lane.steps_per_call if lane.calls >= MIN_SHARING else 1)
        if (wait := steps * lane.step_seconds / lane.width) > patience and not is_loads:
            raise overloaded(f"the call would wait about {wait:.2g} s {_WAIT_LIMITS}")
        if lane.bytes + size > QUEUED_MESSAGES * limits.max_message_mb << 20:
            raise overloaded(
                f"{lane.bytes >> 20:,} MB of calls are waiting "
                f"({QUEUED_MESSAGES} x --max-message-mb)"
            )
        return patience


async def _outcome(task: Future[str | bytes], patience: float | None) -> str | bytes:
    """The estimate of a wait can be wrong, as in a first burst, so the wait itself is timed too."""
    outcome = asyncio.wrap_future(task)
    try:
        if patience is not None:
            await asyncio.wait([outcome], timeout=patience)
            if task.cancel():
                raise overloaded(f"the call waited {patience:.2g} s {_WAIT_LIMITS}")
        return await outcome
    finally:
        outcome.cancel()


def seconds_left() -> float:
    return waiting.seconds_left() if (waiting := caller.get()) else math.inf


def overloaded(cause: str) -> OverloadedError:
    return OverloadedError(f"The server is overloaded: {cause}. Try again later.")


def advance(work: Generator[str, None, T]) -> str | T:
    """Runs one step, and gives the lane for the next or else the outcome."""
    try:
        return next(work)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
