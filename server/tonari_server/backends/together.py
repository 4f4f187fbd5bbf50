"""Waiting for the steps of several calls at once, with no task for each while all goes well."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

from tonari._core.steps import Steps, run_async

R = TypeVar("R")

# For so long, a call that must try another replica may wait behind one that is merely slow.
IN_STEP_SECONDS = 0.05


def together(each: Sequence[Steps[R]]) -> Steps[list[R]]:
    """Sends all, and then reads all, which is far kinder to the caches than taking turns."""
    results: list[Any] = [None] * len(each)
    waiting: dict[int, Any] = {}
    try:
        for at, steps in enumerate(each):
            try:
                waiting[at] = next(steps)
            except StopIteration as stop:
                results[at] = stop.value
        if waiting and all(map(asyncio.isfuture, waiting.values())):
            yield _Countdown(list(waiting.values())).over
            for at, future in list(waiting.items()):
                if future.done() and not future.exception():
                    del waiting[at]
                    try:
                        waiting[at] = each[at].send(future.result())
                    except StopIteration as stop:
                        results[at] = stop.value
    except BaseException:
        # Each must still be told, so that it gives its connection up.
        _cancel([asyncio.create_task(run_async(each[at], it)) for at, it in waiting.items()])
        raise
    if waiting:
        tasks = [asyncio.create_task(run_async(each[at], it)) for at, it in waiting.items()]
        try:
            for at, task in zip(waiting, tasks, strict=True):
                results[at] = yield task
        except BaseException:
            _cancel(tasks)
            raise
    return results


def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        # Not before it has begun, or its steps would never hear of it.
        task.get_loop().call_soon(task.cancel)
        task.add_done_callback(lambda it: it.cancelled() or it.exception())


class _Countdown:
    """A wait that is `over` once all the futures are done, or one has failed, or after a moment."""

    def __init__(self, futures: list[asyncio.Future[Any]]) -> None:
        loop = asyncio.get_running_loop()
        self.over, self._left = loop.create_future(), len(futures)
        self._timer = loop.call_later(IN_STEP_SECONDS, self._end)
        for future in futures:
            future.add_done_callback(self._count)

    def _count(self, future: asyncio.Future[Any]) -> None:
        self._left -= 1
        if not self._left or future.cancelled() or future.exception():
            self._timer.cancel()
            self._end()

    def _end(self) -> None:
        if not self.over.done():
            self.over.set_result(None)
