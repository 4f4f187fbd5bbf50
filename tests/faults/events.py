"""Servers that are killed with SIGKILL while they record events and forget users."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from harness.programs import Server, wait_for
from tests.samples import clustered, names
from tonari import UnavailableError
from tonari._core.steps import run
from tonari._wire.remote import Remote
from tonari._wire.rpcs import users
from tonari_builder import build
from tonari_index import Index
from tonari_index.sets.histories.recorded import MAX_RECORDED

CALLERS = 8


class _Caller:
    """Writes for one user without pause, and knows the two states that the user may be in."""

    def __init__(self, user, rng):
        self.user, self._rng, self._numbers = user, rng, itertools.count()
        self.acknowledged, self.in_flight, self.calls = [], [], 0

    def write(self, address):
        # Not a Client, which would wait some seconds for the server to come back.
        remote = Remote(address, None, 60, None, None, awaits=False, patience=0)
        try:
            while True:
                keys = [f"k{next(self._numbers)}" for _ in range(self._rng.choice([1, 1, 30]))]
                if self._rng.random() < 0.01:
                    self.in_flight, call = [], (users.FORGET_USER, users.Forgetting(self.user))
                else:
                    self.in_flight = [*self.acknowledged, *keys][-MAX_RECORDED:]
                    call = users.RECORD_EVENTS, users.UserEvents(self.user, keys)
                run(remote.answer(*call))
                self.acknowledged, self.calls = self.in_flight, self.calls + 1
        except UnavailableError:
            run(remote.close())

    def check(self, index):
        found = index.get_history(self.user)
        assert found in (self.acknowledged, self.in_flight), "a call was lost or half made"
        self.acknowledged = self.in_flight = found


def run_kills(folder, rng, full):
    build(clustered(20, 4), shop := folder / "shop", keys=names(20))
    callers = [_Caller(f"u{it}", type(rng)(rng.random())) for it in range(CALLERS)]
    for _ in range(kills := 100 if full else 2):
        # One worker, so that the process killed is the one that writes.
        with Server(shop, "--workers", 1) as server, ThreadPoolExecutor(CALLERS) as pool:
            before = callers[-1].calls
            running = [pool.submit(it.write, server.address) for it in callers]
            try:
                wait_for(lambda before=before: callers[-1].calls > before + 10)
                time.sleep(rng.uniform(0, 0.1))
            finally:
                server.process.kill()
            for it in running:
                it.result()
        with Index.open(shop) as index:
            for caller in callers:
                caller.check(index)
    yield f"none of {sum(it.calls for it in callers):,} answered calls was lost to {kills} kills"
