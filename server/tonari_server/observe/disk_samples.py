"""The recall gauge's true pages for indexes on disk, where each exact search reads every row.

So one pass answers many queries, and it rests as it goes, which leaves the disk to the callers.
"""

import queue
import threading
import time
from collections.abc import Callable, Hashable
from typing import TypeAlias

from tonari._core.callers import Caller, CallerGoneError, caller
from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import run
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR
from tonari.errors import DamagedIndexError
from tonari.result import Result
from tonari_index.opening import View
from tonari_server.observe.logs import log, log_damage

Judge: TypeAlias = Callable[[View, CheckedQuery, Result, Result], None]
"""Takes a query, its page and then its true page."""

# A pass takes the queries of this long, up to so many, and up to so many keys and results.
GATHERING_SECONDS, MAX_QUERIES, MAX_KEYS = 1.0, 32, 100_000
# It may work for this long before it rests.
BURST_SECONDS = 0.005


def exactly(request: CheckedQuery) -> CheckedQuery:
    return request._replace(exact=True, with_attributes=(), explain=False)


class _Pacer(Caller):
    """A search asks every few milliseconds whether its caller has gone, and is held up then."""

    max_message_mb = 2_047

    def __init__(self, share: float, is_outdated: Callable[[], bool]) -> None:
        self._share, self._is_outdated, self._rested_at = share, is_outdated, time.monotonic()

    @property
    def gone(self) -> bool:  # type: ignore[override]
        self.rest(after=BURST_SECONDS)
        return self._is_outdated()

    def rest(self, after: float = 0) -> None:
        # By the clock, since waiting for the disk takes no time of the processor's.
        if (worked := time.monotonic() - self._rested_at) > after:
            time.sleep(worked * (1 / self._share - 1))
            self._rested_at = time.monotonic()


class DiskSamples:
    """Reads on a thread of its own, for no more than a share of the time."""

    def __init__(self, share: float, judge: Judge) -> None:
        self._share, self._judge = share, judge
        self._waiting: queue.SimpleQueue[tuple[View, CheckedQuery, Result]] = queue.SimpleQueue()
        self._room, self._keys = MAX_QUERIES, 0
        self._latest: dict[str, Hashable] = {}
        if share:
            threading.Thread(target=self._run, name="recall-on-disk", daemon=True).start()

    def offer(self, backend: View, request: CheckedQuery, result: Result) -> None:
        self._latest[backend.name] = _files_of(backend)
        if self._room > 0 and self._keys < MAX_KEYS:
            self._room, self._keys = self._room - 1, self._keys + request.key_count + len(result)
            self._waiting.put((backend, request, result))

    def _run(self) -> None:
        while True:
            self._pass(*self._gather())
            self._room, self._keys = MAX_QUERIES, 0

    def _gather(self) -> tuple[View, list[tuple[CheckedQuery, Result]]]:
        offered = [self._waiting.get()]
        time.sleep(GATHERING_SECONDS)
        self._room = 0
        offered += [self._waiting.get() for _ in range(self._waiting.qsize())]
        # A page can be judged only by the snapshot that gave it.
        backend = offered[0][0]
        return backend, [(request, result) for own, request, result in offered if own is backend]

    def _pass(self, backend: View, answered: list[tuple[CheckedQuery, Result]]) -> None:
        # It takes minutes, and must not keep a replaced version in memory for so long.
        pacer = _Pacer(self._share, lambda: self._latest[backend.name] != _files_of(backend))
        caller.set(pacer)
        try:
            truths = run(backend.answer(BATCH_MOST_SIMILAR, [exactly(it) for it, _ in answered]))
            for (request, result), truth in zip(answered, truths, strict=True):
                if isinstance(truth, DamagedIndexError):
                    log_damage(str(truth))
                # Or else a set that it named has since been deleted.
                elif isinstance(truth, Result):
                    self._judge(backend, request, result, truth)
        except CallerGoneError:
            pass
        except Exception:
            log.exception("The live recall gauge failed on some queries.")
        pacer.rest()


def _files_of(backend: View) -> Hashable:
    """Tells apart the builds, and the merges that rewrite a live one's first segment."""
    live = backend.manifest.live
    return backend.version, live and live.merged_at
