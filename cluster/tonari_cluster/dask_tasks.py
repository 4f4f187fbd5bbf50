"""Tasks on a Dask cluster, waited for in such a way that the wait can end, and is never silent."""

import queue
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

# Workers report to the scheduler twice a second, or every few seconds on a large cluster.
SILENT_SECONDS = 15.0
LOOKS_IN_A_SILENCE = 5


class OnDask(Executor):
    """Dask's own executor waits for ever if the scheduler dies while a result is being fetched.

    So does any fetch that is under way when the client closes, as after Ctrl-C. Python joins
    Dask's callback thread before it exits, so results are fetched on a daemon thread instead.
    """

    def __init__(self, client: Any) -> None:
        self._client, self._ended = client, threading.Event()
        self._finished: queue.SimpleQueue[tuple[Any, Future[Any]] | None] = queue.SimpleQueue()
        for job in (self._fetch, self._watch):
            threading.Thread(target=job, daemon=True).start()

    def submit(self, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        ours: Future[Any] = Future()
        theirs = self._client.submit(task, *args, pure=False, **kwargs)
        theirs.add_done_callback(lambda it: self._finished.put((it, ours)))
        return ours

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Never waits. Closing the client withdraws the tasks that are left."""
        self._ended.set()
        self._finished.put(None)

    def _fetch(self) -> None:
        while (finished := self._finished.get()) and not self._ended.is_set():
            theirs, ours = finished
            try:
                if ours.set_running_or_notify_cancel():
                    ours.set_result(theirs.result())
            except BaseException as error:
                ours.set_exception(error)
            finally:
                # Otherwise Dask would run a finished task again when its worker died.
                theirs.release()

    def _watch(self) -> None:
        """Warns of each thing that the tasks may be waiting for, once it has lasted a while."""
        since: dict[tuple[str, float], float] = {}
        warned: set[tuple[str, float]] = set()
        while not self._ended.wait(SILENT_SECONDS / LOOKS_IN_A_SILENCE):
            now = time.monotonic()
            since = {it: since.get(it, now) for it in self._suspects()}
            lasting = {it for it, start in since.items() if now - start >= SILENT_SECONDS}
            for message, _ in () if self._ended.is_set() else sorted(lasting - warned):
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            warned = lasting

    def _suspects(self) -> list[tuple[str, float]]:
        """A warning for each, with a mark that changes whenever it shows a sign of life."""
        client, seconds = self._client, SILENT_SECONDS / LOOKS_IN_A_SILENCE
        try:
            workers = client.sync(client.scheduler.identity, callback_timeout=seconds)["workers"]
        except Exception:
            # If it is lost for good, the tasks fail and say so.
            return [("The Dask scheduler does not answer. Waiting for it.", 0)]
        if not workers:
            return [("The Dask cluster has no workers left. Waiting for you to start one.", 0)]
        return [
            (
                f"The Dask worker at {address} has been silent for {SILENT_SECONDS:g} s, and its "
                f"tasks wait for it. Resume it, or kill it so that the others take them.",
                it["last_seen"],
            )
            for address, it in workers.items()
        ]
