"""Keeps grpcio's polling thread from interrupting the searches of a busy worker.

That thread wakes four times a call, and each time takes the core from a search and its caches.
Under Linux's SCHED_BATCH it waits its turn instead, which saves a tenth of a call. But it would
then also wait behind other programs, so this holds only while the worker has a core to itself.
"""

import asyncio
import os
import sys
import threading
import time
from contextlib import suppress

LOOK_EVERY = 0.1
BUSY_SHARE = 0.75


async def pace_poller() -> None:
    """Runs until it is cancelled. It leaves alone a policy that the operator has set."""
    poller = next((it.native_id for it in threading.enumerate() if "(_poll_wrapper)" in it.name), 0)
    if sys.platform != "linux" or not poller:
        return
    # A sandbox may forbid these calls.
    with suppress(OSError):
        if (policy := os.sched_getscheduler(poller)) != os.SCHED_OTHER:
            return
        while True:
            start, used = time.monotonic(), time.process_time()
            await asyncio.sleep(LOOK_EVERY)
            share = (time.process_time() - used) / (time.monotonic() - start)
            if (wanted := os.SCHED_BATCH if share > BUSY_SHARE else os.SCHED_OTHER) != policy:
                os.sched_setscheduler(poller, policy := wanted, os.sched_param(0))
