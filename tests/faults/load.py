"""Steady load from threads."""

import threading
import time

MAX_SECONDS = 600


class Load:
    """Repeats each function in a thread of its own, and keeps whatever they raise."""

    def __init__(self, *functions, pause=0.002):
        self.seconds, self.failures = [], []
        self._stopped, self._pause = threading.Event(), pause
        self._threads = [threading.Thread(target=self._repeat, args=[it]) for it in functions]

    def _repeat(self, function):
        end = time.monotonic() + MAX_SECONDS
        while not self._stopped.wait(self._pause) and (start := time.monotonic()) < end:
            try:
                function()
            except Exception as error:
                self.failures.append(error)
            self.seconds.append(time.monotonic() - start)

    def assert_no_failure(self):
        assert self.seconds, "no call was made"
        assert not self.failures, f"{len(self.failures)} calls failed: {self.failures[:3]}"

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()
