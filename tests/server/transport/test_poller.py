"""The scheduling policy of grpcio's own polling thread."""

import subprocess
import sys

import pytest

# In a process of its own, since an asyncio server leaves gRPC's threads behind.
PROGRAM = """
import asyncio, os, threading, time
import grpc
from tonari_server.transport.grpc import poller

async def reaches(policy):
    while policy != max(os.sched_getscheduler(it.native_id) for it in threading.enumerate()):
        await asyncio.sleep(0.01)
    print(policy == os.SCHED_BATCH)

async def main():
    server = grpc.aio.server()
    pacer = asyncio.create_task(poller.pace_poller())
    for clock, policy in ((time.monotonic, os.SCHED_BATCH), (float, os.SCHED_OTHER)):
        time.process_time = clock
        await asyncio.wait_for(reaches(policy), 30)

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has SCHED_BATCH")
def test_it_waits_its_turn_only_while_the_worker_is_busy():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr
