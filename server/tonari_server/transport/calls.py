"""Starting the calls that the event loop reads itself, and shedding a flood of them.

A quick call is answered on the loop, with no task and no thread. It first queues here until every
connection has been read. That keeps each kind of work together in the processor's caches, and lets
replies share a write. It also keeps a flood from waiting in the kernel, where nothing can time it.
"""

import asyncio
import math
import time
from collections import deque
from typing import Any

from tonari._core.steps import Steps, run_async
from tonari._wire.rpc import Rpc
from tonari.errors import DeadlineExceededError, LimitError, TonariError
from tonari_server.admission.lanes import (
    MAX_BYTES_ON_LOOP,
    MAX_OF_DEADLINE,
    MAX_PENDING,
    overloaded,
)
from tonari_server.dispatch import Arrival, Dispatch

# Answers get as long as the reading before them took, within these bounds, so that refusing a
# flood never takes the whole core.
SHORTEST_TURN, LONGEST_TURN = 0.005, 0.05
# Once this much of an unfinished request has come, it is started, and counts among the uploads.
LARGE_REQUEST = 64 << 10

_LATE = "The call's deadline passed. Raise the timeout, or ask for less."


class TooLargeError(LimitError):
    """A request is past --max-message-mb. The code is the one that gRPC itself gives."""

    code = "RESOURCE_EXHAUSTED"


class UnimplementedError(TonariError):
    """There is no such RPC, or no such compression."""

    code, reason = "UNIMPLEMENTED", "UNIMPLEMENTED"


def too_large(max_bytes: int) -> TooLargeError:
    return TooLargeError(
        f"The request is past {max_bytes >> 20:,} MB, the most that this server allows "
        f"(--max-message-mb). Ask for less at a time, or raise the limit."
    )


class SocketCall(Arrival):
    """A call on a connection that the loop reads. A subclass sends its reply."""

    rpc: Rpc[Any, Any]
    deadline = math.inf
    request_headers: dict[bytes, bytes]
    is_whole = False
    """Whether nothing more of its request is wanted."""
    is_late = False
    task: asyncio.Task[None] | None = None
    _rest: asyncio.Future[bytes] | None = None

    def reply(self, outcome: bytes | TonariError) -> None:
        raise NotImplementedError

    def header(self, name: str) -> str:
        return self.request_headers.get(name.encode(), b"").decode("latin-1")

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def read(self) -> asyncio.Future[bytes]:
        self._rest = asyncio.get_running_loop().create_future()
        return self._rest

    def arrive(self, data: bytes) -> None:
        self.is_whole = True
        if (rest := self._rest) is None:
            self.data = data
        elif not rest.done():
            self._rest = None
            rest.set_result(data)

    def refuse(self, error: TonariError) -> None:
        self.refusal = error
        self.arrive(b"")

    def abandon(self) -> None:
        """Stops its work, since its caller has gone."""
        self.gone = True
        if task := self.task:
            # A task that is cancelled before it has begun never runs, not even to clean up.
            task.get_loop().call_soon(task.cancel)


class CallQueue:
    """One worker's calls, in the order in which they were read."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch
        self._max_wait = max(dispatch.settings.limits.max_wait, LONGEST_TURN)
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[SocketCall, float]] = deque()
        # The loop keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, call: SocketCall) -> None:
        # Any other takes no time here, and waits under bounds of its own.
        is_quick = call.data is not None and len(call.data) <= MAX_BYTES_ON_LOOP
        if is_quick and not call.refusal and len(self._waiting) >= MAX_PENDING:
            call.refusal = overloaded(f"{MAX_PENDING:,} quick calls are waiting")
        if call.refusal or not is_quick:
            if (outcome := self._begin(call)) is not None:
                call.reply(outcome)
            return
        now = time.monotonic()
        if not self._waiting:
            self._loop.call_soon(self._catch_up, now)
        patience = min(self._max_wait, (call.deadline - now) * MAX_OF_DEADLINE)
        self._waiting.append((call, now + patience))

    def _catch_up(self, since: float) -> None:
        waiting, now, answered = self._waiting, time.monotonic(), []
        until = now + min(max(now - since, SHORTEST_TURN), LONGEST_TURN)
        while waiting and now < until:
            call, latest = waiting.popleft()
            if now >= call.deadline:
                call.refusal = DeadlineExceededError(_LATE)
            elif now > latest:
                call.refusal = overloaded("the call waited past --max-wait, or half its timeout")
            if not call.gone and (outcome := self._begin(call)) is not None:
                answered.append((call, outcome))
            now = time.monotonic()
        if waiting:
            self._loop.call_soon(self._catch_up, now)
        # Writing between the searches would cost each call a tenth more.
        for call, outcome in answered:
            call.reply(outcome)

    def _begin(self, call: SocketCall) -> bytes | TonariError | None:
        """Returns the call's outcome, or `None` if it must wait, and goes on in a task."""
        steps = self._dispatch.answer(call.rpc, call)
        try:
            first = next(steps)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        call.task = self._loop.create_task(self._finish(call, steps, first))
        self._tasks.add(call.task)
        return None

    async def _finish(
        self, call: SocketCall, steps: Steps[bytes | TonariError], first: Any
    ) -> None:
        left, task = call.seconds_left(), call.task
        # asyncio.timeout() would cost a router a twentieth of each call.
        timer = None if math.isinf(left) else self._loop.call_later(left, _expire, call)
        try:
            outcome = await run_async(steps, first)
        finally:
            if timer:
                timer.cancel()
            self._tasks.discard(task)
            call.task = None
        if not call.is_late:
            call.reply(outcome)


def _expire(call: SocketCall) -> None:
    if call.task and not call.gone:
        call.task.cancel()
        call.gone = call.is_late = True
        call.reply(DeadlineExceededError(_LATE))
